//! Enforces a call's two time limits: one on the whole call, and a shorter one on its computing time.
//!
//! *Computing time* is all the time in which the guest (a connector's WebAssembly instance) is not waiting
//! for an upstream's response or for its database's write lock. A sleep counts too, so that a guest which only
//! sleeps ends soon. If the guest then waits again, the sleep was a pause between polls, and is given back.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep_until;

use crate::{CallError, Limits};

/// A call that waits with almost no computing time left is checked no more often than this.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct CallClock {
    limits: Limits,
    pub(crate) deadline: Instant,
    usage: Mutex<Usage>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    /// The guest or its SQL is running. This counts even while a request is in flight.
    Computing,
    Waiting,
}

struct Usage {
    /// How many activities of each kind are in progress.
    computing: u32,
    waiting: u32,
    computed: Duration,
    /// The time with no activity, since the last wait began.
    slept: Duration,
    updated_at: Instant,
}

impl Usage {
    fn new(now: Instant) -> Self {
        let zero = Duration::ZERO;
        Self { computing: 0, waiting: 0, computed: zero, slept: zero, updated_at: now }
    }

    /// Returns the computing time that has been used by `now`.
    fn update(&mut self, now: Instant) -> Duration {
        let elapsed = now.saturating_duration_since(self.updated_at);
        self.updated_at = now;
        if self.computing > 0 {
            self.computed += elapsed;
        } else if self.waiting == 0 {
            self.slept += elapsed;
        }
        self.computed + self.slept
    }

    fn count(&mut self, activity: Activity) -> &mut u32 {
        match activity {
            Activity::Computing => &mut self.computing,
            Activity::Waiting => &mut self.waiting,
        }
    }

    fn begin(&mut self, activity: Activity, now: Instant) {
        self.update(now);
        *self.count(activity) += 1;
        if activity == Activity::Waiting {
            self.slept = Duration::ZERO;
        }
    }

    fn end(&mut self, activity: Activity, now: Instant) {
        self.update(now);
        *self.count(activity) -= 1;
    }
}

/// An activity lasts until this is dropped.
pub(crate) struct ActivityGuard(Arc<CallClock>, Activity);

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.0.usage.lock().end(self.1, Instant::now());
    }
}

impl CallClock {
    pub(crate) fn start(limits: Limits, deadline: Instant) -> Arc<Self> {
        Arc::new(Self { limits, deadline, usage: Mutex::new(Usage::new(Instant::now())) })
    }

    pub(crate) fn begin(self: &Arc<Self>, activity: Activity) -> ActivityGuard {
        self.usage.lock().begin(activity, Instant::now());
        ActivityGuard(Arc::clone(self), activity)
    }

    fn computing_time_left(&self) -> Duration {
        self.limits.compute_time.saturating_sub(self.usage.lock().update(Instant::now()))
    }

    /// Returns when the call reaches one of its limits, if it computes from now on.
    pub(crate) fn computing_deadline(&self) -> Instant {
        self.deadline.min(Instant::now() + self.computing_time_left())
    }

    /// Runs the guest's call until it ends or reaches a limit.
    pub(crate) async fn limit<T>(
        self: &Arc<Self>,
        call: impl Future<Output = T>,
    ) -> Result<T, CallError> {
        let mut call = pin!(call);
        let metered = std::future::poll_fn(|context| {
            let _computing = self.begin(Activity::Computing);
            call.as_mut().poll(context)
        });
        tokio::select! {
            biased;
            result = metered => Ok(result),
            error = self.expiry() => Err(error),
        }
    }

    async fn expiry(&self) -> CallError {
        let Limits { time, time_source, compute_time, .. } = self.limits;
        loop {
            let left = self.computing_time_left();
            let now = Instant::now();
            if now >= self.deadline {
                return CallError::TimedOut { limit: time, set_by: time_source };
            }
            if left.is_zero() {
                return CallError::ComputedTooLong(compute_time);
            }
            sleep_until(self.deadline.min(now + left.max(MIN_CHECK_INTERVAL)).into()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{Computing, Waiting};
    use super::*;

    #[test]
    fn computing_and_sleeping_count_and_waiting_or_a_pause_before_it_does_not() {
        let start = Instant::now();
        let at = |secs| start + Duration::from_secs(secs);
        let mut usage = Usage::new(start);
        usage.begin(Waiting, at(0));
        assert_eq!(usage.update(at(60)).as_secs(), 0);
        // A request in flight does not hide computing.
        usage.begin(Computing, at(60));
        usage.end(Computing, at(62));
        usage.end(Waiting, at(70));
        assert_eq!(usage.update(at(70)).as_secs(), 2);
        assert_eq!(usage.update(at(75)).as_secs(), 7);
        usage.begin(Waiting, at(75));
        assert_eq!(usage.update(at(90)).as_secs(), 2);
    }
}
