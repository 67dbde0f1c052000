//! Limits each user's requests per minute. The count is kept in memory, so it is per process.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::Principal;
use tokio::time::Instant;

const MINUTE: Duration = Duration::from_secs(60);

/// A token bucket for each user, stored as the time at which it will be full again.
#[derive(Default)]
pub(crate) struct RateLimiter(Mutex<HashMap<Principal, Instant>>);

impl RateLimiter {
    /// Counts one request. If the bucket is empty, it counts nothing and returns how long to wait.
    pub(crate) fn charge(
        &self,
        principal: &Principal,
        limit: NonZeroU32,
        now: Instant,
    ) -> Result<(), Duration> {
        let mut full_at = self.0.lock();
        if full_at.len() == full_at.capacity() {
            full_at.retain(|_, at| *at > now);
        }
        let next = full_at.get(principal).map_or(now, |at| now.max(*at)) + MINUTE / limit.get();
        if next > now + MINUTE {
            return Err(next - now - MINUTE);
        }
        full_at.insert(principal.clone(), next);
        Ok(())
    }

    /// Returns how many requests are missing from the user's bucket.
    pub(crate) fn spent(&self, principal: &Principal, limit: NonZeroU32, now: Instant) -> u32 {
        let until_full = self.0.lock().get(principal).map(|at| at.saturating_duration_since(now));
        (until_full.unwrap_or_default().div_duration_f64(MINUTE) * f64::from(limit.get())).round()
            as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_up_to_the_limit_is_allowed_and_refused_requests_are_not_counted() {
        let limiter = RateLimiter::default();
        let start = Instant::now();
        let user = "t/u".parse().unwrap();
        let charge = |secs| {
            limiter.charge(&user, NonZeroU32::new(3).unwrap(), start + Duration::from_secs(secs))
        };
        let wait = |secs| Err(Duration::from_secs(secs));
        let answers = [0, 0, 0, 0, 15, 20, 20].map(charge);
        assert_eq!(answers, [Ok(()), Ok(()), Ok(()), wait(20), wait(5), Ok(()), wait(20)]);
        let spent = |secs| {
            limiter.spent(&user, NonZeroU32::new(3).unwrap(), start + Duration::from_secs(secs))
        };
        assert_eq!([20, 60, 100].map(spent), [3, 1, 0]);
    }
}
