//! Asks the connector again what a step that waits for approval would do, so an approver sees current facts.
//!
//! Nothing is stored, and the approval request stays bound to the facts that it was made with.

use std::sync::Arc;
use std::time::Duration;

use purser_core::Problem;
use purser_core::boundary::Facts;
use purser_core::run::{
    ApprovalRequest, Change, Counter, History, PolicyDecision, PreparedWrite, Proposal, Run,
    Siblings,
};
use tokio::time::timeout;

use super::{Operator, is_waiting};
use crate::assess::{Assessor, Halt, new_destinations};
use crate::context::Context;
use crate::error::Error;
use crate::identity::Authenticator;

/// How long a reader waits for the connector.
pub(super) const RECHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// The current state of a step that waits for approval.
#[derive(Debug, Clone, Default)]
pub struct Recheck {
    /// The connector's current facts, if it gave any.
    pub facts: Option<Facts>,
    /// What has changed since the approval request was made. Approving it
    /// covers none of it.
    pub changes: Vec<Change>,
    /// Why the step would be refused now, even with an approval.
    pub refusal: Option<Problem>,
    /// Why the check could not be made.
    pub unavailable: Option<String>,
}

impl Recheck {
    fn refused(problem: Problem) -> Self {
        Self { refusal: Some(problem), ..Self::default() }
    }

    fn failed(why: impl Into<String>) -> Self {
        Self { unavailable: Some(why.into()), ..Self::default() }
    }
}

impl Operator {
    /// Calls the connector's read-only `prepare`, which previews the write.
    /// Returns `None` unless the approval request is waiting.
    pub async fn recheck(
        &self,
        run: &Run,
        request: &ApprovalRequest,
    ) -> Result<Option<Recheck>, Error> {
        if !is_waiting(run, request, self.context.clock.now()) {
            return Ok(None);
        }
        let context = Arc::clone(&self.context);
        let run = run.clone();
        let request = request.clone();
        // The check has its own task, so that the timeout does not cut a connector's call short.
        let check = tokio::spawn(async move { recheck(&context, &run, &request, None).await });
        Ok(Some(match timeout(RECHECK_TIMEOUT, check).await {
            Ok(Ok(checked)) => checked?,
            Ok(Err(_)) => Recheck::failed("The check failed inside Purser."),
            Err(_) => Recheck::failed(format!(
                "The connector did not answer within {} seconds.",
                RECHECK_TIMEOUT.as_secs()
            )),
        }))
    }
}

/// Prepares and evaluates the step with the requester's authority, as the run itself would. For a script's call,
/// `siblings` says what the script's other writes have added to the totals. A rule that asks only because of those
/// is no change, since an approval covers it.
pub(super) async fn recheck(
    context: &Context,
    run: &Run,
    request: &ApprovalRequest,
    siblings: Option<&Siblings>,
) -> Result<Recheck, Error> {
    let tenant = &run.principal.tenant;
    let is_served =
        context.connectors.catalog(tenant).get(&run.current().planned.capability).is_some();
    if !is_served {
        context.connectors.loaded().await;
    }
    let catalog = context.connectors.catalog(tenant);
    let rules = context.rules.get();
    let caller = match Authenticator(context).current_authority(&run.token_id, &rules).await? {
        Ok(caller) => caller,
        Err(problem) => return Ok(Recheck::refused(problem)),
    };
    let proposal = match Assessor::new(context, &caller, &rules, &catalog).propose(run).await {
        Ok(proposal) => proposal,
        Err(Halt::Rejected(_, problem)) => return Ok(Recheck::refused(problem)),
        Err(Halt::Delayed(delay)) => {
            return Ok(Recheck::failed(delay.cause.message));
        }
        Err(Halt::Queued(_)) => return Ok(Recheck::failed("The connector gave no answer.")),
        Err(Halt::Engine(error)) => return Err(error),
    };
    let mut history = current_history(context, run, request, &proposal).await?;
    if proposal.risk.is_write() {
        let new = new_destinations(&*context.store, &catalog, run, &proposal).await?;
        history.destinations_known = Some(new.is_empty());
    }
    let mut verdict = rules.evaluate(&caller, run, &proposal, history);
    if let Some(alone) = siblings.and_then(|siblings| request.history_without(&[siblings], history))
    {
        let alone = rules.evaluate(&caller, run, &proposal, alone);
        verdict.due_to_siblings |=
            matches!(alone.ruling, PolicyDecision::Allow) || request.covers(&alone);
    }
    let changes = request.changes_in(&proposal, &verdict);
    let refusal = match verdict.ruling {
        PolicyDecision::Deny(problem) => Some(problem),
        _ => proposal.facts.objection.clone(),
    };
    Ok(Recheck { facts: Some(proposal.facts), changes, refusal, unavailable: None })
}

/// Returns the approval request's history, with current values for the counters that other runs change.
async fn current_history(
    context: &Context,
    run: &Run,
    request: &ApprovalRequest,
    proposal: &Proposal,
) -> Result<History, Error> {
    let mut history = request.history;
    let Some(write) = run.prepared_write(run.current()) else { return Ok(history) };
    let write = PreparedWrite { proposal, ..write };
    let now = context.clock.now();
    history.declined = context.store.total(Counter::Declines(write).key(), now).await? > 0;
    if let Some(money) = &proposal.facts.amount {
        let on_target = Counter::TargetTotal(write, money).key();
        let by_user = Counter::UserTotal(&run.principal, money).key();
        history.target_total = context.store.total(on_target, now).await?;
        history.user_total = context.store.total(by_user, now).await?;
    }
    Ok(history)
}
