//! Records which replica owns each connector's private database.
//!
//! The database is a local file, so one home (Purser's data directory) owns it, and PostgreSQL records
//! which. A home's id comes from a file in it. All its processes get the same id, and a copy gets
//! another.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use purser_core::{ConnectorName, Digest, TenantId, WorkerId};
use purser_ports::{Cluster, StoreError};
use serde_json::json;

use crate::Folders;
use crate::folders::paths_in;

pub(crate) const RECORD_PREFIX: &str = "owner/";
/// How long a process assumes that it still owns a database. This is safe because a database moves only
/// after its owner has stopped.
const CACHE_TIME: Duration = Duration::from_secs(1);

/// One home's view of the ownership records.
pub struct Ownership {
    pub(crate) home: WorkerId,
    /// When each record, by name, was last seen to name this home.
    confirmed_at: Mutex<HashMap<String, Instant>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("the replica {0} owns that database and is running; stop it first")]
    OwnerIsRunning(String),
    #[error("another replica claimed that database at the same moment")]
    Contested,
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(crate) fn record_name(tenant: &TenantId, connector: &str) -> String {
    format!("{RECORD_PREFIX}{}", Digest::of_json(json!([tenant, connector])))
}

pub(crate) fn parse_owner(owner: &str) -> Result<WorkerId, StoreError> {
    owner.parse().map_err(|_| StoreError::Damaged("the owner of a database is unreadable".into()))
}

fn home_id(databases: &Path) -> io::Result<WorkerId> {
    let path = databases.join(".home-id");
    if !path.exists() {
        purser_files::key::create(&path)?;
    }
    // A copy of the file has the same content, but another inode or creation time.
    let metadata = std::fs::metadata(&path)?;
    let created = metadata.created().or_else(|_| metadata.modified())?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    let digest = Digest::of_json(json!([std::fs::read_to_string(&path)?, inode, created]));
    Ok(WorkerId::new(std::array::from_fn(|index| digest.0[index])))
}

impl Ownership {
    pub fn open(folders: &Folders) -> io::Result<Self> {
        Ok(Self { home: home_id(&folders.databases)?, confirmed_at: Mutex::default() })
    }

    /// Returns the owner, if it is another home. With `may_claim`, this home takes a database that has
    /// no owner.
    pub(crate) async fn other_owner(
        &self,
        cluster: &dyn Cluster,
        tenant: &TenantId,
        connector: &str,
        may_claim: bool,
    ) -> Result<Option<WorkerId>, StoreError> {
        let name = record_name(tenant, connector);
        let asked_at = Instant::now();
        if self.confirmed_at.lock().get(&name).is_some_and(|at| at.elapsed() < CACHE_TIME) {
            return Ok(None);
        }
        let mut owner = cluster.get_or_insert(&name, None).await?;
        if owner.is_none() && may_claim {
            owner = cluster.get_or_insert(&name, Some(self.home.to_string())).await?;
        }
        let owner = owner.as_deref().map(parse_owner).transpose()?;
        if owner.as_ref() == Some(&self.home) {
            self.confirmed_at.lock().insert(name, asked_at);
            return Ok(None);
        }
        Ok(owner)
    }

    /// Claims each database that this home has a file of, and that has no owner yet. Any other is
    /// claimed by its first call.
    pub async fn claim_existing(
        &self,
        cluster: &dyn Cluster,
        folders: &Folders,
    ) -> Result<(), StoreError> {
        for (tenant, connector) in existing_databases(&folders.databases) {
            self.other_owner(cluster, &tenant, connector.as_str(), true).await?;
        }
        Ok(())
    }

    /// Takes a database over from a home that has no running server.
    pub async fn take_over(
        &self,
        cluster: &dyn Cluster,
        tenant: &TenantId,
        connector: &ConnectorName,
    ) -> Result<(), ClaimError> {
        let Some(owner) = self.other_owner(cluster, tenant, connector.as_str(), true).await? else {
            return Ok(());
        };
        if let Some(running) =
            cluster.replicas().await?.iter().find(|replica| replica.id.is_in(&owner))
        {
            return Err(ClaimError::OwnerIsRunning(running.name.clone()));
        }
        let name = record_name(tenant, connector.as_str());
        let is_taken =
            cluster.replace(&name, Some(owner.to_string()), self.home.to_string()).await?;
        if is_taken { Ok(()) } else { Err(ClaimError::Contested) }
    }
}

fn existing_databases(databases: &Path) -> Vec<(TenantId, ConnectorName)> {
    let database = |path: &Path| {
        let tenant = path.parent()?.file_name()?.to_str()?.parse().ok()?;
        Some((tenant, path.file_name()?.to_str()?.strip_suffix(".db")?.parse().ok()?))
    };
    let paths = paths_in(databases).into_iter().flat_map(|folder| paths_in(&folder));
    paths.filter_map(|path| database(&path)).collect()
}
