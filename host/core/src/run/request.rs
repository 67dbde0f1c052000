//! The state of an approval request, which is rebuilt from the events of its run.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approval::{Approval, ApprovalNotice};
use super::dedup::Completion;
use super::event::Proposal;
use super::verdict::{History, Verdict};
use crate::boundary::Output;
use crate::destination::Destination;
use crate::{ApprovalId, Digest, Problem, Timestamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    /// The request waits for an approver's decision.
    Waiting,
    /// An approver has approved. The request waits again if policy needs a further approval.
    Approved,
    Declined,
    /// Nobody decided in time.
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

/// Asks a person to approve one step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApprovalRequest {
    pub id: ApprovalId,
    pub step: usize,
    pub state: RequestState,
    /// What the step would do, as approvers are shown it.
    pub proposal: Proposal,
    /// The digest of what the approver was shown. An approval is valid only while it is unchanged.
    pub binding: Digest,
    /// The rules that asked for approval. An approval does not cover any other rule.
    pub rules: Vec<String>,
    /// The digests of those rules' texts.
    pub(super) rule_digests: Vec<Digest>,
    /// The earlier activity that policy was given when it asked for approval.
    pub history: History,
    /// The write's destinations that were not known then.
    pub new_destinations: BTreeSet<Destination>,
    /// Why approval is needed, in words for the approver.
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
    /// The new destinations that an approver can choose to make known.
    pub fn rememberable(&self) -> impl Iterator<Item = &Destination> {
        self.new_destinations.iter().filter(|destination| destination.can_be_remembered())
    }

    /// Whether the request showed its approvers every rule that asks in `verdict`, with the same
    /// text, or showed them the writes that make it ask.
    pub fn covers(&self, verdict: &Verdict) -> bool {
        let was_shown = verdict.rules.iter().all(|rule| self.rules.contains(rule))
            && verdict.rule_digests.iter().all(|text| self.rule_digests.contains(text));
        was_shown || verdict.due_to_siblings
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
            needs: None,
        }
    }
}
