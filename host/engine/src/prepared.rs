//! Lets a step that has lost a race be judged again without calling its connector again.
//!
//! A commit fails if a total that policy read has changed, so in a burst of one user's writes nearly all
//! lose. Each loser keeps the facts that it prepared, and the losers then take turns, so that they do not
//! race each other again.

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

/// One lock for each user who has steps that are being judged again.
#[derive(Default)]
pub(crate) struct RetryLocks(Mutex<HashMap<Principal, Weak<AsyncMutex<()>>>>);

impl RetryLocks {
    fn of(&self, principal: &Principal) -> Arc<AsyncMutex<()>> {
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
    facts: Facts,
    at: Instant,
}

/// The facts that one run has prepared since its last commit.
#[derive(Default)]
pub(crate) struct PrepareCache {
    prepared: Mutex<Option<Prepared>>,
    turn: Mutex<Option<OwnedMutexGuard<()>>>,
}

impl PrepareCache {
    pub(crate) fn put(&self, call: Call<'_>, facts: &Facts) {
        *self.prepared.lock() = Some(Prepared {
            capability: call.capability.to_owned(),
            args: call.args.clone(),
            component: call.component,
            settings: call.settings,
            facts: facts.clone(),
            at: Instant::now(),
        });
    }

    /// Returns the facts of an equal call, after waiting for the user's turn. The turn lasts until
    /// [`Self::end_turn`].
    pub(crate) async fn reuse(&self, call: Call<'_>, locks: &RetryLocks) -> Option<Facts> {
        let is_equal = |it: &&Prepared| {
            (it.capability.as_str(), &it.args, it.component, it.settings)
                == (call.capability, call.args, call.component, call.settings)
                && it.at.elapsed() < MAX_AGE
        };
        let facts = self.prepared.lock().as_ref().filter(is_equal)?.facts.clone();
        self.end_turn();
        let turn = locks.of(call.principal).lock_owned().await;
        *self.turn.lock() = Some(turn);
        Some(facts)
    }

    pub(crate) fn end_turn(&self) {
        self.turn.lock().take();
    }

    /// Called once a decision is stored, because the next one needs current facts.
    pub(crate) fn clear(&self) {
        self.prepared.lock().take();
    }
}
