//! `purser connector remove`: removes a connector's files, grants (permissions) and bundled policy rules.

use anyhow::{Result, ensure};
use purser_core::{ConnectorName, TenantId};
use purser_host::config::ConfigEdit;
use purser_host::config::policies::warn_of_stale_rules;
use purser_host::disk;

use crate::context::Context;

pub(super) fn remove(
    context: &Context,
    name: &ConnectorName,
    only: Option<&TenantId>,
) -> Result<()> {
    let home = &context.home;
    let file = format!("{name}.wasm");
    let shared = home.connectors().join(&file);
    let mut files = Vec::new();
    let mut was_there = false;
    let (mut edit, config) = ConfigEdit::begin(home)?;
    only.map(|tenant| config.require_tenant(tenant)).transpose()?;
    for (tenant, section) in
        config.tenants.iter().filter(|(tenant, _)| only.is_none_or(|only| only == *tenant))
    {
        files.push(home.connectors().join(tenant.as_str()).join(&file));
        // The rules that came with the connector are removed too, unless the operator has changed them.
        let rules = home.bundled_rules_file(tenant, name);
        let given = purser_bundle::CONNECTORS
            .iter()
            .filter_map(|(bundled, _)| purser_bundle::rules(bundled, name.as_str()));
        let text = disk::read_text(&rules).unwrap_or_default();
        files.extend(given.filter(|bundled| *bundled == text).map(|_| rules.clone()));
        if section.connectors.contains_key(name) {
            edit.remove(&["tenants", tenant.as_str(), "connectors"], name.as_str())?;
            was_there = true;
        }
    }
    files.extend((only.is_none() || config.tenants.len() == 1).then(|| shared.clone()));
    edit.commit()?;
    for file in files {
        was_there |= disk::remove_file(&file)?;
    }
    ensure!(
        was_there,
        "there is no connector {name} to remove; `purser connector list` shows them"
    );
    eprintln!("Removed {name}. Its database, logs and secrets stay.");
    if shared.exists() {
        eprintln!(
            "connectors/{file} stays for the other tenants. If it asks for no access, it is served to all."
        );
    }
    warn_of_stale_rules(home);
    Ok(())
}
