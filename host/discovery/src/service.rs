//! Caches a search index and embedding vectors for each catalogue (a tenant's operations) in use. A
//! search never waits for vectors: until they are ready, it is lexical (it matches words only).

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

use crate::{Embedder, Index, MODEL_FILES, Query, SearchError, Similarity, Vectors};

/// Tenants with the same connectors share an index, so few are ever needed.
const MAX_INDEXES: usize = 32;
const MAX_CONCURRENT_QUERIES: usize = 4;
/// A query that would wait longer than this for the model falls back to lexical search.
const MODEL_WAIT_TIMEOUT: Duration = Duration::from_secs(1);

/// An embedding model's folder, with its files' sizes and times so that a change is noticed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelSource {
    folder: PathBuf,
    cache: PathBuf,
    files: [Option<(u64, SystemTime)>; MODEL_FILES.len()],
}

impl ModelSource {
    /// Describes the model in `folder`, whose vectors are kept in the folder `cache`.
    pub fn at(folder: PathBuf, cache: PathBuf) -> Self {
        let stamp = |path: &Path| {
            path.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).ok()
        };
        Self { files: MODEL_FILES.map(|name| stamp(&folder.join(name))), folder, cache }
    }

    /// Checks that the model can be loaded.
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

/// The index and the vectors of one catalogue, each built on first use.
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
            let index = Arc::clone(self.index().await?);
            let embedder = model.embedder().await?;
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
                    "search uses keywords only, because {why}. Run `purser model pull`, or fix \
                     search.model in purser.toml"
                );
            }
        });
    }
}

/// Implements the engine's [`Search`] port.
pub struct SearchService {
    /// The model, and the recently used catalogues with the latest at the front.
    state: Mutex<State>,
    /// Limits how many queries run the model at once.
    model_permits: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    model: Option<Arc<Model>>,
    recent: VecDeque<Arc<Entry>>,
}

impl Default for SearchService {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            model_permits: Semaphore::new(MAX_CONCURRENT_QUERIES).into(),
        }
    }
}

impl SearchService {
    /// Turns hybrid search on or off, and returns whether it changed. The model loads on first use.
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
        let position =
            recent.iter().position(|entry| entry.catalog.fingerprint() == catalog.fingerprint());
        let entry = position.and_then(|position| recent.remove(position)).unwrap_or_else(|| {
            Arc::new(Entry {
                catalog: Arc::clone(catalog),
                model: model.clone(),
                index: OnceCell::new(),
                vectors: OnceCell::new(),
                is_embedding: AtomicBool::new(false),
            })
        });
        recent.push_front(Arc::clone(&entry));
        recent.truncate(MAX_INDEXES);
        entry
    }

    /// Returns `None`, for a lexical search, if the model is absent, not ready, busy or failing.
    async fn similarity(&self, entry: &Arc<Entry>, query: &Query) -> Option<Arc<Similarity>> {
        entry.embed_soon();
        let vectors = entry.vectors.get()?.clone().ok()?;
        let query = query.clone();
        let permit = timeout(MODEL_WAIT_TIMEOUT, Arc::clone(&self.model_permits).acquire_owned())
            .await
            .ok()?;
        let similarity = blocking(move || (vectors.similarity(&query), drop(permit)).0).await;
        similarity.inspect_err(|_| tracing::error!("the model failed on a query")).ok()
    }
}

#[async_trait]
impl Search for SearchService {
    async fn search(&self, request: SearchRequest<'_>) -> Result<SearchResults, SearchFailure> {
        let SearchRequest { catalog, text, limit, caller, always_denied } = request;
        let entry = self.entry(catalog);
        let query = Query::new(text);
        let index = entry.index().await?;
        let similarity = self.similarity(&entry, &query).await;
        let has_scopes = |scopes: &[String]| caller.has_scopes(scopes);
        let found =
            index.search(&query, similarity.as_deref(), limit, has_scopes, always_denied)?;
        let capabilities = found.capabilities.into_iter().cloned().collect();
        Ok(SearchResults { capabilities, has_fit: found.has_fit, is_hybrid: similarity.is_some() })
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
