//! The paths of the files in a home, which is Purser's data directory. The home holds the configuration, policies,
//! connectors and journal (the event log of all runs).
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use purser_connectors::Folders;
use purser_core::{ConnectorName, TenantId};
use purser_policy::PolicyFile;

use crate::error::{ConfigError, Error, Result, cannot, require};

#[derive(Debug, Clone)]
pub struct Home {
    root: PathBuf,
    /// A scratch home is thrown away, so it never uses the database that the environment names.
    pub(crate) is_scratch: bool,
    /// Only a home that is being created may start a journal in an empty database.
    pub(crate) is_new: bool,
    pub(crate) shared_settings: Option<Arc<SharedSettings>>,
}

/// The settings that a home's replicas share, which are read in place of the home's own files.
#[derive(Debug)]
pub(crate) struct SharedSettings {
    pub(crate) config_text: String,
    /// `None` if the home's policy files cannot be read. Callers then try the files, and report the error.
    pub(crate) policies: Option<Vec<PolicyFile>>,
    /// Each warning says how the home's files differ from the shared settings, and what to do.
    pub(crate) warnings: Vec<String>,
}

impl Home {
    /// Returns the home in the folder `root`, which does not need to exist yet.
    pub fn at(root: impl AsRef<Path>) -> Result<Self> {
        let root = std::path::absolute(root)?;
        Ok(Self { root, is_scratch: false, is_new: false, shared_settings: None })
    }

    /// Returns the home in the platform's per-user data folder.
    pub fn user_default() -> Result<Self> {
        let folders = etcetera::base_strategy::choose_native_strategy();
        Self::at(folders.map_err(|_| ConfigError::NoDataFolder)?.data_dir().join("purser"))
    }

    /// Returns the same home, reading its own files.
    pub(crate) fn without_shared_settings(&self) -> Self {
        Self { shared_settings: None, ..self.clone() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn config_file(&self) -> PathBuf {
        self.root.join("purser.toml")
    }

    pub fn prices(&self) -> PathBuf {
        self.root.join("prices.toml")
    }

    pub fn policies(&self) -> PathBuf {
        self.root.join("policies")
    }

    /// Returns the file whose cases `policy test` runs by default.
    pub fn policy_tests(&self) -> PathBuf {
        self.policies().join("tests.toml")
    }

    /// Returns the file for the policy rules that come with a bundled connector.
    pub fn bundled_rules_file(&self, tenant: &TenantId, connector: &ConnectorName) -> PathBuf {
        self.policies().join(format!("{tenant}/{connector}.cedar"))
    }

    pub fn connectors(&self) -> PathBuf {
        self.root.join("connectors")
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.data().join("journal.db")
    }

    /// Returns the file that marks a home whose journal is in PostgreSQL.
    pub(crate) fn postgres_marker(&self) -> PathBuf {
        self.data().join("journal.postgres")
    }

    pub(crate) fn journal_key(&self) -> PathBuf {
        self.data().join("keys/journal.key")
    }

    pub fn secrets_key(&self) -> PathBuf {
        self.data().join("keys/secrets.key")
    }

    /// Returns the file that makes a home refuse to serve plain HTTP to a network. Homes from release 0.1.0 lack
    /// it. It lies with the keys, so that a replica gets it with them.
    pub(crate) fn tls_marker(&self) -> PathBuf {
        self.data().join("keys/tls.required")
    }

    /// Returns the file that marks a demo home, whose tokens may be printed.
    pub fn demo_marker(&self) -> PathBuf {
        self.data().join("demo.json")
    }

    pub fn folders(&self) -> Folders {
        let data = self.data();
        Folders {
            connectors: self.connectors(),
            components: data.join("components"),
            compile_cache: data.join("cache"),
            databases: data.join("tenants"),
            logs: data.join("logs"),
            processes: data.join("processes"),
            home: self.root.clone(),
        }
    }

    pub fn exists(&self) -> bool {
        self.config_file().exists()
    }

    pub(crate) fn require_exists(&self) -> Result<()> {
        require!(self.exists(), Error::NoHome(self.root.clone()));
        Ok(())
    }

    /// Creates the data folder if it is missing. Only its owner can enter it.
    pub fn make_data(&self) -> Result<()> {
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(self.data()).map_err(cannot("make", self.data()))
    }

    /// Opens the file that a process locks while it changes purser.toml, or its copy of the shared settings.
    pub(crate) fn open_config_lock(&self) -> Result<(File, PathBuf)> {
        let path = self.data().join("config.lock");
        Ok((File::create(&path).map_err(cannot("make", &path))?, path))
    }
}
