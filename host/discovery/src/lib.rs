//! Lexical search over a catalogue: BM25 on stemmed words.
//!
//! All of a capability's text is one field, in which a part's words stand as often as its weight.
//! With a field per part, a common word would count as rare in whichever field seldom has it.

use std::collections::BTreeSet;
use std::sync::Arc;

use purser_core::catalog::Capability;
use tantivy::directory::RamDirectory;
use tantivy::query::{BooleanQuery, EnableScoring, Query};
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::tokenizer::{
    Language, LowerCaser, RemoveLongFilter, SimpleTokenizer, Stemmer, StopWordFilter, TextAnalyzer,
};
use tantivy::{ReloadPolicy, Searcher, TantivyDocument, Term};

/// Words of a query or a part past this many are ignored.
const MOST_WORDS: usize = 256;

/// Each part's text and weight.
fn parts(capability: &Capability) -> [(String, usize); 4] {
    let declared = &capability.declared;
    [
        (capability.name.clone(), 3),
        (declared.summary.clone(), 2),
        (declared.keywords.join(" "), 2),
        (detail(capability), 1),
    ]
}

fn detail(capability: &Capability) -> String {
    let declared = &capability.declared;
    let arguments = declared.args_schema["properties"].as_object().into_iter().flatten();
    let words = arguments.map(|(name, _)| name.as_str()).chain([declared.description.as_str()]);
    words.collect::<Vec<_>>().join(" ")
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("the search index failed: {0}")]
pub struct SearchError(#[from] tantivy::TantivyError);

/// An immutable index in memory. It has one segment, so a document's number is its place in
/// `capabilities`.
pub struct Index {
    capabilities: Vec<Arc<Capability>>,
    field: Field,
    analyser: TextAnalyzer,
    searcher: Searcher,
}

impl Index {
    pub fn build(capabilities: Vec<Arc<Capability>>) -> Result<Self, SearchError> {
        const WRITER_BYTES: usize = 15_000_000;
        let analyser = TextAnalyzer::builder(SimpleTokenizer::default())
            .filter(RemoveLongFilter::limit(64))
            .filter(LowerCaser)
            .filter(StopWordFilter::new(Language::English).unwrap_or(StopWordFilter::remove([])))
            .filter(Stemmer::new(Language::English))
            .build();
        let indexing = TextFieldIndexing::default()
            .set_tokenizer("whitespace")
            .set_index_option(IndexRecordOption::WithFreqs);
        let mut schema = Schema::builder();
        let field =
            schema.add_text_field("words", TextOptions::default().set_indexing_options(indexing));

        let mut writer = tantivy::Index::builder()
            .schema(schema.build())
            .single_segment_index_writer(RamDirectory::create(), WRITER_BYTES)?;
        for capability in &capabilities {
            let mut document = TantivyDocument::new();
            for (text, weight) in parts(capability) {
                let words: String =
                    words(&analyser, &text).into_iter().map(|word| word + " ").collect();
                document.add_text(field, words.repeat(weight));
            }
            writer.add_document(document)?;
        }
        let index = writer.finalize()?;
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        Ok(Self { capabilities, field, analyser, searcher: reader.searcher() })
    }

    /// The best matches among those that `is_allowed`. The query is words, never syntax.
    pub fn search(
        &self,
        query: &str,
        limit: usize,
        is_allowed: impl Fn(&Capability) -> bool,
    ) -> Result<Vec<&Arc<Capability>>, SearchError> {
        let weight =
            self.query(query).weight(EnableScoring::enabled_from_searcher(&self.searcher))?;
        let mut hits = Vec::new();
        for segment in self.searcher.segment_readers() {
            weight.for_each(segment, &mut |document, score| hits.push((score, document)))?;
        }
        hits.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        let ranked = hits.iter().filter_map(|(_, number)| self.capabilities.get(*number as usize));
        Ok(ranked.filter(|capability| is_allowed(capability)).take(limit).collect())
    }

    fn query(&self, text: &str) -> BooleanQuery {
        let words = words(&self.analyser, text).into_iter();
        BooleanQuery::new_multiterms_query(
            words.map(|word| Term::from_field_text(self.field, &word)).collect(),
        )
    }
}

/// The distinct stems in a text.
fn words(analyser: &TextAnalyzer, text: &str) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    analyser.clone().token_stream(&split_camel_case(text)).process(&mut |token| {
        if words.len() < MOST_WORDS {
            words.insert(token.text.clone());
        }
    });
    words
}

fn split_camel_case(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    let mut after_lower = false;
    for c in text.chars() {
        if after_lower && c.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.push(c);
    }
    spaced
}

#[cfg(test)]
mod tests {
    use purser_core::Digest;
    use purser_core::catalog::Offer;
    use purser_core::manifest::Manifest;
    use serde_json::json;

    use super::Index;

    fn search(query: &str, limit: usize, hidden: &str) -> Vec<String> {
        let declare = |(name, summary)| {
            json!({"name": name, "summary": summary, "risk": "read", "scopes": ["read"],
                   "args_schema": {"type": "object"}})
        };
        let capabilities = [
            ("waterPlants", "Gives them a drink."),
            ("seeds.list", "Lists seeds that could become plants."),
            ("shed.lock", "Locks the shed."),
        ];
        let manifest = json!({"manifest_version": 1, "capabilities": capabilities.map(declare)});
        let manifest = Manifest::parse(&manifest.to_string()).unwrap();
        let offer = Offer::new("garden".parse().unwrap(), Digest([0; 32]), &manifest).unwrap();
        let index = Index::build(offer.capabilities().cloned().collect()).unwrap();
        let found = index.search(query, limit, |capability| capability.name != hidden).unwrap();
        found.iter().map(|capability| capability.name.clone()).collect()
    }

    #[test]
    fn words_match_across_inflection_and_camel_case() {
        assert_eq!(
            search("watering the plant", 8, ""),
            ["garden.waterPlants", "garden.seeds.list"]
        );
    }

    #[test]
    fn a_hidden_match_does_not_use_up_the_limit() {
        assert_eq!(search("watering the plant", 1, "garden.waterPlants"), ["garden.seeds.list"]);
    }

    #[test]
    fn query_syntax_is_only_punctuation() {
        assert_eq!(search("-shed:(\"lock* AND [", 8, ""), ["garden.shed.lock"]);
        assert!(search("?!", 8, "").is_empty());
    }
}
