//! Where each connector stands, and why.

use std::collections::BTreeMap;
use std::sync::Arc;

use purser_core::{Digest, TenantId};
use serde::Serialize;

use crate::registry::Load;
use crate::scan::Place;
use crate::{Description, Sandbox};

/// Of the file in the folder. An earlier version may be serving meanwhile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LoadState {
    Ready,
    Loading,
    /// No tenant's grant admits it, or the grant of one that wants it does not.
    Held,
    Refused,
}

/// One file, or one grant without a file.
#[derive(Debug, Clone)]
pub struct Listing {
    pub name: String,
    /// The tenant whose folder it is in.
    pub only_for: Option<String>,
    pub standing: LoadState,
    pub description: Option<Arc<Description>>,
    /// The version that serves each tenant under this name.
    pub serving: BTreeMap<TenantId, Digest>,
    pub remarks: Vec<String>,
}

impl Sandbox {
    /// As of the last poll.
    pub fn listings(&self) -> Vec<Listing> {
        let (loaded_components, served) = (self.loaded_components.lock(), self.served.load());
        let mut listings: BTreeMap<_, _> = loaded_components
            .files
            .iter()
            .map(|(place, file)| (place.clone(), Listing::new(place, &file.load)))
            .collect();
        // The tenants of which each thing is to be said.
        let mut remarks = BTreeMap::<(Place, &str, String), Vec<&str>>::new();
        for (tenant, grants) in &served.setup.grants {
            for (name, deployment) in served.deployments.get(tenant).into_iter().flatten() {
                let is_granted = grants.contains_key(name);
                let shared = || Place { name: name.to_string(), tenant: None };
                let Some(place) = deployment.place.clone().or_else(|| is_granted.then(shared))
                else {
                    continue;
                };
                let listing = listings.entry(place.clone()).or_insert_with(|| {
                    Listing::new(
                        &place,
                        &Load::Ended(Err(format!("it is granted, but there is no {name}.wasm"))),
                    )
                });
                let mut remark = |verb, rest| {
                    remarks.entry((place.clone(), verb, rest)).or_default().push(tenant.as_str())
                };
                if let Some(digest) = deployment.serving.as_ref().map(|it| it.digest()) {
                    listing.serving.insert(tenant.clone(), digest);
                    if listing.description.as_ref().is_none_or(|it| it.digest() != digest) {
                        remark("meanwhile", format!("{digest:.12} serves"));
                    }
                }
                for fault in deployment.classed.iter().flat_map(|it| &it.faults) {
                    remark("wrong", fault.clone());
                }
                if !deployment.objections.is_empty() && (is_granted || deployment.serving.is_some())
                {
                    listing.standing = LoadState::Held;
                    remark(
                        "held",
                        format!(
                            "{}; to allow that, run `purser connector grant {name}`",
                            deployment.objections.join("; ")
                        ),
                    );
                }
            }
        }
        for ((place, verb, rest), tenants) in remarks {
            listings.entry(place).and_modify(|it| {
                it.remarks.push(format!("{verb} in {}: {rest}", tenants.join(", ")))
            });
        }
        for listing in listings
            .values_mut()
            .filter(|it| it.standing == LoadState::Ready && it.serving.is_empty())
        {
            listing.standing = LoadState::Held;
            listing.remarks.push(format!(
                "no tenant has granted it; run `purser connector grant {}`",
                listing.name
            ));
        }
        listings.into_values().collect()
    }
}

impl Listing {
    fn new(place: &Place, load: &Load) -> Self {
        let (standing, remark) = match load {
            Load::Running(_) => (LoadState::Loading, Some("it is being compiled".to_owned())),
            Load::Ended(Ok(_)) => (LoadState::Ready, None),
            Load::Ended(Err(why)) => (LoadState::Refused, Some(why.clone())),
        };
        Self {
            name: place.name.clone(),
            only_for: place.tenant.clone(),
            standing,
            description: load.good().map(|good| Arc::clone(&good.description)),
            serving: BTreeMap::new(),
            remarks: remark.into_iter().collect(),
        }
    }
}
