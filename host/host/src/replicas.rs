//! Replica heartbeats. Each replica stores digests of what it serves in the database, and logs a warning
//! about any replica whose digests differ. There is no leader.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use purser_connectors::ConnectorHost;
use purser_core::text::Escaped;
use purser_core::{Digest, WorkerId};
use purser_engine::Rules;
use purser_ports::{Cluster, Connectors, Replica, StoreError, clock};
use serde_json::json;
use tokio::time::sleep;

use crate::host::Host;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(2);

/// Returns the values that should be equal on all replicas.
fn fingerprints(rules: &Rules, connectors: &ConnectorHost) -> BTreeMap<String, String> {
    let digest_over_tenants = |part: &dyn Fn(_) -> Digest| {
        Digest::of_json(rules.tenants.keys().map(|tenant| json!(part(tenant))).collect())
    };
    let digests = [
        ("configuration", rules.source),
        ("policies", digest_over_tenants(&|tenant| rules.policies.for_tenant(tenant).digest())),
        ("connectors", digest_over_tenants(&|tenant| connectors.catalog(tenant).fingerprint())),
    ];
    let digests = digests.map(|(part, digest)| (part.to_owned(), format!("{digest:.12}")));
    digests.into_iter().chain([("version".into(), env!("CARGO_PKG_VERSION").into())]).collect()
}

/// Returns warnings about differing replicas, clock skew and databases whose owner is down, with remedies.
pub(crate) async fn warnings(
    cluster: &dyn Cluster,
    rules: &Rules,
    connectors: &ConnectorHost,
) -> Result<BTreeSet<String>, StoreError> {
    let own = fingerprints(rules, connectors);
    let mut warnings = BTreeSet::new();
    let running = cluster.replicas().await?;
    for Replica { name, parts, .. } in &running {
        let differing = own.iter().filter(|(part, digest)| parts.get(*part) != Some(digest));
        let differing = Vec::from_iter(differing.map(|(part, _)| part.as_str())).join(" and ");
        warnings.extend((!differing.is_empty()).then(|| {
            format!("the replica {} differs from this one in its {differing}; give every replica the same files", Escaped(name))
        }));
    }
    let before = clock::now();
    let database_time = cluster.now().await?;
    let after = clock::now();
    warnings.extend((before.since(database_time).max(database_time.since(after)) > MAX_CLOCK_SKEW).then(|| {
        "this machine's clock is over 2 s from the database's, which shifts expiries and windows; run NTP".into()
    }));
    let elsewhere = connectors.databases_elsewhere().await?;
    let unserved = elsewhere
        .iter()
        .filter(|(_, owner)| !running.iter().any(|replica| replica.id.is_in(owner)));
    let unserved = Vec::from_iter(unserved.map(|(name, _)| name.as_str())).join(", ");
    warnings.extend((!unserved.is_empty()).then(|| {
        format!("calls to {unserved} wait, because the replica that owns the private database is not running; start it, or move the database and run `purser database claim`")
    }));
    Ok(warnings)
}

/// Runs until the host stops. It does nothing for a store that has no replicas.
pub(crate) fn send_heartbeats(host: &Host) -> impl Future<Output = ()> + use<> {
    let store = Arc::clone(&host.store);
    let engine = Arc::clone(&host.engine);
    let connectors = Arc::clone(&host.connectors);
    let stop = host.stop.clone();
    async move {
        let Some(cluster) = store.cluster() else { return };
        let machine =
            std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
        let name =
            format!("{}/{}", machine.as_deref().map_or("unnamed", str::trim), std::process::id());
        let id: &WorkerId = engine.worker();
        let rounds = async {
            // If this fails, each database is claimed by its first call.
            connectors.claim_existing_databases().await.ok();
            connectors.loaded().await;
            let mut previous = BTreeSet::new();
            let mut logged = BTreeSet::new();
            loop {
                let rules = engine.rules();
                let own = Replica {
                    id: id.clone(),
                    name: name.clone(),
                    parts: fingerprints(&rules, &connectors),
                };
                // The scheduler reports a store that is unavailable.
                if cluster.heartbeat(&own).await.is_ok()
                    && let Ok(current) = warnings(cluster, &rules, &connectors).await
                {
                    // A change reaches replicas one after another, so a warning must be found twice in a row.
                    let lasting: BTreeSet<_> = current.intersection(&previous).cloned().collect();
                    lasting.difference(&logged).for_each(|warning| tracing::warn!("{warning}"));
                    logged.difference(&lasting).for_each(|warning| {
                        tracing::info!(
                            "resolved: {}",
                            warning.split(';').next().unwrap_or_default()
                        )
                    });
                    previous = current;
                    logged = lasting;
                }
                sleep(HEARTBEAT_INTERVAL).await;
            }
        };
        stop.run_until_cancelled(rounds).await;
        cluster.deregister(id).await.ok();
    }
}
