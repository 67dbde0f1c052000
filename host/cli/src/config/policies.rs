//! A home's policy files: reading them, and checking them against the rest of the home.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, bail};
use purser_connectors::ConnectorHost;
use purser_core::TenantId;
use purser_policy::{Policies, PolicyFault, Source, Surroundings, TenantSurroundings};
use purser_ports::Connectors;

use super::{Config, read_text};
use crate::home::Home;

/// `policies/*.cedar` and `policies/TENANT/*.cedar`, in the order of their names.
pub(crate) fn read(home: &Home) -> Result<Vec<Source>> {
    if let Some(in_force) = home.in_force.as_ref().and_then(|it| it.policies.clone()) {
        return Ok(in_force);
    }
    let mut sources = Vec::new();
    read_folder(&home.policies(), None, &mut sources)?;
    sources.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sources)
}

fn read_folder(folder: &Path, tenant: Option<&TenantId>, sources: &mut Vec<Source>) -> Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        listed => listed.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    for entry in entries {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let name =
            tenant.map_or_else(|| format!("policies/{file}"), |it| format!("policies/{it}/{file}"));
        let lower = file.to_lowercase();
        match file.parse() {
            _ if file.starts_with('.') => {}
            Ok(owner) if path.is_dir() && tenant.is_none() => {
                read_folder(&path, Some(&owner), sources)?
            }
            // Rules that were meant to apply must never be passed over in silence.
            _ if path.is_dir() || lower.ends_with(".cedar.txt") => bail!(
                "{name} would not be read; rules belong in policies/NAME.cedar or policies/TENANT/NAME.cedar"
            ),
            _ if lower.ends_with(".cedar") => {
                sources.push(Source { name, tenant: tenant.cloned(), text: read_text(&path)? });
            }
            _ => {}
        }
    }
    Ok(())
}

fn refusal(faults: &[PolicyFault]) -> Error {
    anyhow!(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
}

pub(crate) fn load(sources: &[Source], config: &Config) -> Result<Arc<Policies>> {
    Policies::load(sources, &Vec::from_iter(config.roles.keys().cloned()))
        .map(Arc::new)
        .map_err(|faults| refusal(&faults))
}

/// Checks what the rules name against the configuration, and against the connectors loaded so far.
pub(crate) fn check(
    policies: &Policies,
    config: &Config,
    sandbox: Option<&ConnectorHost>,
) -> Result<()> {
    let tenants = config.tenants.iter().map(|(name, tenant)| {
        let catalog = sandbox.map(|sandbox| sandbox.catalog(name)).unwrap_or_default();
        let surroundings = TenantSurroundings {
            users: config.oidc.is_none().then(|| tenant.users.keys().cloned().collect()),
            // One that asks for nothing is served without a grant.
            granted: tenant.connectors.keys().chain(catalog.connectors()).cloned().collect(),
            catalog,
        };
        (name.clone(), surroundings)
    });
    let roles = config.roles.keys().cloned().collect();
    let faults = policies.check(&Surroundings { roles, tenants: tenants.collect() });
    if faults.is_empty() { Ok(()) } else { Err(refusal(&faults)) }
}
