//! The sandbox's connectors, in the console's terms.

use std::sync::Arc;

use async_trait::async_trait;
use purser_connectors::{ConnectorHost, ConnectorStatus, Description};
use purser_console::{Capability, Connector, Inventory, LoadState, Version};
use purser_core::{ConnectorName, TenantId};

use crate::plain_words;

pub(crate) struct OfSandbox(pub(crate) Arc<ConnectorHost>);

fn version(description: &Description) -> Version {
    Version {
        number: description.version.clone(),
        summary: description.summary.clone(),
        digest: description.digest(),
    }
}

#[async_trait]
impl Inventory for OfSandbox {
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
                serving: serving.as_ref().map(|(it, _)| version(it)),
                capabilities: serving.map_or(0, |(_, offer)| offer.capabilities().len()),
                access: plain_words::access(&grant.unwrap_or_default()),
                held: held.map(|(it, asks)| (version(&it), asks)),
                faults,
            });
        }
        connectors
    }

    fn capabilities(&self, tenant: &TenantId, connector: &ConnectorName) -> Vec<Capability> {
        let posting = self.0.statuses(tenant).into_iter().find(|it| it.name == *connector);
        let Some((_, offer)) = posting.and_then(|it| it.serving) else { return Vec::new() };
        let abilities = offer.capabilities().map(|it| Capability {
            name: it.name.clone(),
            summary: it.declared.summary.clone(),
            risk: it.declared.risk,
            properties: plain_words::class(it),
        });
        abilities.collect()
    }
}
