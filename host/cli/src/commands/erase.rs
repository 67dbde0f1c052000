//! `tenant erase`: all that a home holds of one tenant.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use purser_core::TenantId;
use purser_engine::{maintenance, pinned_components};
use purser_ports::Store;
use serde_json::json;

use super::Context;
use crate::config::Config;
use crate::config::edit::{edit, table};
use crate::home::Home;
use crate::output;

/// A server has applied a change of configuration by then, and let go of the tenant's files.
const RELOAD_TIME: Duration = Duration::from_secs(2);

/// It can be run again after an interruption, and after `tenant remove`.
pub(super) async fn erase(context: &Context, tenant: &TenantId, is_confirmed: bool) -> Result<()> {
    ensure!(
        is_confirmed,
        "this removes {tenant}'s users, tokens, runs and connector data for good; add --yes to go ahead"
    );
    let (home, mut was_known) = (&context.home, false);
    let store = home.open_store().await?;
    edit(home, |config, document| {
        was_known = config.tenants.contains_key(tenant);
        if was_known {
            table(document, &["tenants"])?.remove(tenant.as_str());
        }
        Ok(())
    })?;
    tokio::time::sleep(RELOAD_TIME).await;
    let runs = maintenance::erase(&*store, tenant).await?;
    // Before the tenant's files go, since they say which copies are its own.
    let copies = erase_components(home, &*store, tenant).await;
    let folders = home.folders();
    for folder in [folders.databases, folders.logs, folders.connectors, home.policies()]
        .map(|it| it.join(tenant.as_str()))
    {
        match std::fs::remove_dir_all(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => {
                was_known = removed
                    .map(|()| true)
                    .with_context(|| format!("cannot remove {}", folder.display()))?
            }
        }
    }
    super::policy::warn_of_stale_rules(home);
    let copies = copies.with_context(|| {
        format!(
            "{tenant} is erased but for the copies of its components in data/components; \
             fix the cause, and run this again"
        )
    })?;
    ensure!(was_known || runs > 0 || copies > 0, "there is no tenant {tenant}, and nothing of one");
    output::result(
        context.json,
        &json!({ "tenant": tenant, "runs": runs }),
        format_args!("Erased {tenant}, with {runs} runs."),
    )
}

/// Removes the copies of the tenant's components that nothing else needs, and returns their number.
async fn erase_components(home: &Home, store: &dyn Store, tenant: &TenantId) -> Result<usize> {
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
    let pinned = pinned_components(store).await;
    let pinned = pinned.context("an unfinished run cannot be read, and may need one of them")?;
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
