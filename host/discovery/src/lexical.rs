//! Search by words: BM25F over tantivy's postings.
//!
//! tantivy would score each field by itself, and a common word would count as rare in whichever
//! field seldom has it. Here a word has one rarity, and its weighted counts saturate together.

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
use crate::words::{Analyser, is_courtesy, pairs, unjoined, words};

/// For the fields of [`texts`].
const WEIGHTS: [f32; 5] = [4.0, 2.0, 1.0, 0.6, 2.0];
const SUMMARY: usize = 1;
/// They say one thing in many ways, so they add nothing to a capability's length.
const KEYWORDS: usize = 4;
/// A word that stands in a field more often counts no more.
const MAX_COUNTED: usize = 3;
const SATURATION: f32 = 1.6;
/// Low, because a capability with more text is only better described.
const LENGTH_PENALTY: f32 = 0.3;
/// Of a text or a query.
const MAX_WORDS: usize = 400;

/// What each kind of match is worth, beside 1 for the word itself.
const PAIR: f32 = 0.25;
const SYNONYM: f32 = 0.5;
const RELATIVE: f32 = 0.7;
const MISSPELLING: f32 = 0.7;
/// A small catalogue may have a vague word only once, which would make it seem telling.
const VAGUE: f32 = 0.4;
/// A score is multiplied by this if the query has every word of the summary. Words alone cannot tell
/// "Paint a door" from "Paint a door frame", though the second says something that was not asked for.
const WHOLE_SUMMARY: f32 = 1.3;
const MIN_PREFIX: usize = 4;
const MAX_RELATIVES: usize = 16;

/// What a capability says of itself, by field.
fn texts(capability: &Capability) -> [Vec<String>; WEIGHTS.len()] {
    let (declared, vocabulary) = (&capability.declared, signature::vocabulary(capability));
    let ids = declared
        .examples
        .iter()
        .flat_map(|it| declared.ids.keys().filter_map(|id| it.args[id].as_str()));
    let ids = ids.filter(|id| words(id).iter().all(|word| word.ends_with('#')));
    [
        ids.take(4).map(str::to_owned).chain([capability.name.clone()]).collect(),
        vec![declared.summary.clone()],
        vec![declared.description.clone(), vocabulary.arguments],
        vec![vocabulary.notes, vocabulary.results],
        declared.keywords.clone(),
    ]
}

pub(crate) struct Lexicon {
    analyser: Analyser,
    /// There is one segment, so a document's number is its capability's.
    fields: Vec<(Field, Arc<InvertedIndexReader>)>,
    /// For each capability, the weighted count at which a word has half its worth.
    halves: Vec<f32>,
    /// For each capability, how many different words its summary has.
    summary_words: Vec<usize>,
    stems: BTreeSet<String>,
    synonyms: Vec<(String, String)>,
    vague: Vec<String>,
}

impl Lexicon {
    pub(crate) fn build(capabilities: &[Arc<Capability>]) -> tantivy::Result<Self> {
        const WRITER_BYTES: usize = 15_000_000;
        let indexing = TextFieldIndexing::default()
            .set_tokenizer("whitespace")
            .set_fieldnorms(false)
            .set_index_option(IndexRecordOption::WithFreqs);
        let (options, mut schema) =
            (TextOptions::default().set_indexing_options(indexing), Schema::builder());
        let fields = ["name", "summary", "description", "detail", "keywords"]
            .map(|name| schema.add_text_field(name, options.clone()));
        let mut writer = tantivy::Index::builder()
            .schema(schema.build())
            .single_segment_index_writer(RamDirectory::create(), WRITER_BYTES)?;

        let (mut analyser, mut stems, mut lengths) =
            (Analyser::default(), BTreeSet::new(), Vec::new());
        let mut all: Vec<_> = capabilities.iter().map(|capability| texts(capability)).collect();
        let prose = all.iter().flat_map(|fields| &fields[1..]).flatten();
        let known: HashSet<_> = prose.flat_map(|text| words(text)).collect();
        for [names, ..] in &mut all {
            let halves =
                names.iter().flat_map(|name| words(name)).filter_map(|it| unjoined(&it, &known));
            names.extend(Vec::from_iter(halves));
        }
        let mut summary_words = Vec::new();
        for texts in all {
            let (mut document, mut length) = (TantivyDocument::new(), 0.0);
            for ((field, weight), texts) in fields.into_iter().zip(WEIGHTS).zip(texts) {
                let (mut counts, mut neighbours) = (BTreeMap::<_, usize>::new(), BTreeSet::new());
                for text in texts {
                    let text = analyser.stems(words(&text).into_iter().take(MAX_WORDS));
                    neighbours.extend(pairs(&text));
                    text.into_iter().for_each(|stem| *counts.entry(stem).or_default() += 1);
                }
                let mut terms = Vec::from_iter(neighbours.iter().map(String::as_str));
                for (stem, count) in &counts {
                    terms.extend(std::iter::repeat_n(stem.as_str(), MAX_COUNTED.min(*count)));
                }
                if field != fields[KEYWORDS] {
                    length += weight * (terms.len() - neighbours.len()) as f32;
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
        let half = |length| SATURATION * (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * length / mean);
        Ok(Self {
            fields: readers.collect::<tantivy::Result<_>>()?,
            halves: lengths.into_iter().map(half).collect(),
            summary_words,
            synonyms: analyser.synonyms(),
            vague: analyser.vague(),
            stems,
            analyser,
        })
    }

    /// For each part of the query, each capability's score.
    pub(crate) fn scores(&self, query: &Query) -> tantivy::Result<Vec<Vec<f32>>> {
        let mut analyser = self.analyser.clone();
        // Each term is looked up once, however many parts have it.
        let mut wanted = BTreeMap::<Wanted, BTreeSet<usize>>::new();
        for (part, text) in query.parts().enumerate() {
            for term in self.wanted(&mut analyser, text) {
                wanted.entry(term).or_default().insert(part);
            }
        }
        let mut scores = vec![vec![0.0; self.halves.len()]; query.parts().count()];
        let (mut counts, mut best) =
            (Sparse::new(self.halves.len()), Sparse::new(self.halves.len()));
        let mut in_summaries = vec![Vec::new(); scores.len()];
        for (term, parts) in wanted {
            if let Wanted::Word(stem) = &term {
                self.visit(SUMMARY, stem, |number, _| {
                    parts.iter().for_each(|part| in_summaries[*part].push(number));
                })?;
            }
            let forms = match term {
                Wanted::Word(ref stem) => self.forms(stem),
                Wanted::Compound(ref stem) => vec![(stem.as_str(), 1.0)],
                Wanted::Pair(ref pair) => vec![(pair.as_str(), PAIR)],
            };
            let is_vague = matches!(&term, Wanted::Word(stem) if self.vague.contains(stem));
            // The word itself comes first, and nothing that stands for it counts as rarer.
            let mut ceiling = None;
            for (form, worth) in forms {
                self.count(form, &mut counts)?;
                let (all, having) = (self.halves.len() as f32, counts.places.len() as f32);
                let rarity = ((all - having + 0.5) / (having + 0.5)).ln_1p();
                let rarity = rarity.min(*ceiling.get_or_insert(rarity));
                let most = worth * (SATURATION + 1.0) * rarity * if is_vague { VAGUE } else { 1.0 };
                counts.drain(|number, count| {
                    let (score, best) =
                        (most * count / (count + self.halves[number]), best.at(number));
                    *best = best.max(score);
                });
            }
            let parts = Vec::from_iter(parts);
            best.drain(|number, score| {
                parts.iter().for_each(|part| scores[*part][number] += score)
            });
        }
        for (scores, numbers) in scores.iter_mut().zip(in_summaries) {
            numbers.into_iter().for_each(|number| *counts.at(number) += 1.0);
            counts.drain(|number, count| {
                if count > 1.0 && count as usize == self.summary_words[number] {
                    scores[number] *= WHOLE_SUMMARY;
                }
            });
        }
        Ok(scores)
    }

    fn wanted(&self, analyser: &mut Analyser, text: &str) -> Vec<Wanted> {
        let words: Vec<_> = words(text).into_iter().take(MAX_WORDS).collect();
        let stems = analyser.stems(words.iter().filter(|word| !is_courtesy(word)).cloned());
        // "Key vault" for `keyvault`.
        let compounds = words.array_windows().map(|[a, b]| analyser.stem(&format!("{a}{b}")));
        let compounds = compounds.filter(|it| self.stems.contains(it) && !stems.contains(it));
        let others: Vec<_> =
            compounds.map(Wanted::Compound).chain(pairs(&stems).map(Wanted::Pair)).collect();
        stems.into_iter().map(Wanted::Word).chain(others).collect()
    }

    /// The terms that may stand for a stem, and what each is worth. Of those, the best counts.
    fn forms<'a>(&'a self, stem: &'a str) -> Vec<(&'a str, f32)> {
        let beginning_with = |prefix: &'a str| {
            let later = self.stems.range::<str, _>((Bound::Excluded(prefix), Bound::Unbounded));
            later.map(String::as_str).take_while(move |it| it.starts_with(prefix))
        };
        let synonyms = self.synonyms.iter().filter(|(verb, _)| verb == stem);
        let mut forms = vec![(stem, 1.0)];
        forms.extend(synonyms.map(|(_, other)| (other.as_str(), SYNONYM)));
        if stem.len() >= MIN_PREFIX {
            let shorter = (MIN_PREFIX..stem.len()).filter_map(|end| stem.get(..end));
            let relatives =
                shorter.filter(|it| self.stems.contains(*it)).chain(beginning_with(stem));
            forms.extend(relatives.take(MAX_RELATIVES).map(|it| (it, RELATIVE)));
        }
        if let Some(initial) =
            stem.get(..1).filter(|_| stem.len() > MIN_PREFIX && !self.stems.contains(stem))
        {
            let is_near = |it: &&str| {
                it.len().abs_diff(stem.len()) <= 1 && strsim::osa_distance(it, stem) == 1
            };
            forms.extend(
                beginning_with(initial)
                    .filter(is_near)
                    .take(MAX_RELATIVES)
                    .map(|it| (it, MISSPELLING)),
            );
        }
        forms
    }

    fn count(&self, term: &str, counts: &mut Sparse) -> tantivy::Result<()> {
        WEIGHTS.iter().enumerate().try_for_each(|(field, weight)| {
            self.visit(field, term, |number, count| *counts.at(number) += weight * count as f32)
        })
    }

    /// Gives each capability that has the term in a field, and how often it has.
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
enum Wanted {
    Word(String),
    Compound(String),
    Pair(String),
}

/// A positive number for some capabilities, that costs no more to clear than it did to fill.
struct Sparse {
    values: Vec<f32>,
    places: Vec<usize>,
}

impl Sparse {
    fn new(size: usize) -> Self {
        Self { values: vec![0.0; size], places: Vec::new() }
    }

    fn at(&mut self, place: usize) -> &mut f32 {
        if self.values[place] == 0.0 {
            self.places.push(place);
        }
        &mut self.values[place]
    }

    fn drain(&mut self, mut take: impl FnMut(usize, f32)) {
        for place in self.places.drain(..) {
            take(place, std::mem::take(&mut self.values[place]));
        }
    }
}
