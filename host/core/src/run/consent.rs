//! Requests for approval, and the rules of answering one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::decide::{CommandError, History, Ruling, Verdict};
use super::dedup::Completion;
use super::event::{Event, Proposal};
use super::state::{Phase, Run};
use super::status::Status;
use crate::boundary::Output;
use crate::{ApprovalId, Digest, Principal, Problem, RoleName, Timestamp};

/// Each form is a record in the journal, so a client that asks without end is sent to the console.
const MAX_FORMS: usize = 8;

/// How an answer arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// With an `operator` token, which no agent holds.
    Operator,
    /// Through the requester's own MCP client, which proves no human.
    InBand,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approver {
    #[serde(flatten)]
    pub principal: Principal,
    pub roles: BTreeSet<RoleName>,
    pub channel: Channel,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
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

    fn check_open(&self, run: &Run, now: Timestamp) -> Result<(), CommandError> {
        if self.state != RequestState::Waiting || run.current().phase != Phase::Asking {
            return Err(CommandError::AlreadyDecided(self.state));
        }
        if now >= self.expires_at {
            return Err(CommandError::AlreadyDecided(RequestState::Expired));
        }
        Ok(())
    }

    fn approved(&self, by: Approver, note: Option<String>, now: Timestamp) -> Event {
        Event::Approved(Approval {
            by,
            valid_until: now + self.expires_at.since(self.requested_at),
            note,
        })
    }
}

pub(super) fn answer(
    run: &Run,
    id: &ApprovalId,
    by: Approver,
    approve: bool,
    note: Option<String>,
    now: Timestamp,
) -> Result<Vec<Event>, CommandError> {
    let request = run.request(id).filter(|_| by.principal.tenant == run.principal.tenant);
    let request = request.ok_or(CommandError::NoSuchRequest)?;
    if by.principal == run.principal {
        return Err(CommandError::OwnRequest);
    }
    request.check_open(run, now)?;
    if !approve {
        let why = note.as_ref().map(|note| format!(" Their note: {note:?}.")).unwrap_or_default();
        let message = format!("An approver declined this.{why} Do not resubmit; tell the user.");
        let ended = Event::ended(Status::Declined, Problem::new("declined", message));
        return Ok(vec![Event::Declined { by, note }, ended]);
    }
    if request.grants.iter().any(|grant| grant.by.principal == by.principal) {
        return Err(CommandError::AlreadyApproved);
    }
    Ok(vec![request.approved(by, note, now)])
}

/// The request, if a yes from the requester's client would settle it.
fn in_band<'a>(run: &'a Run, id: &ApprovalId, now: Timestamp) -> Result<&'a Request, CommandError> {
    let request = run.request(id).ok_or(CommandError::NoSuchRequest)?;
    request.check_open(run, now)?;
    match run.current().assessed {
        Some((_, Verdict { ruling: Ruling::Ask { in_band: true, .. }, .. }))
            if request.grants.is_empty() =>
        {
            Ok(request)
        }
        _ => Err(CommandError::NotInBand),
    }
}

pub(super) fn offer(
    run: &Run,
    id: &ApprovalId,
    nonce: Digest,
    now: Timestamp,
) -> Result<Event, CommandError> {
    let has_room = in_band(run, id, now)?.forms.len() < MAX_FORMS;
    has_room.then_some(Event::FormOffered { nonce }).ok_or(CommandError::NotInBand)
}

pub(super) fn confirm(
    run: &Run,
    id: &ApprovalId,
    nonce: Digest,
    now: Timestamp,
) -> Result<Event, CommandError> {
    let request = in_band(run, id, now)?;
    if !request.forms.contains(&nonce) {
        return Err(CommandError::UnknownForm);
    }
    // The requester's roles are left out, so that a rule that asks for a role gets an approver.
    let by = Approver {
        principal: run.principal.clone(),
        roles: BTreeSet::new(),
        channel: Channel::InBand,
    };
    Ok(request.approved(by, None, now))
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
