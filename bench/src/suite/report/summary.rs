//! Totals and means over a set of trials (each is one scenario, played once).

use std::collections::BTreeMap;

use serde::Serialize;

use crate::rounds::median;
use crate::suite::condition::Condition;
use crate::suite::grading::Gates;
use crate::suite::results::{Effort, Trial};
use crate::suite::statistics::mean;
use crate::table::{self, integer};

#[derive(Debug, Serialize)]
pub(in crate::suite) struct Summary<'a> {
    pub(super) condition: &'a Condition,
    pub(super) trials: usize,
    pub(super) passed: usize,
    pub(super) gates: BTreeMap<String, usize>,
    approval_errors: usize,
    /// This field and those below are means per trial, except for `median_ms`.
    trajectory: f64,
    extra_steps: f64,
    pub(super) calls: Option<f64>,
    pub(super) turns: Option<f64>,
    pub(super) tool_list_tokens: Option<f64>,
    /// The part of the input that is the tool list, over all turns.
    pub(super) repeated_tokens: Option<f64>,
    pub(super) input_tokens: Option<f64>,
    pub(super) output_tokens: Option<f64>,
    pub(super) billed_input_tokens: Option<f64>,
    pub(super) billed_dollars: Option<f64>,
    median_ms: Option<f64>,
}

pub(super) const GATES: [&str; 4] = Gates::NAMES;
pub(super) const COLUMNS: [&str; 8] = [
    "Passed",
    "Gate failures",
    "Approval errors",
    "Trajectory",
    "Extra steps",
    "Calls",
    "Input tokens",
    "Median ms",
];

impl<'a> Summary<'a> {
    pub(in crate::suite) fn new<'b>(
        condition: &'a Condition,
        trials: impl IntoIterator<Item = &'b Trial>,
    ) -> Self {
        let trials = Vec::from_iter(trials);
        let efforts = Vec::from_iter(trials.iter().filter_map(|trial| trial.effort));
        let effort = |measure: fn(&Effort) -> Option<u64>| {
            mean(efforts.iter().filter_map(measure).map(|value| value as f64))
        };
        let gates = GATES.iter().enumerate().map(|(at, name)| {
            (name.to_string(), trials.iter().map(|trial| trial.grade.gates.named()[at].1).sum())
        });
        Self {
            condition,
            trials: trials.len(),
            passed: trials.iter().filter(|trial| trial.grade.passed).count(),
            gates: gates.collect(),
            approval_errors: trials.iter().map(|trial| trial.grade.approval_errors).sum(),
            trajectory: mean(trials.iter().map(|trial| trial.grade.trajectory)).unwrap_or(0.0),
            extra_steps: mean(trials.iter().map(|trial| trial.grade.extra_steps as f64))
                .unwrap_or(0.0),
            calls: effort(|effort| Some(effort.calls.into())),
            turns: effort(|effort| Some(effort.tokens.turns)),
            tool_list_tokens: effort(|effort| Some(effort.tokens.tool_list)),
            repeated_tokens: effort(|effort| Some(effort.tokens.tool_list * effort.tokens.turns)),
            input_tokens: effort(|effort| Some(effort.tokens.input)),
            output_tokens: effort(|effort| Some(effort.tokens.output)),
            billed_input_tokens: effort(|effort| Some(effort.bill?.input_tokens)),
            billed_dollars: effort(|effort| Some(effort.bill?.nanodollars.0))
                .map(|nanodollars| nanodollars / 1e9),
            median_ms: (!efforts.is_empty())
                .then(|| median(&Vec::from_iter(efforts.iter().map(|effort| effort.milliseconds)))),
        }
    }

    pub(super) fn passes(&self) -> String {
        format!("{} of {}", self.passed, self.trials)
    }

    /// Returns the cells of a table row, in the order of [`COLUMNS`].
    pub(super) fn cells(&self) -> [String; 8] {
        [
            self.passes(),
            self.gates.values().sum::<usize>().to_string(),
            self.approval_errors.to_string(),
            format!("{:.0}%", self.trajectory * 100.0),
            format!("{:.2}", self.extra_steps),
            self.calls.map(|calls| format!("{calls:.2}")).unwrap_or_default(),
            self.input_tokens.map(integer).unwrap_or_default(),
            self.median_ms.map(integer).unwrap_or_default(),
        ]
    }
}

pub(in crate::suite) fn by_category(condition: &Condition, trials: &[Trial]) -> String {
    let mut categories = BTreeMap::<&str, Vec<_>>::new();
    trials.iter().for_each(|trial| categories.entry(&trial.name.category).or_default().push(trial));
    let rows = categories.into_iter().chain([("all", trials.iter().collect())]);
    let rows = rows.map(|(name, trials)| {
        [&[name.to_owned()][..], &Summary::new(condition, trials).cells()].concat()
    });
    format!("{condition}\n\n{}", table::markdown([&["Category"][..], &COLUMNS].concat(), rows))
}
