//! The totals that are kept across runs: money moved, declined requests, and the use of budgets. A counter is
//! a sum of shares (amounts that expire), and a target is the upstream record that a write acts on.

use serde_json::{Value, json};

use super::commit::{Key, Share};
use super::event::Proposal;
use super::request::RequestState;
use super::state::{Run, Step};
use super::status::Status;
use crate::boundary::Money;
use crate::catalog::connector_of;
use crate::{Digest, Principal, TenantId, Timestamp, TokenId};

/// Identifies one counter. Its key is a stored format.
#[derive(Debug, Clone, Copy)]
pub enum Counter<'a> {
    /// Money ever moved on one target, in one currency.
    TargetTotal(Subject<'a>, &'a Money),
    /// Money moved by one user in the last day, in one currency.
    UserTotal(&'a Principal, &'a Money),
    /// Requests about one target that were declined in the last day.
    Declines(Subject<'a>),
    /// Writes on one target that were sent or declined. Each share names its run.
    Writes(Subject<'a>),
    /// Steps on one target that have asked for approval and are not sent yet. Each share names its run.
    Requests(Subject<'a>),
    /// One user's requests that wait for an answer.
    Waiting(&'a Principal),
    /// Steps charged to the budget that was made with this token.
    Calls(&'a TokenId),
    /// Rows that one user has read in the last hour.
    Rows(&'a Principal),
    /// Bytes that one user's runs have added to the journal in the last day.
    JournalBytes(&'a Principal),
}

/// The target of a write, for counting. All the steps of a capability that name no target share one
/// subject, so that omitting the target does not evade a total.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    pub tenant: &'a TenantId,
    pub capability: &'a str,
    pub proposal: &'a Proposal,
}

impl Subject<'_> {
    fn name(self) -> Value {
        let connector = connector_of(self.capability);
        match &self.proposal.facts.target {
            Some(target) => json!([self.tenant, connector, target.entity, target.id]),
            None => json!([self.tenant, self.capability]),
        }
    }
}

impl Counter<'_> {
    pub fn key(self) -> Key {
        let unit = |money: &Money| json!([money.currency.to_uppercase(), money.exponent]);
        Digest::of_json(match self {
            Self::TargetTotal(subject, money) => json!(["target", subject.name(), unit(money)]),
            Self::UserTotal(principal, money) => json!(["user", principal, unit(money)]),
            Self::Declines(subject) => json!(["declines", subject.name()]),
            Self::Writes(subject) => json!(["writes", subject.name()]),
            Self::Requests(subject) => json!(["requests", subject.name()]),
            Self::Waiting(principal) => json!(["waiting", principal]),
            Self::Calls(budget) => json!(["calls", budget]),
            Self::Rows(principal) => json!(["rows", principal]),
            Self::JournalBytes(principal) => json!(["journal_bytes", principal]),
        })
    }
}

impl Step {
    /// Whether the step counts against call budgets. It does once policy has ruled on it, unless it
    /// is denied in the end.
    pub fn is_charged(&self) -> bool {
        self.assessed.is_some() && self.status() != Status::Denied
    }

    /// Whether the step has taken effect, may have, or is being dispatched.
    pub fn may_have_effect(&self) -> bool {
        self.status() == Status::Done
            || self.ended_in_tool_error()
            || (self.dispatch.is_some() && self.ended_at().is_none())
    }
}

impl Run {
    /// The subject of a step that has been assessed as a write.
    pub fn subject<'a>(&'a self, step: &'a Step) -> Option<Subject<'a>> {
        let (proposal, _) = step.assessed.as_ref().filter(|_| step.is_write())?;
        Some(Subject {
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

    /// The share by which other requests on the same target find this run while it waits.
    pub fn request_share(&self) -> Option<Share> {
        let step = self.current();
        let subject = self.subject(step).filter(|_| self.has_unsent_request(step))?;
        subject.proposal.facts.target.is_some().then(|| Share {
            counter: Counter::Requests(subject).key(),
            until: Timestamp::NEVER,
            run: Some(self.id.clone()),
        })
    }
}
