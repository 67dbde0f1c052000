//! Semantic search: a vector for each capability (operation), and its cosine similarity to a query.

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
use crate::words::name_as_words;
use crate::{Index, Query};

const BATCH_SIZE: usize = 8;
const MAX_KEYWORDS: usize = 32;
/// The weight of the name's own vector, which is added to that of the whole text because the name
/// would be lost there.
const WEIGHT_OF_NAME: f32 = 0.3;

/// An embedding model, with its cache of vectors.
pub struct Embedder {
    model: Model,
    /// Locked for one batch at a time, so that catalogues take turns and no vector is made twice.
    cache: FairMutex<Cache>,
    /// Each pool has at most half the cores, so that calls are still served meanwhile.
    for_capabilities: ThreadPool,
    for_queries: ThreadPool,
}

/// The vectors of one index's capabilities, in the index's order.
pub struct Vectors {
    embedder: Arc<Embedder>,
    all: Vec<Vector>,
    keywords: Vec<Keyword>,
}

/// One keyword's vector. A single vector would blur a list of keywords, so a capability is also
/// scored by its own vector plus that of any one keyword, if that sum is closer to the query.
struct Keyword {
    vector: Vector,
    /// The index of each capability that has the keyword, with the length of that sum.
    capabilities_with: Vec<(usize, f32)>,
}

/// For each part of a query, its cosine with each capability.
pub struct Similarity(pub(crate) Vec<Vec<f32>>);

impl Embedder {
    /// Loads the model in `folder`. Its vectors are kept in the folder `cache`.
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

    /// Returns the vectors of an index. This blocks while it computes those that are not cached.
    pub fn vectors(self: Arc<Self>, index: &Index) -> Result<Vectors, ModelError> {
        let texts = index.capabilities.iter().flat_map(|capability| texts_of(capability));
        let made = self.embed(texts)?;
        let all: Vec<_> =
            made.as_chunks().0.iter().map(|[whole, name]| blend(whole, name)).collect();

        let mut capabilities_with = BTreeMap::<_, Vec<_>>::new();
        for (number, capability) in index.capabilities.iter().enumerate() {
            for keyword in capability.declared.keywords.iter().take(MAX_KEYWORDS) {
                capabilities_with.entry(keyword).or_default().push(number);
            }
        }
        let made = self.embed(capabilities_with.keys().map(|keyword| keyword.to_string()))?;
        let keywords = made.into_iter().zip(capabilities_with.into_values()).map(
            |(vector, capabilities_with)| {
                let length = |number: usize| (2.0 + 2.0 * dot(&vector, &all[number])).sqrt();
                Keyword {
                    capabilities_with: capabilities_with
                        .into_iter()
                        .map(|number| (number, length(number)))
                        .collect(),
                    vector,
                }
            },
        );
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
        let mut write_error = None;
        for batch in by_length.chunks(BATCH_SIZE) {
            let mut cache = self.cache.lock();
            let missing = batch.iter().filter(|(key, _)| cache.get(key).is_none());
            let (keys, missing): (Vec<_>, Vec<_>) =
                missing.map(|(key, text)| (*key, text.as_str())).unzip();
            if !keys.is_empty() {
                let made = self.for_capabilities.install(|| self.model.embed(missing))?;
                write_error = cache.add(keys.into_iter().zip(made)).err().or(write_error);
            }
        }
        if let Some(error) = write_error {
            tracing::warn!("search vectors cannot be cached, and will be made again: {error}");
        }
        let cache = self.cache.lock();
        Ok(texts.iter().filter_map(|(key, _)| cache.get(key).cloned()).collect())
    }
}

impl Vectors {
    /// Compares a query with every capability. This blocks for some milliseconds per clause.
    pub fn similarity(&self, query: &Query) -> Result<Similarity, ModelError> {
        let Embedder { model, for_queries, .. } = &*self.embedder;
        for_queries.install(|| {
            // The whole is embedded separately, or each clause would be padded to its length.
            let mut parts = model.embed(vec![&query.whole])?;
            parts.extend(model.embed(query.clauses.iter().map(String::as_str).collect())?);
            Ok(Similarity(parts.iter().map(|part| self.cosines(part)).collect()))
        })
    }

    fn cosines(&self, part: &[f32]) -> Vec<f32> {
        let plain: Vec<_> = self.all.iter().map(|vector| dot(part, vector)).collect();
        let mut best = plain.clone();
        for Keyword { vector, capabilities_with } in &self.keywords {
            let cosine = dot(part, vector);
            for &(number, length) in capabilities_with {
                best[number] = best[number].max((plain[number] + cosine) / length);
            }
        }
        best
    }
}

/// Truncates a text to more than the model reads, and returns its cache key with it.
fn with_key(text: &str) -> (Digest, String) {
    let text: String = text.chars().take(2_000).collect();
    (Digest::of_bytes(text.as_bytes()), text)
}

/// The two texts that are embedded for a capability: its whole description, and its name alone.
fn texts_of(capability: &Capability) -> [String; 2] {
    let declared = &capability.declared;
    let name = name_as_words(&declared.name);
    let keywords = declared.keywords.join(", ");
    let text = format!("{name}: {} {keywords} {}", declared.summary, declared.description);
    [text.trim_end().to_owned(), name]
}

fn blend(whole: &[f32], name: &[f32]) -> Vector {
    let sum: Vec<_> =
        whole.iter().zip(name).map(|(whole, name)| whole + WEIGHT_OF_NAME * name).collect();
    let length = dot(&sum, &sum).sqrt();
    sum.into_iter().map(|x| x / length).collect()
}

/// The dot product, summed in eight lanes so that the compiler can use SIMD.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a, a_rest) = a.as_chunks::<8>();
    let (b, b_rest) = b.as_chunks::<8>();
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
