//! Stores the rows that [`crate::backfill`] derives for an old database, during its migration.

use purser_core::RunId;
use purser_ports::StoreError;
use tokio_postgres::Row;

use super::error::unavailable;
use super::listed_rows::ChangedRows;
use super::listings;
use super::pool::{PooledConnection, Query, array, query};
use crate::backfill::{Derived, derive, select_candidates};
use crate::integrity::{self, RecordRow};
use crate::rows::Columns;
use crate::seal::SealKey;

/// The columns that [`RecordRow::read`] reads, and then the run's id.
const RECORDS: &str = "
    SELECT number, record, seal, (SELECT seal FROM runs WHERE id = run_id),
           (SELECT last FROM journal_gaps WHERE first <= number ORDER BY first DESC LIMIT 1) >= number, run_id
    FROM journal WHERE run_id = ANY($1) ORDER BY run_id, version";
const RUN_ID_COLUMN: usize = 5;

pub(super) async fn run(
    connection: &mut PooledConnection,
    seal_key: &SealKey,
) -> Result<(), StoreError> {
    let declare = format!("DECLARE backfill NO SCROLL CURSOR FOR {}", select_candidates());
    connection.client().batch_execute(&declare).await.map_err(unavailable)?;
    loop {
        let page = connection.rows(&query!("FETCH 100 FROM backfill")).await?;
        if page.is_empty() {
            return Ok(());
        }
        let ids: Vec<String> = page.iter().map(|row| row.value(0)).collect::<Result<_, _>>()?;
        let records = connection.rows(&query!(RECORDS, ids)).await?;
        let runs = derive_all(seal_key, &records)?;
        for update in updates(&runs) {
            connection.rows(&update).await?;
        }
    }
}

fn run_id(row: &Row) -> Option<RunId> {
    row.parsed(RUN_ID_COLUMN).ok()
}

fn derive_all(seal_key: &SealKey, records: &[Row]) -> Result<Vec<Derived>, StoreError> {
    let mut runs = Vec::new();
    for rows in records.chunk_by(|left, right| run_id(left) == run_id(right)) {
        let Some(id) = rows.first().and_then(run_id) else { continue };
        let rows: Result<Vec<RecordRow>, StoreError> = rows.iter().map(RecordRow::read).collect();
        let checked = rows.and_then(|rows| integrity::records(seal_key, &id, rows));
        runs.extend(derive(id, checked)?);
    }
    Ok(runs)
}

fn updates(runs: &[Derived]) -> Vec<Query> {
    let mut writes = Vec::new();
    let mut shares = Vec::new();
    let mut listed_rows = ChangedRows::default();
    for Derived { summary, request_share, listed } in runs {
        listed.iter().for_each(|change| listed_rows.add(summary, change));
        writes.extend(summary.writes.iter().map(|write| (summary, write)));
        shares.extend(request_share.as_ref().map(|share| (summary, share)));
    }
    let capabilities = query!(
        "UPDATE runs SET capability = derived.capability
         FROM unnest($1::text[], $2::bytea[]) AS derived (id, capability)
         WHERE runs.id = ANY($1) AND runs.id = derived.id AND runs.capability <> derived.capability",
        array(runs, |run| run.summary.run_id.to_string()),
        array(runs, |run| run.summary.capability.clone().into_bytes()),
    );
    let request_shares = query!(
        "INSERT INTO shares SELECT *, 1 FROM unnest($1::bytea[], $2::bigint[], $3::text[], $4::text[])
         ON CONFLICT DO NOTHING",
        array(&shares, |(_, share)| share.counter.0.to_vec()),
        array(&shares, |(_, share)| share.until.millis()),
        array(&shares, |(run, _)| run.run_id.to_string()),
        array(&shares, |(run, _)| run.tenant.to_string()),
    );
    let mut updates = vec![capabilities, listings::add_writes(&writes), request_shares];
    updates.extend(listed_rows.statements());
    updates
}
