//! Commits and leases.

use purser_core::run::{Commit, Key};
use purser_core::{RunId, Timestamp, WorkerId};
use purser_ports::precondition::{self, HeldLease, RunFence, StoreView};
use purser_ports::{CommitError, DueFilter, DueRun, LEASE, Progress, clock};
use rusqlite::{Connection, OptionalExtension, params};

use super::writer::Batch;
use super::{Failure, journal, keys, listings, outbox, parsed, shares, tallies};
use crate::seal::Sealed;

pub(super) fn commit(
    batch: &mut Batch,
    commit: &Commit,
) -> Result<Result<(), CommitError>, Failure> {
    let RunFence { version, lease } = match precondition::check(&*batch, commit, batch.now)? {
        Ok(fence) => fence,
        Err(conflict) => return Ok(Err(conflict)),
    };
    let summary = &commit.summary;
    if let Some(record) = &commit.record {
        journal::append(batch, &summary.run_id, version, record)?;
    }
    for write in &commit.keys {
        keys::put(batch, Some(&summary.tenant), write)?;
    }
    for (share, change) in &commit.shares {
        shares::add(batch.connection, &summary.tenant, share, *change)?;
    }
    commit.topics.iter().try_for_each(|topic| outbox::add(batch, summary, topic))?;
    listings::add_writes(batch.connection, summary)?;
    tallies::note(batch, &summary.tenant, &commit.tallies);
    let mut upsert = batch.connection.prepare_cached(
        "INSERT INTO runs (id, version, tenant, user, status, capability, escalated, started_at,
                           finished_at, wake_at, waits_on, worker, lease_until, seal)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
         ON CONFLICT (id) DO UPDATE SET
             version = ?2, status = ?5, capability = ?6, escalated = ?7, finished_at = ?9,
             wake_at = ?10, waits_on = ?11, worker = ?12, lease_until = ?13, seal = ?14",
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
        lease.as_ref().map(|lease| &lease.worker),
        lease.as_ref().map(|lease| lease.until.millis()),
        batch.seal.of(Sealed::Tip { run: summary.run_id.as_str(), version }),
    ])?;
    Ok(Ok(()))
}

impl StoreView for Batch<'_> {
    type Error = Failure;

    fn run(&self, id: &RunId) -> Result<Option<RunFence>, Failure> {
        let mut select = self
            .connection
            .prepare_cached("SELECT version, worker, lease_until FROM runs WHERE id = ?1")?;
        let fence = select.query_row([id.as_str()], |row| {
            let (version, worker, until): (_, Option<_>, Option<_>) = row.try_into()?;
            let lease = worker.zip(until.map(Timestamp::from_millis));
            Ok(RunFence {
                version,
                lease: lease.map(|(worker, until)| HeldLease { worker, until }),
            })
        });
        Ok(fence.optional()?)
    }

    fn key(&self, key: Key) -> Result<Option<String>, Failure> {
        keys::get(self.connection, key)
    }

    fn total(&self, counter: Key, at: Timestamp) -> Result<i64, Failure> {
        shares::total(self.connection, counter, at)
    }
}

pub(super) fn due(connection: &Connection, filter: &DueFilter) -> Result<Vec<DueRun>, Failure> {
    let source = match filter.only {
        Some(_) => "runs WHERE id = ?2",
        None => "runs INDEXED BY runs_due WHERE ?2 IS NULL",
    };
    let mut select = connection.prepare_cached(&format!(
        "SELECT id, tenant, capability FROM {source}
           AND wake_at <= ?1 AND (worker IS NULL OR lease_until <= ?1)
           AND tenant NOT IN (SELECT value FROM json_each(?4))
           AND tenant || '/' || capability NOT IN (SELECT value FROM json_each(?4))
         ORDER BY wake_at LIMIT ?3"
    ))?;
    let only = filter.only.as_ref().map(RunId::as_str);
    let except = serde_json::json!(filter.except).to_string();
    let rows = select
        .query_map(params![clock::now().millis(), only, filter.limit, except], |row| {
            Ok(DueRun { id: parsed(row, 0)?, tenant: parsed(row, 1)?, capability: row.get(2)? })
        })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub(super) fn progress(connection: &Connection, run: &RunId) -> Result<Option<Progress>, Failure> {
    let mut select = connection.prepare_cached(
        "SELECT version, coalesce(wake_at <= ?2 AND (worker IS NULL OR lease_until <= ?2), false)
         FROM runs WHERE id = ?1",
    )?;
    let progress = select.query_row(params![run.as_str(), clock::now().millis()], |row| {
        Ok(Progress { version: row.get(0)?, is_due: row.get(1)? })
    });
    Ok(progress.optional()?)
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
