//! Installs a connector: reads the manifest of its WebAssembly component, and builds its grant (its permissions).
//! [`GrantOptions::propose`] and [`Importer::propose`] return a [`Proposal`] to review, and
//! [`GrantOptions::accept`] writes it to the home (Purser's data directory).

mod auth;
mod changes;
mod classify;
mod import;
mod proposal;
mod remove;
mod source;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use purser_connectors::{ConnectorHost, Description, Grant};
use purser_core::{ConnectorName, TenantId, closest};
pub use purser_egress::{FixedHeader, FixedValue, HeaderError};

pub use self::auth::{Auth, ParseAuthError};
pub use self::classify::{ClassifyError, EditedLines, LineEdit, LineKey};
pub use self::import::{ImportOptions, Importer, Recipe};
pub use self::proposal::{GrantOptions, Proposal};
pub use self::remove::remove;
use crate::config::ConfigEdit;
use crate::disk;
use crate::error::{Refusal, Result};
use crate::home::Home;

/// Installs a component for one tenant, and grants it all that it asks for without asking anyone.
pub async fn add_trusted(
    home: &Home,
    tenant: &TenantId,
    name: &ConnectorName,
    component: &[u8],
) -> Result<()> {
    let file = home.connectors().join(format!("{tenant}/{name}.wasm"));
    let (_, connectors) = home.open_connectors().await?;
    let description = describe(&connectors, name, component, &file).await?;
    let (mut edit, config) = ConfigEdit::begin(home)?;
    let old = config.require_tenant(tenant)?.connectors.get(name);
    edit.set_grant(tenant, name, &fit_grant(old.cloned().unwrap_or_default(), &[], &description)?)?;
    disk::write(&file, component)?;
    edit.commit()
}

/// Writes the policy rules that come with a connector, and returns their file. An existing file is kept, and gives
/// `None`. Call this after the grant is accepted, since a rule may name only what exists.
pub fn add_rules(
    home: &Home,
    tenant: &TenantId,
    name: &ConnectorName,
    rules: &str,
) -> Result<Option<PathBuf>> {
    let file = home.bundled_rules_file(tenant, name);
    if file.exists() {
        return Ok(None);
    }
    disk::write(&file, rules)?;
    Ok(Some(file))
}

/// Loads a component to read its manifest. `file` names it in an error.
pub async fn describe(
    connectors: &ConnectorHost,
    name: &ConnectorName,
    component: &[u8],
    file: &Path,
) -> Result<Arc<Description>> {
    let described = connectors.describe(name, component.into()).await;
    Ok(described.map_err(|cause| Refusal::Component { file: file.into(), cause: cause.into() })?)
}

/// Returns `grant` with these settings, changed to allow what a component asks for.
pub fn fit_grant(
    mut grant: Grant,
    settings: &[(String, String)],
    description: &Description,
) -> Result<Grant> {
    let name = description.capability_set.connector.clone();
    let known = Vec::from_iter(description.access.setting_names().map(str::to_owned));
    for (key, value) in settings {
        // A connector that declares no settings may still read some.
        if !known.is_empty() && !known.contains(key) {
            let meant = closest(key, known.iter().map(String::as_str)).map(str::to_owned);
            return Err(Refusal::UnknownSetting { name, key: key.clone(), known, meant }.into());
        }
        grant.settings.insert(key.clone(), value.clone());
    }
    Ok(grant
        .fitted_to(description)
        .map_err(|cause| Refusal::Grant { name, cause: cause.into() })?)
}
