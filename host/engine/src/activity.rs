//! Keeps a user's taint alive while they make tool calls.

use std::collections::HashMap;

use parking_lot::Mutex;
use purser_core::run::{KeyWrite, TaintRecord, read_key};
use purser_core::{Principal, Timestamp};

use crate::{Agent, Error};

/// For each user, the time until which a call needs no look at the taint record.
#[derive(Default)]
pub(crate) struct RecentCalls(Mutex<HashMap<Principal, Timestamp>>);

impl RecentCalls {
    fn covers(&self, principal: &Principal, now: Timestamp) -> bool {
        self.0.lock().get(principal).is_some_and(|until| now < *until)
    }

    fn cover(&self, principal: &Principal, until: Timestamp, now: Timestamp) {
        let mut covered = self.0.lock();
        if covered.len() == covered.capacity() {
            covered.retain(|_, until| *until > now);
        }
        covered.insert(principal.clone(), until);
    }
}

impl Agent {
    /// Counts a tool call as activity. It uses the store at most once per
    /// [`TaintRecord::precision`] for each user, and writes only for one who is tainted.
    pub async fn note_activity(&self) {
        let (recent, now) = (&self.engine.recent_calls, self.engine.clock.now());
        // If the store fails, the call itself reports that, and the next call tries again.
        if !recent.covers(self.principal(), now)
            && let Ok(until) = Box::pin(self.prolong_taint(now)).await
        {
            recent.cover(self.principal(), until, now);
        }
    }

    /// Returns the time until which the stored record stands for later calls too.
    async fn prolong_taint(&self, now: Timestamp) -> Result<Timestamp, Error> {
        let (store, key) = (&self.engine.store, TaintRecord::key(self.principal()));
        let window = self.engine.rules().taint_window;
        loop {
            let stored = store.key(key).await?;
            let taint_record: TaintRecord = read_key(stored.as_deref())?.unwrap_or_default();
            let Some(prolonged) = taint_record.prolonged(now, window) else {
                let since = taint_record.until.filter(|_| taint_record.lasts_at(now, window));
                return Ok(since.unwrap_or(now) + TaintRecord::precision(window));
            };
            let value = serde_json::json!(prolonged).to_string();
            let write = KeyWrite { key, value, idle_from: None };
            if store.swap_key(Some(self.principal().tenant.clone()), stored, write).await? {
                return Ok(now + TaintRecord::precision(window));
            }
        }
    }
}
