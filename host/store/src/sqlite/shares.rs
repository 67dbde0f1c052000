//! Reads and writes counters. A total is the sum of a counter's unexpired shares (amounts added).

use purser_core::run::{Key, Share};
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::precondition::MAX_SHARE;
use rusqlite::{Connection, params};

use super::error::Result;
use super::statements::Statements;
use crate::rows::{CONTRIBUTORS, Columns};

pub(super) fn total(connection: &Connection, counter: Key, at: Timestamp) -> Result<i64> {
    let mut select =
        connection.prepare_cached("SELECT amount FROM shares WHERE counter = ?1 AND until > ?2")?;
    let mut amounts = select.query_map(params![counter.0, at.millis()], |row| row.get(0))?;
    amounts.try_fold(0, |total: i64, amount| Ok(total.saturating_add(amount?)))
}

pub(super) fn contributors(
    connection: &Connection,
    counter: Key,
    limit: usize,
) -> Result<Vec<RunId>> {
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    connection.rows(CONTRIBUTORS, params![counter.0, limit], |row| row.parsed(0))
}

pub(super) fn last_contributor(
    connection: &Connection,
    counters: [Key; 2],
    until: Timestamp,
) -> Result<Option<RunId>> {
    let select =
        "SELECT until, run_id FROM shares WHERE counter = ?1 AND until <= ?2 AND run_id <> ''
        ORDER BY until DESC, run_id DESC LIMIT 1";
    let mut last: Option<(i64, RunId)> = None;
    for counter in counters {
        let arguments = params![counter.0, until.millis()];
        let found =
            connection.first_row(select, arguments, |row| Ok((row.value(0)?, row.parsed(1)?)));
        last = last.max(found?);
    }
    Ok(last.map(|(_, run)| run))
}

/// Changes a share's amount. This is `precondition::add_to_share` in SQL, which saves a read.
pub(super) fn add(
    connection: &Connection,
    tenant: &TenantId,
    share: &Share,
    change: i64,
) -> Result<()> {
    let counter = share.counter.0;
    let until = share.until.millis();
    let run = share.run.as_ref().map_or("", RunId::as_str);
    connection.run(
        "INSERT INTO shares VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
         SET amount = CASE WHEN amount >= ?6 THEN ?6 ELSE min(amount + ?5, ?6) END",
        params![counter, until, run, tenant.as_str(), change.min(MAX_SHARE), MAX_SHARE],
    )?;
    if change < 0 {
        let delete =
            "DELETE FROM shares WHERE counter = ?1 AND until = ?2 AND run_id = ?3 AND amount <= 0";
        connection.run(delete, params![counter, until, run])?;
    }
    Ok(())
}
