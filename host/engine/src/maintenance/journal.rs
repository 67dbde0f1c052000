//! Verifies the journal (the event log, whose records are chained by HMACs), prunes old runs and erases a
//! tenant.
//!
//! A run is removed only if its HMAC-protected records say that it may be. If its row in the `runs` table
//! were enough, an attacker could edit that row, and Purser itself would remove the run and sign the removal
//! as legitimate.

use std::time::Duration;

use purser_core::run::{Run, Summary};
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::{Store, StoreError, Verification};

use super::retention;
use crate::error::Error;
use crate::stored;

/// Runs are read and removed this many at a time, so that a server can commit in between.
const BATCH: usize = 500;

/// Checks every HMAC, and then that each run's row in the `runs` table agrees with its records.
pub async fn verify(store: &dyn Store) -> Result<Verification, Error> {
    let mut verification = store.verify().await?;
    let mut after = None;
    while verification.faults.is_empty() {
        let rows = store.all_runs(after.clone(), BATCH).await?;
        for row in &rows {
            // The run may have advanced since its row was read. So a mismatch counts only if the row is
            // still the same.
            let is_wrong = match stored::run(store, &row.run_id).await {
                Err(Error::Store(StoreError::Damaged(_))) => true,
                run => run?.is_some_and(|run| run.summary() != *row),
            };
            if is_wrong && store.all_runs(after, 1).await?.first() == Some(row) {
                let id = &row.run_id;
                verification.faults.push(format!(
                    "the row of {id} in the table `runs` does not match its records"
                ));
            }
            after = Some(row.run_id.clone());
        }
        if rows.is_empty() {
            break;
        }
    }
    Ok(verification)
}

/// Removes the runs and store keys that are past `retention`, unless deduplication still needs
/// them. Returns the number of runs removed.
pub async fn prune(store: &dyn Store, retention: Duration, now: Timestamp) -> Result<u64, Error> {
    let cutoff = now - retention;
    let is_old = |run: &Run| {
        run.finished_at().is_some_and(|at| at < cutoff)
            && run.prunable_from().is_some_and(|at| at < now)
    };
    let removed = remove(store, Some(cutoff), |row| row.finished_at.is_some(), is_old).await?;
    store.prune_keys(cutoff).await?;
    retention::remove_results(store, cutoff).await?;
    Ok(removed)
}

/// Removes a tenant's tokens, store keys and runs, finished or not. Returns the number of runs removed.
pub async fn erase(store: &dyn Store, tenant: &TenantId) -> Result<u64, Error> {
    // The tokens are removed first, so that no new run can start while the runs are being removed.
    store.forget_tenant(tenant).await?;
    let removed =
        remove(store, None, |row| row.tenant == *tenant, |run| run.principal.tenant == *tenant)
            .await?;
    super::kill_switch::forget_origin(store, tenant).await?;
    store.forget_tenant(tenant).await?;
    Ok(removed)
}

/// Removes the runs whose row `is_candidate`, and for which `must_remove` holds once their records are
/// loaded. A script's calls are not counted.
async fn remove(
    store: &dyn Store,
    started_before: Option<Timestamp>,
    is_candidate: impl Fn(&Summary) -> bool,
    must_remove: impl Fn(&Run) -> bool,
) -> Result<u64, Error> {
    let mut removed = 0;
    let mut after = None;
    loop {
        let mut rows = store.all_runs(after, BATCH).await?;
        if let Some(cutoff) = started_before {
            // A script's calls sort with the script, however much later they started, so their ids are compared.
            let first_recent = RunId::new(cutoff, [0; 9]);
            rows.retain(|row| match row.run_id.script_call() {
                Some(_) => row.run_id < first_recent,
                None => row.started_at < cutoff,
            });
        }
        let Some(last) = rows.last() else { return Ok(removed) };
        after = Some(last.run_id.clone());
        let mut to_remove = Vec::new();
        for row in &rows {
            if !is_candidate(row) {
                continue;
            }
            // Pruning removes a call only with its script, which needs it for as long as it is kept.
            if let Some((script, _)) = row.run_id.script_call().filter(|_| started_before.is_some())
                && !is_gone(store, &script, &to_remove).await?
            {
                continue;
            }
            match stored::run(store, &row.run_id).await {
                Err(Error::Store(StoreError::Damaged(why))) => {
                    tracing::error!("{} is kept as evidence: {why}", row.run_id)
                }
                run => to_remove.extend(run?.filter(&must_remove).map(|run| run.id)),
            }
        }
        removed += to_remove.iter().filter(|id| id.script_call().is_none()).count() as u64;
        store.remove_runs(to_remove).await?;
    }
}

/// Whether a run has been removed, or is among those that are about to be, which are in order.
async fn is_gone(store: &dyn Store, run: &RunId, to_remove: &[RunId]) -> Result<bool, Error> {
    Ok(to_remove.binary_search(run).is_ok() || store.progress(run).await?.is_none())
}
