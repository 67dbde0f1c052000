//! Detects a rolled-back journal (event log), by comparing it with the high-water mark: a file in
//! the home (this replica's data directory) that names the last flushed record.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use purser_core::run::KillSwitch;
use purser_ports::StoreError;

use super::pool::{Pool, Query, bigint, query};
use crate::rollback::{HighWaterMark, JournalState, RollbackDetector};
use crate::rows::Columns;

fn with_parameters(sql: String, mark: Option<HighWaterMark>) -> Query {
    query!(sql, bigint(mark.map_or(0, |mark| mark.number)), KillSwitch::KEY.0.to_vec())
}

/// Selects the one row that [`JournalState::read`] reads.
pub(super) fn journal_state(mark: Option<HighWaterMark>) -> Query {
    with_parameters(format!("SELECT {}, now_ms()", JournalState::COLUMNS), mark)
}

/// Raises this home's mark to the head, so that it also notices the loss of other replicas' records.
/// The statement writes a row, and so ends with a flush of every record that it has seen.
pub(super) async fn advance_mark_to_head(
    pool: &Pool,
    detector: &RollbackDetector,
) -> Result<(), StoreError> {
    if !detector.is_started() {
        return Ok(());
    }
    let mark = detector.mark()?;
    let statement = format!(
        "WITH latest AS (
             SELECT number, seal FROM journal WHERE number = (SELECT last FROM journal_head) AND number <> $1
         ), flushed AS (
             INSERT INTO agreements SELECT 'last flushed record', number::text FROM latest
             ON CONFLICT (name) DO UPDATE SET value = excluded.value
         )
         SELECT {}, now_ms(), latest.number, latest.seal FROM latest",
        JournalState::COLUMNS
    );
    if let Some(row) = pool.rows(with_parameters(statement, mark)).await?.first() {
        let seal: Vec<u8> = row.value(5)?;
        detector.advance(JournalState::read(row, mark)?.advance_to(row.number(4)?, &seal));
    }
    Ok(())
}
