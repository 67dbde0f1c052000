//! Checks the journal against the home's high-water mark.

use std::path::Path;

use async_trait::async_trait;
use purser_core::Digest;
use purser_core::run::{Commit, Switch};
use purser_ports::{CommitError, StoreError, clock};
use rusqlite::{Connection, params};

use super::writer::Batch;
use super::{Failure, SqliteStore, keys, runs, tokens};
use crate::rollback::{self, Advance, Guarded, Mark, Observation, RollbackGuard, TokenEnd};

impl SqliteStore {
    /// From now on, keeps a high-water mark in `folder` and pauses writes if the journal goes back.
    pub async fn guard_against_rollback(&self, folder: &Path) -> Result<(), StoreError> {
        rollback::start(self, folder).await
    }
}

fn observe(connection: &Connection, mark: Option<Mark>) -> Result<Observation, Failure> {
    let mut select = connection.prepare_cached(
        "SELECT ifnull((SELECT last FROM journal_head), 0), (SELECT seal FROM journal WHERE number = ?1),
                (SELECT value FROM keys WHERE key = ?2)",
    )?;
    let number = mark.map_or(0, |mark| mark.number);
    let (head, seal, switch): (u64, Option<Vec<u8>>, Option<String>) =
        select.query_row(params![number, Switch::KEY.0], |row| row.try_into())?;
    Ok(Observation { mark, head, seal, switch, now: clock::now() })
}

/// Writes a commit. Before one that may send a write, it pauses writes if the journal has gone back,
/// which makes that commit stale.
pub(super) fn checked_commit(
    batch: &mut Batch,
    guard: &RollbackGuard,
    commit: &Commit,
) -> Result<Result<Option<Advance>, CommitError>, Failure> {
    if !commit.flush || !guard.is_started() {
        return Ok(runs::commit(batch, commit)?.map(|()| None));
    }
    let observed = observe(batch.connection, guard.mark()?)?;
    if let Some(pause) = observed.pause() {
        keys::put(batch, None, &pause)?;
    }
    if let Err(conflict) = runs::commit(batch, commit)? {
        return Ok(Err(conflict));
    }
    let Some(number) = batch.last_record else { return Ok(Ok(None)) };
    let mut select =
        batch.connection.prepare_cached("SELECT seal FROM journal WHERE number = ?1")?;
    let seal: Vec<u8> = select.query_row([number], |row| row.get(0))?;
    Ok(Ok(observed.advance_to(number, &seal)))
}

#[async_trait]
impl Guarded for SqliteStore {
    fn rollback_guard(&self) -> &RollbackGuard {
        &self.rollback_guard
    }

    async fn observe(&self, mark: Option<Mark>) -> Result<Observation, StoreError> {
        self.readers.read(|connection| observe(connection, mark))
    }

    async fn token_ends(&self, also: Vec<Digest>) -> Result<Vec<(Digest, TokenEnd)>, StoreError> {
        let rows = self.scan(move |connection| tokens::ended_or_among(connection, &also)).await?;
        Ok(rows.iter().filter_map(|row| row.end(&self.readers.seal)).collect())
    }
}
