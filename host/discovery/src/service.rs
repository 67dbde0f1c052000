//! The indexes and vectors of the catalogues in use. A search never waits for vectors: until they
//! are there, it is lexical.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use purser_core::catalog::Catalog;
use purser_ports::{KEPT_UNUSED_FOR, Search, SearchFailure, SearchRequest, SearchResults};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::{Embedder, Index, Likeness, MODEL_FILES, Query, SearchError, Vectors};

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
    pub async fn check(self) -> Result<(), SearchError> {
        Model { source: self, loaded: OnceCell::new() }.embedder().await.map(drop)
    }
}

struct Model {
    source: ModelSource,
    loaded: OnceCell<Result<Arc<Embedder>, SearchError>>,
}

impl Model {
    async fn embedder(&self) -> Result<Arc<Embedder>, SearchError> {
        let ModelSource { folder, cache, .. } = self.source.clone();
        let load = || blocking(move || Embedder::load(&folder, &cache));
        self.loaded.get_or_init(load).await.clone()
    }
}

async fn blocking<T: Send + 'static, E: Into<SearchError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<Arc<T>, SearchError> {
    spawn_blocking(work).await.map_err(Arc::new)?.map(Arc::new).map_err(Into::into)
}

/// What one catalogue is searched with.
struct Entry {
    catalog: Arc<Catalog>,
    model: Option<Arc<Model>>,
    index: OnceCell<Arc<Index>>,
    vectors: OnceCell<Result<Arc<Vectors>, SearchError>>,
    is_embedding: AtomicBool,
}

impl Entry {
    async fn index(&self) -> Result<&Arc<Index>, SearchError> {
        let build = || {
            let capabilities = self.catalog.capabilities().cloned().collect();
            blocking(|| Index::build(capabilities))
        };
        self.index.get_or_try_init(build).await
    }

    async fn embed(&self) -> Result<(), SearchError> {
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

/// Implements the engine's [`Search`] port.
pub struct SearchService {
    /// The model, and recent catalogues with the latest used at the front.
    state: Mutex<State>,
    turns: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    model: Option<Arc<Model>>,
    recent: VecDeque<Arc<Entry>>,
}

impl Default for SearchService {
    fn default() -> Self {
        Self { state: Mutex::default(), turns: Semaphore::new(MAX_QUERIES_AT_MODEL).into() }
    }
}

impl SearchService {
    /// Turns hybrid search on or off, and returns whether that is a change. It loads nothing yet.
    pub fn use_model(&self, source: Option<ModelSource>) -> bool {
        let mut state = self.state.lock();
        let is_new = state.model.as_ref().map(|model| &model.source) != source.as_ref();
        if is_new {
            let model = source.map(|source| Model { source, loaded: OnceCell::new() }.into());
            *state = State { model, recent: VecDeque::new() };
        }
        is_new
    }

    fn entry(&self, catalog: &Arc<Catalog>) -> Arc<Entry> {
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
    async fn likeness(&self, entry: &Arc<Entry>, query: &Query) -> Option<Arc<Likeness>> {
        entry.embed_soon();
        let (vectors, query) = (entry.vectors.get()?.clone().ok()?, query.clone());
        let turn = timeout(TIMEOUT, Arc::clone(&self.turns).acquire_owned()).await.ok()?;
        let likeness = blocking(move || (vectors.likeness(&query), drop(turn)).0).await;
        likeness.inspect_err(|_| tracing::error!("the model failed on a query")).ok()
    }
}

#[async_trait]
impl Search for SearchService {
    async fn search(&self, request: SearchRequest<'_>) -> Result<SearchResults, SearchFailure> {
        let SearchRequest { catalog, text, limit, caller, barred } = request;
        let entry = self.entry(catalog);
        let query = Query::new(text);
        let index = entry.index().await?;
        let likeness = self.likeness(&entry, &query).await;
        let has = |scopes: &[String]| caller.missing(scopes).is_none();
        let found = index.search(&query, likeness.as_deref(), limit, has, barred)?;
        let capabilities = found.into_iter().cloned().collect();
        Ok(SearchResults { capabilities, is_hybrid: likeness.is_some() })
    }

    async fn embed(&self, catalog: &Arc<Catalog>) -> Result<(), SearchFailure> {
        let entry = self.entry(catalog);
        entry.is_embedding.store(true, Ordering::Relaxed);
        Ok(entry.embed().await?)
    }

    fn embed_soon(&self, catalogs: &[Arc<Catalog>]) {
        catalogs.iter().take(MAX_INDEXES).for_each(|catalog| self.entry(catalog).embed_soon());
    }

    async fn collect_garbage(&self, in_use: Vec<Arc<Catalog>>) {
        let model = self.state.lock().model.clone();
        let Some(model) = model else { return };
        // A model that cannot be loaded is reported where it is needed.
        let Ok(embedder) = model.embedder().await else { return };
        let collected = spawn_blocking(move || {
            let capabilities: Vec<_> =
                in_use.iter().flat_map(|catalog| catalog.capabilities()).cloned().collect();
            embedder.collect_garbage(&capabilities, KEPT_UNUSED_FOR)
        });
        if let Err(why) = collected.await.unwrap_or_else(|panic| Err(panic.into())) {
            tracing::warn!("old search vectors could not be removed: {why}");
        }
    }
}
