//! Requests for approval, and the rules of answering one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::decide::{Rebuff, Ruling, Verdict};
use super::event::{Event, Proposal};
use super::guard::Mark;
use super::state::{Phase, Run};
use super::status::Status;
use crate::{ApprovalId, Digest, Principal, Problem, RoleName, Timestamp};

/// How an answer arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// With an `operator` token, which no agent holds.
    Operator,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approver {
    #[serde(flatten)]
    pub principal: Principal,
    pub roles: BTreeSet<RoleName>,
    pub channel: Channel,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub by: Approver,
    /// A step that has not left by then does not leave on it.
    pub valid_until: Timestamp,
    pub note: Option<String>,
}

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
    /// The digest of all that the approver was shown. An approval counts for nothing else.
    pub binding: Digest,
    pub rules: Vec<String>,
    pub reason: String,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
    pub grants: Vec<Grant>,
    /// The last time that an equal write happened.
    pub earlier: Option<Mark>,
}

pub(super) fn answer(
    run: &Run,
    id: &ApprovalId,
    by: Approver,
    approve: bool,
    note: Option<String>,
    now: Timestamp,
) -> Result<Vec<Event>, Rebuff> {
    let request = run.request(id).filter(|_| by.principal.tenant == run.principal.tenant);
    let request = request.ok_or(Rebuff::NoSuchRequest)?;
    if by.principal == run.principal {
        return Err(Rebuff::OwnRequest);
    }
    if request.state != RequestState::Waiting || run.current().phase != Phase::Asking {
        return Err(Rebuff::AlreadyDecided(request.state));
    }
    if now >= request.expires_at {
        return Err(Rebuff::AlreadyDecided(RequestState::Expired));
    }
    if !approve {
        let why = note.as_ref().map(|note| format!(" Their note: {note:?}.")).unwrap_or_default();
        let message = format!("An approver declined this.{why} Do not resubmit; tell the user.");
        let ended = Event::ended(Status::Declined, Problem::new("declined", message));
        return Ok(vec![Event::Declined { by, note }, ended]);
    }
    if request.grants.iter().any(|grant| grant.by.principal == by.principal) {
        return Err(Rebuff::AlreadyApproved);
    }
    let valid_until = now + request.expires_at.since(request.requested_at);
    Ok(vec![Event::Approved(Grant { by, valid_until, note })])
}

/// Whether the current step rests on an approval that is no longer valid.
pub(super) fn has_lapsed(run: &Run, now: Timestamp) -> bool {
    let step = run.current();
    let was_asked = matches!(&step.assessed, Some((_, Verdict { ruling: Ruling::Ask { .. }, .. })));
    was_asked && run.grants(step.number).iter().any(|grant| now >= grant.valid_until)
}

pub(super) fn expired() -> Event {
    let message = "This had no valid approval in time, and did not run. Submit it again if it is still wanted.";
    Event::ended(Status::Expired, Problem::new("approval_expired", message))
}
