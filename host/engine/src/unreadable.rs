//! Runs whose records cannot be read: the scheduler backs off from them, and an operator can stop them.

use std::ops::RangeInclusive;
use std::time::Duration;

use purser_core::RunId;
use purser_core::authority::Right;
use purser_core::run::{DedupRecord, Key, KeyWrite, Status, departure_key};
use purser_ports::{KeyFilter, LEASE, StoreError};
use serde_json::json;

use crate::retention::KEYS_PER_PAGE;
use crate::{Engine, Error, Operator};

/// The records may be repaired, or be readable by a newer replica, so the run is still tried.
const RETRY_DELAY: RangeInclusive<Duration> = LEASE..=Duration::from_mins(10);

impl Error {
    /// Whether a run that is listed could not be loaded because its records are damaged or missing.
    pub fn is_unreadable_run(&self) -> bool {
        matches!(self, Self::NoSuchRun | Self::Store(StoreError::Damaged(_)))
    }
}

impl Engine {
    /// Deals with the failure of a run that this process has leased.
    pub(crate) async fn retry_later(&self, id: &RunId, error: Error) {
        if !error.is_unreadable_run() {
            tracing::error!(run = %id, "the run will be taken up again: {error}");
            return;
        }
        tracing::error!(
            run = %id,
            "the run cannot be read, and will be tried less and less often: {error}. \
             `purser runs cancel {id}` stops it for good"
        );
        // If this fails, the lease lapses and the next failure comes here again.
        self.store.postpone_run(&self.worker, id, RETRY_DELAY).await.ok();
    }
}

impl Operator {
    /// Stops an unfinished run whose records cannot be read. What it had done is unknown, so it is
    /// listed as uncertain and keeps its deduplication keys. Returns false, and changes nothing, if the
    /// tenant has no such run.
    pub async fn cancel_unreadable(&self, id: &RunId) -> Result<bool, Error> {
        let is_unreadable = match self.engine.load(id).await {
            Ok(pending_run) => pending_run.is_none(),
            Err(error) if error.is_unreadable_run() => true,
            Err(error) => return Err(error),
        };
        // Only its records could prove that the run is the operator's own.
        if !is_unreadable || !self.authority.has_right(Right::Operate) {
            return Ok(false);
        }
        let principal = &self.authority.principal;
        let is_cancelled = self.engine.store.abandon_run(&principal.tenant, id).await?;
        if is_cancelled {
            tracing::warn!(run = %id, "{principal} cancelled a run that cannot be read");
            self.mark_keys_uncertain(id).await?;
            // This wakes the user's later writes, which have been waiting behind the run.
            let (store, key) = (&self.engine.store, departure_key(id));
            let departure = KeyWrite {
                key,
                value: u32::MAX.to_string(),
                idle_from: Some(self.engine.clock.now()),
            };
            store
                .swap_key(Some(principal.tenant.clone()), store.key(key).await?, departure)
                .await?;
        }
        Ok(is_cancelled)
    }

    /// Equal writes report the status of the key's owner, and must not go on saying that it waits.
    async fn mark_keys_uncertain(&self, id: &RunId) -> Result<(), Error> {
        let (store, tenant) = (&self.engine.store, &self.authority.principal.tenant);
        let mut after = None;
        loop {
            let filter = KeyFilter::HeldBy(tenant.clone());
            let page = store.list_keys(filter, after, KEYS_PER_PAGE).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = Some(*last);
            for (key, stored) in page {
                if let Some(write) = with_uncertain_owner(key, &stored, id) {
                    store.swap_key(Some(tenant.clone()), Some(stored), write).await?;
                }
            }
        }
    }
}

/// Returns `None` unless the value is a deduplication record that `run` owns.
fn with_uncertain_owner(key: Key, stored: &str, run: &RunId) -> Option<KeyWrite> {
    let mut dedup_record: DedupRecord = serde_json::from_str(stored).ok()?;
    let owner = dedup_record.open.as_mut().filter(|owner| owner.run == *run)?;
    owner.status = Status::Uncertain;
    owner.approval = None;
    Some(KeyWrite { key, value: json!(dedup_record).to_string(), idle_from: None })
}
