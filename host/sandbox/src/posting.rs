//! Each connector as one tenant has it. Nothing here speaks of another tenant.

use std::sync::Arc;

use purser_core::catalog::Offer;
use purser_core::{ConnectorName, TenantId};

use crate::registry::Load;
use crate::{Description, Grant, LoadState, Missing, Sandbox};

#[derive(Debug, Clone)]
pub struct ConnectorStatus {
    pub name: ConnectorName,
    /// Of the file in the folder.
    pub standing: LoadState,
    /// Absent if the tenant has none for it.
    pub grant: Option<Grant>,
    /// The version that serves, and what it offers under the grant.
    pub serving: Option<(Arc<Description>, Arc<Offer>)>,
    /// The version in the folder, if the grant does not admit it, and why not.
    pub held: Option<(Arc<Description>, Vec<String>)>,
    /// Why the file did not load, and what is wrong with the grant.
    pub faults: Vec<String>,
}

impl Sandbox {
    /// As of the last poll.
    pub fn statuses(&self, tenant: &TenantId) -> Vec<ConnectorStatus> {
        let (loaded_components, served) = (self.loaded_components.lock(), self.served.load());
        let deployments = served.deployments.get(tenant).into_iter().flatten();
        let statuses = deployments.filter_map(|(name, deployment)| {
            let grant = served.setup.grants.get(tenant)?.get(name).cloned();
            let load = deployment
                .place
                .as_ref()
                .and_then(|it| loaded_components.files.get(it))
                .map(|it| &it.load);
            let (standing, fault) = match load {
                None if grant.is_none() => return None,
                None => (LoadState::Refused, Some(format!("there is no {name}.wasm"))),
                Some(Load::Running(_)) => (LoadState::Loading, None),
                Some(Load::Ended(Err(why))) => (LoadState::Refused, Some(why.clone())),
                Some(_) if deployment.objections.is_empty() => (LoadState::Ready, None),
                Some(_) => (LoadState::Held, None),
            };
            let held = load.and_then(Load::good).filter(|_| standing == LoadState::Held);
            let serving = deployment.serving.as_ref().zip(deployment.classed.as_ref());
            let of_grant = deployment.classed.iter().flat_map(|it| it.faults.iter().cloned());
            Some(ConnectorStatus {
                name: name.clone(),
                standing,
                grant,
                serving: serving
                    .map(|(loaded, it)| (Arc::clone(&loaded.description), Arc::clone(&it.offer))),
                held: held.map(|it| (Arc::clone(&it.description), deployment.objections.clone())),
                faults: fault.into_iter().chain(of_grant).collect(),
            })
        });
        statuses.collect()
    }

    /// Says of each secret that a grant needs and this process cannot read, why not.
    pub async fn lacking_secrets(&self, tenant: &TenantId, name: &ConnectorName) -> Vec<String> {
        let served = self.served.load_full();
        let Some(deployment) = served.deployments.get(tenant).and_then(|it| it.get(name)) else {
            return Vec::new();
        };
        let mut lacking = Vec::new();
        for secret in deployment.tenant_connector.grant.secrets_needed() {
            if let Err(Missing::ForNow(why) | Missing::ForGood(why)) =
                deployment.tenant_connector.network.read_secret(secret).await
            {
                lacking.push(why);
            }
        }
        lacking
    }
}
