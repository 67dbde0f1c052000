//! Combines the scores of a query's parts (its whole text and each clause) into one ranking.
//!
//! The scores of each part are scaled so that its best match has 1, and a capability (an operation)
//! is scored by the part it fits best. So even a short clause has a match near the top.

use std::collections::HashMap;

use crate::Similarity;

/// The share of a score that comes from the best-fitting part. The rest comes from the whole query.
const SHARE_OF_BEST_PART: f32 = 0.7;
/// The exponent that discounts a part whose best match is weak, such as a sentence of background.
const WEAK_PART_EXPONENT: f32 = 0.25;
/// In hybrid search, a part's best lexical match contributes 0.5 if it has this BM25 score.
const LEXICAL_MIDPOINT: f32 = 45.0;
/// The exponent of lexical scores. Above 1, it favours the best matches over those that share a
/// word or two.
const LEXICAL_EXPONENT: f32 = 1.5;
const WEIGHT_OF_COSINE: f32 = 0.8;
/// Any two texts have some similarity. If every cosine is below this and no word matches, the
/// search finds nothing.
const MIN_COSINE: f32 = 0.25;

/// A capability's score is multiplied by this for each better match of the same family.
const FAMILY_PENALTY: f32 = 0.8;
/// How many matches are re-ranked for diversity: twice the longest list of results.
const CANDIDATES: usize = 40;

fn highest(scores: &[f32]) -> f32 {
    scores.iter().fold(0.0, |max, score| if *score > max { *score } else { max })
}

/// Returns each capability's combined score, and each clause's two best matches. A capability that
/// the caller may not use scores 0, and does not affect the scaling.
pub(crate) fn combine(
    mut parts: Vec<Vec<f32>>,
    similarity: Option<&Similarity>,
    is_allowed: &[bool],
) -> (Vec<f32>, Vec<Vec<usize>>) {
    let hide = |part: &mut [f32]| {
        for (score, is_allowed) in part.iter_mut().zip(is_allowed) {
            *score = if *is_allowed { *score } else { 0.0 };
        }
    };
    parts.iter_mut().for_each(|part| hide(part));
    let has_match = |Similarity(cosines): &&Similarity| {
        let is_near = |(cosine, is_allowed): (&f32, &bool)| *is_allowed && *cosine >= MIN_COSINE;
        highest(&parts[0]) > 0.0
            || cosines.iter().any(|part| part.iter().zip(is_allowed).any(is_near))
    };
    if let Some(Similarity(cosines)) = similarity.filter(has_match) {
        for (part, cosines) in parts.iter_mut().zip(cosines) {
            let top = highest(part).max(f32::EPSILON);
            for (score, cosine) in part.iter_mut().zip(cosines) {
                let lexical =
                    (*score / top).powf(LEXICAL_EXPONENT) * top / (top + LEXICAL_MIDPOINT);
                *score = lexical + WEIGHT_OF_COSINE * cosine.max(0.0);
            }
            hide(part);
        }
    }

    let top_of_whole = highest(&parts[0]).max(f32::EPSILON);
    let mut combined = vec![0.0_f32; is_allowed.len()];
    for part in &parts {
        let top = highest(part).max(f32::EPSILON);
        let scale =
            SHARE_OF_BEST_PART * (top / top_of_whole).min(1.0).powf(WEAK_PART_EXPONENT) / top;
        for (best, score) in combined.iter_mut().zip(part) {
            *best = best.max(score * scale);
        }
    }
    for (score, whole) in combined.iter_mut().zip(&parts[0]) {
        *score += (1.0 - SHARE_OF_BEST_PART) * whole / top_of_whole;
    }
    (combined, parts[1..].iter().map(|clause| best(clause, 2)).collect())
}

/// Returns the best matches, with a penalty on those of one family, so that a noun does not fill
/// the list with every action on it. `shed.door.lock` and `shed.door.paint` are of one family.
pub(crate) fn diversify<'a>(
    scores: &[f32],
    best_by_clause: &[Vec<usize>],
    limit: usize,
    name: impl Fn(usize) -> &'a str,
) -> Vec<usize> {
    let mut factors = HashMap::new();
    let penalise = |number: usize| {
        let family = name(number).rsplit_once('.').map(|(family, _)| family);
        let factor = factors
            .entry(family.filter(|family| family.contains('.')).unwrap_or(name(number)))
            .or_insert(1.0);
        let leads = best_by_clause.iter().any(|best| best.first() == Some(&number));
        let score = scores[number] * if leads { 1.0 } else { *factor };
        *factor *= FAMILY_PENALTY;
        (score, number)
    };
    let mut found: Vec<_> = best(scores, CANDIDATES.max(limit)).into_iter().map(penalise).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().take(limit).map(|(_, number)| number).collect()
}

/// The indexes of the highest scores above 0, best first. A tie goes to the earlier index.
fn best(scores: &[f32], limit: usize) -> Vec<usize> {
    let mut best = Vec::<usize>::new();
    let mut threshold = 0.0;
    for (number, score) in scores.iter().enumerate() {
        if *score > threshold {
            best.insert(best.partition_point(|other| scores[*other] >= *score), number);
            best.truncate(limit);
            threshold =
                best.last().filter(|_| best.len() == limit).map_or(0.0, |last| scores[*last]);
        }
    }
    best
}
