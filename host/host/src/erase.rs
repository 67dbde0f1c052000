//! Permanently deletes one tenant's settings, runs, files and copies of components (connectors' .wasm files).

use std::time::Duration;

use purser_core::TenantId;
use purser_engine::{maintenance, pinned_components};
use purser_ports::Store;

use crate::config::{Config, ConfigEdit, policies};
use crate::disk::if_present;
use crate::error::{Cause, Incomplete, Refusal, Result, cannot, require};
use crate::home::Home;

/// The time that a running server gets to apply the new configuration and close the tenant's files.
const RELOAD_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("an unfinished run cannot be read, and may need one of the components: {0}")]
struct UnreadableRun(purser_engine::Error);

/// Returns the number of runs that were erased. It can be called again after an interruption, and for a
/// tenant that is no longer in purser.toml.
pub async fn erase(home: &Home, tenant: &TenantId) -> Result<u64> {
    let store = home.open_store().await?;
    let (mut edit, config) = ConfigEdit::begin(home)?;
    let mut was_known = config.tenants.contains_key(tenant);
    if was_known {
        edit.remove(&["tenants"], tenant.as_str())?;
    }
    edit.commit()?;
    tokio::time::sleep(RELOAD_TIME).await;
    let runs = maintenance::erase(&*store, tenant).await?;
    // This comes before the tenant's files are removed, since they identify its copies of components.
    let copies = erase_components(home, &*store, tenant).await;
    let folders = home.folders();
    for folder in [folders.databases, folders.logs, folders.connectors, home.policies()]
        .map(|parent| parent.join(tenant.as_str()))
    {
        let removed = if_present(std::fs::remove_dir_all(&folder));
        was_known |= removed.map_err(cannot("remove", folder))?.is_some();
    }
    policies::warn_of_stale_rules(home);
    let copies = copies.map_err(|cause| Incomplete::Erasure { tenant: tenant.clone(), cause })?;
    require!(was_known || runs > 0 || copies > 0, Refusal::NothingToErase(tenant.clone()));
    Ok(runs)
}

/// Removes the copies of the tenant's components that nothing else needs, and returns their number.
async fn erase_components(
    home: &Home,
    store: &dyn Store,
    tenant: &TenantId,
) -> Result<usize, Cause> {
    let folders = home.folders();
    let mut digests = folders.erasable_components(tenant)?;
    let config = Config::read(home)?;
    let grants = config.tenants.values().flat_map(|section| section.connectors.values());
    for digest in grants.filter_map(|grant| grant.digest) {
        digests.remove(&digest);
    }
    if digests.is_empty() {
        return Ok(0);
    }
    let pinned = pinned_components(store).await.map_err(UnreadableRun)?;
    digests.retain(|digest| !pinned.contains(digest));
    // The database goes first, because a second try finds the imports by their files.
    if let Some(cluster) = store.cluster() {
        cluster.remove_components(digests.iter().copied().collect()).await?;
    }
    for digest in &digests {
        folders.remove_component_copy(*digest)?;
    }
    Ok(digests.len())
}
