//! Prints one run's steps and events for `purser runs show`. Results are taken only from [`Operator::report`],
//! which withholds those that the operator has no scope for.

use anyhow::Result;
use purser_core::media;
use purser_core::run::{Entry, Run};
use purser_engine::{CallPage, Operator};
use serde_json::json;

use crate::output;

/// How many characters of a call's arguments the table of a script's calls shows.
const MAX_ARGS_CHARS: usize = 60;

/// `calls` is present for a script's run.
pub(super) fn show(
    as_json: bool,
    operator: &Operator,
    run: &Run,
    entries: &[Entry],
    calls: Option<&CallPage>,
) -> Result<()> {
    let report = operator.report(run);
    let events =
        entries.iter().flat_map(|entry| entry.events.iter().map(move |event| (entry, event)));
    let args = run.steps().iter().map(|step| operator.args_of(run, step));
    let script = run.script.as_ref().map(|script| script.program.source.as_str()).zip(calls);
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
        if let Some((source, page)) = script {
            fields["script"] = json!(source);
            fields["calls"] = json!(page.calls);
            fields["next_after"] = json!(page.next_after);
        }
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
        if script.is_none() {
            output::field("  args", media::abridged(args))?;
        }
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
    if let Some((source, page)) = script {
        print_script(source, page)?;
    }
    output::line("")?;
    for (entry, event) in events {
        let step = if entry.step == 0 { String::new() } else { format!("step {}", entry.step) };
        output::line(format_args!("{}  {step:<7} {}", entry.at, event.describe()))?;
    }
    Ok(())
}

fn print_script(source: &str, page: &CallPage) -> Result<()> {
    output::line("")?;
    output::line("The agent wrote")?;
    for (line, number) in source.lines().zip(1_u32..) {
        output::line(format_args!("{number:>5} | {}", line.replace('\t', "    ")))?;
    }
    if page.calls.is_empty() {
        return Ok(());
    }
    output::line("")?;
    let rows = page.calls.iter().map(|call| {
        let args = call.args.as_ref().map(|args| {
            let whole = media::abridged(args).to_string();
            let mark = if whole.chars().nth(MAX_ARGS_CHARS).is_some() { "…" } else { "" };
            format!("{whole:.MAX_ARGS_CHARS$}{mark}")
        });
        json!({
            "call": call.call,
            "line": call.line,
            "capability": call.capability,
            "status": call.status,
            "about": call.about,
            "error": call.error.as_ref().map(|error| &error.code),
            "args": args,
        })
    });
    output::listing(
        false,
        &Vec::from_iter(rows),
        &["call", "line", "capability", "status", "about", "error", "args"],
    )?;
    if let Some(after) = page.next_after {
        eprintln!("There are more calls: add --after {after}");
    }
    Ok(())
}
