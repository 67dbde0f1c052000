//! Typed access to the database, which holds runs and store keys (small values that runs share) only as text.

use purser_core::run::{Key, KeyWrite, PendingRun, Run, Summary, parse_stored_value};
use purser_core::{RunId, TenantId, Timestamp};
use purser_ports::Store;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;

/// How many store keys are listed in one call of the store.
pub(crate) const KEYS_PER_PAGE: usize = 200;

/// Loads a run so that inputs can be fed to it.
pub(crate) async fn pending_run(
    store: &dyn Store,
    id: &RunId,
) -> Result<Option<PendingRun>, Error> {
    let records = store.records(id).await?;
    Ok((!records.is_empty()).then(|| PendingRun::load(id.clone(), &records)).transpose()?)
}

pub(crate) async fn run(store: &dyn Store, id: &RunId) -> Result<Option<Run>, Error> {
    Ok(pending_run(store, id).await?.map(PendingRun::into_run))
}

/// Lists up to `limit` of a script's calls whose numbers are above `after`, in order. While a script runs, or
/// after it was stopped, some numbers may have no call.
pub(crate) async fn call_summaries(
    store: &dyn Store,
    script: &RunId,
    after: u32,
    limit: usize,
) -> Result<Vec<Summary>, Error> {
    let mut rows = store.all_runs(Some(script.call(after)), limit).await?;
    rows.retain(|row| row.run_id.script_call().is_some_and(|(owner, _)| owner == *script));
    Ok(rows)
}

/// Like [`call_summaries`], but loads each call.
pub(crate) async fn calls(
    store: &dyn Store,
    script: &RunId,
    after: u32,
    limit: usize,
) -> Result<Vec<Run>, Error> {
    let mut calls = Vec::new();
    for row in call_summaries(store, script, after, limit).await? {
        calls.extend(run(store, &row.run_id).await?);
    }
    Ok(calls)
}

/// Reads a store key's value. A decision about a run must use a `ReadSet` instead if it depends on the value.
pub(crate) async fn value<T: DeserializeOwned>(
    store: &dyn Store,
    key: Key,
) -> Result<Option<T>, Error> {
    Ok(parse_stored_value(store.key(key).await?.as_deref())?)
}

pub(crate) fn key_write(
    key: Key,
    value: impl Serialize,
    prunable_from: Option<Timestamp>,
) -> KeyWrite {
    KeyWrite { key, value: serde_json::json!(value).to_string(), prunable_from }
}

/// Changes a store key by compare-and-swap. `change` gets the current value, and returns the write
/// to make, if any, and this function's result. It is called again if another writer changes the
/// store key first.
pub(crate) async fn update<T: DeserializeOwned, R>(
    store: &dyn Store,
    tenant: Option<&TenantId>,
    key: Key,
    change: impl Fn(Option<T>) -> (Option<KeyWrite>, R),
) -> Result<R, Error> {
    loop {
        let current = store.key(key).await?;
        let (write, result) = change(parse_stored_value(current.as_deref())?);
        let Some(write) = write else { return Ok(result) };
        if store.swap_key(tenant.cloned(), current, write).await? {
            return Ok(result);
        }
    }
}
