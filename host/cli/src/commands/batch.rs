//! Prints a *batch* for `purser approvals`. That is one approval request for several calls of a script, and each
//! call is a *row* of it. A row's facts are what the connector says the call would do.

use std::collections::BTreeMap;

use anyhow::Result;
use purser_core::boundary::Money;
use purser_core::media;
use purser_core::run::{Channel, RowList, Run, SCRIPT, count_of_rows};
use purser_engine::{BatchView, Recheck, Row};
use serde_json::{Value, json};

use crate::output;

/// The current facts of the rows that were checked, by row number.
pub(super) type Rechecks = BTreeMap<usize, Recheck>;

fn with_totals(count: String, totals: &[Money]) -> String {
    totals.iter().fold(count, |text, total| format!("{text}, {total}"))
}

fn row_entry(view: &BatchView, row: &Row) -> Value {
    let request = &row.request;
    let facts = &request.proposal.facts;
    json!({
        "row": row.number,
        "call": row.call.call_number(),
        "id": request.id,
        "run_id": row.call.id,
        "status": view.status_of(row),
        "open": view.open.contains(&row.number),
        "capability": row.capability(),
        "risk": request.proposal.risk,
        "about": facts.summary(),
        "args": request.proposal.args,
        "amount": facts.amount,
        "target": facts.target,
        "preview": facts.preview,
        "reason": request.reason,
        "rules": request.rules,
        "history": request.history,
        "new_destinations": request.new_destinations,
        "approved_by": Vec::from_iter(request.approvals.iter().map(|approval| &approval.by.principal.user)),
        "earlier": request.earlier.as_ref().map(|earlier| json!({"run_id": earlier.run, "user": earlier.user, "at": earlier.at})),
        "expires_at": request.expires_at,
    })
}

fn write_entry(call: &Run) -> Value {
    let step = call.current();
    let facts = step.assessed.as_ref().map(|(proposal, _)| &proposal.facts);
    json!({
        "call": call.call_number(),
        "capability": step.planned.capability,
        "status": call.status(),
        "about": facts.and_then(|facts| facts.summary()),
        "amount": facts.map(|facts| &facts.amount),
        "target": facts.map(|facts| &facts.target),
    })
}

/// The batch as `approvals list` gives it. The fields that it shares with one step's request mean the same.
pub(super) fn entry(view: &BatchView) -> Value {
    let BatchView { script, batch, .. } = view;
    let rows = Vec::from_iter(view.main_rows());
    let capability = rows.first().map(|row| row.capability());
    let capability = capability.filter(|first| rows.iter().all(|row| row.capability() == *first));
    let mut rules = Vec::from_iter(rows.iter().flat_map(|row| &row.request.rules));
    rules.sort();
    rules.dedup();
    let totals = view.totals();
    let approvers = batch.decisions.iter().filter(|decision| !decision.approved.is_empty());
    json!({
        "id": batch.id,
        "run_id": script.id,
        "step": 1,
        "status": view.state,
        "tenant": script.principal.tenant,
        "user": script.principal.user,
        "capability": capability.unwrap_or(SCRIPT),
        "risk": rows.iter().map(|row| row.request.proposal.risk).max(),
        "about": with_totals(count_of_rows(rows.len()), &totals),
        "amount": totals.first().filter(|_| totals.len() == 1),
        "totals": totals,
        "reason": batch.reason,
        "rules": rules,
        "approved_by": Vec::from_iter(approvers.map(|decision| &decision.by.principal.user)),
        "requested_at": batch.requested_at,
        "expires_at": batch.expires_at(),
        "rows": Vec::from_iter(view.rows.iter().map(|row| row_entry(view, row))),
    })
}

pub(super) fn detailed_entry(view: &BatchView, rechecks: &Rechecks) -> Value {
    let mut fields = entry(view);
    for (index, row) in view.rows.iter().enumerate() {
        if let Some(recheck) = rechecks.get(&row.number) {
            fields["rows"][index]["current"] =
                json!({"changes": recheck.changes, "refusal": recheck.refusal});
        }
        if let Some(replacement) = row.call.replacement_by(&row.request) {
            fields["rows"][index]["supersedes"] =
                json!({"id": replacement.old.id, "changes": replacement.changes()});
        }
    }
    let decisions = view.batch.decisions.iter().map(|decision| {
        json!({
            "by": decision.by.principal.user,
            "channel": decision.by.channel,
            "approved": decision.approved,
            "declined": decision.declined,
            "note": decision.note,
        })
    });
    fields["decisions"] = decisions.collect();
    fields["already_done"] = view.other_writes.iter().map(write_entry).collect();
    fields["script"] = json!(view.script.script.as_ref().map(|script| &script.program.source));
    if let Some(successor) = view.successor() {
        fields["superseded_by"] = json!({"id": successor.id});
    }
    fields
}

/// Text that the agent wrote is quoted under its own heading, so that an approver cannot mistake it for Purser's.
pub(super) fn show(view: &BatchView, rechecks: &Rechecks) -> Result<()> {
    let BatchView { script, batch, .. } = view;
    output::field("Request", format_args!("{} ({})", batch.id, view.state.as_str()))?;
    output::field("From", format_args!("{}, in the script {}", script.principal, script.id))?;
    output::field("Total", with_totals(count_of_rows(view.main_rows().count()), &view.totals()))?;
    output::field("Expires", format_args!("{:.0}", batch.expires_at()))?;
    if view.rows.iter().any(|row| row.request.history.tainted) {
        output::field(
            "Take care",
            "the agent had read untrusted content, which may have misled it",
        )?;
    }
    for decision in &batch.decisions {
        let how = if decision.by.channel == Channel::InBand { ", in their own client" } else { "" };
        output::field(
            "Decided",
            format_args!("{} by {}{how}", decision.summary(), decision.by.principal),
        )?;
    }
    if let Some(successor) = view.successor() {
        output::field("Asked again", format_args!("purser approvals show {}", successor.id))?;
    }

    output::line("")?;
    let table = view.rows.iter().map(|row| {
        let facts = &row.request.proposal.facts;
        json!({
            "row": row.number,
            "capability": row.capability(),
            "target": facts.target.as_ref().map(|target| format!("{} {}", target.entity, target.id)),
            "amount": facts.amount.as_ref().map(ToString::to_string),
            "rules": row.request.rules,
            "status": view.status_of(row),
        })
    });
    output::listing(
        false,
        &Vec::from_iter(table),
        &["row", "capability", "target", "amount", "rules", "status"],
    )?;
    print_other_writes(view)?;
    for row in &view.rows {
        print_row(row, rechecks.get(&row.number))?;
    }

    let unchecked =
        RowList(view.open.iter().copied().filter(|row| !rechecks.contains_key(row)).collect());
    if !unchecked.0.is_empty() {
        output::line("")?;
        output::line(format_args!(
            "The current facts of these rows were not checked: {unchecked}. A row that has changed is not sent, and is asked about again."
        ))?;
    }
    if !view.open.is_empty() {
        output::line("")?;
        output::line(format_args!(
            "To leave rows out: purser approvals approve {} --except ROWS",
            batch.id
        ))?;
    }
    Ok(())
}

fn print_other_writes(view: &BatchView) -> Result<()> {
    output::line("")?;
    if view.other_writes.is_empty() {
        return output::line("The script has made no other write.");
    }
    let count = view.other_writes.len().to_string();
    output::line(format_args!(
        "The script's other writes: {}",
        with_totals(count, &view.other_totals())
    ))?;
    let writes = Vec::from_iter(view.other_writes.iter().map(write_entry));
    output::listing(false, &writes, &["call", "capability", "about", "status"])
}

fn print_row(row: &Row, recheck: Option<&Recheck>) -> Result<()> {
    let Row { number, call, request } = row;
    output::line("")?;
    output::line(format_args!("Row {number} ({})", request.id))?;
    output::field("  Asked because", &request.reason)?;
    if let Some(earlier) = &request.earlier {
        output::field(
            "  Made before",
            format_args!("at {:.0} for {}, in {}", earlier.at, earlier.user, earlier.run),
        )?;
    }
    if request.history.declined {
        output::field(
            "  Take care",
            "a request about the same target was declined in the day before",
        )?;
    }
    for destination in &request.new_destinations {
        output::field("  New destination", destination.describe())?;
    }
    for approval in &request.approvals {
        output::field("  Approved by", &approval.by.principal)?;
    }
    for change in
        call.replacement_by(request).map(|replacement| replacement.changes()).unwrap_or_default()
    {
        output::field("  Asked again", change)?;
    }
    if let Some(recheck) = recheck {
        recheck.refusal.iter().try_for_each(|problem| output::field("  Refused now", problem))?;
        recheck.changes.iter().try_for_each(|change| output::field("  Changed since", change))?;
    }
    let facts =
        recheck.and_then(|recheck| recheck.facts.as_ref()).unwrap_or(&request.proposal.facts);
    if !facts.preview.is_empty() {
        output::line("  The connector says")?;
    }
    for detail in &facts.preview {
        output::field(&format!("    {}", detail.label), &detail.value)?;
    }
    output::line("  The agent wrote")?;
    let args = media::for_approver(request.proposal.args.as_value());
    let mut fields = args.as_object().into_iter().flatten();
    fields.try_for_each(|(name, value)| output::field(&format!("    {name}"), value))
}
