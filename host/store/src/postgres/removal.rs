//! Removes runs, tenants, and the rows that [`crate::retention`] selects. Each deletion locks
//! `journal_head`, so it cannot remove a row that a batch of commits has read and not yet written.

use purser_core::run::StatsBucket;
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::StoreError;

use super::pool::{Pool, Query, array, lock_head, query};
use crate::retention::{self, Gap, Prunable, RemovedRanges, TENANT_TABLES};
use crate::rows::Columns;
use crate::seal::SealKey;

/// Rows are removed this many at a time, so that commits can run between chunks.
const CHUNK_ROWS: i64 = 1_000;

pub(super) async fn runs(
    pool: &Pool,
    seal_key: &SealKey,
    runs: &[RunId],
) -> Result<(), StoreError> {
    let mut connection = pool.acquire().await?;
    let ids = array(runs, RunId::to_string);
    let records =
        query!("DELETE FROM journal WHERE run_id = ANY($1) RETURNING number", ids.clone());
    let writes = query!("DELETE FROM run_writes WHERE run_id = ANY($1)", ids.clone());
    let requests = query!("DELETE FROM requests WHERE run_id = ANY($1)", ids.clone());
    let effects = query!("DELETE FROM effects WHERE run_id = ANY($1)", ids.clone());
    let rows = query!("DELETE FROM runs WHERE id = ANY($1)", ids);
    let removed = connection
        .begin("BEGIN", &[lock_head(), writes, requests, effects, rows, records])
        .await?
        .pop()
        .unwrap_or_default();
    let removed =
        RemovedRanges::new(removed.iter().map(|row| row.number(0)).collect::<Result<_, _>>()?);

    let (ends, starts) = removed.neighbours();
    let select =
        "SELECT first, last, seal FROM journal_gaps WHERE last = ANY($1) OR first = ANY($2)";
    let adjacent_gaps = connection.rows(&query!(select, ends, starts)).await?;
    let adjacent_gaps = adjacent_gaps.iter().map(Gap::read).collect::<Result<_, _>>()?;
    let (replaced, gaps) = removed.join(seal_key, adjacent_gaps);
    let delete = query!("DELETE FROM journal_gaps WHERE first = ANY($1)", replaced);
    let insert = query!(
        "INSERT INTO journal_gaps SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[])",
        array(&gaps, |gap| gap.first as i64),
        array(&gaps, |gap| gap.last as i64),
        array(&gaps, |gap| gap.seal.clone()),
    );
    connection.commit(&[delete, insert]).await
}

/// Removes the rows of `table` that meet `condition`. `bind` turns SQL into a query with `$1` set.
async fn delete_in_chunks(
    pool: &Pool,
    table: &str,
    condition: &str,
    bind: impl Fn(String) -> Query,
) -> Result<(), StoreError> {
    loop {
        // The rows are found first, so that the lock is not held through a long search.
        let found = format!("SELECT ctid::text FROM {table} WHERE {condition} LIMIT {CHUNK_ROWS}");
        let row_ids: Vec<String> = pool.read(bind(found), |row| row.value(0)).await?;
        if row_ids.is_empty() {
            return Ok(());
        }
        let mut delete = bind(format!(
            "DELETE FROM {table} WHERE ctid = ANY($2::text[]::tid[]) AND {condition}"
        ));
        delete.params.push(Box::new(row_ids));
        pool.change_locked(delete).await?;
    }
}

pub(super) async fn prune(pool: &Pool, rows: Prunable) -> Result<(), StoreError> {
    delete_in_chunks(pool, rows.table, &rows.condition, |sql| query!(sql, rows.before.millis()))
        .await
}

pub(super) async fn expired(pool: &Pool, before: Timestamp) -> Result<(), StoreError> {
    for rows in retention::expired(before, "runs") {
        prune(pool, rows).await?;
    }
    // A receipt (proof that a batch was committed) is kept much longer, because its writer may have
    // been frozen and still need it.
    let long_before = before - StatsBucket::KEPT_FOR;
    delete_in_chunks(pool, "receipts", "at < $1", |sql| query!(sql, long_before.millis())).await?;
    delete_in_chunks(pool, "replicas", "seen_at < $1", |sql| query!(sql, before.millis())).await
}

pub(super) async fn tenant(pool: &Pool, tenant: &TenantId) -> Result<(), StoreError> {
    for table in TENANT_TABLES {
        delete_in_chunks(pool, table, "tenant = $1", |sql| query!(sql, tenant.to_string())).await?;
    }
    Ok(())
}
