//! `purser approvals approve` and `decline` with several ids: shows the requests and their total, asks for
//! confirmation, decides each singly, and reports what became of each.

use anyhow::{Result, ensure};
use purser_api::approvals::GetSummary;
use purser_api::decisions::{DecideSeveral, ReviewSeveral};
use purser_core::ApprovalId;
use purser_core::args::brief_arguments;
use purser_core::run::Status;
use purser_core::text::{Escaped, pluralised};
use purser_engine::{CallSummary, JointDecision, LeftOut, RequestSummary, Review};
use serde_json::json;

use crate::context::Context;
use crate::output;
use crate::session::Session;

/// Fails if any request was not decided. The others stay decided.
pub(super) async fn decide(
    context: &Context,
    session: &Session,
    ids: &[ApprovalId],
    decision: JointDecision,
    note: Option<String>,
    is_confirmed: bool,
) -> Result<()> {
    session.load_connectors().await;
    let (requests, left_out) =
        review_and_decide(session, ids, decision, note, is_confirmed).await?;
    if context.json {
        output::json(&json!({"decided": requests, "left_out": left_out}))?;
    } else {
        requests.iter().try_for_each(|request| output::line(outcome(request)))?;
        for LeftOut { id, why } in &left_out {
            output::line(format_args!("{id} was not decided: {}", why.message))?;
        }
    }
    ensure!(left_out.is_empty(), "{} could not be decided", pluralised(left_out.len(), "request"));
    Ok(())
}

async fn review_and_decide(
    session: &Session,
    ids: &[ApprovalId],
    decision: JointDecision,
    note: Option<String>,
    is_confirmed: bool,
) -> Result<(Vec<RequestSummary>, Vec<LeftOut>)> {
    let review = session.run(ReviewSeveral { ids: ids.to_vec(), decision }).await?.body;
    if review.included.is_empty() {
        return Ok((Vec::new(), review.left_out));
    }
    for line in review_lines(&review) {
        eprintln!("{}", Escaped(&line));
    }
    if !is_confirmed {
        let verb = if decision == JointDecision::Approve { "Approve" } else { "Decline" };
        eprint!("{verb} them? [y/N] ");
        let answer = crate::input::next_line().unwrap_or_default();
        ensure!(
            matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
            "nothing was decided; answer y, or pass --yes"
        );
    }
    let outcome =
        session.run(DecideSeveral { requests: review.reviewed(), decision, note }).await?.body;
    session.follow_all(&Vec::from_iter(outcome.decided.iter().filter_map(ApprovalId::run))).await?;
    let mut requests = Vec::new();
    for id in &outcome.decided {
        requests.push(session.run(GetSummary { id: id.clone() }).await?.body);
    }
    Ok((requests, [review.left_out, outcome.left_out].concat()))
}

fn review_lines(review: &Review) -> Vec<String> {
    let mut lines = Vec::new();
    for request in &review.included {
        lines.push(format!("{} from {}", request.id, request.user));
        lines.extend(request.calls.iter().flat_map(call_lines));
        if review.unchecked.contains(&request.id) {
            lines.push(format!("  {}", Review::UNCHECKED_NOTICE));
        }
    }
    for LeftOut { id, why } in &review.left_out {
        lines.push(format!("{id} is left out: {}", why.message));
    }
    let count = pluralised(review.included.len(), "request");
    lines.push(
        review
            .totals
            .iter()
            .fold(format!("Total: {count}"), |text, total| format!("{text}, {total}")),
    );
    lines
}

fn call_lines(call: &CallSummary) -> Vec<String> {
    let amount = call.amount.iter().map(|amount| format!(", {amount}"));
    let target = call.target.iter().map(|target| format!(", {} {}", target.entity, target.id));
    let mut lines = vec![
        format!("  {}{}", call.capability, String::from_iter(amount.chain(target))),
        format!("    The agent wrote: {}", brief_arguments(&call.arguments)),
    ];
    let warnings = [
        (call.done_before, "An equal write has been made before."),
        (call.declined_before, "A request about the same target was declined in the day before."),
        (call.tainted, "The agent had read untrusted content, which may have misled it."),
        (call.later_steps > 0, "Its plan then goes on with more steps."),
    ];
    lines.extend(
        warnings.iter().filter(|(applies, _)| *applies).map(|(_, text)| format!("    {text}")),
    );
    lines.extend(
        call.new_destinations.iter().map(|new| format!("    New destination: {}", new.describe())),
    );
    lines
}

fn outcome(request: &RequestSummary) -> String {
    let id = &request.id;
    if let Some(next) = &request.superseded_by {
        return format!("{id}: something changed, so approval was asked for again, as {next}");
    }
    let of_call = |call: &CallSummary| match (&call.progress.needs, &call.error) {
        (Some(needs), _) => format!("needs {needs}"),
        (None, Some(error)) if call.status != Status::Declined => {
            format!("{}: {error}", call.status)
        }
        _ => call.status.to_string(),
    };
    let mut outcomes = Vec::from_iter(request.calls.iter().map(of_call));
    outcomes.sort();
    outcomes.dedup();
    format!("{id}: {}", outcomes.join("; "))
}
