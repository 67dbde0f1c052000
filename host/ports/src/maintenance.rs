use std::ops::RangeInclusive;
use std::time::Duration;

use async_trait::async_trait;
use purser_core::run::Key;
use purser_core::{RunId, TenantId, Timestamp, WorkerId};

use super::StoreError;

/// How long a component or a cached file is kept after its last use.
pub const KEPT_UNUSED_FOR: Duration = Duration::from_hours(30 * 24);

/// Which keys to list.
#[derive(Debug, Clone)]
pub enum KeyFilter {
    /// Those that were idle before this instant.
    IdleBefore(Timestamp),
    /// Those of this tenant that are not due to become idle.
    HeldBy(TenantId),
}

/// A change to a key, which is made only if the key still has the expected value.
#[derive(Debug, Clone)]
pub struct KeyReplacement {
    pub key: Key,
    pub expected: String,
    /// `None` removes the key.
    pub value: Option<String>,
}

/// What background tasks and repairs need of a store. No call of an agent uses it.
#[async_trait]
pub trait Maintenance: Send + Sync {
    /// Compares the journal with what the home remembers of it. If the journal has gone back, this
    /// pauses all writes and revokes again the tokens whose revocation was lost.
    async fn check_for_rollback(&self) -> Result<(), StoreError>;

    /// One page of keys with their values, in the order of the keys.
    async fn list_keys(
        &self,
        filter: KeyFilter,
        after: Option<Key>,
        limit: usize,
    ) -> Result<Vec<(Key, String)>, StoreError>;

    /// Makes the changes in one transaction. It wakes no run.
    async fn replace_keys(&self, replacements: Vec<KeyReplacement>) -> Result<(), StoreError>;

    /// Removes every share of these counters.
    async fn remove_counters(&self, counters: Vec<Key>) -> Result<(), StoreError>;

    /// Gives up the worker's lease on a run, and makes the run due again after as long as it has
    /// existed, within the limits of `delay`. Repeated calls therefore back off exponentially.
    async fn postpone_run(
        &self,
        worker: &WorkerId,
        run: &RunId,
        delay: RangeInclusive<Duration>,
    ) -> Result<(), StoreError>;

    /// Lists an unfinished run as finished and uncertain, without reading or changing its records. They
    /// never load again. It removes the run's topics and the shares that name it, and leaves its keys.
    /// Returns false if the tenant has no such unfinished run.
    async fn abandon_run(&self, tenant: &TenantId, run: &RunId) -> Result<bool, StoreError>;
}
