//! Caches the result of a connector's `prepare` (the facts about what a write would do), so that a step whose
//! commit hit a conflict is assessed again without calling the connector again.
//!
//! A commit fails if a total that policy read has changed, so in a burst of one user's writes nearly all
//! fail. Each keeps the facts that it prepared, and the retries then hold a lock per user, so that they do
//! not conflict with each other again.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::args::Args;
use purser_core::boundary::Facts;
use purser_core::{Digest, Principal};
use purser_ports::Call;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::Instant;

/// Older facts are prepared again.
const MAX_AGE: Duration = Duration::from_secs(30);

/// One lock for each user who has steps that are being assessed again.
#[derive(Default, Clone)]
pub(crate) struct RetryLocks(Arc<Mutex<HashMap<Principal, Weak<AsyncMutex<()>>>>>);

impl RetryLocks {
    fn for_user(&self, principal: &Principal) -> Arc<AsyncMutex<()>> {
        let mut locks = self.0.lock();
        locks.get(principal).and_then(Weak::upgrade).unwrap_or_else(|| {
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = Arc::default();
            locks.insert(principal.clone(), Arc::downgrade(&lock));
            lock
        })
    }
}

struct Prepared {
    capability: String,
    args: Args,
    component: Digest,
    settings: Option<Digest>,
    sign_in: Option<Digest>,
    facts: Facts,
    at: Instant,
}

/// The facts that one run has prepared since its last commit.
pub(crate) struct PrepareCache {
    prepared: Mutex<Option<Prepared>>,
    locks: RetryLocks,
    held_lock: Mutex<Option<OwnedMutexGuard<()>>>,
}

impl PrepareCache {
    pub(crate) fn new(locks: RetryLocks) -> Self {
        Self { prepared: Mutex::default(), locks, held_lock: Mutex::default() }
    }

    pub(crate) fn put(&self, call: Call<'_>, facts: &Facts) {
        *self.prepared.lock() = Some(Prepared {
            capability: call.capability.to_owned(),
            args: call.args.clone(),
            component: call.component,
            settings: call.settings,
            sign_in: call.sign_in,
            facts: facts.clone(),
            at: Instant::now(),
        });
    }

    /// Returns the cached facts of an equal call, after taking the user's lock. The lock is held until
    /// [`Self::unlock`].
    pub(crate) async fn reuse(&self, call: Call<'_>) -> Option<Facts> {
        let is_equal = |cached: &&Prepared| {
            (cached.capability.as_str(), &cached.args, cached.component, cached.settings)
                == (call.capability, call.args, call.component, call.settings)
                && cached.sign_in == call.sign_in
                && cached.at.elapsed() < MAX_AGE
        };
        let facts = self.prepared.lock().as_ref().filter(is_equal)?.facts.clone();
        self.unlock();
        let guard = self.locks.for_user(call.principal).lock_owned().await;
        *self.held_lock.lock() = Some(guard);
        Some(facts)
    }

    pub(crate) fn unlock(&self) {
        self.held_lock.lock().take();
    }

    /// Called once a decision is stored, because the next one needs current facts.
    pub(crate) fn clear(&self) {
        self.prepared.lock().take();
    }
}
