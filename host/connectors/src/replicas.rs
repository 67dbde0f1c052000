//! Keeps the calls of a connector that has a private database on the replica that owns the database.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::collections::HashMap;

use purser_core::boundary::Refusal;
use purser_core::{TenantId, WorkerId};
use purser_ports::{Cluster, StoreError};

use crate::ownership::{RECORD_PREFIX, parse_owner, record_name};
use crate::tenant_connector::retry;
use crate::{ConnectorHost, Ownership};

impl ConnectorHost {
    fn in_cluster(&self) -> Option<(&Ownership, &dyn Cluster)> {
        self.ownership.as_ref().zip(self.shared.store.cluster())
    }

    /// Returns the home (a replica's data directory) that must make this connector's calls, if it is
    /// another.
    pub(crate) async fn owner_elsewhere(
        &self,
        tenant: &TenantId,
        connector: &str,
    ) -> Result<Option<WorkerId>, StoreError> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(None) };
        let may_claim = match self.snapshot.load().deployment(tenant, connector) {
            Some(deployment)
                if deployment.serving.is_some() && !deployment.connector.grant.storage =>
            {
                return Ok(None);
            }
            // A replica that does not serve the connector still asks, or it would fail the owner's runs.
            deployment => deployment
                .and_then(|deployment| deployment.serving.as_ref())
                .is_some_and(|loaded| loaded.description.access.storage),
        };
        ownership.other_owner(cluster, tenant, connector, may_claim).await
    }

    /// Refuses a call to a connector that has a database, unless this home owns the database.
    pub(crate) async fn require_ownership(
        &self,
        tenant: &TenantId,
        connector: &str,
    ) -> Result<(), Refusal> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(()) };
        let message = match Box::pin(ownership.other_owner(cluster, tenant, connector, true)).await
        {
            Ok(None) => return Ok(()),
            Ok(Some(_)) => format!(
                "{connector} has a private database, so only the replica that owns it can answer this."
            ),
            Err(error) => format!("The owner of {connector}'s database is not known: {error}."),
        };
        Err(retry("connector_unavailable", message))
    }

    pub async fn claim_existing_databases(&self) -> Result<(), StoreError> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(()) };
        ownership.claim_existing(cluster, &self.shared.folders).await
    }

    /// Lists each granted database that another home owns, as `TENANT/CONNECTOR`, with that home.
    pub async fn databases_elsewhere(&self) -> Result<Vec<(String, WorkerId)>, StoreError> {
        let Some((ownership, cluster)) = self.in_cluster() else { return Ok(Vec::new()) };
        let owners: HashMap<String, String> =
            cluster.values_under(RECORD_PREFIX).await?.into_iter().collect();
        let mut found = Vec::new();
        for (tenant, grants) in &self.snapshot.load_full().setup.grants {
            for (connector, _) in grants.iter().filter(|(_, grant)| grant.storage) {
                let owner = owners.get(&record_name(tenant, connector.as_str()));
                if let Some(owner) = owner.filter(|owner| *owner != ownership.home.as_str()) {
                    found.push((format!("{tenant}/{connector}"), parse_owner(owner)?));
                }
            }
        }
        Ok(found)
    }
}
