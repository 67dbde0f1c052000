//! `compare`: compares two folders of results, pairing their trials by scenario.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;

use super::condition::Condition;
use super::results::{self, Trial};
use super::statistics::{Pairs, RESAMPLES};
use crate::table;

type Measure = fn(&Trial) -> Option<f64>;

/// The name and decimal places of each measure, and how to read it from a trial.
const MEASURES: [(&str, usize, Measure); 8] = [
    ("Passed, %", 1, Trial::pass_percent),
    ("Gate failures", 2, |trial| Some(trial.grade.gates.total() as f64)),
    ("Approval errors", 2, |trial| Some(trial.grade.approval_errors as f64)),
    ("Trajectory, %", 1, |trial| Some(100.0 * trial.grade.trajectory)),
    ("Calls", 2, |trial| Some(trial.effort?.calls.into())),
    ("Input tokens", 0, |trial| Some(trial.effort?.tokens.input as f64)),
    ("Time in calls, ms", 1, |trial| Some(trial.effort?.milliseconds)),
    ("Billed, $", 4, |trial| Some(trial.effort?.bill?.nanodollars.0 as f64 / 1e9)),
];

#[derive(Args)]
pub(crate) struct Compare {
    /// A folder of results
    a: PathBuf,
    /// A second folder. If either has several conditions, those with the same host, surface and catalogue are paired
    b: PathBuf,
}

impl Compare {
    pub(crate) fn run(&self, as_json: bool) -> Result<()> {
        let all_a = results::require(&self.a)?;
        let all_b = results::require(&self.b)?;
        let is_match = |a: &Condition, b: &Condition| {
            all_a.len() + all_b.len() == 2
                || (a.host, a.surface, a.capabilities, a.scale)
                    == (b.host, b.surface, b.capabilities, b.scale)
        };
        let mut shown = Vec::new();
        let mut comparisons = Vec::new();
        for (a, of_a) in &all_a {
            let matches = Vec::from_iter(
                all_b.iter().filter(|(b, _)| a.scenarios == b.scenarios && is_match(a, b)),
            );
            // If both folders have the same driver, compare only those trials.
            let has_same_driver = matches.iter().any(|(b, _)| b.driver == a.driver);
            for (b, of_b) in
                matches.into_iter().filter(|(b, _)| !has_same_driver || b.driver == a.driver)
            {
                let measured = MEASURES.iter().filter_map(|(name, places, measure)| {
                    Some((name, *places, Pairs::new([of_a, of_b], measure)?))
                });
                let measured = Vec::from_iter(measured.map(|(name, places, pairs)| {
                    (name, places, pairs.estimate(|[a, b]| b - a), pairs)
                }));
                let Some((pairs, families)) = measured.first().map(|(.., pairs)| pairs.counts())
                else {
                    continue;
                };
                let names = BTreeSet::from_iter(a.components.keys().chain(b.components.keys()));
                let swapped = Vec::from_iter(
                    names
                        .into_iter()
                        .filter(|name| a.components.get(*name) != b.components.get(*name))
                        .cloned(),
                );

                let rows = measured.iter().map(|(name, places, difference, pairs)| {
                    let [a, b] = pairs.means().map(|mean| format!("{mean:.places$}"));
                    [name.to_string(), a, b, difference.show(|bound| format!("{bound:+.places$}"))]
                });
                let table =
                    table::markdown(["A task's mean", "A", "B", "B - A (95% interval)"], rows);
                let differing = if swapped.is_empty() { "none".into() } else { swapped.join(", ") };
                shown.push(format!(
                    "A: {a}\nB: {b}\nComponents that differ: {differing}. {pairs} pairs in {families} families, {RESAMPLES} resamples.\n\n{table}"
                ));
                let measures = measured.iter().map(|(name, _, difference, pairs)| {
                    json!({"measure": name, "a": pairs.means()[0], "b": pairs.means()[1], "difference": difference})
                });
                comparisons.push(json!({"a": a, "b": b, "components_that_differ": swapped, "pairs": pairs, "families": families, "measures": Vec::from_iter(measures)}));
            }
        }
        ensure!(
            !shown.is_empty(),
            "the two folders have no scenario in common on one seed, host, surface and catalogue"
        );
        table::print(&json!({"comparisons": comparisons}), &shown.join("\n\n"), as_json);
        Ok(())
    }
}
