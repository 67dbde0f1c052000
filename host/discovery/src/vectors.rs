//! Search by meaning: a vector for each capability, and its likeness to a query's.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::FairMutex;
use purser_core::Digest;
use purser_core::catalog::Capability;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::cache::{Cache, Vector};
use crate::model::{Model, ModelError};
use crate::words::spaced;
use crate::{Index, Query};

const BATCH: usize = 8;
const MAX_KEYWORDS: usize = 32;
/// A name's own vector counts for this much beside that of the whole text, in which it would be lost.
const WEIGHT_OF_NAME: f32 = 0.3;

/// A model, and the vectors that it has made.
pub struct Embedder {
    model: Model,
    /// Held for one batch, so that catalogues take turns and none makes a vector twice.
    cache: FairMutex<Cache>,
    /// Each has half the cores at most, so that calls go on meanwhile.
    for_capabilities: ThreadPool,
    for_queries: ThreadPool,
}

/// Those of one index, in its order.
pub struct Vectors {
    embedder: Arc<Embedder>,
    all: Vec<Vector>,
    keywords: Vec<Keyword>,
}

/// One vector would blur a list of keywords. So a capability also counts as its own vector plus
/// that of any one keyword, if that is more like the query.
struct Keyword {
    vector: Vector,
    /// Each capability that has it, with the length of that sum.
    holders: Vec<(usize, f32)>,
}

/// For each part of a query, its cosine with each capability.
pub struct Likeness(pub(crate) Vec<Vec<f32>>);

impl Embedder {
    /// Loads the model in `folder`. Its vectors are kept in `cache`.
    pub fn load(folder: &Path, cache: &Path) -> Result<Self, ModelError> {
        let model = Model::load(folder)?;
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
        let pool = || {
            let built = ThreadPoolBuilder::new().num_threads(threads).build();
            built.map_err(|why| ModelError::NoThreads(why.to_string()))
        };
        let cache = Cache::open(cache.join(model.digest.to_string()), model.dimensions).into();
        Ok(Self { model, cache, for_capabilities: pool()?, for_queries: pool()? })
    }

    /// Blocks for as long as it takes to make those that are not cached.
    pub fn vectors(self: Arc<Self>, index: &Index) -> Result<Vectors, ModelError> {
        let texts = index.capabilities.iter().flat_map(|capability| texts_of(capability));
        let made = self.embed(texts)?;
        let all: Vec<_> =
            made.as_chunks().0.iter().map(|[whole, name]| blend(whole, name)).collect();

        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (number, capability) in index.capabilities.iter().enumerate() {
            for keyword in capability.declared.keywords.iter().take(MAX_KEYWORDS) {
                holders.entry(keyword).or_default().push(number);
            }
        }
        let made = self.embed(holders.keys().map(|keyword| keyword.to_string()))?;
        let keywords = made.into_iter().zip(holders.into_values()).map(|(vector, holders)| {
            let length = |number: usize| (2.0 + 2.0 * dot(&vector, &all[number])).sqrt();
            Keyword { holders: holders.into_iter().map(|it| (it, length(it))).collect(), vector }
        });
        Ok(Vectors { keywords: keywords.collect(), all, embedder: self })
    }

    /// Removes from disk the vectors that none of these capabilities needs, and those of the models
    /// that have not been used for `unused_for`.
    pub fn collect_garbage(
        &self,
        capabilities: &[Arc<Capability>],
        unused_for: Duration,
    ) -> std::io::Result<()> {
        let mut live = HashSet::new();
        for capability in capabilities {
            let keywords = capability.declared.keywords.iter().take(MAX_KEYWORDS).cloned();
            let texts = texts_of(capability).into_iter().chain(keywords);
            live.extend(texts.map(|text| with_key(&text).0));
        }
        let cache = self.cache.lock();
        cache.compact(live)?;
        cache.remove_other_models(unused_for)
    }

    fn embed(&self, texts: impl Iterator<Item = String>) -> Result<Vec<Vector>, ModelError> {
        let texts: Vec<_> = texts.map(|text| with_key(&text)).collect();
        let mut by_length: Vec<_> = texts.iter().collect();
        by_length.sort_by_key(|(_, text)| text.len());
        let mut unwritten = None;
        for batch in by_length.chunks(BATCH) {
            let mut cache = self.cache.lock();
            let missing = batch.iter().filter(|(key, _)| cache.get(key).is_none());
            let (keys, missing): (Vec<_>, Vec<_>) =
                missing.map(|(key, text)| (*key, text.as_str())).unzip();
            if !keys.is_empty() {
                let made = self.for_capabilities.install(|| self.model.embed(missing))?;
                unwritten = cache.add(keys.into_iter().zip(made)).err().or(unwritten);
            }
        }
        if let Some(error) = unwritten {
            tracing::warn!("search vectors cannot be cached, and will be made again: {error}");
        }
        let cache = self.cache.lock();
        Ok(texts.iter().filter_map(|(key, _)| cache.get(key).cloned()).collect())
    }
}

impl Vectors {
    /// Blocks for some milliseconds a part.
    pub fn likeness(&self, query: &Query) -> Result<Likeness, ModelError> {
        let Embedder { model, for_queries, .. } = &*self.embedder;
        for_queries.install(|| {
            // Apart, or each clause would be padded to the length of the whole.
            let mut parts = model.embed(vec![&query.whole])?;
            parts.extend(model.embed(query.clauses.iter().map(String::as_str).collect())?);
            Ok(Likeness(parts.iter().map(|part| self.cosines(part)).collect()))
        })
    }

    fn cosines(&self, part: &[f32]) -> Vec<f32> {
        let plain: Vec<_> = self.all.iter().map(|it| dot(part, it)).collect();
        let mut best = plain.clone();
        for Keyword { vector, holders } in &self.keywords {
            let cosine = dot(part, vector);
            for &(number, length) in holders {
                best[number] = best[number].max((plain[number] + cosine) / length);
            }
        }
        best
    }
}

/// As much of a text as the model reads, after its key in the cache.
fn with_key(text: &str) -> (Digest, String) {
    let text: String = text.chars().take(2_000).collect();
    (Digest::of_bytes(text.as_bytes()), text)
}

/// All that it says of itself, and its name alone.
fn texts_of(capability: &Capability) -> [String; 2] {
    let declared = &capability.declared;
    let (name, keywords) = (spaced(&declared.name), declared.keywords.join(", "));
    let text = format!("{name}: {} {keywords} {}", declared.summary, declared.description);
    [text.trim_end().to_owned(), name]
}

fn blend(whole: &[f32], name: &[f32]) -> Vector {
    let sum: Vec<_> =
        whole.iter().zip(name).map(|(whole, name)| whole + WEIGHT_OF_NAME * name).collect();
    let length = dot(&sum, &sum).sqrt();
    sum.into_iter().map(|it| it / length).collect()
}

/// In eight lanes, which the compiler may then add at once.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
