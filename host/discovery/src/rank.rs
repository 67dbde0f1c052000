//! From the scores of a query's parts to one order.
//!
//! Each part's scores are scaled so that its best has 1, and a capability counts by the part that it
//! fits best. So every clause of a request has a match near the top, however few its words.

use std::collections::HashMap;

use crate::Likeness;

/// The rest of a score is the whole query's.
const SHARE_OF_BEST_PART: f32 = 0.7;
/// How far a part counts for less when even its best match is weak, as in a sentence of background.
const DOUBT: f32 = 0.25;
/// Beside a cosine, a part's best lexical match counts for a half if it has this score.
const HALF_SURE: f32 = 45.0;
/// Above 1, it favours the best lexical matches over those that share a word or two.
const SHARPNESS: f32 = 1.5;
const WEIGHT_OF_COSINE: f32 = 0.8;
/// Everything is somewhat like something. Below this, and with no word in common, nothing matches.
const MIN_COSINE: f32 = 0.25;

/// What a capability keeps of its score for each better one of its family.
const SIBLING: f32 = 0.8;
/// Twice the longest list.
const CANDIDATES: usize = 40;

fn highest(scores: &[f32]) -> f32 {
    scores.iter().fold(0.0, |most, score| if *score > most { *score } else { most })
}

/// Also gives each clause's two best matches. What the caller may not use has 0, and sets no scale.
pub(crate) fn combine(
    mut parts: Vec<Vec<f32>>,
    likeness: Option<&Likeness>,
    is_allowed: &[bool],
) -> (Vec<f32>, Vec<Vec<usize>>) {
    let hide = |part: &mut [f32]| {
        for (score, is_allowed) in part.iter_mut().zip(is_allowed) {
            *score = if *is_allowed { *score } else { 0.0 };
        }
    };
    parts.iter_mut().for_each(|part| hide(part));
    let is_telling = |Likeness(cosines): &&Likeness| {
        let is_near = |(cosine, is_allowed): (&f32, &bool)| *is_allowed && *cosine >= MIN_COSINE;
        highest(&parts[0]) > 0.0
            || cosines.iter().any(|part| part.iter().zip(is_allowed).any(is_near))
    };
    if let Some(Likeness(cosines)) = likeness.filter(is_telling) {
        for (part, cosines) in parts.iter_mut().zip(cosines) {
            let top = highest(part).max(f32::EPSILON);
            for (score, cosine) in part.iter_mut().zip(cosines) {
                let lexical = (*score / top).powf(SHARPNESS) * top / (top + HALF_SURE);
                *score = lexical + WEIGHT_OF_COSINE * cosine.max(0.0);
            }
            hide(part);
        }
    }

    let top_of_whole = highest(&parts[0]).max(f32::EPSILON);
    let mut combined = vec![0.0_f32; is_allowed.len()];
    for part in &parts {
        let top = highest(part).max(f32::EPSILON);
        let scale = SHARE_OF_BEST_PART * (top / top_of_whole).min(1.0).powf(DOUBT) / top;
        for (best, score) in combined.iter_mut().zip(part) {
            *best = best.max(score * scale);
        }
    }
    for (score, whole) in combined.iter_mut().zip(&parts[0]) {
        *score += (1.0 - SHARE_OF_BEST_PART) * whole / top_of_whole;
    }
    (combined, parts[1..].iter().map(|clause| best(clause, 2)).collect())
}

/// The best matches, where a word that names a thing does not fill the list with all that can be done
/// to it. `shed.door.lock` and `shed.door.paint` are of one family.
pub(crate) fn varied<'a>(
    scores: &[f32],
    of_clauses: &[Vec<usize>],
    limit: usize,
    name: impl Fn(usize) -> &'a str,
) -> Vec<usize> {
    let mut worths = HashMap::new();
    let damp = |number: usize| {
        let family = name(number).rsplit_once('.').map(|(family, _)| family);
        let worth = worths
            .entry(family.filter(|it| it.contains('.')).unwrap_or(name(number)))
            .or_insert(1.0);
        let leads = of_clauses.iter().any(|best| best.first() == Some(&number));
        let score = scores[number] * if leads { 1.0 } else { *worth };
        *worth *= SIBLING;
        (score, number)
    };
    let mut found: Vec<_> = best(scores, CANDIDATES.max(limit)).into_iter().map(damp).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().take(limit).map(|(_, number)| number).collect()
}

/// The places of the highest scores above 0, best first, and of equal ones the earliest.
fn best(scores: &[f32], limit: usize) -> Vec<usize> {
    let (mut best, mut least) = (Vec::<usize>::new(), 0.0);
    for (number, score) in scores.iter().enumerate() {
        if *score > least {
            best.insert(best.partition_point(|other| scores[*other] >= *score), number);
            best.truncate(limit);
            least = best.last().filter(|_| best.len() == limit).map_or(0.0, |last| scores[*last]);
        }
    }
    best
}
