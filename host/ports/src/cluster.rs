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
    /// For people.
    pub name: String,
    /// A digest of each thing that all replicas should have alike.
    pub parts: BTreeMap<String, String>,
}

/// What processes share through their store once they no longer share a disk and a clock.
#[async_trait]
pub trait Cluster: Send + Sync {
    async fn now(&self) -> Result<Timestamp, StoreError>;

    /// Gives the value under this name, if there is one. A proposal counts only while there is none.
    async fn get_or_insert(
        &self,
        name: &str,
        proposed: Option<String>,
    ) -> Result<Option<String>, StoreError>;

    /// Durably, if the name still has the expected value. Returns false if it has another.
    async fn replace(
        &self,
        name: &str,
        expected: Option<String>,
        value: String,
    ) -> Result<bool, StoreError>;

    /// The first 32 characters of a value, which are cheap to poll.
    async fn value_prefix(&self, name: &str) -> Result<Option<String>, StoreError>;

    /// Each name that has this prefix, with its value.
    async fn values_under(&self, prefix: &str) -> Result<Vec<(String, String)>, StoreError>;

    /// Passes a worker's lease to a home, so that for some seconds only the processes of that home
    /// can take the run up.
    async fn hand_over(
        &self,
        run: &RunId,
        worker: &WorkerId,
        home: &WorkerId,
    ) -> Result<(), StoreError>;

    /// Durably. The bytes are sent only if they are not there yet.
    async fn keep_component(&self, digest: Digest, bytes: Arc<[u8]>) -> Result<(), StoreError>;

    /// Notes that these components are in use, and removes those that no replica has used for `unused_for`.
    async fn collect_components(
        &self,
        in_use: Vec<Digest>,
        unused_for: Duration,
    ) -> Result<(), StoreError>;

    /// Removes these components at once, however lately they were used.
    async fn remove_components(&self, digests: Vec<Digest>) -> Result<(), StoreError>;

    /// Nothing, unless the bytes have that digest.
    async fn component(&self, digest: Digest) -> Result<Option<Arc<[u8]>>, StoreError>;

    /// Says that a replica is running.
    async fn heartbeat(&self, replica: &Replica) -> Result<(), StoreError>;

    async fn deregister(&self, replica: &WorkerId) -> Result<(), StoreError>;

    /// The replicas that have sent a heartbeat in the last ten seconds.
    async fn replicas(&self) -> Result<Vec<Replica>, StoreError>;
}
