//! Prints one run's steps and events for `purser runs show`. Results are taken only from [`Operator::report`],
//! which withholds those that the operator has no scope for.

use anyhow::Result;
use purser_core::media;
use purser_core::run::{Entry, Run};
use purser_engine::Operator;
use serde_json::json;

use crate::output;

pub(super) fn show(as_json: bool, operator: &Operator, run: &Run, entries: &[Entry]) -> Result<()> {
    let report = operator.report(run);
    let events =
        entries.iter().flat_map(|entry| entry.events.iter().map(move |event| (entry, event)));
    let args = run.steps().iter().map(|step| operator.args_of(run, step));
    if as_json {
        let mut fields = json!(report);
        for (index, args) in args.enumerate() {
            fields["steps"][index]["args"] = args.clone();
        }
        fields["tenant"] = json!(run.principal.tenant);
        fields["user"] = json!(run.principal.user);
        let events = events.map(|(entry, event)| {
            json!({"at": entry.at, "step": entry.step, "event": json!(event)["event"], "text": event.describe()})
        });
        fields["events"] = events.collect();
        return output::json(&fields);
    }

    output::field("Run", &run.id)?;
    output::field("Status", report.status)?;
    output::field("User", &run.principal)?;
    for (step, args) in report.steps.iter().zip(args) {
        output::line("")?;
        output::field(
            &format!("Step {}", step.step),
            format_args!("{} ({})", step.capability, step.status),
        )?;
        output::field("  args", media::abridged(args))?;
        match (&step.result, &step.error) {
            (Some(result), _) => output::field(
                "  result",
                format_args!("{:.400}", media::described(result).to_string()),
            )?,
            (_, Some(error)) => output::field("  error", format_args!("{}: {error}", error.code))?,
            _ if step.withheld => output::field("  result", "withheld: you lack its scope")?,
            _ => {}
        }
    }
    output::line("")?;
    for (entry, event) in events {
        let step = if entry.step == 0 { String::new() } else { format!("step {}", entry.step) };
        output::line(format_args!("{}  {step:<7} {}", entry.at, event.describe()))?;
    }
    Ok(())
}
