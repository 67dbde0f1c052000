//! A request for approval, as a run's events leave it.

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
    /// Its step ended or changed before it was used.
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
pub struct Request {
    pub id: ApprovalId,
    pub step: usize,
    pub state: RequestState,
    pub proposal: Proposal,
    /// The digest of what the approver was shown. An approval counts for nothing else.
    pub binding: Digest,
    /// The rules that asked. An approval counts for no other.
    pub rules: Vec<String>,
    pub(super) wording: Vec<Digest>,
    pub history: History,
    pub reason: String,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
    pub grants: Vec<Approval>,
    /// The last time that an equal write happened.
    pub earlier: Option<Completion>,
    /// That write's result, unless it ended in a tool's error.
    pub earlier_result: Option<Output>,
    /// The tool's error, if that write ended in one and so may have acted in part.
    pub earlier_error: Option<Problem>,
    /// The digests of the nonces that are out with the requester's client.
    pub forms: Vec<Digest>,
}

impl Request {
    /// Whether it showed its approvers every rule that now asks, as it now reads.
    pub fn covers(&self, verdict: &Verdict) -> bool {
        verdict.rules.iter().all(|rule| self.rules.contains(rule))
            && verdict.wording.iter().all(|text| self.wording.contains(text))
    }
}

impl From<&Request> for ApprovalNotice {
    fn from(request: &Request) -> Self {
        Self {
            id: request.id.clone(),
            reason: request.reason.clone(),
            expires_at: request.expires_at,
            url: None,
            command: None,
        }
    }
}
