//! Reads the journal: one run, all of it in order, or all of it against its seals.

use purser_core::RunId;
use purser_ports::{StoreError, StoredRecord, Verification};
use tokio_postgres::Row;

use super::pool::{Columns, Pool, query};
use super::tokens;
use crate::evidence::{self, MISMATCHES, RecordRow, Walk};
use crate::seal::Seal;

pub(super) async fn records(
    pool: &Pool,
    seal: &Seal,
    run: &RunId,
) -> Result<Vec<String>, StoreError> {
    // One statement, so that the records and the seal on their number are of one moment.
    let select = query!(
        "SELECT number, record, seal, (SELECT seal FROM runs WHERE id = $1),
                (SELECT last FROM journal_gaps WHERE first <= number ORDER BY first DESC LIMIT 1) >= number
         FROM journal WHERE run_id = $1 ORDER BY version",
        run.to_string()
    );
    evidence::records(seal, run, pool.read(select, record_row).await?)
}

/// Reads the five columns that [`records`] selects.
pub(super) fn record_row(row: &Row) -> Result<RecordRow, StoreError> {
    Ok(RecordRow {
        number: row.number(0)?,
        text: row.value(1)?,
        seal: row.value(2)?,
        tip: row.value(3)?,
        was_pruned: row.value(4)?,
    })
}

pub(super) async fn verify(pool: &Pool, seal: &Seal) -> Result<Verification, StoreError> {
    let (mut lent, mut walk) = (pool.lend().await?, Walk::new(seal));
    // One snapshot, however much the replicas append meanwhile.
    lent.begin_long(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
         DECLARE walk NO SCROLL CURSOR FOR SELECT number, number, seal, run_id, version, record FROM journal
         UNION ALL SELECT first, last, seal, NULL, NULL, NULL FROM journal_gaps ORDER BY 1",
    )
    .await?;
    loop {
        let rows = lent.rows(&query!("FETCH 500 FROM walk")).await?;
        for row in &rows {
            // A number out of range reads as a default, and so breaks the seal.
            let range = (row.number(0).unwrap_or_default(), row.number(1).unwrap_or_default());
            let (version, text) =
                (row.number(4).unwrap_or_default(), row.value(5).unwrap_or_default());
            walk.take(
                range,
                row.value(2)?,
                row.value::<Option<&str>>(3)?.map(|run| (run, version, text)),
            );
        }
        if rows.is_empty() {
            break;
        }
    }
    let head = lent.rows(&query!("SELECT last, seal FROM journal_head")).await?;
    walk.reach(head.first().and_then(|row| row.number(0).ok().zip(row.value(1).ok())));
    for row in lent.rows(&query!(MISMATCHES)).await? {
        walk.fault(row.value(0)?);
    }
    let token_rows = tokens::all_rows(&mut lent).await?;
    for fault in token_rows.iter().filter_map(|row| row.fault(seal)) {
        walk.fault(fault);
    }
    let runs = lent.rows(&query!("SELECT count(*) FROM runs")).await?[0].number(0)?;
    lent.commit(&[]).await?;
    Ok(walk.end(runs))
}

pub(super) async fn export(
    pool: &Pool,
    after: u64,
    limit: usize,
) -> Result<Vec<StoredRecord>, StoreError> {
    let select = query!(
        "SELECT number, run_id, version, (SELECT tenant FROM runs WHERE id = run_id), record, encode(seal, 'hex')
         FROM journal WHERE number > $1 ORDER BY number LIMIT $2",
        super::bound(after),
        super::bound(limit)
    );
    let read = |row: &Row| {
        Ok(StoredRecord {
            number: row.number(0)?,
            run_id: row.parsed(1)?,
            version: row.number(2)?,
            tenant: row.parsed(3).ok(),
            record: row.value(4)?,
            seal: row.value(5)?,
        })
    };
    pool.read(select, read).await
}
