//! Reads what a torture run needs from the export of the journal (Purser's event log). A job is a numbered
//! write. A run is a single write, a script, or one call of a script.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use purser_core::RunId;
use serde_json::Value;

use super::approvals::ROW_LEFT_OUT;
use super::job;

#[derive(Default)]
pub(super) struct Journal {
    /// The job of each run that is a write.
    job_of: BTreeMap<String, usize>,
    /// The runs that wait for an operator to say whether their write happened, with their jobs.
    pub(super) uncertain: BTreeMap<String, usize>,
    /// The writes that count against a budget of calls, with their jobs.
    pub(super) charged: BTreeMap<String, usize>,
    pub(super) ended_at: BTreeMap<String, jiff::Timestamp>,
    pub(super) unfinished: BTreeSet<String>,
    /// The job of each attempt whose sender never reported its outcome.
    pub(super) lost_attempts: Vec<usize>,
    /// For each approval request that has the row which the approver leaves out, the job of that row.
    to_leave_out: BTreeMap<String, usize>,
    /// Those jobs whose requests have been decided.
    pub(super) left_out: BTreeSet<usize>,
    /// How many scripts did not return.
    pub(super) stopped_scripts: usize,
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

impl Journal {
    pub(super) fn parse(export: &str) -> Result<Self> {
        let mut journal = Self::default();
        for line in export.lines() {
            let record: Value = serde_json::from_str(line)?;
            let run = record["run_id"].as_str().context("a record has no run")?;
            for entry in items(&record["entries"]) {
                let at = entry["at"].as_str().context("an entry has no time")?.parse()?;
                items(&entry["events"]).for_each(|event| journal.add(run, event, at));
            }
        }
        Ok(journal)
    }

    fn job_of_row(&self, script: &str, row: &Value) -> Option<usize> {
        let call = script.parse::<RunId>().ok()?.call(row["call"].as_u64()?.try_into().ok()?);
        self.job_of.get(call.as_str()).copied()
    }

    fn add(&mut self, run: &str, event: &Value, at: jiff::Timestamp) {
        let job = self.job_of.get(run).copied();
        let with_run = |job: usize| (run.to_owned(), job);
        match event["event"].as_str().unwrap_or_default() {
            // A plan that is refused whole has a `flaw`, and no further event.
            "started" if event["flaw"].is_null() => {
                self.unfinished.insert(run.to_owned());
                self.job_of.extend(job::number_in(&event["plan"][0]["args"]).map(with_run));
            }
            "intent_recorded" | "duplicated" => self.charged.extend(job.map(with_run)),
            "lost" => self.lost_attempts.extend(job),
            "became_uncertain" => self.uncertain.extend(job.map(with_run)),
            "batch" if event["kind"] == "requested" => {
                let job = self.job_of_row(run, &event["rows"][ROW_LEFT_OUT - 1]);
                self.to_leave_out.extend(job.map(|job| (event["id"].to_string(), job)));
            }
            "batch" if event["kind"] == "decided" => {
                self.left_out.extend(self.to_leave_out.get(&event["id"].to_string()));
            }
            "script" if event["conclusion"]["failed"].is_object() => self.stopped_scripts += 1,
            "ended" => {
                self.uncertain.remove(run);
                self.unfinished.remove(run);
                self.ended_at.entry(run.to_owned()).or_insert(at);
            }
            _ => {}
        }
    }
}
