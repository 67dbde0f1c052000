//! Counters, as sums of shares that expire.

use purser_core::run::{Key, Share};
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::precondition::MAX_SHARE;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Failure, parsed};

pub(super) fn total(connection: &Connection, counter: Key, at: Timestamp) -> Result<i64, Failure> {
    let mut select =
        connection.prepare_cached("SELECT amount FROM shares WHERE counter = ?1 AND until > ?2")?;
    let mut amounts = select.query_map(params![counter.0, at.millis()], |row| row.get(0))?;
    amounts.try_fold(0, |total: i64, amount| Ok(total.saturating_add(amount?)))
}

pub(super) fn contributors(
    connection: &Connection,
    counter: Key,
    limit: usize,
) -> Result<Vec<RunId>, Failure> {
    let mut select = connection.prepare_cached(
        "SELECT run_id FROM shares WHERE counter = ?1 AND run_id <> '' ORDER BY until DESC, run_id DESC LIMIT ?2",
    )?;
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    Ok(select
        .query_map(params![counter.0, limit], |row| parsed(row, 0))?
        .collect::<Result<_, _>>()?)
}

pub(super) fn last_contributor(
    connection: &Connection,
    counters: [Key; 2],
    until: Timestamp,
) -> Result<Option<RunId>, Failure> {
    let mut select = connection.prepare_cached(
        "SELECT until, run_id FROM shares WHERE counter = ?1 AND until <= ?2 AND run_id <> ''
         ORDER BY until DESC, run_id DESC LIMIT 1",
    )?;
    let mut last: Option<(i64, RunId)> = None;
    for counter in counters {
        let arguments = params![counter.0, until.millis()];
        let found = select.query_row(arguments, |row| Ok((row.get(0)?, parsed(row, 1)?)));
        last = last.max(found.optional()?);
    }
    Ok(last.map(|(_, run)| run))
}

pub(super) fn add(
    connection: &Connection,
    tenant: &TenantId,
    share: &Share,
    change: i64,
) -> Result<(), Failure> {
    let (counter, until) = (share.counter.0, share.until.millis());
    let run = share.run.as_ref().map_or("", RunId::as_str);
    let mut upsert = connection.prepare_cached(
        "INSERT INTO shares VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET amount = min(amount + ?5, ?6)",
    )?;
    upsert.execute(params![
        counter,
        until,
        run,
        tenant.as_str(),
        change.min(MAX_SHARE - 1),
        MAX_SHARE
    ])?;
    if change < 0 {
        let mut delete = connection.prepare_cached(
            "DELETE FROM shares WHERE counter = ?1 AND until = ?2 AND run_id = ?3 AND amount <= 0",
        )?;
        delete.execute(params![counter, until, run])?;
    }
    Ok(())
}
