//! Records a grant in purser.toml, one line for each setting, origin and capability.

use std::collections::BTreeMap;

use anyhow::Result;
use purser_connectors::Grant;
use purser_core::{ConnectorName, TenantId};
use serde::Serialize;
use toml_edit::DocumentMut;
use toml_edit::ser::ValueSerializer;

use super::edit::{set, table};

/// What only an operator writes, such as where secrets come from, is left as it is.
pub(crate) fn record(
    document: &mut DocumentMut,
    tenant: &TenantId,
    name: &ConnectorName,
    grant: &Grant,
) -> Result<()> {
    let path = ["tenants", tenant.as_str(), "connectors", name.as_str()];
    let own = table(document, &path)?;
    set(own, "storage", grant.storage.into());
    match grant.digest {
        Some(digest) => set(own, "digest", digest.to_string().into()),
        None => _ = own.remove("digest"),
    }
    record_all(document, &path, "settings", &grant.settings)?;
    record_all(document, &path, "origins", &grant.origins)?;
    record_all(document, &path, "capabilities", &grant.capabilities)
}

fn record_all(
    document: &mut DocumentMut,
    path: &[&str],
    key: &str,
    entries: &BTreeMap<impl ToString, impl Serialize>,
) -> Result<()> {
    if entries.is_empty() {
        table(document, path)?.remove(key);
        return Ok(());
    }
    let entries: BTreeMap<_, _> =
        entries.iter().map(|(name, entry)| (name.to_string(), entry)).collect();
    let lines = table(document, &[path, &[key]].concat())?;
    let stale: Vec<_> = lines
        .iter()
        .map(|(name, _)| name.to_owned())
        .filter(|it| !entries.contains_key(it))
        .collect();
    stale.iter().for_each(|name| _ = lines.remove(name));
    for (name, entry) in entries {
        set(lines, &name, entry.serialize(ValueSerializer::new())?);
    }
    Ok(())
}
