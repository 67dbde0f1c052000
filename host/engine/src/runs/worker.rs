//! Tracks and renews this process's leases. A lease lets one driver (a task) advance a run for a few seconds.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use purser_core::RunId;
use purser_ports::LEASE;
use tokio::time::sleep;

use crate::assess::{PrepareCache, RetryLocks};
use crate::context::Context;

/// The state that all drivers of one process share.
pub(crate) struct Worker {
    pub(super) context: Arc<Context>,
    leased: Mutex<BTreeSet<RunId>>,
    retry_locks: RetryLocks,
}

/// Keeps a run's lease renewed until it is dropped.
pub(super) struct LeaseGuard {
    worker: Arc<Worker>,
    run: RunId,
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.worker.leased.lock().remove(&self.run);
    }
}

impl Worker {
    pub(super) fn start(context: Arc<Context>) -> Arc<Self> {
        let worker = Arc::new(Self {
            context,
            leased: Mutex::default(),
            retry_locks: RetryLocks::default(),
        });
        tokio::spawn(Arc::clone(&worker).renew_leases());
        worker
    }

    /// Returns `None` if another driver of this process has the run.
    pub(super) fn guard_lease(self: &Arc<Self>, run: &RunId) -> Option<LeaseGuard> {
        let is_new = self.leased.lock().insert(run.clone());
        is_new.then(|| LeaseGuard { worker: Arc::clone(self), run: run.clone() })
    }

    pub(crate) fn new_prepare_cache(&self) -> PrepareCache {
        PrepareCache::new(self.retry_locks.clone())
    }

    async fn renew_leases(self: Arc<Self>) {
        let Context { store, worker_id, stopped, .. } = &*self.context;
        while stopped.run_until_cancelled(sleep(LEASE / 4)).await.is_some() {
            let runs: Vec<_> = self.leased.lock().iter().cloned().collect();
            if !runs.is_empty()
                && let Err(error) = store.renew(worker_id, runs).await
            {
                tracing::warn!("leases could not be renewed: {error}");
            }
        }
    }
}
