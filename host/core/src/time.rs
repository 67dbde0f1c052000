//! Timestamps and durations. This crate reads no clock, so every rule takes the time as an
//! argument.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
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

impl JsonSchema for Timestamp {
    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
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

/// One end of a period, as a person types it: `7d`, `2026-10-01` or `2026-10-01T09:00:00+02:00`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeBound {
    Ago(Duration),
    /// The day in UTC that begins at this instant.
    Day(Timestamp),
    At(Timestamp),
}

impl TimeBound {
    /// Returns the first instant of a period that starts here.
    pub fn start(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(span) => now - span,
            Self::Day(at) | Self::At(at) => at,
        }
    }

    /// Returns the first instant after a period that ends here. A period includes its last day.
    pub fn end(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Day(start) => start + Duration::from_hours(24),
            Self::Ago(_) | Self::At(_) => self.start(now),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "write a time ago such as 24h or 7d, a day in UTC such as 2026-10-01, or an instant such as 2026-10-01T09:00:00Z"
)]
pub struct BadTimeBound;

impl FromStr for TimeBound {
    type Err = BadTimeBound;

    fn from_str(text: &str) -> Result<Self, BadTimeBound> {
        let instant = |text: &str| {
            // People write 9999-12-31 for "no end", and jiff's range stops a day short of it.
            if let Some(rest) = text.strip_prefix("9999-12-") {
                let year_before = format!("9998-12-{rest}").parse::<jiff::Timestamp>();
                return year_before.is_ok().then_some(Timestamp::NEVER);
            }
            let at = text.parse::<jiff::Timestamp>().ok()?;
            Some(Timestamp::from_millis(at.as_millisecond()))
        };
        let day = || instant(&format!("{text}T00:00:00Z")).map(Self::Day);
        let ago = || parse_duration(text).ok().map(Self::Ago);
        instant(text).map(Self::At).or_else(day).or_else(ago).ok_or(BadTimeBound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_includes_its_last_day_and_a_time_of_day_needs_its_zone() {
        let now = Timestamp::from_millis(10 * 86_400_000);
        let hours = |text: &str| {
            let bound: TimeBound = text.parse().unwrap();
            [bound.start(now), bound.end(now)].map(|at| at.millis() / 3_600_000)
        };
        assert_eq!(hours("1970-01-02"), [24, 48]);
        assert_eq!(hours("1970-01-02T03:00:00+02:00"), [25, 25]);
        assert_eq!(hours("7d"), [72, 72]);
        for last in ["9999-12-31", "9999-12-31T23:59:59-23:59"] {
            assert_eq!(last.parse::<TimeBound>().unwrap().end(now), Timestamp::NEVER);
        }
        for bad in ["", "yesterday", "9999-12-32", "1970-02-30", "1970-01-02T03:00", "-7d"] {
            assert!(bad.parse::<TimeBound>().is_err(), "{bad}");
        }
    }

    #[test]
    fn the_longest_span_still_gives_an_instant_that_can_be_stored() {
        let far = Timestamp::from_millis(1) + Duration::MAX;
        let stored = serde_json::to_string(&far).unwrap();
        assert_eq!(serde_json::from_str::<Timestamp>(&stored).unwrap(), far);
    }
}
