//! The `since` and `until` arguments, turned into timestamps that compare as text with stored ones.
//!
//! `unknown_if_written` turns an error into an unknown outcome if this call may already have changed
//! something.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Error, Result, sql};

/// Matches a date, or a timestamp in UTC.
const BOUND: &str =
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?(Z|\+00:00))?$";

/// The `since` and `until` arguments of a list. Add it to an argument type with `#[serde(flatten)]`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Period {
    /// From this date or UTC time: 2026-09-01 or 2026-09-01T14:00:00Z.
    #[schemars(regex(pattern = BOUND))]
    since: Option<String>,
    /// Up to and including this date or UTC time. A date includes its whole day.
    #[schemars(regex(pattern = BOUND))]
    until: Option<String>,
}

impl Period {
    /// The regular expression for `since` and `until`, for a capability that declares them itself.
    pub const BOUND: &str = BOUND;

    /// Returns the first second of a period that begins at `since`.
    pub fn start(since: Option<&str>) -> Result<String> {
        timestamp("since", since.unwrap_or("0001-01-01"), "00:00:00")
    }

    /// Returns the first and last second of the period, for `BETWEEN`.
    pub fn bounds(&self) -> Result<(String, String)> {
        let first = Self::start(self.since.as_deref())?;
        let last = end(self.until.as_deref())?;
        if first > last {
            return Err(Error::invalid("since must not be later than until.").unknown_if_written());
        }
        Ok((first, last))
    }
}

fn end(until: Option<&str>) -> Result<String> {
    timestamp("until", until.unwrap_or("9998-12-31"), "23:59:59")
}

fn timestamp(argument: &str, bound: &str, default_time: &str) -> Result<String> {
    let full =
        if bound.contains('T') { bound.to_owned() } else { format!("{bound}T{default_time}Z") };
    // SQLite rolls a day that does not exist into the next month, so it fails this round trip.
    let found = sql::first(
        "SELECT strftime('%Y-%m-%dT%H:%M:%SZ', ?1) WHERE date(?1, '+0 days') = substr(?1, 1, 10)",
        [full],
    )?;
    found.ok_or_else(|| {
        Error::invalid(format!("{argument} is not a real date or time: {bound}."))
            .unknown_if_written()
    })
}
