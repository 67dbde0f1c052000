//! The wall clock. Monotonic time is not a port, because tokio can already simulate it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use purser_core::Timestamp;

pub trait Clock: Send + Sync {
    /// The time since the Unix epoch, as precisely as the clock knows it.
    fn since_epoch(&self) -> Duration;

    fn now(&self) -> Timestamp {
        Timestamp::from_millis(0) + self.since_epoch()
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn since_epoch(&self) -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

/// Reads the system clock. Adapters may call this, but the engine must use its [`Clock`].
pub fn now() -> Timestamp {
    SystemClock.now()
}
