//! Which replica serves a connector that has a private database.
//!
//! The database is a local file, so one home owns it, and PostgreSQL records which. A home is known by
//! the identity of a file beside its databases. All its processes share that, and a copy has another.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use purser_core::boundary::{Delay, Refusal};
use purser_core::{ConnectorName, Digest, Problem, TenantId, WorkerId};
use purser_ports::{Cluster, StoreError};
use serde_json::json;

use crate::{Folders, Sandbox};

const PREFIX: &str = "owner/";
/// How long a process goes by its last reading that it is the owner. A database moves only once its
/// owner has stopped.
const TRUST_FOR: Duration = Duration::from_secs(1);

/// One home's side of the record of owners.
pub struct Ownership {
    home: WorkerId,
    /// By the name of the record.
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

fn record_name(tenant: &TenantId, connector: &str) -> String {
    format!("{PREFIX}{}", Digest::of_json(json!([tenant, connector])))
}

fn parse(owner: &str) -> Result<WorkerId, StoreError> {
    owner.parse().map_err(|_| StoreError::Damaged("the owner of a database is unreadable".into()))
}

fn home_id(databases: &Path) -> io::Result<WorkerId> {
    let path = databases.join(".home-id");
    if !path.exists() {
        std::fs::create_dir_all(databases)?;
        let mut file = tempfile::NamedTempFile::new_in(databases)?;
        writeln!(file, "{}", Digest(rand::random()))?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => return Err(lost.error),
            _ if cfg!(unix) => std::fs::File::open(databases)?.sync_all()?,
            _ => {}
        }
    }
    // A copy has the same content, and another inode or time of creation.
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

    pub(crate) fn home(&self) -> &WorkerId {
        &self.home
    }

    /// The owner, if it is another home. With `may_claim`, this home takes a database that has none.
    async fn other_owner(
        &self,
        cluster: &dyn Cluster,
        (tenant, connector): (&TenantId, &str),
        may_claim: bool,
    ) -> Result<Option<WorkerId>, StoreError> {
        let (name, asked_at) = (record_name(tenant, connector), Instant::now());
        if self.confirmed_at.lock().get(&name).is_some_and(|at| at.elapsed() < TRUST_FOR) {
            return Ok(None);
        }
        let mut owner = cluster.get_or_insert(&name, None).await?;
        if owner.is_none() && may_claim {
            owner = cluster.get_or_insert(&name, Some(self.home.to_string())).await?;
        }
        let owner = owner.as_deref().map(parse).transpose()?;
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
        for (tenant, connector) in files_in(&folders.databases) {
            self.other_owner(cluster, (&tenant, connector.as_str()), true).await?;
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
        let Some(owner) = self.other_owner(cluster, (tenant, connector.as_str()), true).await?
        else {
            return Ok(());
        };
        if let Some(running) = cluster.replicas().await?.iter().find(|it| it.id.is_in(&owner)) {
            return Err(ClaimError::OwnerIsRunning(running.name.clone()));
        }
        let name = record_name(tenant, connector.as_str());
        let is_taken =
            cluster.replace(&name, Some(owner.to_string()), self.home.to_string()).await?;
        if is_taken { Ok(()) } else { Err(ClaimError::Contested) }
    }
}

fn files_in(databases: &Path) -> Vec<(TenantId, ConnectorName)> {
    let names_in = |folder: &Path| -> Vec<String> {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    };
    let mut found = Vec::new();
    for tenant in names_in(databases).iter().filter_map(|name| name.parse::<TenantId>().ok()) {
        for file in names_in(&databases.join(tenant.as_str())) {
            let connector = file.strip_suffix(".db").and_then(|stem| stem.parse().ok());
            found.extend(connector.map(|connector: ConnectorName| (tenant.clone(), connector)));
        }
    }
    found
}

impl Sandbox {
    fn in_cluster(&self) -> Option<(&Ownership, &dyn Cluster)> {
        self.ownership.as_ref().zip(self.vault().cluster())
    }

    /// The home that must make this connector's calls, if that is not this one.
    pub(crate) async fn owner_elsewhere(
        &self,
        tenant: &TenantId,
        connector: &str,
    ) -> Result<Option<WorkerId>, StoreError> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(None) };
        // A replica that does not serve the connector must not end the owner's runs for that.
        let (needs_no_owner, uses_storage) = {
            let served = self.served.load();
            let deployment =
                served.deployments.get(tenant).and_then(|deployments| deployments.get(connector));
            let serving = deployment.and_then(|deployment| deployment.serving.as_ref());
            (
                serving.is_some()
                    && deployment
                        .is_some_and(|deployment| !deployment.tenant_connector.grant.storage),
                serving.is_some_and(|loaded| loaded.description.access.storage),
            )
        };
        if needs_no_owner {
            return Ok(None);
        }
        ownership.other_owner(cluster, (tenant, connector), uses_storage).await
    }

    /// Refuses a call to a connector with a database, unless this home owns that.
    pub(crate) async fn require_ownership(
        &self,
        tenant: &TenantId,
        connector: &str,
    ) -> Result<(), Refusal> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(()) };
        let message = match Box::pin(ownership.other_owner(cluster, (tenant, connector), true))
            .await
        {
            Ok(None) => return Ok(()),
            Ok(Some(_)) => format!(
                "{connector} has a private database, so only the replica that owns it can answer this."
            ),
            Err(error) => format!("The owner of {connector}'s database is not known: {error}."),
        };
        let cause = Problem::new("connector_unavailable", message);
        Err(Refusal::Retry(Delay { after_ms: None, cause }))
    }

    /// See [`Ownership::claim_existing`].
    pub async fn claim_existing_databases(&self) -> Result<(), StoreError> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(()) };
        ownership.claim_existing(cluster, &self.shared_state.folders).await
    }

    /// Each granted database that another home owns, as `TENANT/CONNECTOR`, with that home.
    pub async fn databases_elsewhere(&self) -> Result<Vec<(String, WorkerId)>, StoreError> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(Vec::new()) };
        let owners: HashMap<String, String> =
            cluster.values_under(PREFIX).await?.into_iter().collect();
        let (served, mut found) = (self.served.load_full(), Vec::new());
        for (tenant, grants) in &served.setup.grants {
            for (connector, _) in grants.iter().filter(|(_, grant)| grant.storage) {
                let owner = owners.get(&record_name(tenant, connector.as_str()));
                if let Some(owner) = owner.filter(|owner| *owner != ownership.home.as_str()) {
                    found.push((format!("{tenant}/{connector}"), parse(owner)?));
                }
            }
        }
        Ok(found)
    }
}
