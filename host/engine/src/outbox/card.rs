//! Writes an approval request's *card*: what its chat message should say at present.
//!
//! A card has Purser's own words and the connector's facts. The arguments, which the agent wrote, stay in the
//! console. A script's request is a *batch*, in which each call is a *row*.

use std::collections::BTreeSet;

use purser_core::ApprovalId;
use purser_core::run::{
    ApprovalNotice, ApprovalRequest, Approver, Batch, Entry, Event, RequestState, Run, Status,
    count_of_rows, totals_by_currency,
};
use purser_ports::{Card, Chat, Subject};

use crate::context::Context;
use crate::error::Error;
use crate::{batch, needs};

const WAITING: &str = "An approval request is waiting.";
const CLOSED: &str = "An approval request is closed.";
const EXPIRED: &str = "This request has expired.";
const WITHDRAWN: &str = "This request was withdrawn.";

/// The parts from which a card is put together.
struct Parts {
    heading: Vec<String>,
    /// The paragraphs that an approver must have seen before they decide.
    details: Vec<Vec<String>>,
    /// The decisions so far, and what became of the request.
    progress: Vec<String>,
}

/// Returns `None` if the run has no such request. `entries` are the run's journal entries.
pub(super) async fn of(
    context: &Context,
    chat: &dyn Chat,
    run: &Run,
    entries: &[Entry],
    id: &ApprovalId,
) -> Result<Option<Card>, Error> {
    let now = context.clock.now();
    let (parts, expires_at, rows) = if let Some(batch) = run.batch(id) {
        let open = batch.open_rows(now);
        let expires_at = (!open.is_empty()).then(|| batch.expires_at());
        (batch_parts(context, run, batch, &open).await?, expires_at, Some(open))
    } else if let Some(request) = run.request(id) {
        let is_open =
            run.open_request().is_some_and(|open| open.id == *id) && now < request.expires_at;
        (step_parts(run, entries, request, is_open), is_open.then_some(request.expires_at), None)
    } else {
        return Ok(None);
    };
    let Parts { heading, details, mut progress } = parts;
    if expires_at.is_some() {
        progress.extend(still_needed(context, run, id).await?);
    }
    let mut card = Card {
        request: id.clone(),
        summary: if expires_at.is_some() { WAITING } else { CLOSED },
        paragraphs: [vec![heading.clone()], details, vec![progress.clone()]].concat(),
        expires_at,
        buttons: expires_at.map(|_| Subject { request: id.clone(), rows }),
        url: context.approval_url(id),
    };
    if !chat.fits(&card) {
        let referral = "This request is too long to show here. Open it in the console.";
        card.paragraphs = vec![heading, vec![referral.into()], progress];
        card.buttons = None;
    }
    Ok(Some(card))
}

/// Says whose approval a waiting request needs, unless any one approver would do.
async fn still_needed(
    context: &Context,
    run: &Run,
    id: &ApprovalId,
) -> Result<Option<String>, Error> {
    let notice =
        run.batch(id).map(Batch::notice).or_else(|| run.request(id).map(ApprovalNotice::from));
    let Some(notice) = notice else { return Ok(None) };
    let needed = needs::describe(context, run, &notice).await?;
    Ok(needed.map(|needed| format!("Still needed: {needed}.")))
}

fn step_parts(run: &Run, entries: &[Entry], request: &ApprovalRequest, is_open: bool) -> Parts {
    let step = run.step(request.step).unwrap_or_else(|| run.current());
    let verb = if is_open { "asks" } else { "asked" };
    let mut heading = vec![format!("{} {verb} to run {}", run.principal, step.planned.capability)];
    heading.extend(request.proposal.facts.summary());

    let mut grounds = vec![request.reason.clone(), format!("Risk: {}", request.proposal.risk)];
    if request.step < run.steps().len() {
        grounds.push(format!(
            "This is step {} of {}. The later ones then go ahead, unless they need approval too.",
            request.step,
            run.steps().len()
        ));
    }
    grounds.extend(
        run.replacement_by(request).map(|_| "This replaces an earlier request.".to_owned()),
    );

    let mut progress =
        Vec::from_iter(request.approvals.iter().map(|approval| decided("Approved", &approval.by)));
    if request.state == RequestState::Declined {
        let mut events = entries.iter().flat_map(|entry| &entry.events);
        progress.extend(events.find_map(|event| match event {
            Event::Declined { by, .. } => Some(decided("Declined", by)),
            _ => None,
        }));
    }
    let status = step.status();
    let outcome = match (run.replacement_of(request), request.state) {
        (Some(replacement), _) => Some(replacement.explanation()),
        _ if is_open => None,
        _ if status == Status::Uncertain => {
            Some("The step may or may not have happened, so an operator must check.".into())
        }
        (_, RequestState::Withdrawn) => Some(format!("{WITHDRAWN} The step ended as {status}.")),
        (_, RequestState::Expired) => Some(EXPIRED.into()),
        _ if status.is_final() => Some(format!("The step ended as {status}.")),
        (_, RequestState::Waiting) => Some("This request cannot be decided at present.".into()),
        _ => None,
    };
    progress.extend(outcome);
    Parts { heading, details: vec![grounds, facts(request)], progress }
}

/// Shows the rows that are `open`, or all rows if none is.
async fn batch_parts(
    context: &Context,
    script: &Run,
    batch: &Batch,
    open: &BTreeSet<usize>,
) -> Result<Parts, Error> {
    let shown = if open.is_empty() { (1..=batch.rows.len()).collect() } else { open.clone() };
    let rows = batch::rows(&*context.store, script, batch, shown).await?;
    let verb = if open.is_empty() { "asked" } else { "asks" };
    let mut heading = vec![format!(
        "{} {verb} for approval of {} of a script",
        script.principal,
        count_of_rows(rows.len())
    )];
    let amounts = rows.iter().filter_map(|row| row.request.proposal.facts.amount.as_ref());
    heading.extend(totals_by_currency(amounts).iter().map(|total| format!("Total: {total}")));

    let mut details = vec![vec![batch.reason.clone()]];
    // An approval also covers what these writes add to the totals, so the approver must be told of them.
    let others = batch::other_writes(&*context.store, script, batch).await?;
    if !open.is_empty() && !others.is_empty() {
        let mut lines =
            vec![format!("Other writes that this script has already sent: {}", others.len())];
        lines.extend(batch::totals(&others).iter().map(|total| format!("Their total: {total}")));
        details.push(lines);
    }
    for row in &rows {
        let mut lines = vec![format!("Row {}: {}", row.number, row.capability())];
        lines.extend(row.request.proposal.facts.summary());
        lines.extend((row.request.reason != batch.reason).then(|| row.request.reason.clone()));
        lines.extend(facts(&row.request));
        details.push(lines);
    }

    let decisions = batch.decisions.iter();
    let mut progress =
        Vec::from_iter(decisions.map(|decision| decided(&decision.summary(), &decision.by)));
    let outcome = match batch.state(context.clock.now()) {
        RequestState::Expired => Some(EXPIRED),
        RequestState::Withdrawn => Some(WITHDRAWN),
        RequestState::Waiting | RequestState::Approved | RequestState::Declined => None,
    };
    progress.extend(outcome.map(String::from));
    Ok(Parts { heading, details, progress })
}

/// Lists Purser's warnings about one step, and then the connector's preview of it.
fn facts(request: &ApprovalRequest) -> Vec<String> {
    let warnings = [
        (request.earlier.is_some(), "An equal write has been made before."),
        (
            request.history.declined,
            "A request about the same target was declined in the day before this one.",
        ),
        (
            request.history.tainted,
            "The agent had just read text from outside the company, which may have misled it.",
        ),
    ];
    let warnings = warnings.into_iter().filter(|(applies, _)| *applies);
    let mut lines = Vec::from_iter(warnings.map(|(_, warning)| format!("Warning: {warning}")));
    lines.extend(request.new_destinations.iter().map(|destination| {
        if destination.is_unknown_audience() {
            "Nobody has said whom this capability reaches, so it could be anyone.".into()
        } else if destination.may_be_look_alike() {
            format!("New destination, with letters that may look like others: {destination}")
        } else {
            format!("New destination: {destination}")
        }
    }));
    let preview = &request.proposal.facts.preview;
    if !preview.is_empty() {
        lines.push("The connector said, when the request was made:".into());
        // The bullet keeps a connector's line from passing for one of Purser's.
        lines.extend(preview.iter().map(|line| format!("• {}: {}", line.label, line.value)));
    }
    lines
}

fn decided(decision: &str, by: &Approver) -> String {
    format!("{decision} by {}{}.", by.principal.user, by.channel.suffix())
}
