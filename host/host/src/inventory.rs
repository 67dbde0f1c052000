//! Gives the web console each connector's status and capabilities (operations), through the `Inventory` trait.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use purser_connectors::{ConnectorHost, ConnectorStatus, Description, Grant};
use purser_console::{
    Capability, Connector, HeldVersion, Inventory, LoadState, MisnamedFile, Version,
};
use purser_core::catalog::CapabilitySet;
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

fn capabilities(capability_set: &CapabilitySet) -> Vec<Capability> {
    let capabilities = capability_set.capabilities().map(|capability| Capability {
        name: capability.name.clone(),
        summary: capability.declared.summary.clone(),
        risk: capability.declared.risk,
        properties: summary::classification(capability),
    });
    capabilities.collect()
}

/// Returns the commands that let a held version serve, with a placeholder for each value that it lacks.
fn commands(tenant: &TenantId, grant: &Grant, description: &Description) -> Vec<String> {
    let name = &description.capability_set.connector;
    if description.is_bridge {
        let sources = ["--openapi SPEC", "--mcp URL", "FILE --document SPEC"];
        return Vec::from(
            sources.map(|source| format!("purser connector add {name} {source} --tenant {tenant}")),
        );
    }
    let access = &description.access;
    let required =
        access.settings.iter().filter(|setting| setting.required && setting.default.is_none());
    let without_url = access.origins.iter().filter(|origin| origin.url.is_none());
    let needed: BTreeSet<&String> = required
        .map(|setting| &setting.name)
        .chain(without_url.filter_map(|origin| origin.setting.as_ref()))
        .collect();
    // The connector chose these names, and the reader will paste the command into a shell.
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let flags = needed.into_iter().filter(|key| !grant.settings.contains_key(*key)).map(|key| {
        format!(" --set {}=VALUE", if key.chars().all(is_safe) { key.as_str() } else { "NAME" })
    });
    vec![format!("purser connector grant {name} --tenant {tenant}{}", String::from_iter(flags))]
}

fn held_version(
    tenant: &TenantId,
    grant: &Grant,
    description: &Description,
    asks: Vec<String>,
) -> HeldVersion {
    let mut writes = capabilities(&description.capability_set);
    writes.retain(|capability| capability.risk.is_write());
    writes.sort_by_key(|capability| Reverse(capability.risk));
    HeldVersion {
        version: version(description),
        asks,
        access: summary::requested_access(&description.access),
        writes,
        is_bridge: description.is_bridge,
        commands: commands(tenant, grant, description),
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
            let grant = grant.unwrap_or_default();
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
                access: summary::access(&grant),
                held: held
                    .map(|(description, asks)| held_version(tenant, &grant, &description, asks)),
                faults,
            });
        }
        connectors
    }

    fn misnamed_files(&self, tenant: &TenantId) -> Vec<MisnamedFile> {
        let files = self.0.misnamed_files(tenant).into_iter();
        files.map(|(name, error)| MisnamedFile { name, fault: error.to_string() }).collect()
    }

    fn capabilities(&self, tenant: &TenantId, connector: &ConnectorName) -> Vec<Capability> {
        let status = self.0.statuses(tenant).into_iter().find(|status| status.name == *connector);
        let Some((_, capability_set)) = status.and_then(|status| status.serving) else {
            return Vec::new();
        };
        capabilities(&capability_set)
    }
}
