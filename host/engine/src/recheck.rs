//! Prepares a waiting request's step again, so that an approver sees current facts before deciding.
//!
//! Nothing is stored, and the request stays bound to the facts that it was made with.

use std::sync::Arc;
use std::time::Duration;

use purser_core::Problem;
use purser_core::boundary::Facts;
use purser_core::run::{Change, Counter, History, Input, Proposal, Request, Ruling, Run, Subject};
use tokio::time::timeout;

use crate::assess::{Context, Halt};
use crate::oversight::is_waiting;
use crate::{Engine, Error, Operator};

/// How long a reader waits for the connector.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// How a waiting request's step stands now.
#[derive(Debug, Clone, Default)]
pub struct Recheck {
    /// The connector's current facts, if it gave any.
    pub facts: Option<Facts>,
    /// What has changed since the request was made. An approval of the request covers none of it.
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
    /// Calls the connector's read-only `prepare`. Returns `None` unless the request is waiting.
    pub async fn recheck(&self, run: &Run, request: &Request) -> Result<Option<Recheck>, Error> {
        if !is_waiting(run, request, self.engine.clock.now()) {
            return Ok(None);
        }
        let engine = Arc::clone(&self.engine);
        let run = run.clone();
        let request = request.clone();
        // The check has its own task, so that the timeout does not cut a connector's call short.
        let check = tokio::spawn(async move { engine.recheck(&run, &request).await });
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

impl Engine {
    /// It acts with the requester's authority, as the step itself would.
    async fn recheck(&self, run: &Run, request: &Request) -> Result<Recheck, Error> {
        let tenant = &run.principal.tenant;
        let is_served =
            self.connectors.catalog(tenant).get(&run.current().planned.capability).is_some();
        if !is_served {
            self.connectors.loaded().await;
        }
        let catalog = self.connectors.catalog(tenant);
        let rules = self.rules();
        let caller = match self.authority_now(&run.token_id, &rules).await? {
            Ok(caller) => caller,
            Err(problem) => return Ok(Recheck::refused(problem)),
        };
        let proposal = match self.propose(Context::of_trial(&caller, &rules, &catalog), run).await {
            Ok(proposal) => proposal,
            Err(Halt::Step(Input::Rejected(_, problem))) => return Ok(Recheck::refused(problem)),
            Err(Halt::Step(Input::AssessmentDelayed(delay))) => {
                return Ok(Recheck::failed(delay.cause.message));
            }
            Err(Halt::Step(_)) => return Ok(Recheck::failed("The connector gave no answer.")),
            Err(Halt::Engine(error)) => return Err(error),
        };
        let history = self.history_now(run, request, &proposal).await?;
        let verdict = rules.rule(&caller, run, &proposal, history);
        let changes = request.changes_in(&proposal, &verdict);
        let refusal = match verdict.ruling {
            Ruling::Deny(problem) => Some(problem),
            _ => proposal.facts.objection.clone(),
        };
        Ok(Recheck { facts: Some(proposal.facts), changes, refusal, unavailable: None })
    }

    /// The request's history, with current values for the counters that other runs change.
    async fn history_now(
        &self,
        run: &Run,
        request: &Request,
        proposal: &Proposal,
    ) -> Result<History, Error> {
        let mut history = request.history;
        let Some(subject) = run.subject(run.current()) else { return Ok(history) };
        let subject = Subject { proposal, ..subject };
        let now = self.clock.now();
        history.declined = self.store.total(Counter::Declines(subject).key(), now).await? > 0;
        if let Some(money) = &proposal.facts.amount {
            let on_target = Counter::TargetTotal(subject, money).key();
            let by_user = Counter::UserTotal(&run.principal, money).key();
            history.target_total = self.store.total(on_target, now).await?;
            history.user_total = self.store.total(by_user, now).await?;
        }
        Ok(history)
    }
}
