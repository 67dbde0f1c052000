//! Follows the connectors folder. Components compile in the background, each on its own, so a large
//! one holds up neither another nor a change of grants.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use purser_core::{ConnectorName, Digest};
use tokio::sync::{Notify, OnceCell, Semaphore, watch};
use tokio::task::spawn_blocking;

use crate::chaos::{Chaos, Fault};
use crate::component::{self, Loaded};
use crate::network::Outside;
use crate::runtime::Runtime;
use crate::scan::{self, Place, Stamp};
use crate::served::Served;
use crate::{Description, Folders, Limits, Missing, Ownership, Setup, Vault};

/// A file that is replaced by removing it first is not missed for this long.
const GRACE: Duration = Duration::from_secs(1);
const MAX_CONCURRENT_COMPILATIONS: usize = 4;
/// After a load has failed for the disk's reasons, and not the component's.
const RELOAD_AFTER: Duration = Duration::from_secs(5);
/// How many replaced versions stay loaded for the steps that are pinned to them.
const OLD_VERSIONS: usize = 8;

type OldVersion = (ConnectorName, Digest, Arc<OnceCell<Arc<Loaded>>>);

pub struct Sandbox {
    pub(crate) shared_state: Arc<SharedState>,
    pub(crate) served: ArcSwap<Served>,
    pub(crate) is_loaded: watch::Sender<bool>,
    pub(crate) chaos: ArcSwap<Chaos>,
    pub(crate) loaded_components: Mutex<LoadedComponents>,
    /// Present if the home has replicas.
    pub(crate) ownership: Option<Ownership>,
    old_versions: Mutex<VecDeque<OldVersion>>,
}

/// What every site and every load shares.
pub(crate) struct SharedState {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) outside: Arc<Outside>,
    pub(crate) folders: Folders,
    pub(crate) started_at: SystemTime,
    compilations: Semaphore,
    /// A load has ended.
    progress: Notify,
}

/// The components that there are to serve.
#[derive(Default)]
pub(crate) struct LoadedComponents {
    pub(crate) files: BTreeMap<Place, File>,
    /// Earlier versions that a tenant falls back on.
    pub(crate) spares: BTreeMap<(ConnectorName, Digest), Load>,
}

pub(crate) struct File {
    stamp: Stamp,
    missing_since: Option<Instant>,
    reload_at: Option<Instant>,
    pub(crate) load: Load,
}

type LoadResult = Result<Arc<Loaded>, String>;

pub(crate) enum Load {
    Running(Arc<Progress>),
    Ended(LoadResult),
}

#[derive(Default)]
pub(crate) struct Progress {
    result: Mutex<Option<LoadResult>>,
    /// Another process is compiling it.
    is_behind: Arc<AtomicBool>,
    /// It failed to be read or kept, which may pass.
    blames_disk: AtomicBool,
}

impl Load {
    pub(crate) fn good(&self) -> Option<&Arc<Loaded>> {
        match self {
            Self::Ended(Ok(loaded)) => Some(loaded),
            _ => None,
        }
    }

    fn progress(&self) -> Option<&Arc<Progress>> {
        if let Self::Running(progress) = self { Some(progress) } else { None }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.progress().is_some()
    }

    /// Takes in the result, if it has just come.
    fn collect(&mut self) -> Option<&LoadResult> {
        let Self::Running(progress) = self else { return None };
        let result = progress.result.lock().take()?;
        *self = Self::Ended(result);
        if let Self::Ended(result) = self { Some(result) } else { None }
    }
}

impl LoadedComponents {
    fn running(&self) -> impl Iterator<Item = &Progress> {
        let loads = self.files.values().map(|file| &file.load).chain(self.spares.values());
        loads.filter_map(Load::progress).map(Arc::as_ref)
    }
}

impl SharedState {
    /// Loads in the background what `read` gives.
    fn begin(
        self: &Arc<Self>,
        name: &str,
        limits: Limits,
        read: impl FnOnce() -> Result<Arc<[u8]>, String> + Send + 'static,
    ) -> Load {
        let progress = Arc::<Progress>::default();
        let (shared_state, name, shared) =
            (Arc::clone(self), name.parse::<ConnectorName>(), Arc::downgrade(&progress));
        let is_behind = Arc::clone(&progress.is_behind);
        tokio::spawn(async move {
            let _turn = shared_state.compilations.acquire().await;
            // A file that is being copied in changes many times. Only its last state matters.
            let Some(shared) = shared.upgrade() else { return };
            let load = async {
                let name = name.map_err(|error| error.to_string())?;
                let blame_disk = |_: &String| shared.blames_disk.store(true, Ordering::Relaxed);
                let read = spawn_blocking(read).await.map_err(|error| error.to_string())?;
                let bytes = read.inspect_err(blame_disk)?;
                let loaded = Loaded::new(
                    &shared_state.runtime,
                    &name,
                    Arc::clone(&bytes),
                    limits,
                    is_behind,
                )
                .await?;
                let (folder, digest) = (shared_state.folders.components.clone(), loaded.digest());
                // Before it serves, so that no step is ever pinned to what another replica cannot get.
                if let Some(cluster) = shared_state.outside.vault.cluster() {
                    let shared = cluster.keep_component(digest, Arc::clone(&bytes)).await;
                    shared
                        .map_err(|error| format!("no copy of it can be kept: {error}"))
                        .inspect_err(blame_disk)?;
                }
                let kept = spawn_blocking(move || component::keep(&folder, digest, &bytes)).await;
                kept.map_err(std::io::Error::from)
                    .flatten()
                    .map_err(|error| format!("no copy of it can be kept: {error}"))
                    .inspect_err(blame_disk)?;
                Ok(Arc::new(loaded))
            };
            let result = load.await;
            *shared.result.lock() = Some(result);
            shared_state.progress.notify_waiters();
        });
        Load::Running(progress)
    }

    pub(crate) fn begin_spare(
        self: &Arc<Self>,
        name: &ConnectorName,
        digest: Digest,
        limits: Limits,
    ) -> Load {
        let folder = self.folders.components.clone();
        self.begin(name.as_str(), limits, move || {
            component::kept(&folder, digest).ok_or_else(|| "its copy is gone".into())
        })
    }
}

impl Sandbox {
    /// Nothing is served until the first [`Self::poll`].
    pub fn new(folders: Folders, setup: Setup, vault: Vault) -> std::io::Result<Self> {
        let runtime = Runtime::new(&folders.compile_cache)
            .map_err(|error| std::io::Error::other(format!("{error:#}")))?;
        let ownership = vault.cluster().map(|_| Ownership::open(&folders)).transpose()?;
        let shared_state = SharedState {
            runtime: runtime.into(),
            outside: Outside::new(vault, folders.home.clone()).into(),
            folders,
            started_at: SystemTime::now(),
            compilations: Semaphore::new(MAX_CONCURRENT_COMPILATIONS),
            progress: Notify::new(),
        };
        Ok(Self {
            shared_state: shared_state.into(),
            served: ArcSwap::from_pointee(Served::nothing(setup.into())),
            is_loaded: watch::Sender::new(false),
            chaos: ArcSwap::default(),
            loaded_components: Mutex::default(),
            ownership,
            old_versions: Mutex::default(),
        })
    }

    pub fn vault(&self) -> &Vault {
        &self.shared_state.outside.vault
    }

    /// Replaces the faults to inject.
    pub fn inject(&self, faults: &[Fault]) {
        self.chaos.store(Chaos::new(faults).into());
    }

    /// Applies a new setup, begins to load what has changed in the folder, and serves what has loaded.
    pub fn poll(&self, setup: Option<Setup>) {
        let (mut loaded_components, before, folder) = (
            self.loaded_components.lock(),
            self.served.load_full(),
            &self.shared_state.folders.connectors,
        );
        let setup =
            setup.filter(|new| *new != *before.setup).map_or(Arc::clone(&before.setup), Arc::new);
        let (found, count) = (scan::scan(folder), loaded_components.files.len());
        loaded_components.files.retain(|place, file| {
            file.missing_since = (!found.contains_key(place))
                .then(|| file.missing_since.unwrap_or_else(Instant::now));
            file.missing_since.is_none_or(|since| since.elapsed() < GRACE)
        });
        let mut has_changed = !before.is_made
            || loaded_components.files.len() != count
            || !Arc::ptr_eq(&setup, &before.setup);
        for (place, stamp) in found {
            let is_stale = |file: &File| {
                file.stamp != stamp || file.reload_at.is_some_and(|at| at < Instant::now())
            };
            if loaded_components.files.get(&place).is_none_or(is_stale) {
                let path = place.path(folder);
                let read = || {
                    std::fs::read(path)
                        .map(Into::into)
                        .map_err(|error| format!("it cannot be read: {error}"))
                };
                let load = self.shared_state.begin(&place.name, setup.limits, read);
                loaded_components
                    .files
                    .insert(place, File { stamp, missing_since: None, reload_at: None, load });
                has_changed = true;
            }
        }
        for (place, file) in &mut loaded_components.files {
            let progress = file.load.progress().cloned();
            let result = file.load.collect();
            has_changed |= result.is_some();
            if let Some(Err(why)) = result {
                let may_pass = progress.is_some_and(|it| it.blames_disk.load(Ordering::Relaxed));
                file.reload_at = may_pass.then(|| Instant::now() + RELOAD_AFTER);
                tracing::warn!(
                    "{} is refused: {}",
                    place.path(folder).display(),
                    purser_core::text::Plain(why)
                );
            }
        }
        loaded_components
            .spares
            .values_mut()
            .for_each(|load| has_changed |= load.collect().is_some());
        if has_changed {
            self.served.store(
                Served::new(&self.shared_state, setup, &mut loaded_components, &before).into(),
            );
        }
        if loaded_components.running().next().is_none() {
            self.is_loaded.send_if_modified(|is_loaded| !std::mem::replace(is_loaded, true));
        }
    }

    /// Returns when a load ends, or after `patience`.
    pub async fn progress(&self, time_limit: Duration) {
        let ended = self.shared_state.progress.notified();
        if !self.loaded_components.lock().running().any(|it| it.result.lock().is_some()) {
            tokio::time::timeout(time_limit, ended).await.ok();
        }
    }

    /// Loads all that is in the folder now.
    pub async fn settle(&self) {
        self.poll_until(|_| false).await;
    }

    /// The same, less what another process has been compiling for a while.
    pub async fn settle_own(&self) {
        let began = Instant::now();
        self.poll_until(|it| it.is_behind.load(Ordering::Relaxed) && began.elapsed() > GRACE).await;
    }

    async fn poll_until(&self, is_excused: impl Fn(&Progress) -> bool) {
        loop {
            self.poll(None);
            if self.loaded_components.lock().running().all(&is_excused) {
                return;
            }
            self.progress(GRACE / 4).await;
        }
    }

    /// Waits for the refreshes that are under way, whose results exist nowhere else.
    pub async fn shut_down(&self) {
        self.shared_state.outside.renewals.close();
        self.shared_state.outside.renewals.wait().await;
    }

    /// What a component says of itself. It is not served for that.
    pub async fn describe(
        &self,
        name: &ConnectorName,
        bytes: Arc<[u8]>,
    ) -> Result<Arc<Description>, String> {
        let limits = self.served.load().setup.limits;
        Ok(Loaded::new(&self.shared_state.runtime, name, bytes, limits, Arc::default())
            .await?
            .description)
    }

    /// A component by digest, whether it is still installed, or was only ever another replica's.
    pub(crate) async fn component(
        &self,
        name: &ConnectorName,
        digest: Digest,
    ) -> Result<Arc<Loaded>, Missing> {
        let limits = {
            let served = self.served.load();
            if let Some(loaded) = served.component(name, digest) {
                return Ok(loaded);
            }
            served.setup.limits
        };
        let cell = {
            let mut old = self.old_versions.lock();
            let found = old.iter().position(|it| it.0 == *name && it.1 == digest);
            let entry = found.and_then(|at| old.remove(at));
            let entry = entry.unwrap_or_else(|| (name.clone(), digest, Arc::default()));
            let cell = Arc::clone(&entry.2);
            old.push_front(entry);
            old.truncate(OLD_VERSIONS);
            cell
        };
        let load = async || {
            let folder = self.shared_state.folders.components.clone();
            let mut bytes =
                spawn_blocking(move || component::kept(&folder, digest)).await.ok().flatten();
            if let Some(cluster) = self.vault().cluster().filter(|_| bytes.is_none()) {
                bytes = cluster
                    .component(digest)
                    .await
                    .map_err(|it| Missing::ForNow(it.to_string()))?;
            }
            let gone = || {
                Missing::ForGood(format!("the component it is pinned to, {digest:.12}, is gone"))
            };
            let loaded = Loaded::new(
                &self.shared_state.runtime,
                name,
                bytes.ok_or_else(gone)?,
                limits,
                Arc::default(),
            );
            loaded.await.map(Arc::new).map_err(Missing::ForGood)
        };
        // Boxed, so that this rare path does not add to the size of every call's future.
        Box::pin(cell.get_or_try_init(load)).await.cloned()
    }
}
