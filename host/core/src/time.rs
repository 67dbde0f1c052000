//! Timestamps and durations. This crate reads no clock, so every rule takes the time as an
//! argument.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The last day of the year 9999, less a margin that keeps it printable.
const LATEST_MILLIS: i64 = 253_402_000_000_000;

/// An instant, to the millisecond. It is written as RFC 3339 in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// An instant that is later than any real event.
    pub const NEVER: Self = Self(LATEST_MILLIS);

    pub fn from_millis(since_epoch: i64) -> Self {
        Self(since_epoch.clamp(0, LATEST_MILLIS))
    }

    pub fn millis(self) -> i64 {
        self.0
    }

    /// Rounds down to a whole number of periods since the epoch.
    pub fn rounded_down(self, period: Duration) -> Self {
        let period = i64::try_from(period.as_millis()).unwrap_or(i64::MAX).max(1);
        Self(self.0 - self.0 % period)
    }

    /// The time from `earlier` to this instant, or zero if that is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::from_millis(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instant = jiff::Timestamp::from_millisecond(self.0).map_err(|_| fmt::Error)?;
        write!(f, "{instant:.*}", f.precision().unwrap_or(3))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(|at| Self::from_millis(at.as_millisecond()))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a duration above zero; write one like 30s, 15m, 24h or 7d")]
pub struct BadDuration(String);

/// Parses a positive duration such as `30s`, `15m`, `24h` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    let exact =
        text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let positive = exact
        .ok()
        .and_then(|exact| Duration::try_from(exact).ok())
        .filter(|duration| !duration.is_zero());
    positive.ok_or_else(|| BadDuration(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_span_still_gives_an_instant_that_can_be_stored() {
        let far = Timestamp::from_millis(1) + Duration::MAX;
        let stored = serde_json::to_string(&far).unwrap();
        assert_eq!(serde_json::from_str::<Timestamp>(&stored).unwrap(), far);
    }
}
