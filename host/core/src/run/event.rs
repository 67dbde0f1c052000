//! What the journal holds. This is a stored format: add to it, and never change a meaning.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::approval::{Approval, Approver};
use super::commit::Key;
use super::dedup::{DedupKey, DedupOwner, DedupRecord, Earlier};
use super::status::Status;
use super::verdict::Verdict;
use crate::args::Args;
use crate::boundary::{Delay, Facts, Finding, Outcome};
use crate::manifest::{Keyed, Risk};
use crate::plan::{PlanError, PlannedStep};
use crate::token::{Allowance, Groups};
use crate::{
    ApprovalId, Digest, OperationId, Principal, Problem, RoleName, RunId, Timestamp, TokenId,
    TraceParent, UserId, is_default,
};

/// The events of one decision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    /// The step they are about, from 1.
    pub step: usize,
    pub events: Vec<Event>,
}

impl Entry {
    /// The step that it ends, and how. A plan that is refused whole ends at its flaw.
    pub fn ending(&self) -> Option<(usize, Status)> {
        self.events.iter().find_map(|event| match event {
            Event::Ended { status, .. } => Some((self.step, *status)),
            Event::Started(start) => {
                start.plan_error.as_ref().map(|plan_error| (plan_error.step, plan_error.status))
            }
            _ => None,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Started(Box<Start>),
    /// The step could not be assessed just now.
    Postponed {
        delay: Delay,
        until: Timestamp,
    },
    /// Policy has ruled on the step as it now stands.
    Assessed {
        proposal: Box<Proposal>,
        verdict: Verdict,
        #[serde(default, skip_serializing_if = "is_default")]
        baseline: Baseline,
    },
    /// Writes are paused.
    Held,
    /// The step waits for an earlier write of the same user, in this run.
    Queued {
        behind: RunId,
    },
    /// What held the step, or what it followed, is gone.
    Released,
    /// The step took its effect key, which had this value.
    Reserved {
        #[serde(rename = "guard")]
        dedup: DedupKey,
        before: Box<DedupRecord>,
    },
    /// The step gave its effect key back, because its effect changed.
    Unreserved,
    /// An equal write is under way, and this step waits for its end.
    Followed {
        #[serde(rename = "guard")]
        dedup: DedupKey,
        leader: DedupOwner,
    },
    /// An equal write has ended, and this step sends nothing because of it.
    Duplicated(Earlier),
    ApprovalRequested {
        id: ApprovalId,
        binding: Digest,
        reason: String,
        expires_at: Timestamp,
    },
    /// The requester's client was given a form. Its answer must bring the nonce with this digest.
    FormOffered {
        nonce: Digest,
    },
    Approved(Approval),
    /// The approvals so far are not enough for the policy.
    ApprovalIncomplete,
    Declined {
        by: Approver,
        note: Option<String>,
    },
    /// The assessed proposal is going to be carried out. This consumes its approval.
    IntentRecorded {
        operation_id: OperationId,
    },
    /// From here on, this attempt may have reached the connected system.
    Sent {
        attempt: u32,
    },
    /// Its sender lost the lease without reporting back.
    Lost {
        attempt: u32,
    },
    Answered {
        attempt: u32,
        outcome: Outcome,
    },
    Reconciled {
        finding: Finding,
    },
    Scheduled {
        next: Move,
        at: Timestamp,
    },
    /// The caller's authority is gone, so there will be no further attempt.
    Barred {
        error: Problem,
    },
    CancelRequested {
        by: UserId,
    },
    BecameUncertain {
        error: Problem,
    },
    Settled {
        by: UserId,
        happened: bool,
        note: Option<String>,
    },
    Ended {
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Problem>,
    },
}

impl Event {
    pub(super) fn ended(status: Status, error: Problem) -> Self {
        Self::Ended { status, error: Some(error) }
    }

    pub(super) fn succeeded(status: Status) -> Self {
        Self::Ended { status, error: None }
    }
}

/// The next call that is made for a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Move {
    Send,
    Reconcile,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    #[serde(flatten)]
    pub principal: Principal,
    /// The user's roles at the time.
    pub roles: BTreeSet<RoleName>,
    /// Revoking it stops the run.
    pub token_id: TokenId,
    /// What an identity provider said of the user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<Groups>,
    /// The call budgets that its steps are charged to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowances: Vec<Allowance>,
    /// The rows it reads are charged to its user.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_rows: bool,
    /// The bytes of its records are charged to its user.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_bytes: bool,
    pub plan: Vec<PlannedStep>,
    /// Present if the plan was refused whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "flaw")]
    pub plan_error: Option<PlanError>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub submissions: Vec<Submission>,
    /// The span of its submission, if that was traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceParent>,
}

impl Start {
    /// A sound plan, with no roles, budgets or keys.
    pub fn new(principal: Principal, token_id: TokenId, plan: Vec<PlannedStep>) -> Self {
        Self {
            principal,
            roles: BTreeSet::new(),
            token_id,
            groups: None,
            allowances: Vec::new(),
            counts_rows: false,
            counts_bytes: false,
            plan,
            plan_error: None,
            submissions: Vec::new(),
            trace: None,
        }
    }
}

/// A key under which a re-sent plan finds its first run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submission {
    pub key: Key,
    pub plan: Digest,
    /// The caller named it with an idempotency key, so it lasts as long as the run is kept.
    pub named: bool,
}

/// One step, resolved: exactly what would be done, and by which code.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub args: Args,
    pub risk: Risk,
    pub component: Digest,
    pub settings: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyed: Option<Keyed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "guard")]
    pub dedup: Option<DedupKey>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub facts: Facts,
    /// Where its result may hold outsiders' text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untrusted: Vec<String>,
    /// Where its arguments may have a fraction. Policy sees those as decimals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numbers: Vec<String>,
    /// It is a search, from which a write may take a value only if one item matched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub looks_up: bool,
}

/// Where the connector stood when a write was assessed. A later, equal write is compared with this. It
/// is no part of the proposal, so a change in it does not void an approval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// A digest of the connector's settings and credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<Digest>,
    /// How many writes had finished on the step's target or connector, if they are counted there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writes: Option<i64>,
}

/// A proposal that the host has committed to. Every attempt carries it unchanged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Intent {
    pub operation_id: OperationId,
    pub proposal: Proposal,
}
