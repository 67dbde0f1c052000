//! Checks the journal against the home's high-water mark.

use std::path::Path;

use async_trait::async_trait;
use purser_core::run::Switch;
use purser_core::{Digest, Timestamp};
use purser_ports::StoreError;
use tokio_postgres::Row;

use super::pool::{Columns, Query, query};
use super::{PostgresStore, bound, tokens};
use crate::rollback::{self, Guarded, Mark, Observation, RollbackGuard, TokenEnd};

/// The columns that [`observation`] reads.
const OBSERVED: &str = "
    coalesce((SELECT last FROM journal_head), 0), (SELECT seal FROM journal WHERE number = $1),
    (SELECT value FROM keys WHERE key = $2), now_ms()";

fn with_parameters(sql: String, mark: Option<Mark>) -> Query {
    query!(sql, bound(mark.map_or(0, |mark| mark.number)), Switch::KEY.0.to_vec())
}

/// It gives one row, for [`observation`].
pub(super) fn observe(mark: Option<Mark>) -> Query {
    with_parameters(format!("SELECT {OBSERVED}"), mark)
}

pub(super) fn observation(row: &Row, mark: Option<Mark>) -> Result<Observation, StoreError> {
    Ok(Observation {
        mark,
        head: row.number(0)?,
        seal: row.value(1)?,
        switch: row.value(2)?,
        now: Timestamp::from_millis(row.value(3)?),
    })
}

impl PostgresStore {
    /// From now on, keeps a high-water mark in `folder` and pauses writes if the journal goes back.
    pub async fn guard_against_rollback(&self, folder: &Path) -> Result<(), StoreError> {
        rollback::start(self, folder).await
    }

    /// Raises this home's mark to the head, so that it also notices the loss of other replicas' records.
    /// The statement writes a row, and so ends with a flush of every record that it has seen.
    pub(super) async fn follow_head(&self) -> Result<(), StoreError> {
        if !self.rollback_guard.is_started() {
            return Ok(());
        }
        let mark = self.rollback_guard.mark()?;
        let statement = format!(
            "WITH latest AS (
                 SELECT number, seal FROM journal WHERE number = (SELECT last FROM journal_head) AND number <> $1
             ), flushed AS (
                 INSERT INTO agreements SELECT 'last flushed record', number::text FROM latest
                 ON CONFLICT (name) DO UPDATE SET value = excluded.value
             )
             SELECT {OBSERVED}, latest.number, latest.seal FROM latest"
        );
        let rows = self.pool.rows(with_parameters(statement, mark)).await?;
        if let Some(row) = rows.first() {
            let seal: Vec<u8> = row.value(5)?;
            self.rollback_guard.advance(observation(row, mark)?.advance_to(row.number(4)?, &seal));
        }
        Ok(())
    }
}

#[async_trait]
impl Guarded for PostgresStore {
    fn rollback_guard(&self) -> &RollbackGuard {
        &self.rollback_guard
    }

    async fn observe(&self, mark: Option<Mark>) -> Result<Observation, StoreError> {
        let rows = self.pool.rows(observe(mark)).await?;
        observation(&rows[0], mark)
    }

    async fn token_ends(&self, also: Vec<Digest>) -> Result<Vec<(Digest, TokenEnd)>, StoreError> {
        let rows = tokens::ended_or_among(&self.pool, also).await?;
        Ok(rows.iter().filter_map(|row| row.end(&self.seal)).collect())
    }
}
