//! The trait that searches a tenant's catalogue of capabilities (connectors' operations).

use std::sync::Arc;

use async_trait::async_trait;
use purser_core::authority::Authority;
use purser_core::catalog::{Capability, Catalog};

/// The engine only reports why a search failed, so the adapter's error is opaque to it.
pub type SearchFailure = Box<dyn std::error::Error + Send + Sync>;

/// One search of a tenant's catalogue for the capabilities that match `text`.
#[derive(Clone, Copy)]
pub struct SearchRequest<'a> {
    pub catalog: &'a Arc<Catalog>,
    pub text: &'a str,
    pub limit: usize,
    /// Only capabilities whose scopes this caller has are found.
    pub caller: &'a Authority,
    /// The names of further capabilities that must not be found.
    pub always_denied: &'a [String],
}

#[derive(Default)]
pub struct SearchResults {
    /// The best match is first.
    pub capabilities: Vec<Arc<Capability>>,
    /// False if the matches have little to do with the query.
    pub has_fit: bool,
    /// True if the ranking used embeddings as well as words.
    pub is_hybrid: bool,
}

/// An adapter without an embedding model needs only [`Self::search`].
#[async_trait]
pub trait Search: Send + Sync {
    async fn search(&self, request: SearchRequest<'_>) -> Result<SearchResults, SearchFailure>;

    /// Returns once searches of this catalogue are hybrid, if there is a model.
    async fn embed(&self, _catalog: &Arc<Catalog>) -> Result<(), SearchFailure> {
        Ok(())
    }

    /// Starts to embed these catalogues in the background.
    fn embed_soon(&self, _catalogs: &[Arc<Catalog>]) {}

    /// Removes the cached embeddings that none of these catalogues needs.
    async fn collect_garbage(&self, _in_use: Vec<Arc<Catalog>>) {}
}
