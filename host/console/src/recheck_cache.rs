//! Caches the latest recheck of each waiting approval request. A recheck asks the connector whether
//! the request's facts still hold.
//!
//! An open page refreshes itself every two seconds, and each recheck can call the upstream. So a
//! background refresh reuses a recent result. Opening or reloading the page never does.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use purser_core::ApprovalId;
use purser_engine::{Recheck, Related};

const MAX_AGE: Duration = Duration::from_secs(30);

struct Entry {
    made_at: Instant,
    /// The other writes on the target at that time. If they change, the facts probably have too.
    related: Vec<Related>,
    recheck: Recheck,
}

/// A recheck does not depend on who reads it, so all readers of one approval request share an entry.
#[derive(Default)]
pub(crate) struct RecheckCache(Mutex<HashMap<ApprovalId, Entry>>);

impl RecheckCache {
    fn fresh_entries(&self) -> MutexGuard<'_, HashMap<ApprovalId, Entry>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|_, entry| entry.made_at.elapsed() < MAX_AGE);
        entries
    }

    pub(crate) fn get(&self, id: &ApprovalId, related: &[Related]) -> Option<Recheck> {
        let entries = self.fresh_entries();
        entries.get(id).filter(|entry| entry.related == related).map(|entry| entry.recheck.clone())
    }

    pub(crate) fn put(&self, id: &ApprovalId, related: &[Related], recheck: &Recheck) {
        let entry =
            Entry { made_at: Instant::now(), related: related.to_vec(), recheck: recheck.clone() };
        self.fresh_entries().insert(id.clone(), entry);
    }
}
