//! Implements the `Maintenance` port on SQLite: cleans up keys, counters and unreadable runs.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use purser_core::run::{Key, Status};
use purser_core::{RunId, TenantId, Timestamp, WorkerId};
use purser_ports::{KeyFilter, KeyReplacement, Maintenance, StoreError};
use rusqlite::{Connection, params};

use super::SqliteStore;
use super::error::Result;
use super::statements::{Batch, Statements};
use crate::integrity::ABANDONED;
use crate::listing::columns::{SELECT_EFFECT_BODIES, running_as_uncertain};
use crate::rows::Columns;

#[async_trait]
impl Maintenance for SqliteStore {
    async fn check_for_rollback(&self) -> Result<(), StoreError> {
        crate::rollback::check(self).await
    }

    async fn list_keys(
        &self,
        filter: KeyFilter,
        after: Option<Key>,
        limit: usize,
    ) -> Result<Vec<(Key, String)>, StoreError> {
        self.scan(move |connection| list_keys(connection, &filter, after, limit)).await
    }

    async fn replace_keys(&self, replacements: Vec<KeyReplacement>) -> Result<(), StoreError> {
        self.writer.write(true, move |batch| replace_keys(batch, &replacements)).await
    }

    async fn remove_counters(&self, counters: Vec<Key>) -> Result<(), StoreError> {
        self.writer.write(false, move |batch| remove_counters(batch, &counters)).await
    }

    async fn postpone_run(
        &self,
        worker: &WorkerId,
        run: &RunId,
        delay: RangeInclusive<Duration>,
    ) -> Result<(), StoreError> {
        let worker = worker.clone();
        let run = run.clone();
        self.writer.write(false, move |batch| postpone(batch, &worker, &run, &delay)).await
    }

    async fn abandon_run(&self, tenant: &TenantId, run: &RunId) -> Result<bool, StoreError> {
        let tenant = tenant.clone();
        let run = run.clone();
        self.writer.write(true, move |batch| abandon(batch, &tenant, &run)).await
    }
}

fn list_keys(
    connection: &Connection,
    filter: &KeyFilter,
    after: Option<Key>,
    limit: usize,
) -> Result<Vec<(Key, String)>> {
    let (idle_before, tenant) = match filter {
        KeyFilter::IdleBefore(before) => (Some(before.millis()), None),
        KeyFilter::HeldBy(tenant) => (None, Some(tenant.as_str())),
    };
    let select = "SELECT lower(hex(key)), value FROM keys
        WHERE key > ?1 AND (idle_from < ?2 OR (idle_from IS NULL AND tenant = ?3)) ORDER BY key LIMIT ?4";
    let after = after.map(|key| key.0.to_vec()).unwrap_or_default();
    let arguments = params![after, idle_before, tenant, limit];
    connection.rows(select, arguments, |row| Ok((row.parsed(0)?, row.value(1)?)))
}

fn replace_keys(batch: &Batch, replacements: &[KeyReplacement]) -> Result<()> {
    let update = "UPDATE keys SET value = ?3 WHERE key = ?1 AND value = ?2";
    let delete = "DELETE FROM keys WHERE key = ?1 AND value = ?2";
    for KeyReplacement { key, expected, value } in replacements {
        match value {
            Some(value) => batch.connection.run(update, params![key.0, expected, value])?,
            None => batch.connection.run(delete, params![key.0, expected])?,
        };
    }
    Ok(())
}

fn remove_counters(batch: &Batch, counters: &[Key]) -> Result<()> {
    let delete = "DELETE FROM shares WHERE counter = ?1";
    counters.iter().try_for_each(|counter| batch.connection.run(delete, [counter.0]).map(drop))
}

fn postpone(
    batch: &Batch,
    worker: &WorkerId,
    run: &RunId,
    delay: &RangeInclusive<Duration>,
) -> Result<()> {
    let [earliest, latest] =
        [batch.now + *delay.start(), batch.now + *delay.end()].map(Timestamp::millis);
    batch.connection.execute(
        "UPDATE runs SET wake_at = min(max(2 * ?3 - started_at, ?4), ?5), worker = NULL, lease_until = NULL
         WHERE id = ?1 AND worker = ?2",
        params![run.as_str(), worker.as_str(), batch.now.millis(), earliest, latest],
    )?;
    Ok(())
}

fn abandon(batch: &Batch, tenant: &TenantId, run: &RunId) -> Result<bool> {
    let connection = batch.connection;
    let select = "SELECT seal FROM runs WHERE id = ?1 AND tenant = ?2 AND finished_at IS NULL";
    let seal = connection
        .first_row(select, [run.as_str(), tenant.as_str()], |row| row.value::<Vec<u8>>(0))?;
    let Some(mut seal) = seal else { return Ok(false) };
    seal.extend_from_slice(ABANDONED);
    connection.execute(
        "UPDATE runs SET status = ?2, finished_at = ?3, seal = ?4,
             wake_at = NULL, waits_on = NULL, worker = NULL, lease_until = NULL
         WHERE id = ?1",
        params![run.as_str(), Status::Uncertain.as_str(), batch.now.millis(), seal],
    )?;
    connection.execute("DELETE FROM shares WHERE run_id = ?1", [run.as_str()])?;
    connection.execute("DELETE FROM requests WHERE run_id = ?1", [run.as_str()])?;
    connection.execute("DELETE FROM outbox WHERE run_id = ?1", [run.as_str()])?;
    let bodies =
        connection.rows(SELECT_EFFECT_BODIES, [run.as_str()], |row| row.value::<String>(0))?;
    for effect in running_as_uncertain(&bodies) {
        connection.execute(
            "UPDATE effects SET bucket = ?3, body = ?4 WHERE run_id = ?1 AND step = ?2",
            params![run.as_str(), effect.step, effect.bucket, effect.body],
        )?;
    }
    Ok(true)
}
