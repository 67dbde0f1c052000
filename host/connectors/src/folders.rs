//! Where connectors' components, databases and logs are on disk.

use std::path::{Path, PathBuf};
use std::{fs, io};

use purser_core::{ConnectorName, TenantId};

#[derive(Debug, Clone)]
pub struct Folders {
    /// Holds `NAME.wasm` and `TENANT/NAME.wasm`.
    pub connectors: PathBuf,
    /// Holds a copy of every component that has been loaded, for the steps that are pinned to one.
    pub components: PathBuf,
    pub compile_cache: PathBuf,
    pub databases: PathBuf,
    pub logs: PathBuf,
    /// Holds a lock file for each process that has called a local MCP server.
    pub processes: PathBuf,
    /// Purser's data directory, at which the relative path of a secret's file starts.
    pub home: PathBuf,
}

impl Folders {
    /// Returns the tenant's own file for a connector if it has one, and otherwise the shared file.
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

    /// Returns the file that records the digest of the version which last served this tenant.
    pub(crate) fn last_served(&self, tenant: &TenantId, connector: &ConnectorName) -> PathBuf {
        self.database(tenant, connector).with_extension("served")
    }
}

/// A folder that cannot be read counts as empty.
pub(crate) fn paths_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Turns `NotFound` into `None`, because another process may remove a file at any time.
pub(crate) fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
