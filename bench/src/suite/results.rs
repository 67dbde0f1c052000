//! A folder of results. Each trial is a line of `trials.jsonl`, added as soon as it is graded.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use purser_agent::Usd;
use serde::{Deserialize, Serialize};

use super::condition::Condition;
use super::grading::Grade;
use super::json_lines;
use super::scenario::ScenarioName;
use super::tokens::Tokens;

pub(super) const DEFAULT_FOLDER: &str = "bench-results";
const TRIALS: &str = "trials.jsonl";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Trial {
    #[serde(flatten)]
    pub(super) name: ScenarioName,
    pub(super) seed: u64,
    pub(super) repeat: u32,
    pub(super) condition: Condition,
    pub(super) task: String,
    pub(super) answer: String,
    #[serde(flatten)]
    pub(super) grade: Grade,
    /// `None` for an outside agent, whose turns cannot be observed.
    pub(super) effort: Option<Effort>,
}

impl Trial {
    /// Returns 100 or 0, so that the mean over trials is the pass rate in percent.
    pub(super) fn pass_percent(&self) -> Option<f64> {
        Some(100.0 * f64::from(self.grade.passed))
    }
}

/// The calls, time and tokens that a trial used.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Effort {
    pub(super) calls: u32,
    /// The time spent waiting for Purser's replies.
    pub(super) milliseconds: f64,
    pub(super) tokens: Tokens,
    pub(super) bill: Option<Bill>,
}

/// What the model provider counted and charged for one trial.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Bill {
    pub(super) input_tokens: u64,
    pub(super) cached_tokens: u64,
    pub(super) output_tokens: u64,
    pub(super) nanodollars: Usd,
}

pub(super) type Results = BTreeMap<Condition, Vec<Trial>>;

pub(super) fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
}

pub(super) fn add(folder: &Path, trial: &Trial) -> Result<()> {
    json_lines::append(&folder.join(TRIALS), trial)
}

/// Reads the trials, by condition. A later trial replaces an earlier one with the same scenario,
/// seed and repeat.
pub(super) fn read(folder: &Path) -> Result<Results> {
    let mut results = Results::new();
    for trial in json_lines::read::<Trial>(&folder.join(TRIALS))? {
        let trials = results.entry(trial.condition.clone()).or_default();
        trials.retain(|earlier| {
            (&earlier.name, earlier.seed, earlier.repeat) != (&trial.name, trial.seed, trial.repeat)
        });
        trials.push(trial);
    }
    Ok(results)
}

/// Like [`read`], but fails if there are no results.
pub(super) fn require(folder: &Path) -> Result<Results> {
    let results = read(folder)?;
    ensure!(
        !results.is_empty(),
        "{} has no results; `purser-bench run --out DIR` makes some",
        folder.display()
    );
    Ok(results)
}
