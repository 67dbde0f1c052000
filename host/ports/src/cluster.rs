//! Coordination between replicas, through the database that they share. A component is a connector's
//! WebAssembly file, and a home is one replica's data directory.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use purser_core::{Digest, RunId, Timestamp, WorkerId};

use super::StoreError;

/// A server, as it describes itself to the others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Replica {
    pub id: WorkerId,
    /// A name to show to people.
    pub name: String,
    /// A digest of each thing that should be the same on all replicas, by its name.
    pub parts: BTreeMap<String, String>,
}

/// The clock, named values, components and membership of processes that share neither a disk nor a clock.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Returns the database's time.
    async fn now(&self) -> Result<Timestamp, StoreError>;

    /// Returns the value with this name. If there is none, `proposed` is stored first, if it is given.
    async fn get_or_insert(
        &self,
        name: &str,
        proposed: Option<String>,
    ) -> Result<Option<String>, StoreError>;

    /// Replaces a value durably by compare-and-swap. Returns false if the current value is not `expected`.
    async fn replace(
        &self,
        name: &str,
        expected: Option<String>,
        value: String,
    ) -> Result<bool, StoreError>;

    /// Returns the first 32 characters of a value, which are cheap to poll.
    async fn value_prefix(&self, name: &str) -> Result<Option<String>, StoreError>;

    /// Returns each name that has this prefix, with its value.
    async fn values_under(&self, prefix: &str) -> Result<Vec<(String, String)>, StoreError>;

    /// Passes a worker's lease to a home, so that for some seconds only that home's processes can resume
    /// the run.
    async fn hand_over(
        &self,
        run: &RunId,
        worker: &WorkerId,
        home: &WorkerId,
    ) -> Result<(), StoreError>;

    /// Stores a component durably. Its bytes are sent only if the database does not have them yet.
    async fn keep_component(&self, digest: Digest, bytes: Arc<[u8]>) -> Result<(), StoreError>;

    /// Notes that these components are in use, and removes those that no replica has used for `unused_for`.
    async fn collect_components(
        &self,
        in_use: Vec<Digest>,
        unused_for: Duration,
    ) -> Result<(), StoreError>;

    /// Removes these components at once, however recently they were used.
    async fn remove_components(&self, digests: Vec<Digest>) -> Result<(), StoreError>;

    /// Returns `None` if the component is missing, or if its stored bytes do not have this digest.
    async fn component(&self, digest: Digest) -> Result<Option<Arc<[u8]>>, StoreError>;

    /// Records that a replica is running.
    async fn heartbeat(&self, replica: &Replica) -> Result<(), StoreError>;

    async fn deregister(&self, replica: &WorkerId) -> Result<(), StoreError>;

    /// Returns the replicas that have sent a heartbeat in the last ten seconds.
    async fn replicas(&self) -> Result<Vec<Replica>, StoreError>;
}
