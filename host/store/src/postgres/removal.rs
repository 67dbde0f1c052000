//! Removes rows, under the head's lock, so that no batch has read what goes.

use purser_core::run::Tally;
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::StoreError;

use super::pool::{Columns, Pool, Query, each, query};
use super::schema::lock_head;
use crate::evidence;
use crate::seal::{Seal, Sealed};

/// So that commits get in between.
const AT_A_TIME: i64 = 1_000;

/// Leaves sealed notes of the gaps, joined with those on either side.
pub(super) async fn runs(pool: &Pool, seal: &Seal, runs: &[RunId]) -> Result<(), StoreError> {
    let (mut lent, ids) = (pool.lend().await?, each(runs, RunId::to_string));
    let records =
        query!("DELETE FROM journal WHERE run_id = ANY($1) RETURNING number", ids.clone());
    let writes = query!("DELETE FROM run_writes WHERE run_id = ANY($1)", ids.clone());
    let rows = query!("DELETE FROM runs WHERE id = ANY($1)", ids);
    let removed =
        lent.begin("BEGIN", &[lock_head(), writes, rows, records]).await?.pop().unwrap_or_default();
    let mut gaps =
        evidence::gaps(removed.iter().map(|row| row.number(0)).collect::<Result<_, _>>()?);

    let neighbours = query!(
        "SELECT first, last, seal FROM journal_gaps WHERE last = ANY($1) OR first = ANY($2)",
        each(&gaps, |(first, _)| *first as i64 - 1),
        each(&gaps, |(_, last)| *last as i64 + 1),
    );
    let mut joined = Vec::new();
    for row in lent.rows(&neighbours).await? {
        let (first, last) = (row.number(0)?, row.number(1)?);
        // A forged note stays where it is. Joining it would put a true seal on it.
        if seal.verifies(Sealed::Gap { first, last }, row.value(2)?) {
            gaps.push((first, last));
            joined.push(first as i64);
        }
    }
    gaps.sort_unstable();
    let gaps = each(gaps.chunk_by(|a, b| a.1 + 1 == b.0), |run| (run[0].0, run[run.len() - 1].1));
    let notes = query!(
        "INSERT INTO journal_gaps SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[])",
        each(&gaps, |(first, _)| *first as i64),
        each(&gaps, |(_, last)| *last as i64),
        each(&gaps, |&(first, last)| seal.of(Sealed::Gap { first, last }).to_vec()),
    );
    lent.commit(&[query!("DELETE FROM journal_gaps WHERE first = ANY($1)", joined), notes]).await
}

/// Removes the rows of `table` for which `condition` holds of `$1`, a part at a time.
async fn drain(
    pool: &Pool,
    table: &str,
    condition: &str,
    given: impl Fn(String) -> Query,
) -> Result<(), StoreError> {
    loop {
        // They are looked for first, so that the lock is not held through a long search.
        let found = format!("SELECT ctid::text FROM {table} WHERE {condition} LIMIT {AT_A_TIME}");
        let places: Vec<String> = pool.read(given(found), |row| row.value(0)).await?;
        if places.is_empty() {
            return Ok(());
        }
        let mut delete = given(format!(
            "DELETE FROM {table} WHERE ctid = ANY($2::text[]::tid[]) AND {condition}"
        ));
        delete.params.push(Box::new(places));
        let mut lent = pool.lend().await?;
        lent.begin("BEGIN", &[lock_head(), delete]).await?;
        lent.commit(&[]).await?;
    }
}

/// A guard covers the runs that started within its window, so a key stays while such a run is unfinished.
pub(super) async fn idle_keys(pool: &Pool, before: Timestamp) -> Result<(), StoreError> {
    let is_idle = "idle_from < $1 AND NOT EXISTS (
        SELECT FROM runs WHERE tenant = keys.tenant AND finished_at IS NULL AND started_at <= idle_from)";
    drain(pool, "keys", is_idle, |sql| query!(sql, before.millis())).await
}

/// An unfinished run still needs its token, and that token's ancestors.
pub(super) async fn lapsed(pool: &Pool, before: Timestamp) -> Result<(), StoreError> {
    let is_passing = r#"(parent IS NOT NULL OR groups IS NOT NULL) AND expires_at < $1 AND NOT EXISTS (
        SELECT FROM runs WHERE tenant = tokens.tenant AND finished_at IS NULL AND "user" = tokens."user"
          AND started_at BETWEEN issued_at - 60000 AND expires_at + 60000)"#;
    for (table, condition, before) in [
        ("shares", "until < $1", before),
        ("tokens", is_passing, before),
        ("tallies", "period < $1", before - Tally::KEPT_FOR),
        // A receipt must outlast any freeze of its writer.
        ("receipts", "at < $1", before - Tally::KEPT_FOR),
        ("replicas", "seen_at < $1", before),
    ] {
        drain(pool, table, condition, |sql| query!(sql, before.millis())).await?;
    }
    Ok(())
}

pub(super) async fn tenant(pool: &Pool, tenant: &TenantId) -> Result<(), StoreError> {
    for table in ["tokens", "keys", "shares", "outbox", "tallies"] {
        drain(pool, table, "tenant = $1", |sql| query!(sql, tenant.to_string())).await?;
    }
    Ok(())
}
