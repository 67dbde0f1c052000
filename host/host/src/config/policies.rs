//! Reads the Cedar policy files of a home (Purser's data directory), and checks the names that their rules use.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use purser_connectors::ConnectorHost;
use purser_core::TenantId;
use purser_policy::{KnownNames, Policies, PolicyFile, TenantNames};
use purser_ports::Connectors;

use super::file::Config;
use crate::disk::{if_present, read_text};
use crate::error::{ConfigError, Result, cannot, require};
use crate::home::Home;

/// Reads `policies/*.cedar` and `policies/TENANT/*.cedar`, in the order of their names.
pub(crate) fn read(home: &Home) -> Result<Vec<PolicyFile>> {
    let shared = home.shared_settings.as_ref().and_then(|settings| settings.policies.clone());
    if let Some(shared) = shared {
        return Ok(shared);
    }
    read_from(&home.policies(), "policies")
}

/// Reads a folder that is laid out as `policies` is. Each file's name starts with `label`.
pub(crate) fn read_from(folder: &Path, label: &str) -> Result<Vec<PolicyFile>> {
    let mut sources = Vec::new();
    read_folder(folder, label, None, &mut sources)?;
    sources.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sources)
}

fn read_folder(
    folder: &Path,
    label: &str,
    tenant: Option<&TenantId>,
    sources: &mut Vec<PolicyFile>,
) -> Result<()> {
    let entries = if_present(fs::read_dir(folder)).map_err(cannot("read", folder))?;
    for entry in entries.into_iter().flatten() {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let name = tenant
            .map_or_else(|| format!("{label}/{file}"), |tenant| format!("{label}/{tenant}/{file}"));
        let lower = file.to_lowercase();
        match file.parse() {
            _ if file.starts_with('.') => {}
            Ok(owner) if path.is_dir() && tenant.is_none() => {
                read_folder(&path, label, Some(&owner), sources)?
            }
            // Rules that were meant to apply must never be ignored silently.
            _ if path.is_dir() || lower.ends_with(".cedar.txt") => {
                return Err(ConfigError::MisplacedPolicy(name).into());
            }
            _ if lower.ends_with(".cedar") => {
                sources.push(PolicyFile { name, tenant: tenant.cloned(), text: read_text(&path)? });
            }
            _ => {}
        }
    }
    Ok(())
}

pub(crate) fn load(sources: &[PolicyFile], config: &Config) -> Result<Arc<Policies>> {
    Policies::load(sources, &Vec::from_iter(config.roles.keys().cloned()))
        .map(Arc::new)
        .map_err(|faults| ConfigError::Policy(faults).into())
}

/// Checks that the names in the rules exist in the configuration, or in the connectors loaded so far.
pub(crate) fn check(
    policies: &Policies,
    config: &Config,
    connectors: Option<&ConnectorHost>,
) -> Result<()> {
    let tenants = config.tenants.iter().map(|(name, tenant)| {
        let catalog = connectors.map(|connectors| connectors.catalog(name)).unwrap_or_default();
        let names = TenantNames {
            users: config.oidc.is_none().then(|| tenant.users.keys().cloned().collect()),
            // A connector that asks for no access is available without a grant (an entry in purser.toml).
            granted: tenant.connectors.keys().chain(catalog.connectors()).cloned().collect(),
            catalog,
        };
        (name.clone(), names)
    });
    let roles = config.roles.keys().cloned().collect();
    let faults = policies.check(&KnownNames { roles, tenants: tenants.collect() });
    require!(faults.is_empty(), ConfigError::Policy(faults));
    Ok(())
}

/// Reads the home's policy files, and checks them as [`check`] does.
pub(crate) fn check_files(
    home: &Home,
    config: &Config,
    connectors: Option<&ConnectorHost>,
) -> Result<()> {
    check(&*load(&read(home)?, config)?, config, connectors)
}

/// Logs the rules that name something which has just been removed. A policy never blocks a removal.
pub fn warn_of_stale_rules(home: &Home) {
    if let Err(error) = Config::read(home).and_then(|config| check_files(home, &config, None)) {
        tracing::warn!("the policy must be fixed before the next start: {error}");
    }
}
