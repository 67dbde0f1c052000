//! The indexes and vectors of the catalogues in use. A search never waits for vectors: until they
//! are there, it is lexical.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use purser_core::catalog::Catalog;
use purser_core::{Digest, TenantId};
use purser_discovery::{Embedder, Index, Likeness, MODEL_FILES, Query, Vectors};
use purser_ports::KEPT_UNUSED_FOR;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::{Engine, Error};

/// Tenants with the same connectors share an index, so few are ever needed.
const MAX_INDEXES: usize = 32;
const MAX_QUERIES_AT_MODEL: usize = 4;
/// A query that would wait longer for the model does without.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Where an embedding model is, and which files were there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelSource {
    folder: PathBuf,
    cache: PathBuf,
    files: [Option<(u64, SystemTime)>; MODEL_FILES.len()],
}

impl ModelSource {
    /// Its vectors are kept in `cache`.
    pub fn at(folder: PathBuf, cache: PathBuf) -> Self {
        let stamp =
            |path: &Path| path.metadata().and_then(|it| Ok((it.len(), it.modified()?))).ok();
        Self { files: MODEL_FILES.map(|name| stamp(&folder.join(name))), folder, cache }
    }

    /// Says why it cannot be loaded, if it cannot.
    pub async fn check(self) -> Result<(), String> {
        Model { source: self, loaded: OnceCell::new() }.embedder().await.map(drop)
    }
}

struct Model {
    source: ModelSource,
    loaded: OnceCell<Result<Arc<Embedder>, String>>,
}

impl Model {
    async fn embedder(&self) -> Result<Arc<Embedder>, String> {
        let ModelSource { folder, cache, .. } = self.source.clone();
        let load = || blocking(move || Embedder::load(&folder, &cache));
        self.loaded.get_or_init(load).await.clone()
    }
}

async fn blocking<T: Send + Sync + 'static, E: ToString>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<Arc<T>, String> {
    let done = spawn_blocking(|| work().map(Arc::new).map_err(|error| error.to_string())).await;
    done.map_err(|panic| panic.to_string())?
}

/// What one catalogue is searched with.
pub(crate) struct Entry {
    catalog: Arc<Catalog>,
    model: Option<Arc<Model>>,
    index: OnceCell<Arc<Index>>,
    vectors: OnceCell<Result<Arc<Vectors>, String>>,
    is_embedding: AtomicBool,
}

impl Entry {
    pub(crate) async fn index(&self) -> Result<&Arc<Index>, String> {
        let build = || {
            let capabilities = self.catalog.capabilities().cloned().collect();
            blocking(|| Index::build(capabilities))
        };
        self.index.get_or_try_init(build).await
    }

    async fn embed(&self) -> Result<(), String> {
        let Some(model) = &self.model else { return Ok(()) };
        let make = async || {
            let (index, embedder) = (Arc::clone(self.index().await?), model.embedder().await?);
            blocking(move || embedder.vectors(&index)).await
        };
        self.vectors.get_or_init(make).await.clone().map(drop)
    }

    fn embed_soon(self: &Arc<Self>) {
        if self.model.is_none() || self.is_embedding.swap(true, Ordering::Relaxed) {
            return;
        }
        let entry = Arc::clone(self);
        tokio::spawn(async move {
            if let Err(why) = entry.embed().await {
                tracing::error!(
                    "search stays lexical, because {why}. Run `purser model pull`, or mend \
                     search.model in purser.toml"
                );
            }
        });
    }
}

pub(crate) struct Search {
    /// The model, and recent catalogues with the latest used at the front.
    state: Mutex<State>,
    turns: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    model: Option<Arc<Model>>,
    recent: VecDeque<Arc<Entry>>,
}

impl Default for Search {
    fn default() -> Self {
        Self { state: Mutex::default(), turns: Semaphore::new(MAX_QUERIES_AT_MODEL).into() }
    }
}

impl Search {
    pub(crate) fn entry(&self, catalog: &Arc<Catalog>) -> Arc<Entry> {
        let State { model, recent } = &mut *self.state.lock();
        let place = recent.iter().position(|it| it.catalog.fingerprint() == catalog.fingerprint());
        let entry = place.and_then(|place| recent.remove(place)).unwrap_or_else(|| {
            let (index, vectors, is_embedding) = Default::default();
            Entry {
                catalog: Arc::clone(catalog),
                model: model.clone(),
                index,
                vectors,
                is_embedding,
            }
            .into()
        });
        recent.push_front(Arc::clone(&entry));
        recent.truncate(MAX_INDEXES);
        entry
    }

    /// Absent if the search has to be lexical.
    pub(crate) async fn likeness(
        &self,
        entry: &Arc<Entry>,
        query: &Query,
    ) -> Option<Arc<Likeness>> {
        entry.embed_soon();
        let (vectors, query) = (entry.vectors.get()?.clone().ok()?, query.clone());
        let turn = timeout(TIMEOUT, Arc::clone(&self.turns).acquire_owned()).await.ok()?;
        let likeness = blocking(move || (vectors.likeness(&query), drop(turn)).0).await;
        likeness.inspect_err(|_| tracing::error!("the model failed on a query")).ok()
    }
}

impl Engine {
    /// Turns hybrid search on or off, and says whether that is a change. It loads nothing yet.
    pub fn use_model(&self, source: Option<ModelSource>) -> bool {
        let mut state = self.search.state.lock();
        let is_new = state.model.as_ref().map(|model| &model.source) != source.as_ref();
        if is_new {
            let model = source.map(|source| Model { source, loaded: OnceCell::new() }.into());
            *state = State { model, recent: VecDeque::new() };
        }
        is_new
    }

    /// Starts to make the vectors that the tenants' catalogues lack.
    pub fn embed_soon(&self) {
        let rules = self.rules.load();
        let catalogs = rules.tenants.keys().map(|tenant| self.connectors.catalog(tenant));
        let distinct: BTreeMap<Digest, _> = catalogs.map(|it| (it.fingerprint(), it)).collect();
        for catalog in distinct.values().take(MAX_INDEXES) {
            self.search.entry(catalog).embed_soon();
        }
    }

    /// Removes the cached vectors that no tenant's catalogue needs.
    pub(crate) async fn collect_vectors(&self) {
        let model = self.search.state.lock().model.clone();
        let Some(model) = model else { return };
        // A model that cannot be loaded is reported where it is needed.
        let Ok(embedder) = model.embedder().await else { return };
        let mut catalogs = BTreeMap::new();
        for tenant in self.rules().tenants.keys() {
            let catalog = self.connectors.catalog(tenant);
            catalogs.insert(catalog.fingerprint(), catalog);
        }
        let collected = blocking(move || {
            let capabilities: Vec<_> =
                catalogs.values().flat_map(|catalog| catalog.capabilities()).cloned().collect();
            embedder.collect_garbage(&capabilities, KEPT_UNUSED_FOR)
        });
        if let Err(why) = collected.await {
            tracing::warn!("old search vectors could not be removed: {why}");
        }
    }

    /// Returns once a tenant's searches are hybrid, if there is a model.
    pub async fn embed(&self, tenant: &TenantId) -> Result<(), Error> {
        let entry = self.search.entry(&self.connectors.catalog(tenant));
        entry.is_embedding.store(true, Ordering::Relaxed);
        entry.embed().await.map_err(|why| Error::refused("model_unusable", why))
    }
}
