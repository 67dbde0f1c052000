//! Watches a connector's statement from SQLite's hooks. It stops the statement at its deadline, and keeps
//! a slow one from holding up the other tasks of a tokio worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A statement that runs for longer than this is slow.
pub(super) const SLOW_AFTER: Duration = Duration::from_millis(1);
const HANDOFF_TIME: Duration = Duration::from_micros(100);

pub(super) struct Watchdog {
    deadline: Instant,
    pub(super) has_timed_out: bool,
    /// Present if the statement runs on a worker's thread.
    handoff: Option<Handoff>,
}

struct Handoff {
    due_at: Instant,
    interval: Duration,
    /// A read goes on as a slow one only if this semaphore has a permit free.
    slow_reads: Option<Arc<Semaphore>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Watchdog {
    pub(super) fn until(deadline: Instant) -> Self {
        Self { deadline, has_timed_out: false, handoff: None }
    }

    /// Watches a statement on a worker of a multi-threaded runtime.
    pub(super) fn on_worker(deadline: Instant, slow_reads: Option<Arc<Semaphore>>) -> Self {
        let due_at = Instant::now() + SLOW_AFTER;
        let handoff = Handoff { due_at, interval: SLOW_AFTER, slow_reads, permit: None };
        Self { handoff: Some(handoff), ..Self::until(deadline) }
    }

    /// Returns true if the statement must stop.
    pub(super) fn check(&mut self) -> bool {
        let now = Instant::now();
        self.has_timed_out |= now >= self.deadline;
        if let Some(handoff) = self.handoff.as_mut().filter(|handoff| now >= handoff.due_at) {
            self.has_timed_out |= !handoff.offer_worker();
        }
        self.has_timed_out
    }
}

impl Handoff {
    /// Offers the worker's other tasks to another thread. If none takes them in time, they stay here, so the
    /// offer is repeated at doubling intervals. Returns false if the statement needs a permit and none is free.
    fn offer_worker(&mut self) -> bool {
        if let Some(slow_reads) = self.slow_reads.take() {
            self.permit = slow_reads.try_acquire_owned().ok();
            if self.permit.is_none() {
                return false;
            }
        }
        tokio::task::block_in_place(|| std::thread::sleep(HANDOFF_TIME));
        self.interval *= 2;
        self.due_at = Instant::now() + self.interval;
        true
    }
}
