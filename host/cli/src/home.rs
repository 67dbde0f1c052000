//! The layout of a home folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use purser_connectors::Folders;
use purser_core::{ConnectorName, TenantId};

use crate::shared_config::InForce;

#[derive(Debug, Clone)]
pub(crate) struct Home {
    root: PathBuf,
    /// It is thrown away, so it never uses the database that the environment names.
    pub(crate) is_scratch: bool,
    /// It is being made, so it may begin a journal in a database.
    pub(crate) is_new: bool,
    /// The settings that its replicas share, if they are to be read in place of its files.
    pub(crate) in_force: Option<Arc<InForce>>,
}

impl Home {
    /// The folder that was given, or else the platform's per-user data folder.
    pub(crate) fn locate(given: Option<&Path>) -> Result<Self> {
        let root = match given {
            Some(root) => root.to_owned(),
            None => etcetera::base_strategy::choose_native_strategy()
                .context("there is no per-user data folder; pass --home")?
                .data_dir()
                .join("purser"),
        };
        Ok(Self {
            root: std::path::absolute(root)?,
            is_scratch: false,
            is_new: false,
            in_force: None,
        })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        self.root.join("purser.toml")
    }

    pub(crate) fn prices(&self) -> PathBuf {
        self.root.join("prices.toml")
    }

    pub(crate) fn policies(&self) -> PathBuf {
        self.root.join("policies")
    }

    /// Where the rules that come with a bundled connector go.
    pub(crate) fn rules_of(&self, tenant: &TenantId, connector: &ConnectorName) -> PathBuf {
        self.policies().join(format!("{tenant}/{connector}.cedar"))
    }

    pub(crate) fn connectors(&self) -> PathBuf {
        self.root.join("connectors")
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.data().join("journal.db")
    }

    /// Marks a home whose journal is in PostgreSQL.
    pub(crate) fn postgres_marker(&self) -> PathBuf {
        self.data().join("journal.postgres")
    }

    pub(crate) fn journal_key(&self) -> PathBuf {
        self.data().join("keys/journal.key")
    }

    pub(crate) fn secrets_key(&self) -> PathBuf {
        self.data().join("keys/secrets.key")
    }

    /// Marks a home as one whose tokens may be printed.
    pub(crate) fn demo_marker(&self) -> PathBuf {
        self.data().join("demo.json")
    }

    pub(crate) fn folders(&self) -> Folders {
        let data = self.data();
        Folders {
            connectors: self.connectors(),
            components: data.join("components"),
            compile_cache: data.join("cache"),
            databases: data.join("tenants"),
            logs: data.join("logs"),
            home: self.root.clone(),
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.config_file().exists()
    }

    pub(crate) fn require(&self) -> Result<()> {
        ensure!(
            self.exists(),
            "{} has no purser.toml; make a home with `purser init`, or name another with --home or PURSER_HOME",
            self.root.display()
        );
        Ok(())
    }

    /// Makes the data folder, if need be, for its owner alone.
    pub(crate) fn make_data(&self) -> Result<()> {
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder
            .recursive(true)
            .create(self.data())
            .with_context(|| format!("cannot make {}", self.data().display()))
    }
}
