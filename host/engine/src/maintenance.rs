//! What a home's owner does to the store as a whole: the kill switch, verifying, pruning, erasing.
//!
//! A run is removed only on the word of its sealed records. If a row of the listing were enough,
//! editing that row would have Purser itself remove a run, and seal the gap.

use std::time::Duration;

use purser_core::run::{KeyWrite, PendingRun, Run, Summary, Switch, read_key};
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::{Store, StoreError, Verification};

use crate::Error;

/// Runs are read and removed this many at a time, so that a server's commits get in between.
const BATCH: usize = 500;

pub async fn switch(store: &dyn Store) -> Result<Switch, Error> {
    Ok(read_key(store.key(Switch::KEY).await?.as_deref())?.unwrap_or_default())
}

/// Pauses or resumes one tenant's writes, or everyone's. No write is marked as sent after a pause
/// has returned.
pub async fn set_paused(
    store: &dyn Store,
    tenant: Option<&TenantId>,
    paused: bool,
) -> Result<Switch, Error> {
    let set = |switch: &mut Switch| {
        switch.set(tenant, paused);
        Ok(())
    };
    change_switch(store, set).await
}

pub(crate) async fn change_switch(
    store: &dyn Store,
    change: impl Fn(&mut Switch) -> Result<(), Error>,
) -> Result<Switch, Error> {
    loop {
        let stored = store.key(Switch::KEY).await?;
        let mut switch: Switch = read_key(stored.as_deref())?.unwrap_or_default();
        change(&mut switch)?;
        let write = KeyWrite {
            key: Switch::KEY,
            value: serde_json::json!(switch).to_string(),
            idle_from: None,
        };
        if store.swap_key(None, stored, write).await? {
            return Ok(switch);
        }
    }
}

pub(crate) async fn load(store: &dyn Store, id: &RunId) -> Result<Option<Run>, Error> {
    let records = store.records(id).await?;
    Ok((!records.is_empty())
        .then(|| PendingRun::load(id.clone(), &records))
        .transpose()?
        .map(PendingRun::into_run))
}

/// Checks every seal, and then that each run's row in the listing agrees with its records.
pub async fn verify(store: &dyn Store) -> Result<Verification, Error> {
    let (mut verification, mut after) = (store.verify().await?, None);
    while verification.faults.is_empty() {
        let rows = store.all_runs(after.clone(), BATCH).await?;
        for row in &rows {
            // A run may have moved on since its row was read. Then the row has changed too.
            let is_wrong = match load(store, &row.run_id).await {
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

/// Removes the runs and keys that have guarded nothing for `retention`. Gives the number of runs.
pub async fn prune(store: &dyn Store, retention: Duration, now: Timestamp) -> Result<u64, Error> {
    let cutoff = now - retention;
    let is_old = |run: &Run| {
        run.finished_at().is_some_and(|at| at < cutoff)
            && run.idle_from().is_some_and(|at| at < now)
    };
    let removed = remove(store, Some(cutoff), |row| row.finished_at.is_some(), is_old).await?;
    store.prune_keys(cutoff).await?;
    crate::retention::remove_results(store, cutoff).await?;
    Ok(removed)
}

/// Removes a tenant's tokens, keys and runs, finished or not. Gives the number of runs.
pub async fn erase(store: &dyn Store, tenant: &TenantId) -> Result<u64, Error> {
    // The tokens go first, so that no new run starts behind the sweep.
    store.forget_tenant(tenant).await?;
    let removed =
        remove(store, None, |row| row.tenant == *tenant, |run| run.principal.tenant == *tenant)
            .await?;
    store.forget_tenant(tenant).await?;
    Ok(removed)
}

async fn remove(
    store: &dyn Store,
    started_before: Option<Timestamp>,
    is_candidate: impl Fn(&Summary) -> bool,
    is_doomed: impl Fn(&Run) -> bool,
) -> Result<u64, Error> {
    let (mut removed, mut after) = (0, None);
    loop {
        let mut rows = store.all_runs(after, BATCH).await?;
        rows.retain(|row| started_before.is_none_or(|cutoff| row.started_at < cutoff));
        let Some(last) = rows.last() else { return Ok(removed) };
        after = Some(last.run_id.clone());
        let mut doomed = Vec::new();
        for row in rows.iter().filter(|row| is_candidate(row)) {
            match load(store, &row.run_id).await {
                Err(Error::Store(StoreError::Damaged(why))) => {
                    tracing::error!("{} is kept as evidence: {why}", row.run_id)
                }
                run => doomed.extend(run?.filter(&is_doomed).map(|run| run.id)),
            }
        }
        removed += doomed.len() as u64;
        store.remove_runs(doomed).await?;
    }
}
