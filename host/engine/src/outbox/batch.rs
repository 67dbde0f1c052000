//! Builds the one notification of a *batch*: an approval request for several calls of a script, its *rows*.

use purser_core::run::{Batch, Run, SCRIPT, Status, totals_by_currency};
use purser_ports::{BatchTotals, Notification, NotificationKind};

use crate::batch::{self, Row};
use crate::context::Context;
use crate::error::Error;

/// Whether the batch has had one approval, and may turn out to need another.
pub(super) fn may_reopen(script: &Run, batch: &Batch) -> bool {
    let is_latest = script.batches().last().is_some_and(|latest| latest.id == batch.id);
    let has_approval = batch.decisions.iter().any(|decision| !decision.approved.is_empty());
    let is_waiting = script.script.as_ref().is_some_and(|state| state.wait.is_some());
    is_latest && has_approval && is_waiting && script.status() == Status::Running
}

/// Returns `None` if no row waits for a person.
pub(super) async fn notification(
    context: &Context,
    script: &Run,
    batch: &Batch,
) -> Result<Option<Notification>, Error> {
    let open = batch.open_rows(context.clock.now());
    let rows = batch::rows(&*context.store, script, batch, open).await?;
    let Some(riskiest) = rows.iter().max_by_key(|row| row.request.proposal.risk) else {
        return Ok(None);
    };
    let totals = totals_by_currency(
        rows.iter().filter_map(|row| row.request.proposal.facts.amount.as_ref()),
    );
    let mut rules = Vec::from_iter(rows.iter().flat_map(|row| &row.request.rules).cloned());
    rules.sort();
    rules.dedup();
    let facts = &riskiest.request.proposal.facts;
    let all = |is_like: fn(&Row, &Row) -> bool| rows.iter().all(|row| is_like(row, riskiest));
    let has_one_capability = all(|row, other| row.capability() == other.capability());
    let has_one_target =
        all(|row, other| row.request.proposal.facts.target == other.request.proposal.facts.target);
    let about = match rows.len() {
        1 => facts.summary(),
        count => {
            let amounts = totals.iter().map(|total| format!(", {total}"));
            Some(format!("{count} calls{}", String::from_iter(amounts)))
        }
    };
    let id = &batch.id;
    Ok(Some(Notification {
        id: id.to_string(),
        tenant: script.principal.tenant.clone(),
        user: script.principal.user.clone(),
        run_id: script.id.clone(),
        step: 1,
        capability: if has_one_capability { riskiest.capability() } else { SCRIPT }.to_owned(),
        risk: riskiest.request.proposal.risk,
        amount: totals.first().filter(|_| totals.len() == 1).cloned(),
        target: facts.target.clone().filter(|_| has_one_target),
        about,
        url: context.approval_url(id),
        command: format!("purser approvals show {id}"),
        kind: NotificationKind::Approval {
            approval_id: id.clone(),
            reason: batch.reason.clone(),
            rules,
            expires_at: batch.expires_at(),
            batch: Some(BatchTotals { rows: rows.len(), totals }),
        },
    }))
}
