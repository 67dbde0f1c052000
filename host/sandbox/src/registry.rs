//! Which component serves which name in which tenant. Calls read a snapshot, which is replaced
//! whole, so a change never disturbs one in flight.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arc_swap::ArcSwap;
use purser_core::catalog::{Catalog, Mount, Offer};
use purser_core::{ConnectorName, Digest, TenantId};
use serde::Serialize;
use tokio::sync::{Mutex, watch};

use crate::chaos::{Chaos, Fault};
use crate::component::{self, Loaded};
use crate::runtime::Runtime;
use crate::scan::{self, Place, Stamp};
use crate::site::Site;
use crate::{Folders, Grant, Limits, Setup};

pub struct Sandbox {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) served: ArcSwap<Served>,
    pub(crate) is_loaded: watch::Sender<bool>,
    pub(crate) chaos: Chaos,
    folders: Folders,
    files: Mutex<BTreeMap<Place, File>>,
}

pub(crate) struct Served {
    setup: Arc<Setup>,
    pub(crate) catalogs: HashMap<TenantId, Arc<Catalog>>,
    sites: HashMap<TenantId, HashMap<ConnectorName, Arc<Site>>>,
    components: HashMap<Digest, Vec<Arc<Loaded>>>,
}

#[derive(Default)]
struct File {
    /// Of the version last read.
    stamp: Option<Stamp>,
    /// The last version that loaded. It goes on serving if a later one does not.
    good: Option<Arc<Loaded>>,
    refusal: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Ready,
    /// It lacks a grant, or asks for more than it has.
    Held,
    Refused,
}

/// One file, or one grant without a file.
#[derive(Debug, Clone)]
pub struct Listing {
    pub name: String,
    /// The tenant whose folder it is in.
    pub only_for: Option<String>,
    pub standing: Standing,
    pub version: Option<String>,
    pub offer: Option<Arc<Offer>>,
    /// The tenants it serves.
    pub tenants: Vec<TenantId>,
    pub remarks: Vec<String>,
}

impl Sandbox {
    /// Nothing is served until the first [`Self::sync`].
    pub fn new(folders: Folders, setup: Setup, faults: &[Fault]) -> std::io::Result<Self> {
        let runtime = Runtime::new(&folders.compile_cache)
            .map_err(|error| std::io::Error::other(format!("{error:#}")))?;
        let files =
            scan::scan(&folders.connectors).into_keys().map(|place| (place, File::default()));
        let files = files.collect();
        Ok(Self {
            runtime: Arc::new(runtime),
            served: ArcSwap::from_pointee(Served::new(&folders, Arc::new(setup), &files, None)),
            is_loaded: watch::Sender::new(false),
            chaos: Chaos::new(faults),
            files: Mutex::new(files),
            folders,
        })
    }

    /// Applies the setup at once, and then whatever has changed in the connectors folder.
    pub async fn sync(&self, setup: Option<Setup>) {
        let mut files = self.files.lock().await;
        let current = Arc::clone(&self.served.load().setup);
        let setup = setup.filter(|new| *new != *current).map_or(Arc::clone(&current), Arc::new);
        let publish = |files: &BTreeMap<_, _>| {
            let served =
                Served::new(&self.folders, Arc::clone(&setup), files, Some(&self.served.load()));
            self.served.store(Arc::new(served));
        };

        let found = scan::scan(&self.folders.connectors);
        if !Arc::ptr_eq(&setup, &current) || !found.keys().eq(files.keys()) {
            files.retain(|place, _| found.contains_key(place));
            found.keys().for_each(|place| _ = files.entry(place.clone()).or_default());
            publish(&files);
        }
        for (place, stamp) in found {
            let file = files.entry(place.clone()).or_default();
            if file.stamp.as_ref() == Some(&stamp) {
                continue;
            }
            file.stamp = Some(stamp);
            match self.load(&place, setup.limits).await {
                Ok(loaded) => (file.good, file.refusal) = (Some(loaded), None),
                Err(why) => {
                    let path = place.path(&self.folders.connectors);
                    tracing::warn!("{} is refused: {why}", path.display());
                    file.refusal = Some(why);
                }
            }
            publish(&files);
        }
        self.is_loaded.send_replace(true);
    }

    async fn load(&self, place: &Place, limits: Limits) -> Result<Arc<Loaded>, String> {
        let name: ConnectorName = place.name.parse().map_err(|error| format!("{error}"))?;
        let (path, kept) = (place.path(&self.folders.connectors), self.folders.components.clone());
        let read =
            tokio::task::spawn_blocking(|| std::fs::read(path)).await.map_err(std::io::Error::from);
        let bytes: Arc<[u8]> =
            read.flatten().map_err(|error| format!("it cannot be read: {error}"))?.into();
        if let Some(loaded) = self.in_memory(name.as_str(), Digest::of_bytes(&bytes)) {
            return Ok(loaded);
        }
        let loaded = Loaded::new(&self.runtime, &name, Arc::clone(&bytes), limits).await?;
        let digest = loaded.digest();
        let keep =
            tokio::task::spawn_blocking(move || component::keep(&kept, digest, &bytes)).await;
        keep.map_err(std::io::Error::from)
            .flatten()
            .map_err(|error| format!("no copy of it can be kept: {error}"))?;
        Ok(Arc::new(loaded))
    }

    fn in_memory(&self, name: &str, digest: Digest) -> Option<Arc<Loaded>> {
        let served = self.served.load();
        served
            .components
            .get(&digest)?
            .iter()
            .find(|it| it.offer.connector.as_str() == name)
            .cloned()
    }

    /// A component by digest, whether or not it is still installed.
    pub(crate) async fn component(
        &self,
        name: &str,
        digest: Digest,
    ) -> Result<Arc<Loaded>, String> {
        if let Some(loaded) = self.in_memory(name, digest) {
            return Ok(loaded);
        }
        let bytes = component::kept(&self.folders.components, digest);
        let bytes =
            bytes.ok_or_else(|| format!("the component it is pinned to, {digest:.12}, is gone"))?;
        let name = name.parse().map_err(|error| format!("{error}"))?;
        let limits = self.served.load().setup.limits;
        // Boxed, so that this rare path does not add to the size of every call's future.
        Box::pin(Loaded::new(&self.runtime, &name, bytes, limits)).await.map(Arc::new)
    }

    pub(crate) fn site(&self, tenant: &TenantId, name: &str) -> Option<(Arc<Site>, Limits)> {
        let served = self.served.load();
        Some((Arc::clone(served.sites.get(tenant)?.get(name)?), served.setup.limits))
    }

    /// The state of every connector, as of the last [`Self::sync`].
    pub async fn listings(&self) -> Vec<Listing> {
        let (files, served) = (self.files.lock().await, self.served.load_full());
        let mut listings: BTreeMap<_, _> =
            files.iter().map(|(place, file)| (place.clone(), Listing::new(place, file))).collect();
        for (tenant, grants) in &served.setup.grants {
            for (name, grant) in grants {
                let (place, file) = choose(&files, tenant, name);
                let listing = listings.entry(place.clone()).or_insert_with(|| {
                    let refusal = Some(format!("it is granted, but there is no {name}.wasm"));
                    Listing::new(&place, &File { refusal, ..File::default() })
                });
                match file.and_then(|file| file.good.as_ref()).map(|good| shortfall(good, grant)) {
                    Some(Some(why)) => listing.remarks.push(format!("held in {tenant}: {why}")),
                    Some(None) => {
                        listing.standing = Standing::Ready;
                        listing.tenants.push(tenant.clone());
                    }
                    None => {}
                }
            }
        }
        for listing in listings
            .values_mut()
            .filter(|it| it.standing == Standing::Held && it.remarks.is_empty())
        {
            let table = format!("[tenants.TENANT.connectors.{}]", listing.name);
            listing.remarks.push(format!("no tenant has granted it: add {table} to purser.toml"));
        }
        listings.into_values().collect()
    }
}

impl Listing {
    fn new(place: &Place, file: &File) -> Self {
        Self {
            name: place.name.clone(),
            only_for: place.tenant.clone(),
            standing: if file.good.is_some() { Standing::Held } else { Standing::Refused },
            version: file.good.as_ref().map(|good| good.version.clone()),
            offer: file.good.as_ref().map(|good| Arc::clone(&good.offer)),
            tenants: Vec::new(),
            remarks: file.refusal.iter().cloned().collect(),
        }
    }
}

/// The tenant's own file if it has one, even one that is refused, and else the shared one.
fn choose<'a>(
    files: &'a BTreeMap<Place, File>,
    tenant: &TenantId,
    name: &ConnectorName,
) -> (Place, Option<&'a File>) {
    let own = Place { name: name.to_string(), tenant: Some(tenant.to_string()) };
    let place = if files.contains_key(&own) { own } else { Place { tenant: None, ..own } };
    let file = files.get(&place);
    (place, file)
}

fn shortfall(loaded: &Loaded, grant: &Grant) -> Option<&'static str> {
    (loaded.access.storage && !grant.storage)
        .then_some("it asks for a database; set storage = true in its grant")
}

impl Served {
    fn new(
        folders: &Folders,
        setup: Arc<Setup>,
        files: &BTreeMap<Place, File>,
        before: Option<&Self>,
    ) -> Self {
        let (mut catalogs, mut sites) = (HashMap::new(), HashMap::<_, HashMap<_, _>>::new());
        for (tenant, grants) in &setup.grants {
            let (mut mounts, mut loading) = (Vec::new(), Vec::new());
            for (name, grant) in grants {
                let kept = before.and_then(|before| before.sites.get(tenant)?.get(name));
                let site = kept.filter(|site| site.grant == *grant).cloned();
                let site = site
                    .unwrap_or_else(|| Arc::new(Site::new(folders, tenant, name, grant.clone())));
                sites.entry(tenant.clone()).or_default().insert(name.clone(), site);
                match choose(files, tenant, name).1 {
                    Some(File { good: Some(good), .. }) if shortfall(good, grant).is_none() => {
                        let settings = Digest::of_json(serde_json::json!(grant.settings));
                        mounts.push(Mount { offer: Arc::clone(&good.offer), settings });
                    }
                    Some(File { stamp: None, .. }) => loading.push(name.clone()),
                    _ => {}
                }
            }
            catalogs.insert(tenant.clone(), Arc::new(Catalog::new(mounts, loading)));
        }
        let mut components = HashMap::<_, Vec<_>>::new();
        for good in files.values().filter_map(|file| file.good.clone()) {
            components.entry(good.digest()).or_default().push(good);
        }
        Self { setup, catalogs, sites, components }
    }
}
