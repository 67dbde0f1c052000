//! One run, as `runs show` prints it. Results come only from the report, which withholds what the
//! reader may not see.

use anyhow::Result;
use purser_core::boundary::{Finding, Outcome};
use purser_core::run::{Channel, Entry, Event, Move, Report, Ruling, Run};
use serde_json::json;

use crate::output;

pub(super) fn show(as_json: bool, run: &Run, report: &Report, entries: &[Entry]) -> Result<()> {
    let events =
        entries.iter().flat_map(|entry| entry.events.iter().map(move |event| (entry, event)));
    let args = run.steps().iter().map(|step| match &step.assessed {
        Some((proposal, _)) => proposal.args.as_value(),
        None => &step.planned.args,
    });
    if as_json {
        let mut shown = json!(report);
        for (index, args) in args.enumerate() {
            shown["steps"][index]["args"] = args.clone();
        }
        shown["tenant"] = json!(run.principal.tenant);
        shown["user"] = json!(run.principal.user);
        let events = events.map(|(entry, event)| {
            json!({"at": entry.at, "step": entry.step, "event": json!(event)["event"], "text": describe(event)})
        });
        shown["events"] = events.collect();
        return output::json(&shown);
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
        output::field("  args", args)?;
        match (&step.result, &step.error) {
            (Some(result), _) => {
                output::field("  result", format_args!("{:.400}", result.to_string()))?
            }
            (_, Some(error)) => output::field("  error", format_args!("{}: {error}", error.code))?,
            _ if step.withheld => output::field("  result", "withheld: you lack its scope")?,
            _ => {}
        }
    }
    output::line("")?;
    for (entry, event) in events {
        let step = if entry.step == 0 { String::new() } else { format!("step {}", entry.step) };
        output::line(format_args!("{}  {step:<7} {}", entry.at, describe(event)))?;
    }
    Ok(())
}

fn describe(event: &Event) -> String {
    let noted =
        |note: &Option<String>| note.as_ref().map(|note| format!(": {note:?}")).unwrap_or_default();
    match event {
        Event::Started(start) => match &start.flaw {
            Some(flaw) => {
                format!("submitted with {}, and refused: {}", start.token_id, flaw.error.code)
            }
            None => format!("submitted with {}", start.token_id),
        },
        Event::Postponed { delay, until } => format!("put off until {until}: {}", delay.cause.code),
        Event::Assessed { verdict, .. } => {
            let ruling = match verdict.ruling {
                Ruling::Allow => "allows it",
                Ruling::Ask { satisfied: true, .. } => "allows it, as approved",
                Ruling::Ask { .. } => "asks for approval",
                Ruling::Deny(_) => "denies it",
            };
            format!("policy {:.12} {ruling} [{}]", verdict.policy, verdict.rules.join(", "))
        }
        Event::Held => "held, because writes are paused".into(),
        Event::Released => "free to go on".into(),
        Event::Reserved { .. } => "took its effect key".into(),
        Event::Unreserved => "gave its effect key back".into(),
        Event::Followed { leader, .. } => {
            format!("follows an equal write, which is {}", leader.status)
        }
        Event::Duplicated { .. } => "an equal write has already happened".into(),
        Event::ApprovalRequested { id, .. } => format!("waits for {id}"),
        Event::FormOffered { .. } => "the requester's client was asked".into(),
        Event::Approved(grant) if grant.by.channel == Channel::InBand => {
            "confirmed through the requester's client".into()
        }
        Event::Approved(grant) => {
            format!("approved by {}{}", grant.by.principal, noted(&grant.note))
        }
        Event::ApprovalIncomplete => "needs a further approval".into(),
        Event::Declined { by, note } => format!("declined by {}{}", by.principal, noted(note)),
        Event::IntentRecorded { operation_id } => format!("intent recorded as {operation_id}"),
        Event::Sent { attempt } => format!("attempt {attempt} sent"),
        Event::Lost { attempt } => format!("attempt {attempt} lost its sender"),
        Event::Answered { attempt, outcome } => match outcome {
            Outcome::Done(_) => format!("attempt {attempt} worked"),
            Outcome::Rejected(error) => format!("attempt {attempt} was rejected: {}", error.code),
            Outcome::Retry(delay) => {
                format!("attempt {attempt} had no effect: {}", delay.cause.code)
            }
            Outcome::Pending(_) => format!("attempt {attempt} is pending at the vendor"),
            Outcome::Unknown(error) => {
                format!("attempt {attempt} has an unknown outcome: {}", error.code)
            }
        },
        Event::Reconciled { finding } => match finding {
            Finding::Found(_) => "reconciled: it happened".into(),
            Finding::Rejected(error) => format!("reconciled: it was rejected: {}", error.code),
            Finding::Pending(_) => "reconciled: still pending".into(),
            Finding::Absent => "reconciled: no trace of it".into(),
            Finding::Retry(delay) => format!("could not be reconciled yet: {}", delay.cause.code),
            Finding::Unknown(error) => format!("cannot be reconciled: {}", error.code),
        },
        Event::Scheduled { next: Move::Send, at } => format!("to be sent again at {at}"),
        Event::Scheduled { next: Move::Reconcile, at } => format!("to be reconciled at {at}"),
        Event::Barred { error } => format!("no further attempt is allowed: {}", error.code),
        Event::CancelRequested { by } => format!("{by} asked to cancel"),
        Event::BecameUncertain { .. } => "uncertain".into(),
        Event::Settled { by, happened: true, note } => {
            format!("{by} found that it happened{}", noted(note))
        }
        Event::Settled { by, note, .. } => {
            format!("{by} found that it did not happen{}", noted(note))
        }
        Event::Ended { status, .. } => status.to_string(),
    }
}
