//! Searches capabilities (connectors' operations) by their words: BM25F over tantivy's postings.
//!
//! tantivy's own scoring treats each field separately, so a common word would count as rare in any
//! field that seldom has it. Here a word has one inverse document frequency (IDF), and its weighted
//! counts in all fields saturate together.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use purser_core::catalog::Capability;
use purser_core::signature;
use tantivy::directory::RamDirectory;
use tantivy::postings::Postings;
use tantivy::schema::{Field, IndexRecordOption, Schema, TextFieldIndexing, TextOptions};
use tantivy::{DocSet, InvertedIndexReader, ReloadPolicy, TERMINATED, TantivyDocument, Term};

use crate::Query;
use crate::words::{Analyser, is_filler, pairs, split_compound, words};

/// The weight of each field, in the order of [`texts`].
const WEIGHTS: [f32; 5] = [4.0, 2.0, 1.0, 0.6, 2.0];
/// The index of the summary field.
const SUMMARY: usize = 1;
/// The index of the keywords field. Keywords are synonyms of one another, so they do not add to a
/// document's length.
const KEYWORDS: usize = 4;
/// A word's count in one field is capped at this.
const MAX_TERM_COUNT: usize = 3;
/// BM25's `k1`.
const SATURATION: f32 = 1.6;
/// BM25's `b`. It is low, because a capability with more text is only better described.
const LENGTH_PENALTY: f32 = 0.3;
/// Only this many words of a text or a query are used.
const MAX_WORDS: usize = 400;

/// The weight of each kind of match, where an exact word has 1.
const PAIR_WEIGHT: f32 = 0.25;
const SYNONYM_WEIGHT: f32 = 0.5;
const PREFIX_WEIGHT: f32 = 0.7;
const MISSPELLING_WEIGHT: f32 = 0.7;
/// The weight of a vague word. In a small catalogue it may be rare, and so have a high IDF.
const VAGUE_WEIGHT: f32 = 0.4;
/// A score is multiplied by this if the query has every word of the summary. Otherwise "Paint a
/// door" and "Paint a door frame" would match "paint a door" equally, though the second says
/// something that was not asked for.
const WHOLE_SUMMARY_BOOST: f32 = 1.3;
const MIN_PREFIX: usize = 4;
const MAX_VARIANTS: usize = 16;

/// A capability's searchable texts, by field: name, summary, description, detail and keywords.
fn texts(capability: &Capability) -> [Vec<String>; WEIGHTS.len()] {
    let declared = &capability.declared;
    let vocabulary = signature::vocabulary(capability);
    let ids = declared
        .examples
        .iter()
        .flat_map(|example| declared.ids.keys().filter_map(|id| example.args[id].as_str()));
    let ids = ids.filter(|id| words(id).iter().all(|word| word.ends_with('#')));
    [
        ids.take(4).map(str::to_owned).chain([capability.name.clone()]).collect(),
        vec![declared.summary.clone()],
        vec![declared.description.clone(), vocabulary.arguments],
        vec![vocabulary.notes, vocabulary.results],
        declared.keywords.clone(),
    ]
}

/// How a query's words match each capability.
pub(crate) struct LexicalScores {
    /// Each capability's score, for each part of the query.
    pub(crate) parts: Vec<Vec<f32>>,
    /// For each capability, how many of the query's words it has, not counting vague ones.
    pub(crate) matched_words: Vec<usize>,
}

/// The inverted index of a catalogue.
pub(crate) struct LexicalIndex {
    analyser: Analyser,
    /// The index has one segment, so a document's id is its capability's index.
    fields: Vec<(Field, Arc<InvertedIndexReader>)>,
    /// For each capability, the weighted count at which a word gets half its maximum score. This is
    /// BM25's length normalisation.
    length_norms: Vec<f32>,
    /// For each capability, how many different words its summary has.
    summary_words: Vec<usize>,
    stems: BTreeSet<String>,
    synonyms: Vec<(String, String)>,
    vague: Vec<String>,
}

impl LexicalIndex {
    pub(crate) fn build(capabilities: &[Arc<Capability>]) -> tantivy::Result<Self> {
        const WRITER_BYTES: usize = 15_000_000;
        let indexing = TextFieldIndexing::default()
            .set_tokenizer("whitespace")
            .set_fieldnorms(false)
            .set_index_option(IndexRecordOption::WithFreqs);
        let options = TextOptions::default().set_indexing_options(indexing);
        let mut schema = Schema::builder();
        let fields = ["name", "summary", "description", "detail", "keywords"]
            .map(|name| schema.add_text_field(name, options.clone()));
        let mut writer = tantivy::Index::builder()
            .schema(schema.build())
            .single_segment_index_writer(RamDirectory::create(), WRITER_BYTES)?;

        let mut analyser = Analyser::default();
        let mut stems = BTreeSet::new();
        let mut lengths = Vec::new();
        let mut all: Vec<_> = capabilities.iter().map(|capability| texts(capability)).collect();
        let prose = all.iter().flat_map(|fields| &fields[1..]).flatten();
        let known: HashSet<_> = prose.flat_map(|text| words(text)).collect();
        for [names, ..] in &mut all {
            let parts = names
                .iter()
                .flat_map(|name| words(name))
                .filter_map(|word| split_compound(&word, &known));
            names.extend(Vec::from_iter(parts));
        }
        let mut summary_words = Vec::new();
        for texts in all {
            let mut document = TantivyDocument::new();
            let mut length = 0.0;
            for ((field, weight), texts) in fields.into_iter().zip(WEIGHTS).zip(texts) {
                let mut counts = BTreeMap::<_, usize>::new();
                let mut adjacent_pairs = BTreeSet::new();
                for text in texts {
                    let text = analyser.stems(words(&text).into_iter().take(MAX_WORDS));
                    adjacent_pairs.extend(pairs(&text));
                    text.into_iter().for_each(|stem| *counts.entry(stem).or_default() += 1);
                }
                let mut terms = Vec::from_iter(adjacent_pairs.iter().map(String::as_str));
                for (stem, count) in &counts {
                    terms.extend(std::iter::repeat_n(stem.as_str(), MAX_TERM_COUNT.min(*count)));
                }
                if field != fields[KEYWORDS] {
                    length += weight * (terms.len() - adjacent_pairs.len()) as f32;
                }
                summary_words.extend((field == fields[SUMMARY]).then_some(counts.len()));
                document.add_text(field, terms.join(" "));
                stems.extend(counts.into_keys());
            }
            writer.add_document(document)?;
            lengths.push(length);
        }
        let reader =
            writer.finalize()?.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        let searcher = reader.searcher();
        let readers = searcher
            .segment_readers()
            .iter()
            .flat_map(|segment| fields.map(|field| Ok((field, segment.inverted_index(field)?))));
        let mean = (lengths.iter().sum::<f32>() / lengths.len() as f32).max(1.0);
        let length_norm =
            |length| SATURATION * (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * length / mean);
        Ok(Self {
            fields: readers.collect::<tantivy::Result<_>>()?,
            length_norms: lengths.into_iter().map(length_norm).collect(),
            summary_words,
            synonyms: analyser.synonyms(),
            vague: analyser.vague(),
            stems,
            analyser,
        })
    }

    pub(crate) fn scores(&self, query: &Query) -> tantivy::Result<LexicalScores> {
        let mut analyser = self.analyser.clone();
        // Each term is looked up once, however many parts have it.
        let mut query_terms = BTreeMap::<QueryTerm, BTreeSet<usize>>::new();
        for (part, text) in query.parts().enumerate() {
            for term in self.query_terms(&mut analyser, text) {
                query_terms.entry(term).or_default().insert(part);
            }
        }
        let mut scores = vec![vec![0.0; self.length_norms.len()]; query.parts().count()];
        let mut counts = SparseScores::new(self.length_norms.len());
        let mut best = SparseScores::new(self.length_norms.len());
        let mut in_summaries = vec![Vec::new(); scores.len()];
        let mut matched_words = vec![0; self.length_norms.len()];
        for (term, parts) in query_terms {
            if let QueryTerm::Word(stem) = &term {
                self.visit(SUMMARY, stem, |number, _| {
                    parts.iter().for_each(|part| in_summaries[*part].push(number));
                })?;
            }
            let variants = match term {
                QueryTerm::Word(ref stem) => self.variants(stem),
                QueryTerm::Compound(ref stem) => vec![(stem.as_str(), 1.0)],
                QueryTerm::Pair(ref pair) => vec![(pair.as_str(), PAIR_WEIGHT)],
            };
            let is_vague = matches!(&term, QueryTerm::Word(stem) if self.vague.contains(stem));
            // The exact word comes first, and its IDF caps those of its variants.
            let mut max_idf = None;
            for (variant, variant_weight) in variants {
                self.count(variant, &mut counts)?;
                let all = self.length_norms.len() as f32;
                let matching = counts.filled.len() as f32;
                let idf = ((all - matching + 0.5) / (matching + 0.5)).ln_1p();
                let idf = idf.min(*max_idf.get_or_insert(idf));
                let max_score = variant_weight
                    * (SATURATION + 1.0)
                    * idf
                    * if is_vague { VAGUE_WEIGHT } else { 1.0 };
                counts.drain(|number, count| {
                    let score = max_score * count / (count + self.length_norms[number]);
                    let best = best.at(number);
                    *best = best.max(score);
                });
            }
            let parts = Vec::from_iter(parts);
            let word_count = match term {
                QueryTerm::Word(_) => usize::from(!is_vague),
                QueryTerm::Compound(_) => 2,
                QueryTerm::Pair(_) => 0,
            };
            best.drain(|number, score| {
                matched_words[number] += word_count;
                parts.iter().for_each(|part| scores[*part][number] += score)
            });
        }
        for (scores, numbers) in scores.iter_mut().zip(in_summaries) {
            numbers.into_iter().for_each(|number| *counts.at(number) += 1.0);
            counts.drain(|number, count| {
                if count > 1.0 && count as usize == self.summary_words[number] {
                    scores[number] *= WHOLE_SUMMARY_BOOST;
                }
            });
        }
        Ok(LexicalScores { parts: scores, matched_words })
    }

    fn query_terms(&self, analyser: &mut Analyser, text: &str) -> Vec<QueryTerm> {
        let words: Vec<_> = words(text).into_iter().take(MAX_WORDS).collect();
        let stems = analyser.stems(words.iter().filter(|word| !is_filler(word)).cloned());
        // Adjacent words are also tried as one, so that "key vault" matches `keyvault`.
        let compounds = words.array_windows().map(|[a, b]| analyser.stem(&format!("{a}{b}")));
        let compounds = compounds.filter(|stem| self.stems.contains(stem) && !stems.contains(stem));
        let others: Vec<_> =
            compounds.map(QueryTerm::Compound).chain(pairs(&stems).map(QueryTerm::Pair)).collect();
        stems.into_iter().map(QueryTerm::Word).chain(others).collect()
    }

    /// The terms that may match a stem (itself, synonyms, prefixes and misspellings), each with its
    /// weight. Only the best match counts.
    fn variants<'a>(&'a self, stem: &'a str) -> Vec<(&'a str, f32)> {
        let beginning_with = |prefix: &'a str| {
            let later = self.stems.range::<str, _>((Bound::Excluded(prefix), Bound::Unbounded));
            later.map(String::as_str).take_while(move |term| term.starts_with(prefix))
        };
        let synonyms = self.synonyms.iter().filter(|(verb, _)| verb == stem);
        let mut variants = vec![(stem, 1.0)];
        variants.extend(synonyms.map(|(_, other)| (other.as_str(), SYNONYM_WEIGHT)));
        if stem.len() >= MIN_PREFIX {
            let shorter = (MIN_PREFIX..stem.len()).filter_map(|end| stem.get(..end));
            let by_prefix =
                shorter.filter(|term| self.stems.contains(*term)).chain(beginning_with(stem));
            variants.extend(by_prefix.take(MAX_VARIANTS).map(|term| (term, PREFIX_WEIGHT)));
        }
        if let Some(initial) =
            stem.get(..1).filter(|_| stem.len() > MIN_PREFIX && !self.stems.contains(stem))
        {
            let is_near = |term: &&str| {
                term.len().abs_diff(stem.len()) <= 1 && strsim::osa_distance(term, stem) == 1
            };
            variants.extend(
                beginning_with(initial)
                    .filter(is_near)
                    .take(MAX_VARIANTS)
                    .map(|term| (term, MISSPELLING_WEIGHT)),
            );
        }
        variants
    }

    fn count(&self, term: &str, counts: &mut SparseScores) -> tantivy::Result<()> {
        WEIGHTS.iter().enumerate().try_for_each(|(field, weight)| {
            self.visit(field, term, |number, count| *counts.at(number) += weight * count as f32)
        })
    }

    /// Calls `take` with each capability that has the term in a field, and the term's count there.
    fn visit(
        &self,
        field: usize,
        term: &str,
        mut take: impl FnMut(usize, u32),
    ) -> tantivy::Result<()> {
        // An empty index has no segment, and so no field.
        let Some((field, reader)) = self.fields.get(field) else { return Ok(()) };
        let term = Term::from_field_text(*field, term);
        if let Some(mut postings) = reader.read_postings(&term, IndexRecordOption::WithFreqs)? {
            while postings.doc() != TERMINATED {
                take(postings.doc() as usize, postings.term_freq());
                postings.advance();
            }
        }
        Ok(())
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum QueryTerm {
    Word(String),
    /// Two adjacent words of the query, joined into one.
    Compound(String),
    /// Two words that are adjacent in both the query and the text.
    Pair(String),
}

/// A positive score for some capabilities. Clearing visits only the scores that were set.
struct SparseScores {
    values: Vec<f32>,
    filled: Vec<usize>,
}

impl SparseScores {
    fn new(size: usize) -> Self {
        Self { values: vec![0.0; size], filled: Vec::new() }
    }

    fn at(&mut self, index: usize) -> &mut f32 {
        if self.values[index] == 0.0 {
            self.filled.push(index);
        }
        &mut self.values[index]
    }

    fn drain(&mut self, mut take: impl FnMut(usize, f32)) {
        for index in self.filled.drain(..) {
            take(index, std::mem::take(&mut self.values[index]));
        }
    }
}
