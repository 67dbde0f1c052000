//! Keeps calls that compute for long from taking the processors.
//!
//! Yielding alone is not enough: with fifty spinners, every other task would wait behind fifty slices
//! at each of its steps. So past its first few slices a call must book each one. Bookings leave one
//! processor free, and go round the sites and not round the calls.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// How long a guest runs before it lets other tasks have the thread.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(2);
pub(crate) const FREE_SLICES: u32 = 10;

pub(crate) struct CpuThrottle {
    /// The time between two bookings.
    gap: Duration,
    next_free: Mutex<Instant>,
}

impl CpuThrottle {
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u32;
        // A lone processor is shared half and half.
        let gap = if cores == 1 { TIME_SLICE * 2 } else { TIME_SLICE / (cores - 1) };
        Self { gap, next_free: Mutex::new(Instant::now()) }
    }
}

/// One site's place in the calendar.
pub(crate) struct Pacer {
    throttle: Arc<CpuThrottle>,
    line: tokio::sync::Mutex<()>,
}

impl Pacer {
    pub(crate) fn new(throttle: &Arc<CpuThrottle>) -> Arc<Self> {
        Arc::new(Self { throttle: Arc::clone(throttle), line: Default::default() })
    }

    pub(crate) async fn next_slice(self: Arc<Self>) {
        tokio::task::yield_now().await;
        let _first = self.line.lock().await;
        let (now, at) = {
            let (now, mut next_free) = (Instant::now(), self.throttle.next_free.lock());
            let at = now.max(*next_free);
            *next_free = at + self.throttle.gap;
            (now, at)
        };
        // The timer counts in whole milliseconds.
        if at > now + Duration::from_millis(1) {
            sleep_until(at).await;
        }
    }
}
