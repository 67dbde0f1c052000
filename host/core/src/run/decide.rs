//! The one function through which a run changes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::admit;
use super::consent::{self, Approver, RequestState};
use super::dedup::DedupRecord;
use super::event::{Baseline, Entry, Event, Proposal, is_default};
use super::precedent::Precedent;
use super::state::{Phase, Run, Step};
use super::status::Status;
use crate::boundary::{Delay, Finding, Outcome};
use crate::{ApprovalId, Digest, Problem, RunId, Timestamp, UserId};

/// Something that happened to a run.
#[derive(Debug, Clone)]
pub enum Input {
    /// Only that time has passed, or that the last input has consequences.
    Tick,
    Assessed(Box<Assessment>),
    /// The step cannot be assessed, or is a read whose result may not be given. It ends as `Denied`
    /// or `Failed`.
    Rejected(Status, Problem),
    /// The step cannot be assessed just now.
    Unready(Delay),
    /// What the record that the step follows now means for it.
    Watched(Box<Precedent>),
    /// The run that the step must wait for, if there is one.
    Ahead(Option<RunId>),
    /// The kill switch, as it stands.
    Switched {
        paused: bool,
    },
    /// Whether the next attempt may leave.
    Cleared(Clearance),
    /// The attempt in flight is not this driver's, so its sender has lost the lease.
    Abandoned,
    Answered {
        step: usize,
        attempt: u32,
        outcome: Outcome,
    },
    Reconciled(Finding),
    Answer {
        id: ApprovalId,
        by: Approver,
        approve: bool,
        note: Option<String>,
    },
    /// The requester's own client is about to be asked.
    Offer {
        id: ApprovalId,
        nonce: Digest,
    },
    /// It has said yes.
    Confirm {
        id: ApprovalId,
        nonce: Digest,
    },
    Cancel {
        by: UserId,
    },
    Settle {
        step: usize,
        by: UserId,
        happened: bool,
        note: Option<String>,
    },
}

/// All that the host gathered about the current step.
#[derive(Debug, Clone)]
pub struct Assessment {
    pub proposal: Proposal,
    pub verdict: Verdict,
    /// The value under the proposal's effect key.
    pub dedup_record: DedupRecord,
    /// What that value means for the step.
    pub precedent: Precedent,
    pub baseline: Baseline,
    pub paused: bool,
    /// The run with an earlier write that this one must wait for. It is looked for only if the step
    /// [respects order](Self::respects_order).
    pub ahead: Option<RunId>,
    pub approval_lifetime: Duration,
}

/// What policy made of a proposal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub ruling: Ruling,
    /// The rules that decided.
    pub rules: Vec<String>,
    /// If they ask for approval, the digests of their texts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wording: Vec<Digest>,
    /// The digest of the tenant's whole policy set.
    pub policy: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: History,
}

/// What policy was told of the time before a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// What had moved on its target, in its currency.
    pub target_total: i64,
    /// What its user had moved in the last day, in its currency.
    pub user_total: i64,
    /// A request about its target was declined in the last day.
    pub declined: bool,
    /// An equal write had happened.
    pub done_before: bool,
    pub tainted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Allow,
    /// Only approval would allow it. `satisfied` says whether those given so far are enough.
    Ask {
        reason: String,
        satisfied: bool,
        /// A yes from the requester's own client would be enough.
        #[serde(default, skip_serializing_if = "is_default")]
        in_band: bool,
    },
    Deny(Problem),
}

#[derive(Debug, Clone)]
pub enum Clearance {
    Go,
    Paused,
    Denied(Problem),
}

/// Why a person's command does not apply. The run is unchanged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("there is no such request for approval")]
    NoSuchRequest,
    #[error("a request cannot be decided by the user who made it")]
    OwnRequest,
    #[error("the request is no longer open: it is {}", .0.as_str())]
    AlreadyDecided(RequestState),
    #[error("you have approved this request, and it needs another approver")]
    AlreadyApproved,
    #[error("the request cannot be confirmed through the requester's own client")]
    NotInBand,
    #[error("that form was not issued for this request")]
    UnknownForm,
    #[error("the run has already ended as {0}")]
    AlreadyEnded(Status),
    #[error("the run has no step {0}")]
    NoSuchStep(usize),
    #[error("only an uncertain step can be settled, and this one is {0}")]
    NotUncertain(Status),
    #[error("this step ended with its tool's own error, and does not wait to be settled")]
    NeedsNoSettling,
    #[error("this step only follows an equal one in {0}; settle that one")]
    OnlyFollows(RunId),
}

/// The events that `input` gives rise to. There are none if it changes nothing.
pub fn decide(run: &Run, input: Input, now: Timestamp) -> Result<Entry, CommandError> {
    let mut step = run.current();
    let is_live = run.finished_at().is_none();
    let is_open = is_live && matches!(step.phase, Phase::Open | Phase::Postponed(_));
    let dispatch = step.dispatch.as_ref().filter(|_| is_live);
    let events = match input {
        Input::Answer { id, by, approve, note } => {
            consent::answer(run, &id, by, approve, note, now)?
        }
        Input::Offer { id, nonce } => vec![consent::offer(run, &id, nonce, now)?],
        Input::Confirm { id, nonce } => vec![consent::confirm(run, &id, nonce, now)?],
        Input::Cancel { .. } if !is_live => return Err(CommandError::AlreadyEnded(run.status())),
        Input::Cancel { by } if run.cancelled_by.is_none() => vec![Event::CancelRequested { by }],
        Input::Settle { step: number, by, happened, note } => {
            step = run.step(number).ok_or(CommandError::NoSuchStep(number))?;
            settle(step, by, happened, note)?
        }
        Input::Answered { step: number, attempt, outcome } => {
            step = run.step(number).ok_or(CommandError::NoSuchStep(number))?;
            let is_awaited = step.dispatch.as_ref().is_some_and(|d| d.awaits(attempt));
            if is_awaited { vec![Event::Answered { attempt, outcome }] } else { Vec::new() }
        }
        Input::Tick if is_live => tick(run, now),
        Input::Assessed(assessment) if is_open => admit::assessed(run, *assessment, now),
        Input::Rejected(status, error) if is_open || (dispatch.is_some() && !step.is_write()) => {
            vec![Event::ended(status, error)]
        }
        Input::Unready(delay) if is_open => vec![admit::unready(run, delay, now)],
        Input::Watched(precedent) => admit::watched(run, *precedent),
        Input::Ahead(Some(behind)) if is_open => vec![Event::Queued { behind }],
        Input::Ahead(ahead) => admit::requeued(run, ahead).into_iter().collect(),
        Input::Switched { paused: false } if step.held => vec![Event::Released],
        Input::Cleared(clearance) => {
            dispatch.and_then(|d| d.cleared(clearance, now)).into_iter().collect()
        }
        Input::Abandoned => dispatch.and_then(|d| d.abandoned()).into_iter().collect(),
        Input::Reconciled(finding) if dispatch.is_some() => vec![Event::Reconciled { finding }],
        _ => Vec::new(),
    };
    Ok(Entry { at: now, step: step.number, events })
}

fn tick(run: &Run, now: Timestamp) -> Vec<Event> {
    let step = run.current();
    let cancelled = run.cancelled_by.as_ref().map(|by| {
        (Status::Cancelled, Problem::new("cancelled", format!("{by} cancelled the run.")))
    });
    let has_expired = || run.request_for(step.number).is_some_and(|r| now >= r.expires_at);
    let event = match (&step.dispatch, cancelled) {
        // Nothing has left yet, and a pause or an outage has outlasted the approval.
        (Some(dispatch), None) if dispatch.is_unsent() && consent::has_lapsed(run, now) => {
            Some(consent::expired())
        }
        (Some(dispatch), cancelled) => dispatch.judge(cancelled, now),
        (None, Some((status, mut error))) => {
            if let Phase::Following(_, leader) = &step.phase {
                let which = if leader.user == run.principal.user {
                    leader.run.as_str()
                } else {
                    "another user's run"
                };
                error.message += &format!(
                    " An equal write in {which} is not cancelled by this, and may still happen."
                );
            }
            Some(Event::ended(status, error))
        }
        (None, None) => (step.phase == Phase::Asking && has_expired()).then(consent::expired),
    };
    event.into_iter().collect()
}

fn settle(
    step: &Step,
    by: UserId,
    happened: bool,
    note: Option<String>,
) -> Result<Vec<Event>, CommandError> {
    match &step.phase {
        Phase::Uncertain(_) => {}
        Phase::Following(_, leader) if leader.status == Status::Uncertain => {
            return Err(CommandError::OnlyFollows(leader.run.clone()));
        }
        // After a restore, a write that the journal has yet to send may have gone through long ago.
        // Ending it as done keeps its guard, where cancelling would free it.
        Phase::Open | Phase::Queued(_) | Phase::Asking | Phase::Dispatching
            if happened && step.holds_its_effect() => {}
        Phase::Ended { status: Status::Uncertain, .. } => {
            return Err(CommandError::NeedsNoSettling);
        }
        _ => return Err(CommandError::NotUncertain(step.status())),
    }
    let ended = if happened {
        Event::succeeded(Status::Done)
    } else {
        let message = format!("{by} found that this did not happen. It is safe to submit again.");
        Event::ended(Status::Failed, Problem::new("did_not_happen", message))
    };
    Ok(vec![Event::Settled { by, happened, note }, ended])
}
