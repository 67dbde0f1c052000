//! Tells an approver how far a waiting request has got: who has approved it, whose approval it still needs, and
//! whether their own would be enough.

use purser_core::authority::Right;
use purser_core::run::{ApprovalRequest, Needs, Run};
use purser_core::{Problem, UserId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operator, is_waiting};
use crate::error::Error;
use crate::identity::Authenticator;
use crate::needs;

/// How far a request has got, under the policy in force.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub approved_by: Vec<UserId>,
    /// Absent if the request does not wait, or if no approvals would be enough.
    pub needs: Option<Needs>,
    /// What the request would still need after the reader's approval. It is absent if that would be enough, or if
    /// the reader cannot approve.
    pub needs_after_yours: Option<Needs>,
    /// Whether the request waits, and the reader may add their approval.
    pub awaits_you: bool,
    /// Why the requester can no longer act, as when their token has been revoked.
    pub requester_problem: Option<Problem>,
}

impl Operator {
    /// Calls no connector, so a list can afford it for each of its rows.
    pub async fn progress(&self, run: &Run, request: &ApprovalRequest) -> Result<Progress, Error> {
        let approvers = request.approvals.iter().map(|approval| approval.by.principal.user.clone());
        let mut progress = Progress { approved_by: approvers.collect(), ..Progress::default() };
        if !is_waiting(run, request, self.context.clock.now()) {
            return Ok(progress);
        }
        let me = &self.authority.principal;
        progress.awaits_you = self.authority.has_right(Right::Approve)
            && run.principal != *me
            && !progress.approved_by.contains(&me.user);
        let rules = self.context.rules.get();
        match Authenticator(&self.context).current_authority(&run.token_id, &rules).await? {
            Err(problem) => progress.requester_problem = Some(problem),
            Ok(requester) => {
                progress.needs = needs::missing(&rules, &requester, run, request, None);
                let is_plain = progress.needs.as_ref().is_none_or(Needs::is_any_one);
                if progress.awaits_you && !is_plain {
                    let rest =
                        needs::missing(&rules, &requester, run, request, Some(self.approver()));
                    progress.needs_after_yours = rest.filter(|rest| rest.approvals > 0);
                }
            }
        }
        Ok(progress)
    }
}
