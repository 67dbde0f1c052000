//! The connector boundary. Every call runs in a fresh WebAssembly instance, under a deadline and a
//! memory cap, and reaches only what its tenant's grant allows.

mod boundary;
mod call;
mod chaos;
mod component;
mod database;
mod envelope;
mod imports;
mod registry;
mod runtime;
mod scan;
mod site;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use purser_core::{ConnectorName, TenantId};
use serde::Deserialize;

pub use chaos::Fault;
pub use registry::{Listing, Sandbox, Standing};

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
}

/// What an operator allows one connector in one tenant. Without a grant, it is not served there.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grant {
    /// A private database.
    pub storage: bool,
    /// What the `config` import gives. Never secrets.
    pub settings: BTreeMap<String, String>,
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
    pub grants: BTreeMap<TenantId, BTreeMap<ConnectorName, Grant>>,
    pub limits: Limits,
}
