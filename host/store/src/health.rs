//! Tracks whether the store's writes are succeeding, so that a readiness check need not write.
//!
//! Only a probe (a large test write, which the writer makes by itself) clears a failure, because on
//! a full disk a small write can succeed while every real one fails.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use purser_ports::StoreError;

pub(crate) const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A disk that hangs gives no error, so a write that takes this long counts as failing.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Health(Mutex<State>);

#[derive(Default)]
struct State {
    /// The last error, and when the next probe is due.
    failure: Option<(StoreError, Instant)>,
    writing_since: Option<Instant>,
}

impl Health {
    pub(crate) fn check(&self) -> Result<(), StoreError> {
        let state = self.0.lock();
        if state.writing_since.is_some_and(|since| since.elapsed() >= STALL_TIMEOUT) {
            return Err(StoreError::Unavailable("a write has stalled; check the disk".into()));
        }
        state.failure.as_ref().map_or(Ok(()), |(error, _)| Err(error.clone()))
    }

    /// Returns the time until the next probe is due, or `None` while writes are succeeding.
    pub(crate) fn until_probe(&self) -> Option<Duration> {
        let due_at = self.0.lock().failure.as_ref().map(|(_, due_at)| *due_at);
        due_at.map(|due_at| due_at.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn begin_write(&self) {
        self.0.lock().writing_since = Some(Instant::now());
    }

    pub(crate) fn end_write(&self, error: Option<&StoreError>) {
        let mut state = self.0.lock();
        state.writing_since = None;
        if let Some(error) = error {
            let due_at = state.failure.as_ref().map(|(_, due_at)| *due_at);
            let due_at = due_at.unwrap_or_else(|| Instant::now() + PROBE_INTERVAL);
            state.failure = Some((error.clone(), due_at));
        }
    }

    pub(crate) fn end_probe(&self, probed: Result<(), StoreError>) {
        let failure = probed.err().map(|error| (error, Instant::now() + PROBE_INTERVAL));
        *self.0.lock() = State { failure, writing_since: None };
    }
}
