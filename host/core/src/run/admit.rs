//! Decides whether a step may be sent, once policy has been evaluated on it. The checks run in this order:
//! policy's denial, the order of the user's writes, deduplication, approval, and the kill switch (a pause of
//! writes). A step that passes them all gets an intent: the stored record that it is about to be sent.

use serde_json::json;

use super::dedup::DedupKey;
use super::dispatch::{MAX_ATTEMPTS, MAX_WAIT, backoff};
use super::event::{Event, Proposal};
use super::input::{Assessment, DedupOutcome};
use super::state::{Phase, Run};
use super::status::Status;
use super::verdict::{PolicyDecision, Verdict};
use crate::boundary::Delay;
use crate::{Digest, Problem, RunId, Timestamp};

/// The name under which the built-in rule "a repeat needs approval" is recorded.
const REPEAT_RULE: &str = "purser:repeat";

pub(super) fn on_assessed(run: &Run, assessment: Assessment, now: Timestamp) -> Vec<Event> {
    let Assessment {
        proposal,
        mut verdict,
        dedup_record,
        dedup_outcome,
        baseline,
        paused,
        ahead,
        approval_lifetime,
    } = assessment;
    let step = run.current();
    if is_repeated_write(run, &proposal) {
        add_repeat_rule(&mut verdict, !run.approvals(step.number).is_empty());
    }
    let mut events = vec![Event::Assessed {
        proposal: Box::new(proposal.clone()),
        verdict: verdict.clone(),
        baseline,
    }];

    // A denial comes before deduplication, so that a duplicate never shows a result to a user who
    // is denied the call.
    if let PolicyDecision::Deny(error) = verdict.ruling {
        events.push(Event::ended(Status::Denied, error));
        return events;
    }

    if let Some(refusal) = run.call_of.as_ref().and_then(|call| call.refuse_retry(&proposal)) {
        events.push(refusal);
        return events;
    }

    if let Some(behind) = ahead {
        events.push(if paused { Event::Held } else { Event::Queued { behind } });
        return events;
    }

    let reserved = step.reserved.as_ref().map(|(dedup, _)| dedup.key);
    let to_reserve = proposal.dedup.filter(|dedup| Some(dedup.key) != reserved);
    if reserved.is_some() && reserved != proposal.dedup.map(|dedup| dedup.key) {
        events.push(Event::Unreserved);
    }
    // If the step needs an approver anyway, they are shown both writes, and decide whether this one
    // is intended.
    let will_ask =
        matches!(verdict.ruling, PolicyDecision::Ask { .. }) && proposal.facts.objection.is_none();
    let mut warning = None;
    match (to_reserve, dedup_outcome) {
        (None, _) | (_, DedupOutcome::None) => {}
        (_, DedupOutcome::PossibleDuplicate(_, stale_reason)) if will_ask => {
            warning = Some(stale_reason.explanation())
        }
        (Some(dedup), dedup_outcome) => {
            events.extend(deduplication_events(dedup, dedup_outcome));
            return events;
        }
    }
    // The connector's objection (its reason why the write would fail) comes after deduplication, since the
    // earlier equal write may be the cause.
    if let Some(error) = proposal.facts.objection {
        events.push(Event::ended(Status::Failed, error));
        return events;
    }
    let reserve = to_reserve.map(|dedup| Event::Reserved { dedup, before: Box::new(dedup_record) });

    if let PolicyDecision::Ask { reason, satisfied, .. } = verdict.ruling.clone()
        && verdict.standing.is_none()
    {
        let binding = binding(run, &proposal);
        let valid_request = run.request_for(step.number).filter(|request| {
            (request.binding == binding
                || request.differs_only_by_sibling(&proposal, verdict.history))
                && request.covers(&verdict)
                && request.approvals.iter().all(|approval| now < approval.valid_until)
        });
        let approval_event = match valid_request {
            Some(request) if satisfied && !request.approvals.is_empty() => None,
            Some(_) => Some(Event::ApprovalIncomplete),
            None => {
                let id = run.id.approval(run.requests.len() + 1);
                let expires_at = now + approval_lifetime;
                let reason = warning.iter().fold(reason, |reason, more| format!("{reason} {more}"));
                Some(Event::ApprovalRequested { id, binding, reason, expires_at })
            }
        };
        if let Some(approval_event) = approval_event {
            events.extend(reserve.into_iter().chain([approval_event]));
            return events;
        }
    }

    // A step that the kill switch pauses is assessed again afterwards, because what it would do may
    // change during the pause.
    if paused && proposal.risk.is_write() {
        events.push(Event::Held);
        return events;
    }
    events.extend(reserve);
    let operation_id = run.id.operation_with(step.number, proposal.dedup.map(|dedup| dedup.key));
    events.push(Event::IntentRecorded { operation_id });
    // A write gets its `Sent` event only once it has a concurrency slot. A read is safe to send
    // again anyway.
    if !proposal.risk.is_write() {
        events.push(Event::Sent { attempt: 1 });
    }
    events
}

pub(super) fn on_queue_checked(run: &Run, ahead: Option<RunId>) -> Option<Event> {
    let Phase::Queued(known) = &run.current().phase else { return None };
    match ahead {
        Some(behind) => (behind != *known).then_some(Event::Queued { behind }),
        None => Some(Event::Released),
    }
}

fn is_repeated_write(run: &Run, proposal: &Proposal) -> bool {
    run.current().is_repeat(proposal) && proposal.risk.is_write()
}

/// Makes a deliberate repeat need an approver, unless policy denies it.
pub fn add_repeat_rule(verdict: &mut Verdict, is_approved: bool) {
    const REASON: &str = "It is marked as a deliberate repeat of an equal write.";
    match &mut verdict.ruling {
        PolicyDecision::Deny(_) => return,
        PolicyDecision::Ask { reason, in_band, .. } => {
            (*reason, *in_band) = (format!("{reason} {REASON}"), false)
        }
        PolicyDecision::Allow => {
            verdict.ruling = PolicyDecision::Ask {
                reason: REASON.into(),
                satisfied: is_approved,
                in_band: false,
            };
            verdict.rules.clear();
        }
    }
    verdict.rules.push(REPEAT_RULE.into());
}

/// The journal records a verdict with the repeat rule added. Replay takes the rule off, so that it
/// is not added twice.
pub(super) fn without_repeat_rule(
    run: &Run,
    proposal: &Proposal,
    mut recorded: Verdict,
) -> Verdict {
    if is_repeated_write(run, proposal) && matches!(recorded.ruling, PolicyDecision::Ask { .. }) {
        recorded.rules.pop_if(|rule| rule == REPEAT_RULE);
    }
    recorded
}

/// The digest of everything that an approval is valid for. If any of it changes, the step needs a
/// new approval.
fn binding(run: &Run, proposal: &Proposal) -> Digest {
    let step = run.current();
    Digest::of_json(json!([run.principal, run.id, step.number, step.planned.capability, proposal]))
}

/// The events of a step that does not reserve its deduplication key, because of an equal write.
fn deduplication_events(dedup: DedupKey, dedup_outcome: DedupOutcome) -> Vec<Event> {
    match dedup_outcome {
        DedupOutcome::None => vec![Event::Released],
        DedupOutcome::Unfinished(leader) => vec![Event::Followed { dedup, leader }],
        DedupOutcome::Declined => {
            let message =
                "An approver has declined an equal request. Do not resubmit; tell the user.";
            vec![Event::ended(Status::Declined, Problem::new("declined", message))]
        }
        DedupOutcome::Duplicate(earlier) => {
            let ended = match &earlier.tool_error {
                Some(error) => {
                    let message = format!("Nothing was sent now. An equal write ended so: {error}");
                    Event::ended(Status::Uncertain, Problem::new(&error.code, message))
                }
                None => Event::succeeded(Status::Duplicate),
            };
            vec![Event::Duplicated(earlier), ended]
        }
        DedupOutcome::PossibleDuplicate(earlier, stale_reason) => {
            let mut refusal = stale_reason.refusal();
            if let Some(error) = &earlier.tool_error {
                refusal.message += &format!(" The earlier write ended so: {error}");
            }
            vec![Event::Duplicated(earlier), Event::ended(Status::Failed, refusal)]
        }
    }
}

pub(super) fn on_duplicate_checked(run: &Run, dedup_outcome: DedupOutcome) -> Vec<Event> {
    match (&run.current().phase, dedup_outcome) {
        (Phase::AwaitingEqualWrite(_, known), DedupOutcome::Unfinished(leader))
            if leader == *known =>
        {
            Vec::new()
        }
        (Phase::AwaitingEqualWrite(dedup, _), dedup_outcome) => {
            deduplication_events(*dedup, dedup_outcome)
        }
        _ => Vec::new(),
    }
}

pub(super) fn on_assessment_delayed(run: &Run, delay: Delay, now: Timestamp) -> Event {
    let step = run.current();
    let tries = step.postponements + 1;
    let wait = backoff(&run.id.operation(step.number), tries, delay.after_ms);
    if tries >= MAX_ATTEMPTS || wait > MAX_WAIT {
        Event::ended(Status::Failed, delay.cause)
    } else {
        Event::Postponed { delay, until: now + wait }
    }
}
