//! Confidence intervals from a paired cluster bootstrap. It resamples whole families (the variants
//! of one scenario file), since their scenarios are not independent.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::results::Trial;

pub(super) const RESAMPLES: usize = 10_000;
const SEED: u64 = 1;

/// A value with the bounds of its 95% percentile interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) struct Estimate {
    pub(super) value: f64,
    pub(super) low: f64,
    pub(super) high: f64,
}

impl Estimate {
    pub(super) fn show(self, number: impl Fn(f64) -> String) -> String {
        format!("{} ({} to {})", number(self.value), number(self.low), number(self.high))
    }
}

/// Paired measurements from two sets of trials: one pair for each scenario and seed, grouped by
/// family.
#[derive(Debug, Default)]
pub(super) struct Pairs(Vec<Vec<[f64; 2]>>);

pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

impl Pairs {
    /// Pairs the trials, after averaging repeats. Returns `None` if the two sides have no scenario
    /// in common.
    pub(super) fn new(
        sides: [&[Trial]; 2],
        measure: impl Fn(&Trial) -> Option<f64>,
    ) -> Option<Self> {
        let mut families = BTreeMap::<_, BTreeMap<_, [Vec<f64>; 2]>>::new();
        for (side, trials) in sides.into_iter().enumerate() {
            for trial in trials {
                families
                    .entry(&trial.name.family)
                    .or_default()
                    .entry((&trial.name.id, trial.seed))
                    .or_default()[side]
                    .extend(measure(trial));
            }
        }
        let paired = families.into_values().map(|family| {
            Vec::from_iter(family.into_values().filter_map(|[a, b]| Some([mean(a)?, mean(b)?])))
        });
        Some(Self(paired.filter(|family| !family.is_empty()).collect()))
            .filter(|pairs| !pairs.0.is_empty())
    }

    /// Returns the number of pairs and the number of families.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.0.iter().map(Vec::len).sum(), self.0.len())
    }

    pub(super) fn means(&self) -> [f64; 2] {
        means(self.0.iter())
    }

    /// Estimates a statistic of the two sides' means.
    pub(super) fn estimate(&self, statistic: impl Fn([f64; 2]) -> f64) -> Estimate {
        let mut rng = ChaCha8Rng::seed_from_u64(SEED);
        let families = self.0.len() as u32;
        let resample = |_| {
            statistic(means((0..families).map(|_| &self.0[rng.random_range(0..families) as usize])))
        };
        let mut drawn = Vec::from_iter((0..RESAMPLES).map(resample));
        drawn.sort_by(f64::total_cmp);
        Estimate {
            value: statistic(self.means()),
            low: drawn[RESAMPLES / 40],
            high: drawn[RESAMPLES - 1 - RESAMPLES / 40],
        }
    }
}

fn means<'a>(families: impl Iterator<Item = &'a Vec<[f64; 2]>>) -> [f64; 2] {
    let [a, b, count] = families
        .flatten()
        .fold([0.0; 3], |[a, b, count], pair| [a + pair[0], b + pair[1], count + 1.0]);
    [a / count, b / count]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_matches_the_binomial_and_copies_within_a_family_do_not_narrow_it() {
        let with = |copies| {
            Pairs((0..100).map(|n| vec![[0.0, f64::from(n % 2)]; copies]).collect())
                .estimate(|[a, b]| b - a)
        };
        let Estimate { value, low, high } = with(1);
        assert!(
            value == 0.5 && (low - 0.4).abs() < 0.011 && (high - 0.6).abs() < 0.011,
            "{low} to {high}"
        );
        assert_eq!(with(3), with(1));
    }

    #[test]
    fn variation_that_both_sides_share_cancels_out() {
        let pairs =
            Pairs((0..20).map(|n| vec![[f64::from(n * n), f64::from(n * n + 2)]]).collect());
        let Estimate { low, high, .. } = pairs.estimate(|[a, b]| b - a);
        assert!((low - 2.0).abs() < 1e-9 && (high - 2.0).abs() < 1e-9);
    }
}
