//! The `Maintenance` port.

use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use purser_core::run::{Key, Status};
use purser_core::{RunId, TenantId, WorkerId};
use purser_ports::{KeyFilter, KeyReplacement, Maintenance, StoreError};
use tokio_postgres::Row;

use super::pool::{Columns, Query, each, query};
use super::schema::lock_head;
use super::{PostgresStore, bound};
use crate::evidence::ABANDONED;

impl PostgresStore {
    /// Runs a statement under the head's lock, so that no batch has read what it changes.
    async fn change_locked(&self, change: Query) -> Result<Vec<Row>, StoreError> {
        let mut lent = self.pool.lend().await?;
        let rows = lent.begin("BEGIN", &[lock_head(), change]).await?.pop().unwrap_or_default();
        lent.commit(&[]).await?;
        Ok(rows)
    }
}

fn key_and_value(row: &Row) -> Result<(Key, String), StoreError> {
    Ok((row.parsed(0)?, row.value(1)?))
}

#[async_trait]
impl Maintenance for PostgresStore {
    async fn check_for_rollback(&self) -> Result<(), StoreError> {
        crate::rollback::check(self).await?;
        self.follow_head().await
    }

    async fn list_keys(
        &self,
        filter: KeyFilter,
        after: Option<Key>,
        limit: usize,
    ) -> Result<Vec<(Key, String)>, StoreError> {
        let statement = |condition: &str| {
            format!(
                "SELECT encode(key, 'hex'), value FROM keys WHERE key > $1 AND {condition} ORDER BY key LIMIT $2"
            )
        };
        let after = after.map(|key| key.0.to_vec()).unwrap_or_default();
        let select = match filter {
            KeyFilter::IdleBefore(before) => {
                query!(statement("idle_from < $3"), after, bound(limit), before.millis())
            }
            KeyFilter::HeldBy(tenant) => {
                let sql = statement("idle_from IS NULL AND tenant = $3");
                query!(sql, after, bound(limit), tenant.to_string())
            }
        };
        self.pool.read(select, key_and_value).await
    }

    async fn replace_keys(&self, replacements: Vec<KeyReplacement>) -> Result<(), StoreError> {
        let change = query!(
            "WITH asked AS (
                 SELECT * FROM unnest($1::bytea[], $2::text[], $3::text[]) AS asked (key, expected, value)
             ), removed AS (
                 DELETE FROM keys USING asked
                 WHERE keys.key = ANY($1) AND keys.key = asked.key AND keys.value = expected AND asked.value IS NULL
             )
             UPDATE keys SET value = asked.value FROM asked
             WHERE keys.key = ANY($1) AND keys.key = asked.key AND keys.value = expected AND asked.value IS NOT NULL",
            each(&replacements, |replacement| replacement.key.0.to_vec()),
            each(&replacements, |replacement| replacement.expected.clone()),
            each(&replacements, |replacement| replacement.value.clone()),
        );
        self.change_locked(change).await.map(drop)
    }

    async fn remove_counters(&self, counters: Vec<Key>) -> Result<(), StoreError> {
        let counters = each(counters, |counter| counter.0.to_vec());
        let delete = query!("DELETE FROM shares WHERE counter = ANY($1)", counters);
        self.change_locked(delete).await.map(drop)
    }

    async fn postpone_run(
        &self,
        worker: &WorkerId,
        run: &RunId,
        delay: RangeInclusive<Duration>,
    ) -> Result<(), StoreError> {
        let update = query!(
            "UPDATE runs SET wake_at = now_ms() + least(greatest(now_ms() - started_at, $3), $4),
                 worker = NULL, lease_until = NULL
             WHERE id = $1 AND worker = $2",
            run.to_string(),
            worker.to_string(),
            bound(delay.start().as_millis()),
            bound(delay.end().as_millis()),
        );
        self.change_locked(update).await.map(drop)
    }

    async fn abandon_run(&self, tenant: &TenantId, run: &RunId) -> Result<bool, StoreError> {
        let change = query!(
            "WITH abandoned AS (
                 UPDATE runs SET status = $3, finished_at = now_ms(), seal = seal || $4::bytea,
                     wake_at = NULL, waits_on = NULL, worker = NULL, lease_until = NULL
                 WHERE id = $1 AND tenant = $2 AND finished_at IS NULL RETURNING id
             ), unshared AS (
                 DELETE FROM shares WHERE run_id IN (SELECT id FROM abandoned)
             ), unannounced AS (
                 DELETE FROM outbox WHERE run_id IN (SELECT id FROM abandoned)
             )
             SELECT id FROM abandoned",
            run.to_string(),
            tenant.to_string(),
            Status::Uncertain.as_str(),
            ABANDONED.to_vec(),
        );
        Ok(!self.change_locked(change).await?.is_empty())
    }
}
