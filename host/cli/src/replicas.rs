//! What replicas should have alike. Each tells the database what it serves, and reports those that differ.
//! No replica leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use purser_connectors::ConnectorHost;
use purser_core::text::Plain;
use purser_core::{Digest, WorkerId};
use purser_engine::Rules;
use purser_ports::{Cluster, Connectors, Replica, Store, StoreError, clock};
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::host::Host;

const ROUND: Duration = Duration::from_secs(2);
const MAX_SKEW: Duration = Duration::from_secs(2);

fn parts(rules: &Rules, sandbox: &ConnectorHost) -> BTreeMap<String, String> {
    let of_tenants = |part: &dyn Fn(_) -> Digest| {
        Digest::of_json(rules.tenants.keys().map(|it| json!(part(it))).collect())
    };
    let digests = [
        ("configuration", rules.source),
        ("policies", of_tenants(&|it| rules.policies.of(it).digest())),
        ("connectors", of_tenants(&|it| sandbox.catalog(it).fingerprint())),
    ];
    let digests = digests.map(|(part, digest)| (part.to_owned(), format!("{digest:.12}")));
    digests.into_iter().chain([("version".into(), env!("CARGO_PKG_VERSION").into())]).collect()
}

/// What an operator should know of this home as one of several, each with its remedy.
pub(crate) async fn concerns(
    cluster: &dyn Cluster,
    rules: &Rules,
    sandbox: &ConnectorHost,
) -> Result<BTreeSet<String>, StoreError> {
    let (own, mut concerns) = (parts(rules, sandbox), BTreeSet::new());
    let running = cluster.replicas().await?;
    for Replica { name, parts, .. } in &running {
        let differing = own.iter().filter(|(part, digest)| parts.get(*part) != Some(digest));
        let differing = Vec::from_iter(differing.map(|(part, _)| part.as_str())).join(" and ");
        concerns.extend((!differing.is_empty()).then(|| {
            format!("the replica {} differs from this one in its {differing}; give every replica the same files", Plain(name))
        }));
    }
    let (before, theirs, after) = (clock::now(), cluster.now().await?, clock::now());
    concerns.extend((before.since(theirs).max(theirs.since(after)) > MAX_SKEW).then(|| {
        "this machine's clock is over 2 s from the database's, which shifts expiries and windows; run NTP".into()
    }));
    let elsewhere = sandbox.databases_elsewhere().await?;
    let unserved =
        elsewhere.iter().filter(|(_, owner)| !running.iter().any(|it| it.id.is_in(owner)));
    let unserved = Vec::from_iter(unserved.map(|(name, _)| name.as_str())).join(", ");
    concerns.extend((!unserved.is_empty()).then(|| {
        format!("calls to {unserved} wait, because the replica that owns the private database is not running; start it, or move the database and run `purser database claim`")
    }));
    Ok(concerns)
}

/// Runs until `stop`. It does nothing for a store that has no replicas.
pub(crate) fn attend(host: &Host, stop: CancellationToken) -> impl Future<Output = ()> + use<> {
    let (store, engine, sandbox): (Arc<dyn Store>, _, _) =
        (Arc::clone(&host.store), Arc::clone(&host.engine), Arc::clone(&host.sandbox));
    async move {
        let Some(cluster) = store.cluster() else { return };
        let machine =
            std::env::var("HOSTNAME").or_else(|_| std::fs::read_to_string("/etc/hostname"));
        let name =
            format!("{}/{}", machine.as_deref().map_or("unnamed", str::trim), std::process::id());
        let id: &WorkerId = engine.worker();
        let rounds = async {
            // If this fails, each database is claimed by its first call.
            sandbox.claim_existing_databases().await.ok();
            sandbox.loaded().await;
            let (mut previous, mut said) = (BTreeSet::new(), BTreeSet::new());
            loop {
                let rules = engine.rules();
                let own =
                    Replica { id: id.clone(), name: name.clone(), parts: parts(&rules, &sandbox) };
                // The scheduler reports a store that is away.
                if cluster.heartbeat(&own).await.is_ok()
                    && let Ok(found) = concerns(cluster, &rules, &sandbox).await
                {
                    // A change reaches replicas one after another, so a difference must last a round.
                    let lasting: BTreeSet<_> = found.intersection(&previous).cloned().collect();
                    lasting.difference(&said).for_each(|concern| tracing::warn!("{concern}"));
                    said.difference(&lasting).for_each(|concern| {
                        tracing::info!(
                            "no longer so: {}",
                            concern.split(';').next().unwrap_or_default()
                        )
                    });
                    (previous, said) = (found, lasting);
                }
                sleep(ROUND).await;
            }
        };
        stop.run_until_cancelled(rounds).await;
        cluster.deregister(id).await.ok();
    }
}
