//! Chooses the model for a thread's next turn, and estimates how often its prompt will be reused.

use crate::event::{Escalation, Role};
use crate::record::{Record, Thread, Turn};

/// The error codes that mean the model wrote a malformed tool call.
const MALFORMED: [&str; 5] =
    ["unknown_tool", "invalid_request", "unknown_capability", "invalid_arguments", "bad_reference"];

fn has_only_malformed_calls(turn: &Turn) -> bool {
    let mut codes = turn.results.iter().map(|result| &result["error"]["code"]);
    !turn.results.is_empty() && codes.all(|code| MALFORMED.iter().any(|known| *code == *known))
}

pub(crate) fn escalation(record: &Record, index: usize) -> Option<Escalation> {
    let config = &record.config;
    let thread = &record.threads[index];
    let mut reviews = record.with_role(Role::Critic).flat_map(|critic| &critic.finding);
    let is_rejected = reviews.any(|review| !review.succeeded);
    let is_complex = thread
        .assignment
        .as_ref()
        .map_or(index == 0 && config.is_complex, |assignment| assignment.complex);
    let is_retry =
        record.predecessors(index).any(|earlier| earlier.has_failed() && !earlier.turns.is_empty());
    let malformed_turns = thread.turns.iter().filter(|turn| has_only_malformed_calls(turn)).count();
    let reasons = [
        (is_complex, Escalation::DeclaredComplex),
        (is_retry, Escalation::SubtaskFailed),
        (thread.unusable_replies > 0, Escalation::UnreadableAnswer),
        (malformed_turns >= 2, Escalation::MalformedCalls),
        (thread.role == Role::Supervisor && is_rejected, Escalation::CriticRejected),
    ];
    let reason = reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason));
    reason.filter(|_| config.frontier != config.cheap)
}

/// How often the prompt of a thread's next turn is likely to be sent, that turn included.
pub(crate) fn expected_uses(thread: &Thread, max_calls: u32) -> u64 {
    match thread.role {
        // A supervisor takes one turn to plan and one to answer.
        Role::Supervisor if thread.turns.is_empty() => 2,
        Role::Supervisor | Role::Critic => 1,
        // A worker usually searches, executes and answers. Any further call adds one more turn.
        Role::Worker | Role::Solo if thread.calls().count() >= max_calls as usize => 1,
        Role::Worker | Role::Solo => 3_u64.saturating_sub(thread.turns.len() as u64).max(2),
    }
}
