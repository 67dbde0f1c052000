//! The connector boundary. Every call runs in a fresh WebAssembly instance, under a deadline and a
//! memory cap, and reaches only what its tenant's grant allows.

mod boundary;
mod bridge;
mod call;
mod capacity;
mod chaos;
mod collection;
mod component;
mod database;
mod envelope;
mod erasure;
mod grant;
mod health;
mod imported;
mod imports;
mod listing;
mod network;
mod ownership;
mod pacing;
mod posting;
mod registry;
mod runtime;
mod scan;
mod served;
mod tenant_connector;
mod vault;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use purser_core::{ConnectorName, TenantId};

pub use bridge::{Import, Imported, ReferencedFiles, Skipped};
pub use chaos::Fault;
pub use component::Description;
pub use grant::{Classed, Grant, Origin, OriginGrant, Pin, SecretSource};
pub use listing::{Listing, LoadState};
pub use ownership::{ClaimError, Ownership};
pub use posting::ConnectorStatus;
pub use registry::Sandbox;
pub use vault::{StoredSecret, Vault};

/// Generated from `wit/`.
#[allow(unreachable_pub)]
mod bindings {
    wasmtime::component::bindgen!({
        path: "../../wit",
        world: "connector",
        imports: { "purser:connector/sql": async },
        exports: { default: async },
    });
}

/// Why a component or a secret cannot be had.
enum Missing {
    /// The store is away.
    ForNow(String),
    ForGood(String),
}

/// Where the sandbox reads and writes.
#[derive(Debug, Clone)]
pub struct Folders {
    /// `NAME.wasm` and `TENANT/NAME.wasm`.
    pub connectors: PathBuf,
    /// Every component that has been loaded, by digest, for steps that are pinned to one.
    pub components: PathBuf,
    pub compile_cache: PathBuf,
    pub databases: PathBuf,
    pub logs: PathBuf,
    /// What a secret's relative file name is relative to.
    pub home: PathBuf,
}

impl Folders {
    /// The file that serves a connector for a tenant, if it exists.
    pub fn component_file(&self, tenant: &TenantId, connector: &ConnectorName) -> PathBuf {
        let file = format!("{connector}.wasm");
        let own = self.connectors.join(tenant.as_str()).join(&file);
        if own.is_file() { own } else { self.connectors.join(file) }
    }

    pub fn database(&self, tenant: &TenantId, connector: &ConnectorName) -> PathBuf {
        self.databases.join(tenant.as_str()).join(format!("{connector}.db"))
    }

    pub fn log(&self, tenant: &TenantId, connector: &ConnectorName) -> PathBuf {
        self.logs.join(tenant.as_str()).join(format!("{connector}.log"))
    }

    /// Holds the digest of the version that last served there.
    fn last_served(&self, tenant: &TenantId, connector: &ConnectorName) -> PathBuf {
        self.database(tenant, connector).with_extension("served")
    }
}

/// The limits on one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub time: Duration,
    pub memory_bytes: usize,
    /// A longer result is cut.
    pub result_bytes: usize,
}

/// The part of the configuration that the sandbox obeys.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Setup {
    /// Every tenant is here, with grants or without.
    pub grants: BTreeMap<TenantId, BTreeMap<ConnectorName, Grant>>,
    pub limits: Limits,
    pub concurrency: Concurrency,
}

/// How many calls may be under way at once. Others wait, and their time starts when they get a permit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Concurrency {
    /// Of one connector in one tenant, unless its grant says otherwise.
    pub per_tenant_connector: usize,
    pub per_tenant: usize,
    pub per_connector: usize,
}
