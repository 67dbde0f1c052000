//! What the console needs to know of connectors, already in words.

use async_trait::async_trait;
use purser_core::manifest::Risk;
use purser_core::{ConnectorName, Digest, TenantId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoadState {
    Ready,
    Loading,
    Held,
    Refused,
}

#[derive(Debug, Clone)]
pub struct Version {
    pub number: String,
    pub summary: String,
    pub digest: Digest,
}

#[derive(Debug, Clone)]
pub struct Connector {
    pub name: ConnectorName,
    /// Of the file in the folder. An earlier version may serve meanwhile.
    pub standing: LoadState,
    pub serving: Option<Version>,
    pub capabilities: usize,
    /// What its grant allows.
    pub access: Vec<String>,
    /// A version that waits for a grant, and what it asks for beyond the present one.
    pub held: Option<(Version, Vec<String>)>,
    pub faults: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Ability {
    pub name: String,
    pub summary: String,
    pub risk: Risk,
    /// Its scopes, and what it declares of retries, duplicates and outsiders' text.
    pub terms: String,
}

#[async_trait]
pub trait Inventory: Send + Sync {
    async fn connectors(&self, tenant: &TenantId) -> Vec<Connector>;

    /// Those that are served.
    fn abilities(&self, tenant: &TenantId, connector: &ConnectorName) -> Vec<Ability>;
}
