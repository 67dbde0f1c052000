//! Removes the rows that [`crate::retention`] names. It holds the head's lock, so that no batch has read them.

use purser_core::run::Tally;
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::StoreError;

use super::pool::{Pool, Query, each, lock_head, query};
use crate::retention::{self, Gap, Prunable, Removed, TENANT_TABLES};
use crate::rows::Columns;
use crate::seal::Seal;

/// Rows are removed this many at a time, so that commits get in between.
const CHUNK_ROWS: i64 = 1_000;

pub(super) async fn runs(pool: &Pool, seal: &Seal, runs: &[RunId]) -> Result<(), StoreError> {
    let (mut connection, ids) = (pool.acquire().await?, each(runs, RunId::to_string));
    let records =
        query!("DELETE FROM journal WHERE run_id = ANY($1) RETURNING number", ids.clone());
    let writes = query!("DELETE FROM run_writes WHERE run_id = ANY($1)", ids.clone());
    let rows = query!("DELETE FROM runs WHERE id = ANY($1)", ids);
    let removed = connection
        .begin("BEGIN", &[lock_head(), writes, rows, records])
        .await?
        .pop()
        .unwrap_or_default();
    let removed = Removed::new(removed.iter().map(|row| row.number(0)).collect::<Result<_, _>>()?);

    let (ends, starts) = removed.borders();
    let select =
        "SELECT first, last, seal FROM journal_gaps WHERE last = ANY($1) OR first = ANY($2)";
    let touching = connection.rows(&query!(select, ends, starts)).await?;
    let touching = touching.iter().map(Gap::read).collect::<Result<_, _>>()?;
    let (replaced, gaps) = removed.join(seal, touching);
    let delete = query!("DELETE FROM journal_gaps WHERE first = ANY($1)", replaced);
    let insert = query!(
        "INSERT INTO journal_gaps SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[])",
        each(&gaps, |gap| gap.first as i64),
        each(&gaps, |gap| gap.last as i64),
        each(&gaps, |gap| gap.seal.clone()),
    );
    connection.commit(&[delete, insert]).await
}

/// Removes the rows of `table` for which `condition` holds of `$1`, a chunk at a time.
async fn drain(
    pool: &Pool,
    table: &str,
    condition: &str,
    given: impl Fn(String) -> Query,
) -> Result<(), StoreError> {
    loop {
        // They are looked for first, so that the lock is not held through a long search.
        let found = format!("SELECT ctid::text FROM {table} WHERE {condition} LIMIT {CHUNK_ROWS}");
        let row_ids: Vec<String> = pool.read(given(found), |row| row.value(0)).await?;
        if row_ids.is_empty() {
            return Ok(());
        }
        let mut delete = given(format!(
            "DELETE FROM {table} WHERE ctid = ANY($2::text[]::tid[]) AND {condition}"
        ));
        delete.params.push(Box::new(row_ids));
        pool.change_locked(delete).await?;
    }
}

pub(super) async fn prune(pool: &Pool, rows: Prunable) -> Result<(), StoreError> {
    drain(pool, rows.table, &rows.condition, |sql| query!(sql, rows.before.millis())).await
}

pub(super) async fn expired(pool: &Pool, before: Timestamp) -> Result<(), StoreError> {
    for rows in retention::expired(before, "runs") {
        prune(pool, rows).await?;
    }
    // A receipt must outlast any freeze of its writer.
    let long_before = before - Tally::KEPT_FOR;
    drain(pool, "receipts", "at < $1", |sql| query!(sql, long_before.millis())).await?;
    drain(pool, "replicas", "seen_at < $1", |sql| query!(sql, before.millis())).await
}

pub(super) async fn tenant(pool: &Pool, tenant: &TenantId) -> Result<(), StoreError> {
    for table in TENANT_TABLES {
        drain(pool, table, "tenant = $1", |sql| query!(sql, tenant.to_string())).await?;
    }
    Ok(())
}
