//! The trait through which the console learns about connectors and their capabilities (operations).
//! The server implements it, and supplies text that is ready to display.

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
    /// The state of the file in the connectors' folder. Unless it is `Ready`, an earlier version
    /// may be serving.
    pub load_state: LoadState,
    pub serving: Option<Version>,
    pub capabilities: usize,
    /// The permissions that the connector has been granted, one line for each.
    pub access: Vec<String>,
    /// A version that waits for an operator to grant it more permissions, and those permissions.
    pub held: Option<(Version, Vec<String>)>,
    pub faults: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Capability {
    pub name: String,
    pub summary: String,
    pub risk: Risk,
    /// Its scopes, and what it declares about retries, duplicates, its arguments and its results.
    pub properties: String,
}

#[async_trait]
pub trait Inventory: Send + Sync {
    async fn connectors(&self, tenant: &TenantId) -> Vec<Connector>;

    /// Returns the capabilities that the connector serves.
    fn capabilities(&self, tenant: &TenantId, connector: &ConnectorName) -> Vec<Capability>;
}
