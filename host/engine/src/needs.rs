//! Asks the policy in force whose approval a waiting request still needs. Nothing is stored.
//!
//! A script's request has a row for each call. Its first waiting row stands for it here.

use std::collections::BTreeSet;

use purser_core::authority::Authority;
use purser_core::run::{
    ApprovalNotice, ApprovalRequest, Approver, Channel, Needs, PolicyDecision, Run,
};
use purser_core::{Problem, RoleName};
use purser_ports::PolicyInput;

use crate::context::Context;
use crate::error::Error;
use crate::identity::Authenticator;
use crate::rules::Rules;
use crate::{batch, stored};

/// Returns what `request` needs now, or what it would need once `next` has approved it too. Returns `None` if no
/// approvals would be enough.
pub(crate) fn missing(
    rules: &Rules,
    requester: &Authority,
    run: &Run,
    request: &ApprovalRequest,
    next: Option<Approver>,
) -> Option<Needs> {
    let step = run.step(request.step)?;
    let policy = rules.policies.for_tenant(&run.principal.tenant);
    // A waiting request goes on only after a decision, even if the policy has been relaxed.
    let least = usize::from(next.is_none());
    let mut given = request.approvals.clone();
    given.extend(next.map(|by| request.hypothetical_approval(by)));
    Needs::find(least, policy.roles(), |count: usize, roles: &BTreeSet<RoleName>| {
        // Policy sees an approver's roles and channel, and not their name.
        let by = Approver {
            principal: run.principal.clone(),
            roles: roles.clone(),
            channel: Channel::Operator,
        };
        let mut approvals = given.clone();
        approvals.extend(std::iter::repeat_n(request.hypothetical_approval(by), count));
        let verdict = policy.evaluate(&PolicyInput {
            caller: requester,
            capability: &step.planned.capability,
            proposal: &request.proposal,
            repeat: step.is_repeat(&request.proposal),
            history: request.history,
            approvals: &approvals,
            in_band: false,
        });
        matches!(
            verdict.ruling,
            PolicyDecision::Allow | PolicyDecision::Ask { satisfied: true, .. }
        )
    })
}

/// Returns the run and the request that stand for what `run` waits for: its own, or its first waiting call's.
async fn first_waiting(
    context: &Context,
    run: &Run,
) -> Result<Option<(Run, ApprovalRequest)>, Error> {
    let Some(open) = run.open_batch() else {
        return Ok(run.open_request().map(|request| (run.clone(), request.clone())));
    };
    let first = BTreeSet::from_iter(open.open_rows(context.clock.now()).first().copied());
    let mut rows = batch::rows(&*context.store, run, open, first).await?;
    Ok(rows.pop().map(|row| (row.call, row.request)))
}

/// What stands between a waiting request and its send.
#[derive(Default)]
pub(crate) struct Outstanding {
    /// Absent if nobody has approved and any one approver would do, or if no approvals would be enough.
    pub(crate) needs: Option<Needs>,
    /// Why the requester can no longer act, as when their token has been revoked.
    pub(crate) requester_problem: Option<Problem>,
}

/// Returns what is outstanding for the request that `run` waits for, which is nothing if there is none.
pub(crate) async fn outstanding(context: &Context, run: &Run) -> Result<Outstanding, Error> {
    let Some((run, request)) = first_waiting(context, run).await? else {
        return Ok(Outstanding::default());
    };
    let rules = context.rules.get();
    let requester = match Authenticator(context).current_authority(&run.token_id, &rules).await? {
        Ok(requester) => requester,
        Err(problem) => return Ok(Outstanding { needs: None, requester_problem: Some(problem) }),
    };
    let needs = missing(&rules, &requester, &run, &request, None);
    let needs = needs.filter(|needs| !needs.is_any_one() || !request.approvals.is_empty());
    Ok(Outstanding { needs, requester_problem: None })
}

/// Says what the request in `notice` needs, unless it is untouched and any one approver would do.
pub(crate) async fn describe(
    context: &Context,
    run: &Run,
    notice: &ApprovalNotice,
) -> Result<Option<String>, Error> {
    // A duplicate waits for the request of the run that it follows.
    let leader = match notice.id.run().filter(|id| *id != run.id) {
        Some(id) => stored::run(&*context.store, &id).await?,
        None => None,
    };
    let needs = outstanding(context, leader.as_ref().unwrap_or(run)).await?.needs;
    Ok(needs.map(|needs| needs.to_string()))
}
