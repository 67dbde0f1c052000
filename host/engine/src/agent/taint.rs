//! Records that a user is tainted: their agent has been given third-party text, which may hold a prompt
//! injection. The taint lasts until the user has made no tool call for `taint_window`.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use purser_core::run::TaintRecord;
use purser_core::{Principal, Timestamp};

use crate::context::Context;
use crate::error::Error;
use crate::stored;

pub(super) struct Taints {
    context: Arc<Context>,
    /// For each user, the time until which a tool call need not read their taint record.
    checked_until: Mutex<HashMap<Principal, Timestamp>>,
}

impl Taints {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, checked_until: Mutex::default() }
    }

    /// Durably records that the user is being given untrusted content.
    pub(super) async fn taint(&self, principal: &Principal) -> Result<(), Error> {
        let key = TaintRecord::key(principal);
        let renew = |record: Option<TaintRecord>| {
            let renewed = record.unwrap_or_default().renewed(self.context.clock.now());
            (renewed.map(|record| stored::key_write(key, record, None)), ())
        };
        stored::update(&*self.context.store, Some(&principal.tenant), key, renew).await
    }

    /// Records a tool call. It uses the store at most once per [`TaintRecord::precision`] for each user, and
    /// writes only for a user who is tainted.
    pub(super) async fn note_activity(&self, principal: &Principal) {
        let now = self.context.clock.now();
        if self.checked_until.lock().get(principal).is_some_and(|until| now < *until) {
            return;
        }
        // If the store fails, the tool call itself reports that, and the next call tries again.
        let Ok(until) = Box::pin(self.prolong(principal, now)).await else { return };
        let mut checked_until = self.checked_until.lock();
        if checked_until.len() == checked_until.capacity() {
            checked_until.retain(|_, until| *until > now);
        }
        checked_until.insert(principal.clone(), until);
    }

    /// Extends the user's taint, if they have one. Returns the time until which later calls need not do so.
    async fn prolong(&self, principal: &Principal, now: Timestamp) -> Result<Timestamp, Error> {
        let key = TaintRecord::key(principal);
        let window = self.context.rules.load().taint_window;
        let prolong = |record: Option<TaintRecord>| {
            let record = record.unwrap_or_default();
            match record.prolonged(now, window) {
                Some(prolonged) => (Some(stored::key_write(key, prolonged, None)), now),
                None => (
                    None,
                    record.until.filter(|_| record.is_tainted_at(now, window)).unwrap_or(now),
                ),
            }
        };
        let since =
            stored::update(&*self.context.store, Some(&principal.tenant), key, prolong).await?;
        Ok(since + TaintRecord::precision(window))
    }
}
