//! Counts how often each write of a torture run took effect, and checks that against the journal
//! (Purser's event log) and what the clients were told.

use std::collections::BTreeMap;

use anyhow::Result;
use purser_harness::{Home, until};
use serde::Serialize;

use super::clients::Replies;
use super::job::Jobs;
use super::journal::Journal;
use super::submission::is_in_script;
use crate::homes::{ADMIN, list_runs};

#[derive(Debug, Default, Serialize)]
pub(super) struct Report {
    writes: usize,
    effects: usize,
    effects_of_scripts: usize,
    /// Attempts whose sender was killed or frozen before it could report.
    attempts_lost: usize,
    attempts_lost_in_scripts: usize,
    /// Writes that the approver declined, while approving the others of their scripts.
    writes_left_out: usize,
    /// Writes whose outcome Purser reported as uncertain.
    pub(super) uncertain: usize,
    uncertain_that_happened: usize,
    duplicates: usize,
    acknowledged_writes_lost: usize,
    /// Effects of writes that the approver left out.
    declined_writes_made: usize,
    /// Scripts that Purser stopped before they had returned.
    scripts_stopped: usize,
    /// Runs that never ended. A script and each of its calls are one run each.
    runs_stuck: usize,
    pub(super) keyed_writes_uncertain: usize,
    /// Writes that a budget or a running total denied.
    denied: usize,
    /// Budgets and running totals that were exceeded.
    budget_overruns: usize,
}

impl Report {
    pub(super) fn violations(&self) -> usize {
        self.duplicates
            + self.acknowledged_writes_lost
            + self.declined_writes_made
            + self.scripts_stopped
            + self.runs_stuck
            + self.budget_overruns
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
    let wait_until_none_is = |statuses: &[&str]| {
        until("no run is in progress", || Ok((count(statuses)? == 0).then_some(()))).ok()
    };
    wait_until_none_is(&["pending", "running"]);

    // Count before settling. Settling releases waiting duplicates, which could hide a lost write.
    let effects = jobs.effects()?;
    let journal = Journal::parse(&purser(&["audit", "export"])?)?;
    let mut report = Report {
        writes: replies.len(),
        denied: replies.values().filter(|reply| reply.was_denied).count(),
        attempts_lost: journal.lost_attempts.len(),
        attempts_lost_in_scripts: journal
            .lost_attempts
            .iter()
            .filter(|job| is_in_script(**job))
            .count(),
        writes_left_out: journal.left_out.len(),
        ..Report::default()
    };

    // If the journal lost an outcome and recovered it, its record is later than the client's reply.
    let is_durable = |(run, replied_at): &(String, _)| {
        journal.ended_at.get(run).is_some_and(|at| at <= replied_at)
    };
    let is_lost = |(job, reply): &(&usize, &Replies)| {
        reply.was_acknowledged && !(effects.contains_key(job) && reply.done.iter().all(is_durable))
    };
    report.acknowledged_writes_lost = replies.iter().filter(is_lost).count();
    for (run, &job) in &journal.uncertain {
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
    wait_until_none_is(&["pending", "running", "uncertain"]);

    let effects = jobs.effects()?;
    report.effects = effects.values().sum();
    report.duplicates = report.effects - effects.len();
    report.effects_of_scripts = effects.keys().filter(|job| is_in_script(**job)).count();
    report.declined_writes_made =
        effects.keys().filter(|job| journal.left_out.contains(*job)).count();
    report.budget_overruns =
        jobs.overruns(&Vec::from_iter(journal.charged.into_values()), &effects);
    // Listings leave out a script's calls, so the runs that are stuck are found in the journal.
    let settled = Journal::parse(&purser(&["audit", "export"])?)?;
    report.scripts_stopped = settled.stopped_scripts;
    report.runs_stuck = settled.unfinished.len();
    Ok(report)
}
