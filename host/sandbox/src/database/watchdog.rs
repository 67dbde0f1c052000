//! Watches a connector's statement from SQLite's hooks. It stops the statement at its deadline, and keeps
//! a slow one from holding up the other tasks of a tokio worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout_at;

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
    /// The semaphore that the statement must acquire before it goes on as a slow one.
    slow_reads: Option<Arc<Semaphore>>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Watchdog {
    pub(super) fn until(deadline: Instant) -> Self {
        Self { deadline, has_timed_out: false, handoff: None }
    }

    /// Watches a statement on a worker of a multi-threaded runtime.
    pub(super) fn on_worker(deadline: Instant, slow_reads: Option<Arc<Semaphore>>) -> Self {
        let due_at = Instant::now() + SLOW_AFTER;
        let handoff = Handoff { due_at, interval: SLOW_AFTER, slow_reads, _permit: None };
        Self { handoff: Some(handoff), ..Self::until(deadline) }
    }

    /// Returns true if the statement must stop.
    pub(super) fn check(&mut self) -> bool {
        let now = Instant::now();
        self.has_timed_out = now >= self.deadline;
        if let Some(handoff) = self.handoff.as_mut().filter(|handoff| now >= handoff.due_at) {
            tokio::task::block_in_place(|| handoff.wait(self.deadline));
        }
        self.has_timed_out
    }
}

impl Handoff {
    /// Runs inside `block_in_place`, which offers the worker's tasks to another thread. If none has
    /// taken them when this returns, they stay here. So the offer is repeated, at doubling intervals.
    fn wait(&mut self, deadline: Instant) {
        if let Some(slow_reads) = self.slow_reads.take() {
            let acquired = timeout_at(deadline.into(), slow_reads.acquire_owned());
            self._permit = Handle::current().block_on(acquired).ok().and_then(Result::ok);
        }
        std::thread::sleep(HANDOFF_TIME);
        self.interval *= 2;
        self.due_at = Instant::now() + self.interval;
    }
}
