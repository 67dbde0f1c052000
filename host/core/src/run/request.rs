//! The state of a request for approval, as folded from a run's events.

use serde::Serialize;

use super::approval::{Approval, ApprovalNotice};
use super::dedup::Completion;
use super::event::Proposal;
use super::verdict::{History, Verdict};
use crate::boundary::Output;
use crate::{ApprovalId, Digest, Problem, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    Waiting,
    Approved,
    Declined,
    Expired,
    /// The step ended or changed before the request was used.
    Withdrawn,
}

impl RequestState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Approved => "approved",
            Self::Declined => "declined",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApprovalRequest {
    pub id: ApprovalId,
    pub step: usize,
    pub state: RequestState,
    pub proposal: Proposal,
    /// The digest of what the approver was shown. An approval is valid only while it is unchanged.
    pub binding: Digest,
    /// The rules that asked for approval. An approval does not cover any other rule.
    pub rules: Vec<String>,
    /// The digests of those rules' texts.
    pub(super) rule_digests: Vec<Digest>,
    pub history: History,
    pub reason: String,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
    /// The approvals given so far.
    pub approvals: Vec<Approval>,
    /// The last time that an equal write happened.
    pub earlier: Option<Completion>,
    /// That write's result, unless it ended in a tool's error.
    pub earlier_result: Option<Output>,
    /// The tool's error, if that write ended in one and so may have acted in part.
    pub earlier_error: Option<Problem>,
    /// The digests of the nonces of the confirmation forms that the requester's client has been
    /// shown.
    pub forms: Vec<Digest>,
}

impl ApprovalRequest {
    /// Whether the request showed its approvers every rule that asks in `verdict`, with the same
    /// text.
    pub fn covers(&self, verdict: &Verdict) -> bool {
        verdict.rules.iter().all(|rule| self.rules.contains(rule))
            && verdict.rule_digests.iter().all(|text| self.rule_digests.contains(text))
    }
}

impl From<&ApprovalRequest> for ApprovalNotice {
    fn from(request: &ApprovalRequest) -> Self {
        Self {
            id: request.id.clone(),
            reason: request.reason.clone(),
            expires_at: request.expires_at,
            url: None,
            command: None,
        }
    }
}
