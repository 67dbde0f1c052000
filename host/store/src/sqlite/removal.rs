//! Removes runs, and leaves sealed notes of the gaps so that the journal still verifies.

use std::time::Duration;

use purser_core::run::Tally;
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::StoreError;
use rusqlite::{Connection, OptionalExtension, params};

use super::Failure;
use super::writer::Batch;
use crate::evidence;
use crate::seal::Sealed;

pub(super) fn runs(batch: &Batch, runs: &[RunId]) -> Result<(), Failure> {
    let mut records = batch
        .connection
        .prepare_cached("DELETE FROM journal WHERE run_id = ?1 RETURNING number")?;
    let mut row = batch.connection.prepare_cached("DELETE FROM runs WHERE id = ?1")?;
    let mut writes = batch.connection.prepare_cached("DELETE FROM run_writes WHERE run_id = ?1")?;
    let mut numbers = Vec::new();
    for run in runs {
        numbers.extend(
            records
                .query_map([run.as_str()], |row| row.get::<_, u64>(0))?
                .collect::<Result<Vec<_>, _>>()?,
        );
        row.execute([run.as_str()])?;
        writes.execute([run.as_str()])?;
    }
    evidence::gaps(numbers).into_iter().try_for_each(|(first, last)| note_gap(batch, first, last))
}

/// Joins the gaps on either side, so that the notes do not grow with what has been removed.
fn note_gap(batch: &Batch, first: u64, last: u64) -> Result<(), Failure> {
    let before =
        take_gap(batch, "SELECT * FROM journal_gaps WHERE last = ?1", first.saturating_sub(1))?;
    let after = take_gap(batch, "SELECT * FROM journal_gaps WHERE first = ?1", last + 1)?;
    let (first, last) = (before.map_or(first, |gap| gap.0), after.map_or(last, |gap| gap.1));
    let mut insert =
        batch.connection.prepare_cached("INSERT INTO journal_gaps VALUES (?1, ?2, ?3)")?;
    insert.execute(params![first, last, batch.seal.of(Sealed::Gap { first, last })])?;
    Ok(())
}

/// A forged note stays where it is. Joining it would put a true seal on it.
fn take_gap(batch: &Batch, select: &str, number: u64) -> Result<Option<(u64, u64)>, Failure> {
    let found: Option<(u64, u64, Vec<u8>)> = batch
        .connection
        .prepare_cached(select)?
        .query_row([number], |row| row.try_into())
        .optional()?;
    let genuine = found.filter(|(first, last, seal)| {
        batch.seal.verifies(Sealed::Gap { first: *first, last: *last }, seal)
    });
    if let Some((first, ..)) = genuine {
        batch
            .connection
            .prepare_cached("DELETE FROM journal_gaps WHERE first = ?1")?
            .execute([first])?;
    }
    Ok(genuine.map(|(first, last, _)| (first, last)))
}

/// A guard covers the runs that started within its window, however late they reach their step. So
/// a key stays while such a run is unfinished.
pub(super) fn idle_keys(batch: &Batch, before: Timestamp, limit: usize) -> Result<usize, Failure> {
    Ok(batch.connection.execute(
        "DELETE FROM keys WHERE rowid IN (
             SELECT rowid FROM keys WHERE idle_from < ?1 AND NOT EXISTS (
                 SELECT 1 FROM runs INDEXED BY runs_unfinished
                 WHERE tenant = keys.tenant AND finished_at IS NULL AND started_at <= idle_from)
             LIMIT ?2)",
        params![before.millis(), limit],
    )?)
}

/// An unfinished run still needs its token, and that token's ancestors.
pub(super) fn lapsed(batch: &Batch, before: Timestamp, limit: usize) -> Result<usize, Failure> {
    let shares = "DELETE FROM shares WHERE (counter, until, run_id) IN (
        SELECT counter, until, run_id FROM shares WHERE until < ?1 LIMIT ?2)";
    let tokens = "DELETE FROM tokens WHERE digest IN (
        SELECT digest FROM tokens
        WHERE (parent IS NOT NULL OR groups IS NOT NULL) AND expires_at < ?1 AND NOT EXISTS (
            SELECT 1 FROM runs INDEXED BY runs_unfinished
            WHERE tenant = tokens.tenant AND finished_at IS NULL AND user = tokens.user
              AND started_at BETWEEN issued_at - 60000 AND expires_at + 60000)
        LIMIT ?2)";
    let tallies = "DELETE FROM tallies WHERE (tenant, period, status, within_ms) IN (
        SELECT tenant, period, status, within_ms FROM tallies WHERE period < ?1 LIMIT ?2)";
    let remove = |statement, before: Timestamp| {
        batch.connection.execute(statement, params![before.millis(), limit])
    };
    let removed = remove(shares, before)?.max(remove(tokens, before)?);
    Ok(removed.max(remove(tallies, before - Tally::KEPT_FOR)?))
}

pub(super) fn tenant(batch: &mut Batch, tenant: &TenantId) -> Result<(), Failure> {
    batch.tallies.retain(|(owner, _), _| owner != tenant);
    for table in ["tokens", "keys", "shares", "outbox", "tallies"] {
        batch
            .connection
            .execute(&format!("DELETE FROM {table} WHERE tenant = ?1"), [tenant.as_str()])?;
    }
    Ok(())
}

/// The write-ahead log still holds old versions of the pages that were wiped.
pub(super) fn empty_log(connection: &Connection) -> Result<(), Failure> {
    const TRIES: usize = 10;
    for _ in 0..TRIES {
        if !connection
            .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))?
        {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Err(StoreError::Unavailable("a reader keeps the write-ahead log from being emptied".into())
        .into())
}
