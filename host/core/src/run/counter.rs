//! Names the totals that are kept across runs: money moved, declined approval requests, and the use
//! of budgets. A total is the sum of shares, which are the amounts that runs have added and which
//! may expire. A *target* is the upstream record that a write acts on, such as the order that a
//! write cancels.

use serde_json::{Value, json};

use super::commit::{Key, Share};
use super::event::Proposal;
use super::request::RequestState;
use super::state::{Run, Step};
use super::status::Status;
use crate::boundary::{Money, Target};
use crate::catalog::connector_of;
use crate::{Digest, Principal, StandingId, TenantId, Timestamp, TokenId};

/// Identifies one counter. Its key is a stored format.
#[derive(Debug, Clone, Copy)]
pub enum Counter<'a> {
    /// Money ever moved on one target, in one currency.
    TargetTotal(PreparedWrite<'a>, &'a Money),
    /// Money moved by one user in the last day, in one currency.
    UserTotal(&'a Principal, &'a Money),
    /// Approval requests about one target that were declined in the last day.
    Declines(PreparedWrite<'a>),
    /// An index of the runs with a write on one target that was sent or declined.
    Writes(PreparedWrite<'a>),
    /// An index of the runs with a step on one target that has asked for approval and is not sent
    /// yet.
    UnsentApprovalRequests(PreparedWrite<'a>),
    /// One user's approval requests that wait for a decision.
    PendingApprovals(&'a Principal),
    /// Steps charged to the budget that was made with this token.
    Calls(&'a TokenId),
    /// Rows that one user has read in the last hour.
    Rows(&'a Principal),
    /// Bytes that one user's runs have added to the journal in the last day.
    JournalBytes(&'a Principal),
    /// An index of the runs in which a standing approval was granted for this user, capability and target. `None`
    /// stands for any target.
    StandingFor(&'a Principal, &'a str, Option<&'a Target>),
    /// An index of the runs in which a tenant's standing approvals were granted.
    StandingInTenant(&'a TenantId),
    /// Steps that were sent under one standing approval.
    StandingUses(&'a StandingId),
}

/// A write whose connector has said what it would do. It determines which counters the write adds
/// to.
#[derive(Debug, Clone, Copy)]
pub struct PreparedWrite<'a> {
    pub tenant: &'a TenantId,
    pub capability: &'a str,
    pub proposal: &'a Proposal,
}

impl PreparedWrite<'_> {
    /// Identifies the write's target in a counter's key. All the writes of a capability that name
    /// no target count as having the same one, so that omitting the target does not evade a total.
    fn target_name(self) -> Value {
        let connector = connector_of(self.capability);
        match self.proposal.facts.target_key() {
            Some(target) => json!([self.tenant, connector, target.entity, target.id]),
            None => json!([self.tenant, self.capability]),
        }
    }
}

impl Counter<'_> {
    pub fn key(self) -> Key {
        let unit = |money: &Money| json!([money.currency.to_uppercase(), money.exponent]);
        Digest::of_json(match self {
            Self::TargetTotal(write, money) => json!(["target", write.target_name(), unit(money)]),
            Self::UserTotal(principal, money) => json!(["user", principal, unit(money)]),
            Self::Declines(write) => json!(["declines", write.target_name()]),
            Self::Writes(write) => json!(["writes", write.target_name()]),
            Self::UnsentApprovalRequests(write) => json!(["requests", write.target_name()]),
            Self::PendingApprovals(principal) => json!(["waiting", principal]),
            Self::Calls(budget) => json!(["calls", budget]),
            Self::Rows(principal) => json!(["rows", principal]),
            Self::JournalBytes(principal) => json!(["journal_bytes", principal]),
            Self::StandingFor(principal, capability, target) => {
                json!(["standing_for", principal, capability, target])
            }
            Self::StandingInTenant(tenant) => json!(["standing", tenant]),
            Self::StandingUses(id) => json!(["standing_uses", id]),
        })
    }
}

impl Step {
    /// Whether the step counts against call budgets. It does once policy has ruled on it, unless it
    /// is denied in the end.
    pub fn counts_against_call_budgets(&self) -> bool {
        self.assessed.is_some() && self.status() != Status::Denied
    }

    /// Whether the step has taken effect, may have done so, or is about to be sent.
    pub fn may_have_effect(&self) -> bool {
        self.status() == Status::Done
            || self.ended_in_tool_error()
            || (self.dispatch.is_some() && self.ended_at().is_none())
    }
}

impl Run {
    /// Returns the write that a step makes, or `None` if the step is a read or has not been
    /// assessed.
    pub fn prepared_write<'a>(&'a self, step: &'a Step) -> Option<PreparedWrite<'a>> {
        let (proposal, _) = step.assessed.as_ref().filter(|_| step.is_write())?;
        Some(PreparedWrite {
            tenant: &self.principal.tenant,
            capability: &step.planned.capability,
            proposal,
        })
    }

    pub fn was_declined(&self, step: &Step) -> bool {
        self.request_for(step.number).is_some_and(|request| request.state == RequestState::Declined)
    }

    /// Whether a step has asked for approval, and has neither ended nor been dispatched since. An
    /// approved step stays in this state while writes are paused.
    pub fn has_unsent_request(&self, step: &Step) -> bool {
        self.request_for(step.number).is_some()
            && step.ended_at().is_none()
            && !step.may_have_effect()
    }

    /// The index entry by which approvers of other writes on the same target find this run's
    /// approval request.
    pub fn request_share(&self) -> Option<Share> {
        let step = self.current();
        let write = self.prepared_write(step).filter(|_| self.has_unsent_request(step))?;
        write.proposal.facts.target.is_some().then(|| Share {
            counter: Counter::UnsentApprovalRequests(write).key(),
            until: Timestamp::NEVER,
            run: Some(self.id.clone()),
        })
    }
}
