//! Gives the web console each connector's status and capabilities (operations), through the `Inventory` trait.

use std::sync::Arc;

use async_trait::async_trait;
use purser_connectors::{ConnectorHost, ConnectorStatus, Description};
use purser_console::{Capability, Connector, Inventory, LoadState, Version};
use purser_core::{ConnectorName, TenantId};

use crate::summary;

pub(crate) struct ConnectorInventory(pub(crate) Arc<ConnectorHost>);

fn version(description: &Description) -> Version {
    Version {
        number: description.version.clone(),
        summary: description.summary.clone(),
        digest: description.digest(),
    }
}

#[async_trait]
impl Inventory for ConnectorInventory {
    async fn connectors(&self, tenant: &TenantId) -> Vec<Connector> {
        let mut connectors = Vec::new();
        for ConnectorStatus { name, state, grant, serving, held, errors: mut faults } in
            self.0.statuses(tenant)
        {
            faults.extend(self.0.missing_secrets(tenant, &name).await);
            connectors.push(Connector {
                name,
                load_state: match state {
                    purser_connectors::LoadState::Ready => LoadState::Ready,
                    purser_connectors::LoadState::Loading => LoadState::Loading,
                    purser_connectors::LoadState::Held => LoadState::Held,
                    purser_connectors::LoadState::Refused => LoadState::Refused,
                },
                serving: serving.as_ref().map(|(description, _)| version(description)),
                capabilities: serving
                    .map_or(0, |(_, capability_set)| capability_set.capabilities().len()),
                access: summary::access(&grant.unwrap_or_default()),
                held: held.map(|(description, asks)| (version(&description), asks)),
                faults,
            });
        }
        connectors
    }

    fn capabilities(&self, tenant: &TenantId, connector: &ConnectorName) -> Vec<Capability> {
        let status = self.0.statuses(tenant).into_iter().find(|status| status.name == *connector);
        let Some((_, capability_set)) = status.and_then(|status| status.serving) else {
            return Vec::new();
        };
        let capabilities = capability_set.capabilities().map(|capability| Capability {
            name: capability.name.clone(),
            summary: capability.declared.summary.clone(),
            risk: capability.declared.risk,
            properties: summary::classification(capability),
        });
        capabilities.collect()
    }
}
