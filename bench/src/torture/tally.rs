//! Counts how often each write of a torture run took effect, and checks that against the journal
//! (Purser's event log) and what the clients were told.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use purser_harness::{Home, until};
use serde::Serialize;
use serde_json::Value;

use super::clients::Replies;
use super::job::{self, Jobs};
use crate::homes::{ADMIN, list_runs};

#[derive(Debug, Default, Serialize)]
pub(super) struct Report {
    writes: usize,
    effects: usize,
    /// Attempts whose sender was killed or frozen before it could report.
    attempts_lost: usize,
    /// Writes whose outcome Purser reported as uncertain.
    pub(super) uncertain: usize,
    uncertain_that_happened: usize,
    duplicates: usize,
    acknowledged_writes_lost: usize,
    runs_stuck: usize,
    pub(super) keyed_writes_uncertain: usize,
    /// Writes that a budget or a running total denied.
    denied: usize,
    /// Budgets and running totals that were exceeded.
    budget_overruns: usize,
}

impl Report {
    pub(super) fn violations(&self) -> usize {
        self.duplicates + self.acknowledged_writes_lost + self.runs_stuck + self.budget_overruns
    }
}

/// Settles each uncertain step (tells Purser whether it really happened, as an operator would), and
/// counts the results.
pub(super) fn settle_uncertain_and_tally(
    home: &Home,
    jobs: &dyn Jobs,
    replies: &BTreeMap<usize, Replies>,
) -> Result<Report> {
    let operator = home.token(ADMIN, "operator")?;
    let purser = |args: &[&str]| home.run(Some(&operator), args)?.success();
    let count = |statuses: &[&str]| {
        let counts = statuses
            .iter()
            .map(|status| Ok(list_runs(home, &operator, &["--status", status])?.len()));
        counts.sum::<Result<usize>>()
    };
    // A timeout is not an error here, because the remaining runs are counted as stuck.
    let wait_until_idle = || {
        until("no run is in progress", || Ok((count(&["pending", "running"])? == 0).then_some(())))
            .ok()
    };
    wait_until_idle();

    // Count before settling. Settling releases waiting duplicates, which could hide a lost write.
    let effects = jobs.effects()?;
    let mut report = Report {
        writes: replies.len(),
        denied: replies.values().filter(|reply| reply.was_denied).count(),
        ..Report::default()
    };

    let mut job_of = BTreeMap::new();
    let mut uncertain = BTreeSet::new();
    let mut charged = BTreeSet::new();
    let mut ended = BTreeMap::new();
    for line in purser(&["audit", "export"])?.lines() {
        let record: Value = serde_json::from_str(line)?;
        let run = record["run_id"].as_str().context("a record has no run")?;
        let entries = record["entries"].as_array().into_iter().flatten();
        let events = entries.flat_map(|entry| {
            entry["events"].as_array().into_iter().flatten().map(move |event| (entry, event))
        });
        for (entry, event) in events {
            match event["event"].as_str() {
                Some("started") => {
                    _ = job_of.insert(run.to_owned(), job::number_in(&event["plan"][0]["args"])?)
                }
                Some("intent_recorded" | "duplicated") => _ = charged.insert(run.to_owned()),
                Some("ended") => {
                    uncertain.remove(run);
                    let at: jiff::Timestamp = entry["at"].as_str().unwrap_or_default().parse()?;
                    ended.entry(run.to_owned()).or_insert(at);
                }
                Some("lost") => report.attempts_lost += 1,
                Some("became_uncertain") => _ = uncertain.insert(run.to_owned()),
                _ => {}
            }
        }
    }
    // If the journal lost an outcome and recovered it, its record is later than the client's reply.
    let is_durable =
        |(run, replied_at): &(String, _)| ended.get(run).is_some_and(|at| at <= replied_at);
    let is_lost = |(job, reply): &(&usize, &Replies)| {
        reply.was_acknowledged && !(effects.contains_key(job) && reply.done.iter().all(is_durable))
    };
    report.acknowledged_writes_lost = replies.iter().filter(is_lost).count();
    for run in &uncertain {
        let job = job_of[run];
        let has_happened = effects.contains_key(&job);
        report.uncertain += 1;
        report.uncertain_that_happened += usize::from(has_happened);
        report.keyed_writes_uncertain += usize::from(jobs.is_keyed(job));
        purser(&[
            "runs",
            "settle",
            run,
            "1",
            if has_happened { "--happened" } else { "--did-not-happen" },
        ])?;
    }
    wait_until_idle();

    let effects = jobs.effects()?;
    report.effects = effects.values().sum();
    report.duplicates = report.effects - effects.len();
    report.budget_overruns =
        jobs.overruns(&Vec::from_iter(charged.iter().map(|run| job_of[run])), &effects);
    report.runs_stuck = count(&["pending", "running", "awaiting_approval", "uncertain"])?;
    Ok(report)
}
