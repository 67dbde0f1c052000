//! Keeps a script's *batch* in step with its calls. A batch is one approval request for all the calls of a script
//! that need a person at the same time, and each call is a *row* of it.
//!
//! A decision is first stored in the script's run, as one record. The task that drives the script then applies it
//! to each row's own run. That can be repeated safely, so a crash in the middle loses nothing.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use purser_core::ApprovalId;
use purser_core::boundary::Money;
use purser_core::run::{
    ApprovalRequest, Batch, BatchEvent, Input, PendingRun, Run, Status, UnappliedDecision,
    totals_by_currency,
};
use purser_ports::Store;

use crate::assess::Assessor;
use crate::budget::StepBudgets;
use crate::context::Context;
use crate::error::Error;
use crate::identity::Authenticator;
use crate::read_set::ReadSet;
use crate::stored;

/// How many calls are given an input at once. Their commits share a flush.
const CONCURRENT_INPUTS: usize = 128;
/// How many rows' facts are checked at once. Each check may call an upstream.
const CONCURRENT_CHECKS: usize = 8;

/// One row of a batch, with its call as it is now.
#[derive(Debug, Clone)]
pub struct Row {
    /// The row's number, from 1.
    pub number: usize,
    /// The call's own run.
    pub call: Run,
    /// The call's own approval request, which says what the call would do.
    pub request: ApprovalRequest,
}

impl Row {
    pub fn capability(&self) -> &str {
        &self.call.current().planned.capability
    }
}

/// Loads the rows of a batch that have these numbers.
pub(crate) async fn rows(
    store: &dyn Store,
    script: &Run,
    batch: &Batch,
    numbers: BTreeSet<usize>,
) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::new();
    for number in numbers {
        let Some(row) = batch.row(number) else { continue };
        let call = stored::run(store, &script.id.call(row.call)).await?.ok_or(Error::NoSuchRun)?;
        let request = call.request(&row.request).cloned().ok_or(Error::NoSuchRun)?;
        rows.push(Row { number, call, request });
    }
    Ok(rows)
}

/// Loads the script's writes that its run has recorded, and the calls with the numbers `others`, in order.
pub(crate) async fn writes_and(
    store: &dyn Store,
    script: &Run,
    mut others: BTreeSet<u32>,
) -> Result<Vec<Run>, Error> {
    if let Some(state) = &script.script {
        others.extend(state.progress.writes.iter().map(|write| write.call));
    }
    let mut calls = Vec::new();
    for number in others {
        calls.extend(stored::run(store, &script.id.call(number)).await?);
    }
    Ok(calls)
}

/// Loads the script's writes that are not rows of the batch, and that have taken effect, may have, or are being sent.
pub(crate) async fn other_writes(
    store: &dyn Store,
    script: &Run,
    batch: &Batch,
) -> Result<Vec<Run>, Error> {
    let own = BTreeSet::from_iter(batch.rows.iter().map(|row| row.call));
    let mut writes = writes_and(store, script, BTreeSet::new()).await?;
    writes.retain(|call| {
        call.current().may_have_effect()
            && call.call_number().is_some_and(|number| !own.contains(&number))
    });
    Ok(writes)
}

/// Adds up the amounts of calls, by currency.
pub(crate) fn totals(calls: &[Run]) -> Vec<Money> {
    let assessed = calls.iter().filter_map(|call| call.current().assessed.as_ref());
    totals_by_currency(assessed.filter_map(|(proposal, _)| proposal.facts.amount.as_ref()))
}

/// Asks for approval of the calls that need it, or notes which rows still wait. `calls` are those that the script
/// waits for, in order, and its progress must be up to date.
///
/// Returns true if it changed some calls instead, so that the caller must look at them again.
pub(crate) async fn ask(
    context: &Context,
    script: &mut PendingRun,
    calls: &[Run],
) -> Result<bool, Error> {
    let run = script.run();
    let Some(event) = run.batch_update(calls, context.clock.now()) else { return Ok(false) };
    if matches!(event, BatchEvent::Requested { .. })
        && (reassess_stale(context, run, calls).await?
            || deny_over_budget(context, script, calls).await?)
    {
        return Ok(true);
    }
    script.feed(Input::Batch(event), context.clock.now())?;
    Ok(false)
}

/// Applies the decisions that have not reached their rows among `waiting`. Returns whether any call changed.
pub(crate) async fn apply_decisions(
    context: &Context,
    script: &Run,
    waiting: &[Run],
) -> Result<bool, Error> {
    let Some(batch) = script.batches().last() else { return Ok(false) };
    if batch.unapplied(waiting, context.clock.now()).is_empty() {
        return Ok(false);
    }
    let rows = batch.rows.iter().map(|row| row.call).collect();
    let calls = writes_and(&*context.store, script, rows).await?;
    // Rows that share a target are checked before any of them is let go, and so can change it.
    let unapplied = batch.unapplied(&calls, context.clock.now());
    let mut inputs = Vec::new();
    for group in unapplied.chunks(CONCURRENT_CHECKS) {
        let checks = Vec::from_iter(group.iter().map(|row| input_for(context, row)));
        for (row, input) in group.iter().zip(join_all(checks).await) {
            inputs.push((row.call, input?));
        }
    }
    tell_all(context, &inputs).await
}

async fn input_for(context: &Context, row: &UnappliedDecision<'_>) -> Result<Input, Error> {
    let now = context.clock.now();
    let has_current_facts =
        row.shares_target && is_current(context, row.call, row.request).await? == Some(true);
    Ok(row.input(has_current_facts.then_some(now)))
}

/// Gives each call its input. Returns whether any of them took it.
async fn tell_all(context: &Context, inputs: &[(&Run, Input)]) -> Result<bool, Error> {
    let mut has_changed = false;
    for group in inputs.chunks(CONCURRENT_INPUTS) {
        let commits =
            Vec::from_iter(group.iter().map(|(call, input)| tell(context, call, input.clone())));
        for is_taken in join_all(commits).await {
            has_changed |= is_taken?;
        }
    }
    Ok(has_changed)
}

/// Gives a call an input. Returns false if the call refuses it, having expired or been cancelled meanwhile.
async fn tell(context: &Context, call: &Run, input: Input) -> Result<bool, Error> {
    match context.intervene(&call.id, input).await {
        Ok(_) => Ok(true),
        Err(Error::Command(_)) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Whether a waiting call would still do what its request says. Returns `None` if that cannot be found out now.
async fn is_current(
    context: &Context,
    call: &Run,
    request: &ApprovalRequest,
) -> Result<Option<bool>, Error> {
    let rules = context.rules.get();
    let Ok(caller) = Authenticator(context).current_authority(&call.token_id, &rules).await? else {
        return Ok(None);
    };
    let catalog = context.connectors.catalog(&call.principal.tenant);
    let proposal = Assessor::new(context, &caller, &rules, &catalog).propose(call).await;
    Ok(proposal.ok().map(|proposal| proposal == request.proposal))
}

/// The calls that wait for a person, and that no person has been asked about.
fn unasked<'a>(script: &Run, calls: &'a [Run]) -> Vec<(&'a Run, &'a ApprovalRequest)> {
    let rows = script.batches().iter().flat_map(|batch| &batch.rows);
    let asked: BTreeSet<&ApprovalId> = rows.map(|row| &row.request).collect();
    let first_requests = calls.iter().filter(|call| call.requests().len() == 1);
    let waiting = first_requests.filter_map(|call| Some((call, call.open_request()?)));
    waiting.filter(|(_, request)| !asked.contains(&request.id)).collect()
}

/// A call that needed no approval may have changed the target of one that does. That one is then assessed again,
/// so that nobody is asked about facts that are already out of date. Returns whether any call was.
async fn reassess_stale(context: &Context, script: &Run, calls: &[Run]) -> Result<bool, Error> {
    let writes = writes_and(&*context.store, script, BTreeSet::new()).await?;
    let sent = writes.iter().filter(|write| write.current().may_have_effect());
    let targets = BTreeSet::from_iter(sent.filter_map(Run::target_counter));
    let mut has_stale_call = false;
    for (call, request) in unasked(script, calls) {
        if call.target_counter().is_some_and(|target| targets.contains(&target))
            && is_current(context, call, request).await? == Some(false)
        {
            tell(context, call, Input::Reassess).await?;
            has_stale_call = true;
        }
    }
    Ok(has_stale_call)
}

/// Denies the calls of a new batch if their user has no room for another waiting request. Returns whether it did.
async fn deny_over_budget(
    context: &Context,
    script: &mut PendingRun,
    calls: &[Run],
) -> Result<bool, Error> {
    let new = unasked(script.run(), calls);
    // A batch that supersedes another takes its place in the budget.
    if new.is_empty() || script.run().open_batch().is_some() {
        return Ok(false);
    }
    let mut read_set = ReadSet::default();
    let denial = StepBudgets::new(context, script).check_waiting_approvals(&mut read_set).await?;
    let Some(problem) = denial else {
        read_set.add_to(script);
        return Ok(false);
    };
    let denial = Input::Rejected(Status::Denied, problem);
    let inputs = Vec::from_iter(new.into_iter().map(|(call, _)| (call, denial.clone())));
    tell_all(context, &inputs).await?;
    Ok(true)
}
