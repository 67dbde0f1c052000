//! The rules for approving or declining a step, by an operator or in the requester's own MCP client.

use std::collections::BTreeSet;

use super::approval::{Answer, Approval, Approver, Channel};
use super::event::Event;
use super::input::CommandError;
use super::request::{ApprovalRequest, RequestState};
use super::state::{Phase, Run};
use super::status::Status;
use super::verdict::{PolicyDecision, Verdict};
use crate::{ApprovalId, Digest, Problem, Timestamp};

/// Each confirmation form adds a record to the journal, so their number is limited. After that, the
/// request can be decided only by an approver.
pub(super) const MAX_FORMS: usize = 8;

impl ApprovalRequest {
    pub(super) fn check_open(&self, run: &Run, now: Timestamp) -> Result<(), CommandError> {
        if self.state != RequestState::Waiting || run.current().phase != Phase::AwaitingApproval {
            return Err(CommandError::AlreadyDecided(self.state));
        }
        if now >= self.expires_at {
            return Err(CommandError::AlreadyDecided(RequestState::Expired));
        }
        Ok(())
    }

    /// Returns an approval that nobody has given, for asking what policy would make of it.
    pub fn hypothetical_approval(&self, by: Approver) -> Approval {
        self.approved(by, None, self.requested_at)
    }

    fn approved(&self, by: Approver, note: Option<String>, now: Timestamp) -> Approval {
        Approval {
            by,
            valid_until: now + self.expires_at.since(self.requested_at),
            note,
            remember: BTreeSet::new(),
            siblings: None,
        }
    }
}

/// Returns the events of an approver's decision, or why that person cannot decide the approval
/// request.
pub(super) fn answer(
    run: &Run,
    id: &ApprovalId,
    by: Approver,
    answer: Answer,
    note: Option<String>,
    now: Timestamp,
) -> Result<Vec<Event>, CommandError> {
    let request = run.request(id).filter(|_| by.principal.tenant == run.principal.tenant);
    let request = request.ok_or(CommandError::NoSuchRequest)?;
    if by.principal == run.principal {
        return Err(CommandError::OwnRequest);
    }
    request.check_open(run, now)?;
    let Answer::Approve { remember } = answer else {
        let why = note.as_ref().map(|note| format!(" Their note: {note:?}.")).unwrap_or_default();
        let message = format!("An approver declined this.{why} Do not resubmit; tell the user.");
        let ended = Event::ended(Status::Declined, Problem::new("declined", message));
        return Ok(vec![Event::Declined { by, note }, ended]);
    };
    if request.approvals.iter().any(|approval| approval.by.principal == by.principal) {
        return Err(CommandError::AlreadyApproved);
    }
    if let Some(other) =
        remember.iter().find(|chosen| !request.rememberable().any(|new| new == *chosen))
    {
        return Err(CommandError::CannotRemember(other.to_string()));
    }
    Ok(vec![Event::Approved(Approval { remember, ..request.approved(by, note, now) })])
}

/// Returns the approval request, if a confirmation from the requester's own client would be enough to
/// approve it.
fn confirmable_request<'a>(
    run: &'a Run,
    id: &ApprovalId,
    now: Timestamp,
) -> Result<&'a ApprovalRequest, CommandError> {
    let request = run.request(id).ok_or(CommandError::NoSuchRequest)?;
    request.check_open(run, now)?;
    match run.current().assessed {
        Some((_, Verdict { ruling: PolicyDecision::Ask { in_band: true, .. }, .. }))
            if request.approvals.is_empty() =>
        {
            Ok(request)
        }
        _ => Err(CommandError::NotInBand),
    }
}

/// Records that the requester's client is shown a confirmation form.
pub(super) fn offer(
    run: &Run,
    id: &ApprovalId,
    nonce: Digest,
    now: Timestamp,
) -> Result<Event, CommandError> {
    let has_room = confirmable_request(run, id, now)?.forms.len() < MAX_FORMS;
    has_room.then_some(Event::FormOffered { nonce }).ok_or(CommandError::NotInBand)
}

/// Approves the approval request, given the nonce of a form that the requester has confirmed.
pub(super) fn confirm(
    run: &Run,
    id: &ApprovalId,
    nonce: Digest,
    now: Timestamp,
) -> Result<Event, CommandError> {
    if !confirmable_request(run, id, now)?.forms.contains(&nonce) {
        return Err(CommandError::UnknownForm);
    }
    confirm_row(run, id, now)
}

/// Like [`confirm`], for a call of a script. The form was the script's, and has been checked there.
pub(super) fn confirm_row(
    run: &Run,
    id: &ApprovalId,
    now: Timestamp,
) -> Result<Event, CommandError> {
    let request = confirmable_request(run, id, now)?;
    // The requester's roles are left out, so that they cannot satisfy a rule that asks for an
    // approver's role.
    let by = Approver {
        principal: run.principal.clone(),
        roles: BTreeSet::new(),
        channel: Channel::InBand,
    };
    Ok(Event::Approved(request.approved(by, None, now)))
}

/// Whether the current step depends on an approval that has expired.
pub(super) fn has_lapsed(run: &Run, now: Timestamp) -> bool {
    let step = run.current();
    let was_asked =
        matches!(&step.assessed, Some((_, Verdict { ruling: PolicyDecision::Ask { .. }, .. })));
    was_asked && run.approvals(step.number).iter().any(|approval| now >= approval.valid_until)
}

pub(super) fn expiry_event() -> Event {
    let message = "This had no valid approval in time, and did not run. Submit it again if it is still wanted.";
    Event::ended(Status::Expired, Problem::new("approval_expired", message))
}
