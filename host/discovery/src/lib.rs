//! Searches a catalogue of capabilities (connectors' operations) by their words, and by meaning too
//! ("hybrid") if there is an embedding model. It adds look-ups: capabilities that supply needed
//! ids.
//!
//! The weights here were tuned together. `purser-bench retrieval` and `tasks` measure a change.

mod bert;
mod cache;
mod lexical;
mod lookups;
mod model;
mod query;
mod rank;
mod service;
#[cfg(test)]
mod tests;
mod vectors;
mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

use purser_core::catalog::Capability;

pub use self::model::{MODEL_FILES, ModelError};
pub use self::query::Query;
pub use self::service::{ModelSource, SearchService};
pub use self::vectors::{Embedder, Similarity, Vectors};

use self::lexical::LexicalIndex;
use self::lookups::{IdProviders, ScoredCatalog};

#[derive(Debug, Clone, thiserror::Error)]
pub enum SearchError {
    #[error("the search index failed: {0}")]
    Index(#[from] tantivy::TantivyError),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Panicked(#[from] Arc<tokio::task::JoinError>),
}

/// An immutable, in-memory search index. Throughout this crate, a capability is identified by its
/// position in `capabilities`.
pub struct Index {
    capabilities: Vec<Arc<Capability>>,
    lexical_index: LexicalIndex,
    providers: IdProviders,
    /// The capabilities, grouped by the scopes that they need. There are far fewer groups than
    /// capabilities, and a caller's scopes are checked once for each.
    by_scopes: BTreeMap<Vec<String>, Vec<usize>>,
}

impl Index {
    pub fn build(mut capabilities: Vec<Arc<Capability>>) -> Result<Self, SearchError> {
        capabilities.sort_by(|a, b| a.name.cmp(&b.name));
        let mut by_scopes = BTreeMap::<_, Vec<_>>::new();
        for (number, capability) in capabilities.iter().enumerate() {
            by_scopes.entry(capability.scopes.clone()).or_default().push(number);
        }
        let lexical_index = LexicalIndex::build(&capabilities)?;
        let providers = IdProviders::new(&capabilities);
        Ok(Self { capabilities, lexical_index, providers, by_scopes })
    }

    /// Returns the best matches among the capabilities whose scopes pass `has_scopes`, without
    /// those named in `hidden`. A capability that the query names exactly comes first. `similarity`
    /// must come from this index's vectors.
    pub fn search(
        &self,
        query: &Query,
        similarity: Option<&Similarity>,
        limit: usize,
        has_scopes: impl Fn(&[String]) -> bool,
        hidden: &[String],
    ) -> Result<Vec<&Arc<Capability>>, SearchError> {
        let mut is_allowed = vec![false; self.capabilities.len()];
        let allowed = self.by_scopes.iter().filter(|(scopes, _)| has_scopes(scopes));
        allowed.flat_map(|(_, numbers)| numbers).for_each(|number| is_allowed[*number] = true);
        let position = |name: &String| {
            self.capabilities.binary_search_by(|capability| capability.name.cmp(name)).ok()
        };
        hidden.iter().filter_map(position).for_each(|number| is_allowed[number] = false);

        let (mut scores, best_by_clause) =
            rank::combine(self.lexical_index.scores(query)?, similarity, &is_allowed);
        if let Some(number) = position(&query.whole).filter(|number| is_allowed[*number]) {
            scores[number] = f32::INFINITY;
        }
        let view = ScoredCatalog {
            capabilities: &self.capabilities,
            scores: &scores,
            is_allowed: &is_allowed,
        };
        let ranked = rank::diversify(&scores, &best_by_clause, limit, |number| {
            &self.capabilities[number].name
        });
        let found = self.providers.add_lookups(&view, ranked, &best_by_clause, limit);
        Ok(found.into_iter().map(|number| &self.capabilities[number]).collect())
    }
}
