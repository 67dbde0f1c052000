//! Decides several approval requests together. The approver first gets a *review*, which shows the requests and
//! their total. Each is then decided singly, and only if it is still what the review showed.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use purser_core::authority::Right;
use purser_core::boundary::Money;
use purser_core::catalog::connector_of;
use purser_core::run::{Answer, CommandError, RequestState, Run, totals_by_currency};
use purser_core::{ApprovalId, Digest, Problem};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::summary::Loaded;
use super::{Operator, Recheck, RequestSummary, RowChoice};
use crate::error::Error;

/// The most requests that can be decided together.
pub const MAX_TOGETHER: usize = 100;
/// Each check may call an upstream.
const CONCURRENT_CHECKS: usize = 8;

/// What an approver does with every chosen request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JointDecision {
    Approve,
    Decline,
}

/// What a decision on several requests would cover.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    pub included: Vec<RequestSummary>,
    /// The included requests whose facts only another replica can check. They show their facts from when they were
    /// made, and that replica checks them before it sends anything.
    pub unchecked: Vec<ApprovalId>,
    pub left_out: Vec<LeftOut>,
    /// The totals of the included requests, by currency.
    pub totals: Vec<Money>,
}

/// A chosen request that is not decided.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub id: ApprovalId,
    pub why: Problem,
}

/// A request as its review showed it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Reviewed {
    pub id: ApprovalId,
    pub seen: Digest,
}

/// What became of each request in a decision on several.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct JointOutcome {
    /// The requests for which the decision is in the journal.
    pub decided: Vec<ApprovalId>,
    pub left_out: Vec<LeftOut>,
}

impl Review {
    /// What an approver is told about each request in [`Self::unchecked`].
    pub const UNCHECKED_NOTICE: &str = "These facts are from when the request was made. Only another replica can check them, and it does so before anything is sent.";

    /// Returns what [`Operator::decide_several`] takes.
    pub fn reviewed(&self) -> Vec<Reviewed> {
        let reviewed =
            |request: &RequestSummary| Reviewed { id: request.id.clone(), seen: request.seen };
        self.included.iter().map(reviewed).collect()
    }
}

/// A request that can be decided, with the rows that wait if it is a script's.
struct Checked {
    summary: RequestSummary,
    rows: Option<BTreeSet<usize>>,
    /// Whether the check of some of its facts is left to another replica.
    is_left_to_owner: bool,
}

impl LeftOut {
    fn new(id: &ApprovalId, error: &Error) -> Self {
        let why = match error {
            Error::Command(cause) => Problem::new("not_applicable", format!("{cause}.")),
            // A commit whose answer was lost may have been stored.
            Error::Store(_) | Error::Interrupted(_) | Error::Internal(_) => {
                tracing::error!("{id} could not be decided: {error}");
                let message = "Purser could not use its journal. Look at this request again.";
                Problem::new("store_unavailable", message)
            }
            other => other.problem(),
        };
        Self { id: id.clone(), why }
    }
}

/// Refuses if a recheck has found that the step would be refused, or that its facts have changed.
fn require_unchanged(recheck: &Recheck) -> Result<(), Error> {
    if let Some(problem) = &recheck.refusal {
        let message = format!("It would be refused now. {}", problem.message);
        return Err(Error::refused("would_be_refused", message));
    }
    if recheck.changes.is_empty() {
        return Ok(());
    }
    let changes = Vec::from_iter(recheck.changes.iter().map(ToString::to_string)).join("; ");
    Err(Error::refused("facts_changed", format!("Its facts have changed. {changes}")))
}

impl Operator {
    /// Shows what a decision on these requests would cover. For an approval, it checks their facts.
    pub async fn review(
        &self,
        ids: &[ApprovalId],
        decision: JointDecision,
    ) -> Result<Review, Error> {
        let mut included = Vec::new();
        let mut unchecked = Vec::new();
        let mut left_out = Vec::new();
        for (id, checked) in self.check_all(ids, decision).await? {
            match checked {
                Ok(checked) => {
                    unchecked.extend(checked.is_left_to_owner.then_some(id));
                    included.push(checked.summary);
                }
                Err(error) => left_out.push(LeftOut::new(&id, &error)),
            }
        }
        let totals = totals_by_currency(included.iter().flat_map(|request| &request.totals));
        Ok(Review { included, unchecked, left_out, totals })
    }

    /// Checks every request again, and then records a decision for each that is as it was shown. One that cannot be
    /// decided does not stop the others.
    pub async fn decide_several(
        &self,
        reviewed: &[Reviewed],
        decision: JointDecision,
        note: Option<String>,
    ) -> Result<JointOutcome, Error> {
        let ids = Vec::from_iter(reviewed.iter().map(|request| request.id.clone()));
        let mut outcome = JointOutcome::default();
        for (id, checked) in self.check_all(&ids, decision).await? {
            let answer = match decision {
                JointDecision::Approve => Answer::APPROVE,
                JointDecision::Decline => Answer::Decline,
            };
            let seen = reviewed.iter().find(|request| request.id == id).map(|request| request.seen);
            let recorded = match checked {
                Err(error) => Err(error),
                Ok(checked) if Some(checked.summary.seen) != seen => {
                    Err(Error::refused("not_as_shown", "It is no longer what you were shown."))
                }
                Ok(Checked { rows: None, .. }) => self.answer(&id, answer, note.clone()).await,
                Ok(Checked { rows: among, .. }) => {
                    let choice = RowChoice { among, ..RowChoice::default() };
                    self.answer_rows(&id, answer, choice, note.clone()).await
                }
            };
            match recorded {
                Ok(_) => outcome.decided.push(id),
                Err(error) => outcome.left_out.push(LeftOut::new(&id, &error)),
            }
        }
        Ok(outcome)
    }

    /// Checks each request once, and returns them in the order given.
    async fn check_all(
        &self,
        ids: &[ApprovalId],
        decision: JointDecision,
    ) -> Result<Vec<(ApprovalId, Result<Checked, Error>)>, Error> {
        self.require(Right::Approve, "approve")?;
        if ids.is_empty() || ids.len() > MAX_TOGETHER {
            let message = format!("choose from 1 to {MAX_TOGETHER} requests to decide together");
            return Err(Error::refused("invalid_request", message));
        }
        let mut distinct = ids.to_vec();
        let mut known = BTreeSet::new();
        distinct.retain(|id| known.insert(id.clone()));
        let mut results = Vec::new();
        for chunk in distinct.chunks(CONCURRENT_CHECKS) {
            let checks = Vec::from_iter(chunk.iter().map(|id| self.check(id, decision)));
            results.extend(join_all(checks).await);
        }
        Ok(distinct.into_iter().zip(results).collect())
    }

    async fn check(&self, id: &ApprovalId, decision: JointDecision) -> Result<Checked, Error> {
        let loaded = self.load_request(id).await?;
        let summary = self.summarise(&loaded).await?;
        if summary.status != RequestState::Waiting {
            return Err(CommandError::AlreadyDecided(summary.status).into());
        }
        if summary.user == self.authority.principal.user {
            return Err(CommandError::OwnRequest.into());
        }
        // Its script's request may be chosen too, and the total would then count the call twice.
        if summary.run_id.script_call().is_some() {
            let message = "It is one row of a script's request. Choose that request, or decide the row alone.";
            return Err(Error::refused("invalid_request", message));
        }
        let mut is_left_to_owner = false;
        if decision == JointDecision::Approve {
            if !summary.calls.iter().any(|call| call.progress.awaits_you) {
                return Err(CommandError::AlreadyApproved.into());
            }
            is_left_to_owner = self.require_current_facts(&loaded).await?;
        }
        let rows = match loaded {
            Loaded::Step(..) => None,
            Loaded::Script(view) => Some(view.open),
        };
        Ok(Checked { summary, rows, is_left_to_owner })
    }

    /// Returns true if the check of any call is left to another replica.
    async fn require_current_facts(&self, loaded: &Loaded) -> Result<bool, Error> {
        match loaded {
            Loaded::Step(run, request) => {
                let recheck = self.recheck(run, request).await?;
                self.require_current(run, recheck.as_ref()).await
            }
            Loaded::Script(view) => {
                let rechecks = self.recheck_rows(view).await;
                let mut is_left_to_owner = false;
                for row in &view.rows {
                    if view.open.contains(&row.number) {
                        let recheck = rechecks.get(&row.number);
                        is_left_to_owner |= self.require_current(&row.call, recheck).await?;
                    }
                }
                Ok(is_left_to_owner)
            }
        }
    }

    /// Refuses unless the connector has confirmed the facts of a call, or only another replica can ask the connector,
    /// because it owns the connector's private database. Returns true in that case. The owner checks the facts before
    /// it sends the write, and an approval covers none that have changed.
    async fn require_current(&self, run: &Run, recheck: Option<&Recheck>) -> Result<bool, Error> {
        if let Some(recheck) = recheck.filter(|recheck| recheck.unavailable.is_none()) {
            return require_unchanged(recheck).map(|()| false);
        }
        let connector = connector_of(&run.current().planned.capability);
        if self.context.connectors.other_owner(&run.principal.tenant, connector).await?.is_some() {
            return Ok(true);
        }
        let message = "Its current facts could not be checked, so decide it alone.";
        Err(Error::refused("facts_unchecked", message))
    }
}
