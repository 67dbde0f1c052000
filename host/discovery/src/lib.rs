//! Searches a catalogue of capabilities (connectors' operations) by their words, and by meaning too
//! ("hybrid") if there is an embedding model. It adds look-ups: capabilities that supply needed
//! ids.
//!
//! The weights here were tuned together. `purser-bench retrieval` and `tasks` measure a change.

mod bert;
mod cache;
mod fit;
mod intent;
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

use self::fit::Evidence;
use self::intent::Intent;
use self::lexical::{LexicalIndex, LexicalScores};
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

/// The result of a search.
pub struct Found<'a> {
    /// The best match is first.
    pub capabilities: Vec<&'a Arc<Capability>>,
    /// False if the matches have little to do with the query.
    pub has_fit: bool,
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
    /// those named in `hidden`. A capability that the query names exactly is the only match.
    /// `similarity` must come from this index's vectors.
    pub fn search(
        &self,
        query: &Query,
        similarity: Option<&Similarity>,
        limit: usize,
        has_scopes: impl Fn(&[String]) -> bool,
        hidden: &[String],
    ) -> Result<Found<'_>, SearchError> {
        let mut is_allowed = vec![false; self.capabilities.len()];
        let allowed = self.by_scopes.iter().filter(|(scopes, _)| has_scopes(scopes));
        allowed.flat_map(|(_, numbers)| numbers).for_each(|number| is_allowed[*number] = true);
        let position = |name: &String| {
            self.capabilities.binary_search_by(|capability| capability.name.cmp(name)).ok()
        };
        hidden.iter().filter_map(position).for_each(|number| is_allowed[number] = false);

        let capabilities = &self.capabilities[..];
        if let Some(number) = position(&query.whole).filter(|number| is_allowed[*number]) {
            return Ok(Found { capabilities: vec![&capabilities[number]], has_fit: true });
        }

        let intent = Intent::of(&query.whole);
        let LexicalScores { parts, matched_words } = self.lexical_index.scores(query)?;
        let (mut scores, mut best_by_clause) =
            rank::combine(parts.clone(), similarity, &is_allowed);
        let view = ScoredCatalog { capabilities, scores: &scores, is_allowed: &is_allowed };
        let mut needless = fit::needless_writes(&view, &intent);
        if !needless.is_empty() {
            // The rest of the query may ask for one of them, as in "find the gate and paint it".
            let rest = Query::new(&intent.other_phrases.concat().join(" "));
            let in_rest = self.lexical_index.scores(&rest)?.matched_words;
            needless.retain(|number| in_rest[*number] == 0);
            needless.iter().for_each(|number| is_allowed[*number] = false);
            (scores, best_by_clause) = rank::combine(parts, similarity, &is_allowed);
        }

        // The first match must not depend on the limit.
        let depth = limit.max(fit::CONTENDERS);
        let mut ranked = rank::diversify(&scores, &best_by_clause, depth, |number| {
            &self.capabilities[number].name
        });
        fit::put_action_first(capabilities, &mut ranked, &intent);
        let evidence = Evidence { capabilities, matched_words: &matched_words, similarity };
        let has_fit = evidence.has_fit(&ranked, query, &intent);
        ranked.truncate(limit);
        let view = ScoredCatalog { capabilities, scores: &scores, is_allowed: &is_allowed };
        let found = self.providers.add_lookups(&view, ranked, &best_by_clause, limit);
        let capabilities = found.into_iter().map(|number| &capabilities[number]).collect();
        Ok(Found { capabilities, has_fit })
    }
}
