//! Which component serves which name in which tenant. Calls read a snapshot, which is replaced whole,
//! so a change never disturbs one in flight.
//!
//! A tenant is served the file in the folder if its grant admits that. If not, it is served the
//! version that last served it, if the grant still admits that one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use purser_core::catalog::{Catalog, Mount};
use purser_core::text::Plain;
use purser_core::{ConnectorName, Digest, TenantId};
use tokio::sync::Semaphore;

use crate::component::{self, Loaded};
use crate::grant::Classed;
use crate::network::Allowance;
use crate::registry::{Load, LoadedComponents, SharedState};
use crate::scan::Place;
use crate::tenant_connector::{Shares, TenantConnector};
use crate::{Grant, Setup};

pub(crate) struct Served {
    pub(crate) setup: Arc<Setup>,
    /// The folder has been looked at.
    pub(crate) is_made: bool,
    pub(crate) catalogs: HashMap<TenantId, Arc<Catalog>>,
    pub(crate) deployments: HashMap<TenantId, BTreeMap<ConnectorName, Deployment>>,
    /// What was served just before, for the calls that were accepted then.
    leaving: Vec<Arc<Loaded>>,
    tenant_turns: HashMap<TenantId, Arc<Semaphore>>,
    connector_turns: HashMap<ConnectorName, Arc<Semaphore>>,
}

/// One name in one tenant.
pub(crate) struct Deployment {
    pub(crate) tenant_connector: Arc<TenantConnector>,
    pub(crate) serving: Option<Arc<Loaded>>,
    /// What that offers under the grant.
    pub(crate) classed: Option<Classed>,
    /// The file that it would be served from, if there is one.
    pub(crate) place: Option<Place>,
    /// Why the grant does not admit that file.
    pub(crate) objections: Vec<String>,
    pub(crate) last_served: Option<Digest>,
    is_loading: bool,
    /// Nothing serves, because its file did not load, or is granted and missing.
    pub(crate) has_failed: bool,
}

impl Served {
    pub(crate) fn nothing(setup: Arc<Setup>) -> Self {
        let (catalogs, deployments, leaving, tenant_turns, connector_turns) = Default::default();
        Self {
            setup,
            is_made: false,
            catalogs,
            deployments,
            leaving,
            tenant_turns,
            connector_turns,
        }
    }

    pub(crate) fn new(
        shared_state: &Arc<SharedState>,
        setup: Arc<Setup>,
        loaded_components: &mut LoadedComponents,
        before: &Self,
    ) -> Self {
        let mut new = Self { is_made: true, ..Self::nothing(Arc::clone(&setup)) };
        let has_same_turns = setup.concurrency == before.setup.concurrency;
        if has_same_turns {
            (new.tenant_turns, new.connector_turns) =
                (before.tenant_turns.clone(), before.connector_turns.clone());
        }
        let mut wanted = BTreeSet::new();
        for (tenant, grants) in &setup.grants {
            let files = loaded_components
                .files
                .keys()
                .filter(|it| it.tenant.as_ref().is_none_or(|it| it == tenant.as_str()));
            let old = before.deployments.get(tenant);
            // A name that has gone keeps its seat, for a step that is pinned to what served there.
            let kept = grants.keys().chain(old.into_iter().flat_map(BTreeMap::keys)).cloned();
            let names: BTreeSet<ConnectorName> =
                files.filter_map(|it| it.name.parse().ok()).chain(kept).collect();

            let mut deployments = BTreeMap::new();
            for name in names {
                let (grant, old) = (
                    grants.get(&name).cloned().unwrap_or_default(),
                    old.and_then(|it| it.get(&name)),
                );
                let tenant_connector = old
                    .map(|it| Arc::clone(&it.tenant_connector))
                    .filter(|tenant_connector| has_same_turns && *tenant_connector.grant == grant);
                let tenant_connector = tenant_connector
                    .unwrap_or_else(|| new.tenant_connector(shared_state, tenant, &name, grant));
                let deployment = Choice { shared_state, setup: &setup, tenant, name: &name, old }
                    .deployment(tenant_connector, loaded_components, &mut wanted);
                let replaced = old.and_then(|it| it.serving.clone());
                new.leaving.extend(replaced.filter(|it| {
                    deployment.serving.as_ref().is_none_or(|now| !Arc::ptr_eq(now, it))
                }));
                deployments.insert(name, deployment);
            }
            new.catalogs.insert(tenant.clone(), catalog(&deployments).into());
            new.deployments.insert(tenant.clone(), deployments);
        }
        loaded_components.spares.retain(|key, _| wanted.contains(key));
        new
    }

    fn tenant_connector(
        &mut self,
        shared_state: &SharedState,
        tenant: &TenantId,
        name: &ConnectorName,
        grant: Grant,
    ) -> Arc<TenantConnector> {
        let most = self.setup.concurrency;
        let of_tenant = self
            .tenant_turns
            .entry(tenant.clone())
            .or_insert_with(|| Semaphore::new(most.per_tenant).into());
        let of_connector = self
            .connector_turns
            .entry(name.clone())
            .or_insert_with(|| Semaphore::new(most.per_connector).into());
        let shares = Shares {
            of_tenant: Arc::clone(of_tenant),
            per_tenant: most.per_tenant,
            of_connector: Arc::clone(of_connector),
        };
        TenantConnector::new(
            shared_state,
            (tenant, name),
            grant,
            most.per_tenant_connector,
            shares,
            Allowance::OF_CALL,
        )
        .into()
    }

    /// A version that has just been replaced.
    pub(crate) fn component(&self, name: &ConnectorName, digest: Digest) -> Option<Arc<Loaded>> {
        self.leaving
            .iter()
            .find(|it| it.digest() == digest && it.description.offer.connector == *name)
            .cloned()
    }
}

fn catalog(deployments: &BTreeMap<ConnectorName, Deployment>) -> Catalog {
    let mounts = deployments.values().filter_map(|deployment| {
        let offer = Arc::clone(&deployment.classed.as_ref()?.offer);
        Some(Mount { offer, settings: deployment.tenant_connector.destination })
    });
    let loading = deployments
        .iter()
        .filter(|(_, deployment)| deployment.is_loading)
        .map(|(name, _)| name.clone());
    let failed = deployments
        .iter()
        .filter(|(_, deployment)| deployment.has_failed)
        .map(|(name, _)| name.clone());
    Catalog::new(mounts.collect(), loading.collect()).with_failed(failed.collect())
}

struct Choice<'a> {
    shared_state: &'a Arc<SharedState>,
    setup: &'a Setup,
    tenant: &'a TenantId,
    name: &'a ConnectorName,
    old: Option<&'a Deployment>,
}

impl Choice<'_> {
    fn classed(&self, tenant_connector: &Arc<TenantConnector>, loaded: &Arc<Loaded>) -> Classed {
        let unchanged = self.old.filter(|old| {
            Arc::ptr_eq(&old.tenant_connector, tenant_connector)
                && old.serving.iter().any(|it| Arc::ptr_eq(it, loaded))
        });
        unchanged.and_then(|old| old.classed.clone()).unwrap_or_else(|| {
            let classed = tenant_connector.grant.classed(&loaded.description);
            for fault in &classed.faults {
                tracing::error!("in {}, {}", self.tenant, Plain(fault));
            }
            classed
        })
    }

    /// It notes in `wanted` the spare that it needs, if it needs one.
    fn deployment(
        &self,
        tenant_connector: Arc<TenantConnector>,
        loaded_components: &mut LoadedComponents,
        wanted: &mut BTreeSet<(ConnectorName, Digest)>,
    ) -> Deployment {
        let record = self.shared_state.folders.last_served(self.tenant, self.name);
        let recorded = match self.old {
            Some(old) => old.last_served,
            None => std::fs::read_to_string(&record).ok().and_then(|text| text.trim().parse().ok()),
        };
        // The tenant's own file if it has one, even one that is refused, and else the shared one.
        let own = Place { name: self.name.to_string(), tenant: Some(self.tenant.to_string()) };
        let place = [own.clone(), Place { tenant: None, ..own }]
            .into_iter()
            .find(|it| loaded_components.files.contains_key(it));
        let load = place.as_ref().map(|place| &loaded_components.files[place].load);
        let (in_folder, mut is_loading) =
            (load.and_then(Load::good).cloned(), load.is_some_and(Load::is_running));
        let objections = in_folder
            .as_ref()
            .map(|it| tenant_connector.grant.objections(&it.description))
            .unwrap_or_default();
        let admits = |loaded: &Arc<Loaded>| {
            tenant_connector.grant.objections(&loaded.description).is_empty()
        };

        let mut serving = in_folder.filter(|_| objections.is_empty());
        if serving.is_none() && place.is_some() {
            serving = self.old.and_then(|old| old.serving.clone()).filter(admits);
        }
        if let Some(digest) = tenant_connector
            .grant
            .digest
            .or(recorded)
            .filter(|_| serving.is_none() && place.is_some() && !is_loading)
        {
            let key = (self.name.clone(), digest);
            let begin = || self.shared_state.begin_spare(self.name, digest, self.setup.limits);
            let spare = loaded_components.spares.entry(key.clone()).or_insert_with(begin);
            (serving, is_loading) = (spare.good().cloned().filter(admits), spare.is_running());
            wanted.insert(key);
        }

        let last_served =
            serving.as_ref().map(|it| it.digest()).or(recorded).filter(|_| place.is_some());
        // Another process that looked while the file was away will have removed the record.
        let falls_back =
            serving.is_some() && (!objections.is_empty() || load.and_then(Load::good).is_none());
        if last_served != recorded || (falls_back && !record.exists()) {
            let written = match last_served {
                Some(digest) => {
                    component::write_whole(&record, digest.to_string().as_bytes(), false)
                }
                None => std::fs::remove_file(&record),
            };
            written.unwrap_or_else(|error| {
                tracing::warn!("{} cannot be kept up: {error}", record.display())
            });
        }
        if serving.is_some()
            && !objections.is_empty()
            && self.old.is_none_or(|old| old.objections != objections || old.serving.is_none())
        {
            tracing::warn!(
                "a new {} is held in {}: {}",
                self.name,
                self.tenant,
                Plain(&objections.join("; "))
            );
        }
        let is_granted =
            self.setup.grants.get(self.tenant).is_some_and(|grants| grants.contains_key(self.name));
        let is_broken = load.map_or(is_granted, |load| matches!(load, Load::Ended(Err(_))));
        Deployment {
            is_loading: is_loading && serving.is_none(),
            has_failed: is_broken && !is_loading && serving.is_none(),
            classed: serving.as_ref().map(|loaded| self.classed(&tenant_connector, loaded)),
            tenant_connector,
            serving,
            place,
            objections,
            last_served,
        }
    }
}
