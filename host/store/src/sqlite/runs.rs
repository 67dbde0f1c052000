//! Commits, leases and listings.

use purser_core::run::{Commit, Lease, Status, Summary};
use purser_core::{RunId, Timestamp, WorkerId};
use purser_engine::clock;
use purser_engine::ports::{CommitError, LEASE, RunFilter};
use rusqlite::{Connection, OptionalExtension, Row, named_params, params};

use super::writer::Batch;
use super::{Failure, journal, keys, outbox, parsed, shares};
use crate::seal::Sealed;

pub(super) fn commit(
    batch: &mut Batch,
    commit: &Commit,
) -> Result<Result<(), CommitError>, Failure> {
    if let Some(conflict) = conflict(batch.connection, commit)? {
        return Ok(Err(conflict));
    }
    let Commit { summary, lease, .. } = commit;
    let version = commit.expected_version + u32::from(commit.record.is_some());
    if let Some(record) = &commit.record {
        journal::append(batch, &summary.run_id, version, record)?;
    }
    // Keys go first: writing one wakes its waiters, and this run's own wake time must prevail.
    for write in &commit.keys {
        keys::put(batch, Some(&summary.tenant), write)?;
    }
    for (share, change) in &commit.shares {
        shares::add(batch.connection, &summary.tenant, share, *change)?;
    }
    commit.topics.iter().try_for_each(|topic| outbox::add(batch, summary, topic))?;
    let worker = match lease {
        Lease::Keep(worker) => Some(worker.as_str()),
        Lease::Release(_) | Lease::Leave => None,
    };
    let mut upsert = batch.connection.prepare_cached(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?15)
         ON CONFLICT (id) DO UPDATE SET
             version = ?2, status = ?5, capability = ?6, escalated = ?7, finished_at = ?9,
             wake_at = ?10, waits_on = ?11, seal = ?15,
             worker = iif(?14, worker, ?12), lease_until = iif(?14, lease_until, ?13)",
    )?;
    upsert.execute(params![
        summary.run_id.as_str(),
        version,
        summary.tenant.as_str(),
        summary.user.as_str(),
        summary.status.as_str(),
        summary.capability,
        summary.escalated,
        summary.started_at.millis(),
        summary.finished_at.map(Timestamp::millis),
        commit.wake_at.map(Timestamp::millis),
        commit.waits_on.map(|key| key.0),
        worker,
        worker.map(|_| (batch.now + LEASE).millis()),
        *lease == Lease::Leave,
        batch.seal.of(Sealed::Tip { run: summary.run_id.as_str(), version }),
    ])?;
    Ok(Ok(()))
}

fn conflict(connection: &Connection, commit: &Commit) -> Result<Option<CommitError>, Failure> {
    let mut select = connection.prepare_cached("SELECT version, worker FROM runs WHERE id = ?1")?;
    let id = commit.summary.run_id.as_str();
    let stored: Option<(u32, Option<String>)> =
        select.query_row([id], |row| row.try_into()).optional()?;
    if let (Lease::Keep(worker) | Lease::Release(worker), Some((_, holder))) =
        (&commit.lease, &stored)
        && holder.as_deref() != Some(worker.as_str())
    {
        return Ok(Some(CommitError::LeaseLost));
    }
    if stored.map_or(0, |(version, _)| version) != commit.expected_version {
        return Ok(Some(CommitError::Stale));
    }
    for (key, expected) in &commit.expected_keys {
        if keys::get(connection, *key)? != *expected {
            return Ok(Some(CommitError::Stale));
        }
    }
    for expected in &commit.expected_totals {
        if !expected.range.contains(&shares::total(connection, expected.counter, expected.at)?) {
            return Ok(Some(CommitError::Stale));
        }
    }
    Ok(None)
}

pub(super) fn due(
    connection: &Connection,
    only: Option<&RunId>,
    limit: usize,
) -> Result<Vec<RunId>, Failure> {
    let mut select = connection.prepare_cached(
        "SELECT id FROM runs INDEXED BY runs_due
         WHERE wake_at <= ?1 AND (worker IS NULL OR lease_until <= ?1) AND (?2 IS NULL OR id = ?2)
         ORDER BY wake_at LIMIT ?3",
    )?;
    let arguments = params![clock::now().millis(), only.map(RunId::as_str), limit];
    Ok(select.query_map(arguments, |row| parsed(row, 0))?.collect::<Result<_, _>>()?)
}

pub(super) fn lease(batch: &Batch, worker: &WorkerId, runs: &[RunId]) -> Result<(), Failure> {
    set_leases(batch, "UPDATE runs SET worker = ?1, lease_until = ?2 WHERE id = ?3", worker, runs)
}

pub(super) fn renew(batch: &Batch, worker: &WorkerId, runs: &[RunId]) -> Result<(), Failure> {
    set_leases(
        batch,
        "UPDATE runs SET lease_until = ?2 WHERE id = ?3 AND worker = ?1",
        worker,
        runs,
    )
}

fn set_leases(
    batch: &Batch,
    update: &str,
    worker: &WorkerId,
    runs: &[RunId],
) -> Result<(), Failure> {
    let mut update = batch.connection.prepare_cached(update)?;
    for run in runs {
        update.execute(params![worker.as_str(), (batch.now + LEASE).millis(), run.as_str()])?;
    }
    Ok(())
}

pub(super) fn list(connection: &Connection, filter: &RunFilter) -> Result<Vec<Summary>, Failure> {
    let is_unfinished = filter.status.is_some_and(|status| !status.is_final());
    // Each shape is spelt so that SQLite walks an index in order, and sorts nothing.
    let narrowing = match (&filter.user, filter.or_escalated) {
        _ if is_unfinished => "tenant = :tenant AND finished_at IS NULL",
        (Some(_), false) => "tenant = :tenant AND user = :user",
        _ => "+tenant = :tenant",
    };
    let mut select = connection.prepare_cached(&format!(
        "SELECT {SUMMARY} FROM runs
         WHERE {narrowing} AND id < :before AND (:status IS NULL OR status = :status)
           AND (:user IS NULL OR +user = :user OR (:escalated AND escalated))
         ORDER BY id DESC LIMIT :limit"
    ))?;
    let arguments = named_params! {
        ":tenant": filter.tenant.as_str(),
        ":user": filter.user.as_ref().map(|user| user.as_str()),
        ":escalated": filter.or_escalated,
        ":status": filter.status.map(Status::as_str),
        ":before": filter.before.as_ref().map_or("~", RunId::as_str),
        ":limit": i64::try_from(filter.limit).unwrap_or(i64::MAX),
    };
    Ok(select.query_map(arguments, summary)?.collect::<Result<_, _>>()?)
}

pub(super) fn all(
    connection: &Connection,
    after: Option<&RunId>,
    limit: usize,
) -> Result<Vec<Summary>, Failure> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {SUMMARY} FROM runs WHERE id > ?1 ORDER BY id LIMIT ?2"
    ))?;
    let arguments = params![after.map_or("", RunId::as_str), limit];
    Ok(select.query_map(arguments, summary)?.collect::<Result<_, _>>()?)
}

const SUMMARY: &str = "id, status, tenant, user, capability, started_at, finished_at, escalated";

fn summary(row: &Row) -> rusqlite::Result<Summary> {
    Ok(Summary {
        run_id: parsed(row, 0)?,
        status: parsed(row, 1)?,
        tenant: parsed(row, 2)?,
        user: parsed(row, 3)?,
        capability: row.get(4)?,
        started_at: Timestamp::from_millis(row.get(5)?),
        finished_at: row.get::<_, Option<i64>>(6)?.map(Timestamp::from_millis),
        escalated: row.get(7)?,
    })
}
