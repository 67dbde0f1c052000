//! Search over a catalogue: by words, by meaning if there is a model, and with the look-ups that the
//! best matches need.
//!
//! The weights here were tuned together. `purser-bench retrieval` and `tasks` measure a change.

mod bert;
mod cache;
mod chain;
mod lexical;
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
pub use self::vectors::{Embedder, Likeness, Vectors};

use self::chain::{Givers, View};
use self::lexical::Lexicon;

#[derive(Debug, Clone, thiserror::Error)]
pub enum SearchError {
    #[error("the search index failed: {0}")]
    Index(#[from] tantivy::TantivyError),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Panicked(#[from] Arc<tokio::task::JoinError>),
}

/// It is immutable, and in memory. Throughout this crate, a capability is known by its place here.
pub struct Index {
    capabilities: Vec<Arc<Capability>>,
    lexicon: Lexicon,
    givers: Givers,
    /// Far fewer than capabilities, so a caller's scopes are checked once for each.
    by_scopes: BTreeMap<Vec<String>, Vec<usize>>,
}

impl Index {
    pub fn build(mut capabilities: Vec<Arc<Capability>>) -> Result<Self, SearchError> {
        capabilities.sort_by(|a, b| a.name.cmp(&b.name));
        let mut by_scopes = BTreeMap::<_, Vec<_>>::new();
        for (number, capability) in capabilities.iter().enumerate() {
            by_scopes.entry(capability.scopes.clone()).or_default().push(number);
        }
        let (lexicon, givers) = (Lexicon::build(&capabilities)?, Givers::of(&capabilities));
        Ok(Self { capabilities, lexicon, givers, by_scopes })
    }

    /// The best matches among those whose scopes the caller `has`, less the `barred` names. One that
    /// the query names comes first. `likeness` must be from this index's vectors.
    pub fn search(
        &self,
        query: &Query,
        likeness: Option<&Likeness>,
        limit: usize,
        has: impl Fn(&[String]) -> bool,
        barred: &[String],
    ) -> Result<Vec<&Arc<Capability>>, SearchError> {
        let mut is_allowed = vec![false; self.capabilities.len()];
        let allowed = self.by_scopes.iter().filter(|(scopes, _)| has(scopes));
        allowed.flat_map(|(_, numbers)| numbers).for_each(|number| is_allowed[*number] = true);
        let place = |name: &String| self.capabilities.binary_search_by(|it| it.name.cmp(name)).ok();
        barred.iter().filter_map(place).for_each(|number| is_allowed[number] = false);

        let (mut scores, of_clauses) =
            rank::combine(self.lexicon.scores(query)?, likeness, &is_allowed);
        if let Some(number) = place(&query.whole).filter(|number| is_allowed[*number]) {
            scores[number] = f32::INFINITY;
        }
        let view =
            View { capabilities: &self.capabilities, scores: &scores, is_allowed: &is_allowed };
        let ranked =
            rank::varied(&scores, &of_clauses, limit, |number| &self.capabilities[number].name);
        let found = self.givers.complete(&view, ranked, &of_clauses, limit);
        Ok(found.into_iter().map(|number| &self.capabilities[number]).collect())
    }
}
