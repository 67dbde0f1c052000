//! Chooses the cheap or the frontier model for an agent's next turn, and estimates reuse of its prompt.

use crate::event::{Escalation, Role};
use crate::record::{Record, Thread, Turn};

/// The error codes that mean that the model wrote a malformed tool call.
const MALFORMED: [&str; 5] =
    ["unknown_tool", "invalid_request", "unknown_capability", "invalid_arguments", "bad_reference"];

fn has_only_malformed_calls(turn: &Turn) -> bool {
    !turn.results.is_empty()
        && turn.results.iter().all(|it| MALFORMED.iter().any(|code| it["error"]["code"] == *code))
}

pub(crate) fn escalation(record: &Record, index: usize) -> Option<Escalation> {
    let (config, thread) = (&record.config, &record.threads[index]);
    let is_rejected = record
        .with_role(Role::Critic)
        .any(|it| it.finding.as_ref().is_some_and(|it| !it.succeeded));
    let reasons = [
        (
            thread.assignment.as_ref().map_or(index == 0 && config.is_complex, |it| it.complex),
            Escalation::DeclaredComplex,
        ),
        (
            record.predecessors(index).any(|it| it.has_failed() && !it.turns.is_empty()),
            Escalation::SubtaskFailed,
        ),
        (thread.unusable_replies > 0, Escalation::UnreadableAnswer),
        (
            thread.turns.iter().filter(|it| has_only_malformed_calls(it)).count() >= 2,
            Escalation::MalformedCalls,
        ),
        (thread.role == Role::Supervisor && is_rejected, Escalation::CriticRejected),
    ];
    let reason = reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason));
    reason.filter(|_| config.frontier != config.cheap)
}

/// How often the prompt of a thread's next turn is likely to be sent, that turn included.
pub(crate) fn expected_uses(thread: &Thread, max_calls: u32) -> u64 {
    match thread.role {
        // It plans, and then answers.
        Role::Supervisor if thread.turns.is_empty() => 2,
        Role::Supervisor | Role::Critic => 1,
        // It searches, executes and answers, and has one more turn after any further call.
        Role::Worker | Role::Solo if thread.calls().count() >= max_calls as usize => 1,
        Role::Worker | Role::Solo => 3_u64.saturating_sub(thread.turns.len() as u64).max(2),
    }
}
