//! A pool that keeps connections between uses, and closes the surplus after a burst of load.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A stack of idle connections. The most recently used one is taken first, so the surplus ages at
/// the bottom.
pub struct IdlePool<T>(Mutex<Vec<(Instant, T)>>);

impl<T> Default for IdlePool<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> IdlePool<T> {
    pub fn take(&self) -> Option<T> {
        self.0.lock().pop().map(|(_, connection)| connection)
    }

    pub fn put(&self, connection: T) {
        self.0.lock().push((Instant::now(), connection));
    }

    /// Closes the connections that have been idle for [`IDLE_TIMEOUT`] at `now`.
    pub fn close_expired(&self, now: Instant) {
        let mut idle = self.0.lock();
        let count = idle.partition_point(|(since, _)| *since + IDLE_TIMEOUT <= now);
        let expired = Vec::from_iter(idle.drain(..count));
        // Closing does I/O, so the lock is released first.
        drop(idle);
        drop(expired);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_surplus_of_a_burst_is_closed_and_the_connection_in_use_is_kept() {
        let pool = IdlePool::default();
        (1..=3).for_each(|number| pool.put(number));
        let after_burst = Instant::now();
        std::thread::sleep(Duration::from_millis(1));
        pool.put(pool.take().unwrap());
        pool.close_expired(after_burst + IDLE_TIMEOUT);
        assert_eq!([pool.take(), pool.take()], [Some(3), None]);
    }
}
