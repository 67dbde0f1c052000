//! The questions that the database answers about two listings. The *inbox* holds what waits for a person, and
//! *effects* are the writes that have happened or may have. Commits keep both up to date.
//!
//! Pages use keyset cursors, so a page stays in place while rows come and go.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use purser_core::boundary::Money;
use purser_core::filter::Magnitude;
use purser_core::manifest::Risk;
use purser_core::run::{EffectOutcome, EffectRow, RequestKind, RequestRow};
use purser_core::{RunId, TenantId, Timestamp, UserId};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Whose rows a reader may see. A row is visible if its run is.
#[derive(Debug, Clone)]
pub struct Viewer {
    pub tenant: TenantId,
    /// `None` if the reader may see every user's runs.
    pub only_user: Option<UserId>,
    /// Whether the reader also sees other users' runs that have needed a person.
    pub sees_escalated: bool,
}

/// A row's place in a listing's order. It stays usable after the row has gone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    /// The value by which the listing is sorted.
    pub key: i64,
    pub run: RunId,
    pub step: u32,
}

impl Cursor {
    pub fn of_effect(row: &EffectRow) -> Self {
        let step = u32::try_from(row.step).unwrap_or(u32::MAX);
        Self { key: row.at.millis(), run: row.run_id.clone(), step }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("that is not a page's cursor; copy one from an earlier page")]
pub struct BadCursor;

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let parse = || {
            let (key, rest) = text.split_once('.')?;
            let (run, step) = rest.split_once('.')?;
            // The schema's pattern admits keys just outside the range. They lie beyond every row, as its ends do.
            let key = key.parse::<i128>().ok()?.clamp(i64::MIN.into(), i64::MAX.into());
            Some(Self {
                key: i64::try_from(key).ok()?,
                run: run.parse().ok()?,
                step: step.parse().ok()?,
            })
        };
        parse().ok_or(BadCursor)
    }
}

const CURSOR_PATTERN: &str =
    r"^-?([0-8]?[0-9]{1,18}|9[0-2][0-9]{17})\.run_[A-Za-z0-9][A-Za-z0-9_]{0,39}\.[0-9]{1,9}$";

impl JsonSchema for Cursor {
    fn schema_name() -> Cow<'static, str> {
        "Cursor".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": CURSOR_PATTERN})
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.key, self.run, self.step)
    }
}

impl TryFrom<String> for Cursor {
    type Error = BadCursor;

    fn try_from(text: String) -> Result<Self, BadCursor> {
        text.parse()
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

/// Where a page lies, in the order in which its listing is shown.
#[derive(Debug, Clone, Default)]
pub enum Seek {
    #[default]
    First,
    After(Cursor),
    Before(Cursor),
}

impl Seek {
    /// Chooses from a caller's two optional parameters. `after` wins if both are given.
    pub fn new(after: Option<Cursor>, before: Option<Cursor>) -> Self {
        after.map(Self::After).or(before.map(Self::Before)).unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// The cursor to seek before, if there are earlier rows.
    pub previous: Option<Cursor>,
    /// The cursor to seek after, if there are later rows.
    pub next: Option<Cursor>,
}

/// Bounds on the size of an amount. A row with no amount matches only if all are absent.
#[derive(Debug, Clone, Default)]
pub struct AmountFilter {
    /// Inclusive, as `max` is.
    pub min: Option<Magnitude>,
    pub max: Option<Magnitude>,
    pub currency: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestSort {
    #[default]
    Oldest,
    Newest,
    /// The soonest to expire comes first.
    Expiry,
    /// The largest comes first. Currencies are not converted.
    Amount,
}

impl RequestSort {
    pub const ALL: [Self; 4] = [Self::Oldest, Self::Newest, Self::Expiry, Self::Amount];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Oldest => "oldest",
            Self::Newest => "newest",
            Self::Expiry => "expiry",
            Self::Amount => "amount",
        }
    }

    /// Returns a row's place in this order. A row with no amount has the key -1.
    pub fn cursor(self, row: &RequestRow) -> Cursor {
        let key = match self {
            Self::Oldest | Self::Newest => row.since.millis(),
            Self::Expiry => row.expires_at.unwrap_or(Timestamp::NEVER).millis(),
            Self::Amount => {
                row.amounts.iter().map(Magnitude::of).max().map_or(-1, Magnitude::millionths)
            }
        };
        Cursor { key, run: row.run_id.clone(), step: 0 }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an order is one of oldest, newest, expiry, amount")]
pub struct UnknownSort;

impl FromStr for RequestSort {
    type Err = UnknownSort;

    fn from_str(text: &str) -> Result<Self, UnknownSort> {
        Self::ALL.into_iter().find(|sort| sort.as_str() == text).ok_or(UnknownSort)
    }
}

/// Which rows of the inbox to list. Case is ignored. A script's request matches a filter if any of its calls
/// does, except that its amount is their total.
#[derive(Debug, Clone, Default)]
pub struct RequestQuery {
    pub kind: Option<RequestKind>,
    /// Words that must all occur in the row's ids, user, capabilities, targets, amounts, arguments or reason.
    pub search: Option<String>,
    /// `USER` or `TENANT/USER`.
    pub user: Option<String>,
    pub connector: Option<String>,
    /// A [`CapabilityPattern`](purser_core::filter::CapabilityPattern).
    pub capability: Option<String>,
    pub risk: Option<Risk>,
    /// A target's whole id.
    pub target: Option<String>,
    pub amount: AmountFilter,
    pub sort: RequestSort,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequestCounts {
    pub approvals: u64,
    pub uncertain: u64,
}

/// Which effects to list. Case is ignored.
#[derive(Debug, Clone, Default)]
pub struct EffectQuery {
    /// Inclusive.
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
    /// `USER` or `TENANT/USER`, as `approver` is.
    pub user: Option<String>,
    /// A [`CapabilityPattern`](purser_core::filter::CapabilityPattern).
    pub capability: Option<String>,
    /// A target's whole id.
    pub target: Option<String>,
    pub amount: AmountFilter,
    pub outcome: Option<EffectOutcome>,
    /// A rule's whole id.
    pub rule: Option<String>,
    pub approver: Option<String>,
    /// Text that a note must contain.
    pub note: Option<String>,
    /// Only this run's effects, or those of its calls if it is a script.
    pub run: Option<RunId>,
}

/// A number of effects, and the sum of their amounts' sizes in each currency.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EffectSum {
    pub count: u64,
    pub amounts: Vec<Money>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EffectTotals {
    pub happened: EffectSum,
    /// The effects that are uncertain or running.
    pub may_have_happened: EffectSum,
}

/// Returns the name in `USER` or `TENANT/USER`. Another tenant's prefix is kept, so it matches nobody.
pub fn user_name<'a>(tenant: &TenantId, typed: &'a str) -> &'a str {
    match typed.trim().split_once('/') {
        Some((prefix, name)) if prefix.eq_ignore_ascii_case(tenant.as_str()) => name,
        _ => typed.trim(),
    }
}

#[cfg(test)]
mod tests {
    use super::Cursor;

    #[test]
    fn the_widest_keys_that_a_cursors_schema_admits_are_parsed() {
        let key = |text: &str| text.parse::<Cursor>().unwrap().key;
        assert_eq!(key("-9299999999999999999.run_a.999999999"), i64::MIN);
        assert_eq!(key("9299999999999999999.run_a.0"), i64::MAX);
        assert_eq!(key("-3081.run_a.09217"), -3081);
    }
}
