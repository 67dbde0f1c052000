//! `purser policy diff`: prints the recorded steps that a draft policy would decide differently.

use std::time::Duration;

use anyhow::Result;
use purser_core::RunId;
use purser_core::text::pluralised;
use purser_engine::replay::{ChangedSteps, NotReplayed, PolicyDiff};
use purser_host::policy_tools::{Draft, PolicyTools};
use serde_json::json;

use super::{check_draft, cite};
use crate::context::Context;
use crate::output;

/// The text names this many runs of a group, and this many steps that were not replayed. JSON has them all.
const MAX_SHOWN: usize = 10;

pub(super) async fn run(context: &Context, draft: &Draft, since: Duration) -> Result<()> {
    let tools = PolicyTools::open(&context.home).await?;
    let checked = check_draft(&tools, draft)?;
    let placement = json!(checked.placement);
    let diff = tools.diff(checked.into_complete_policy()?, since).await?;
    if !context.json {
        return show(&diff);
    }
    let mut report = json!(diff);
    report["draft"] = placement;
    output::json(&report)
}

fn show(diff: &PolicyDiff) -> Result<()> {
    let mut changed = 0;
    for (heading, groups) in [
        ("Newly denied", &diff.newly_denied),
        ("Newly asked", &diff.newly_asked),
        ("Newly allowed", &diff.newly_allowed),
    ] {
        let count: usize = groups.iter().map(|group| group.count).sum();
        changed += count;
        let heading = format!("{heading}: {}", pluralised(count, "step"));
        let lines = groups.iter().flat_map(group_lines).collect();
        output::section(&heading, lines).try_for_each(output::line)?;
    }
    let skipped = &diff.not_replayed;
    let lines = skipped.iter().take(MAX_SHOWN).map(skipped_line).chain(remainder(skipped.len()));
    let heading = format!("Not replayed: {}", skipped.len());
    output::section(&heading, lines.collect()).try_for_each(output::line)?;
    output::line(format_args!(
        "{} replayed, of which {changed} would be decided differently.",
        pluralised(diff.replayed, "step")
    ))
}

fn group_lines(group: &ChangedSteps) -> [String; 2] {
    let ChangedSteps { user, capability, was, rules, count, run_ids } = group;
    let rules = if rules.is_empty() { " (no rule permits it)".into() } else { cite(rules) };
    let runs = run_ids.iter().take(MAX_SHOWN).map(RunId::to_string).chain(remainder(run_ids.len()));
    [
        format!("{user} {capability}{rules}: {}, was {was}", pluralised(*count, "step")),
        format!("  {}", Vec::from_iter(runs).join(" ")),
    ]
}

fn skipped_line(skipped: &NotReplayed) -> String {
    let step = skipped.step.map(|step| format!(", step {step}")).unwrap_or_default();
    format!("{}{step}: {}", skipped.run_id, skipped.reason)
}

fn remainder(total: usize) -> Option<String> {
    (total > MAX_SHOWN).then(|| format!("and {} more, which --json lists", total - MAX_SHOWN))
}
