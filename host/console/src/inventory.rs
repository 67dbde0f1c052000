//! The trait through which the console learns about connectors and their capabilities (operations).
//! The server implements it, and supplies text that is ready to display.

use async_trait::async_trait;
use purser_core::manifest::Risk;
use purser_core::{ConnectorName, Digest, TenantId};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LoadState {
    Ready,
    Loading,
    Held,
    Refused,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Version {
    pub number: String,
    pub summary: String,
    pub digest: Digest,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Connector {
    pub name: ConnectorName,
    /// The state of the file in the connectors' folder. Unless it is `Ready`, an earlier version
    /// may be serving.
    pub load_state: LoadState,
    pub serving: Option<Version>,
    pub capabilities: usize,
    /// The permissions that the connector has been granted, one line for each.
    pub access: Vec<String>,
    pub held: Option<HeldVersion>,
    pub faults: Vec<String>,
}

/// A version that waits for an operator to grant it more permissions.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct HeldVersion {
    pub version: Version,
    /// The ways in which it goes beyond the grant.
    pub asks: Vec<String>,
    /// All the access that it would have, with its credentials.
    pub access: Vec<String>,
    /// Its capabilities that change something, the riskiest first.
    pub writes: Vec<Capability>,
    /// True if it is a generic connector for OpenAPI or MCP, which must import capabilities before it can serve.
    pub is_bridge: bool,
    /// The commands that let it serve. Any one of them is enough.
    pub commands: Vec<String>,
}

/// A file in the connectors' folder that is refused because of its name.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct MisnamedFile {
    pub name: String,
    pub fault: String,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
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

    fn misnamed_files(&self, tenant: &TenantId) -> Vec<MisnamedFile>;

    /// Returns the capabilities that the connector serves.
    fn capabilities(&self, tenant: &TenantId, connector: &ConnectorName) -> Vec<Capability>;
}
