//! The listings of runs, of the inbox (what waits for a person) and of effects (writes that have happened, or
//! may have). The last two are written once for both databases, which only run the statements built here.

pub(crate) mod columns;
pub(crate) mod effects;
pub(crate) mod requests;
pub(crate) mod runs;
pub(crate) mod sql;

use async_trait::async_trait;
use purser_core::filter::Magnitude;
use purser_ports::{AmountFilter, Cursor, Page, Seek, StoreError};
use serde::de::DeserializeOwned;

use self::sql::{Builder, Dialect, Statement};
use crate::rows::{Columns, damaged};

type Result<T> = std::result::Result<T, StoreError>;

#[async_trait]
pub(crate) trait Database: Sync {
    const DIALECT: Dialect;

    async fn select<T: FromRow>(&self, statement: Statement) -> Result<Vec<T>>;
}

pub(crate) trait FromRow: Sized + Send + 'static {
    fn read(row: &impl Columns) -> Result<Self>;
}

impl FromRow for String {
    fn read(row: &impl Columns) -> Result<Self> {
        row.value(0)
    }
}

/// Parses the column `body`.
fn parse_body<T: DeserializeOwned>(body: &str) -> Result<T> {
    serde_json::from_str(body).map_err(damaged)
}

/// Returns a filter's text, unless it is blank.
fn given(filter: &Option<String>) -> Option<&str> {
    filter.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Builds a page from the bodies of up to `limit + 1` rows, which were read going away from the cursor. It
/// assumes that there are rows on the cursor's other side.
fn page<T: DeserializeOwned>(
    bodies: &[String],
    seek: &Seek,
    limit: usize,
    cursor_of: impl Fn(&T) -> Cursor,
) -> Result<Page<T>> {
    let parsed = bodies.iter().take(limit).map(|body| parse_body::<T>(body));
    let mut rows = parsed.collect::<Result<Vec<T>>>()?;
    let onwards = rows.last().filter(|_| bodies.len() > limit).map(&cursor_of);
    let nearest = rows.first().map(&cursor_of);
    Ok(match seek {
        Seek::First => Page { rows, previous: None, next: onwards },
        Seek::After(cursor) => {
            Page { rows, previous: nearest.or_else(|| Some(cursor.clone())), next: onwards }
        }
        Seek::Before(cursor) => {
            rows.reverse();
            Page { rows, previous: onwards, next: nearest.or_else(|| Some(cursor.clone())) }
        }
    })
}

/// Adds the bounds on an amount. A row with no amount has the magnitude -1, and is within none.
fn filter_by_magnitude(sql: &mut Builder, amount: &AmountFilter) {
    if amount.min.is_some() || amount.max.is_some() {
        sql.compare("magnitude >=", amount.min.map_or(0, Magnitude::millionths));
    }
    if let Some(max) = amount.max {
        sql.compare("magnitude <=", max.millionths());
    }
}
