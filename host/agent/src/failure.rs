//! Detects seven ways in which an agent run goes wrong, from its [`Record`] (its state) alone.

use serde::Serialize;

use crate::decide::{MAX_REVIEWS, MAX_TIMES_ASSIGNED};
use crate::event::Role;
use crate::record::{Record, Thread};
use crate::replies::normalised;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureMode {
    SupervisorThrash,
    EmptyWorkerResult,
    CriticDeadlock,
    ContextExplosion,
    ScopeViolation,
    PartialCompletion,
    OrphanedSubtask,
}

impl Thread {
    /// Returns true if the agent reported failure, or if one of its steps failed and was never made good.
    pub(crate) fn has_failed(&self) -> bool {
        let steps = Vec::from_iter(self.steps());
        let has_unresolved_step = steps.iter().enumerate().any(|(at, (run, step))| {
            let mut later = steps[at..].iter().filter(|(_, it)| it.get("result").is_some());
            match step["status"].as_str().unwrap_or_default() {
                "declined" | "expired" | "uncertain" => {
                    !later.any(|(other, it)| other == run && it["step"] == step["step"])
                }
                "denied" => !later.any(|(_, it)| it["capability"] == step["capability"]),
                // That something does not exist can be the answer, and there may be another way than the one that failed.
                "failed" => {
                    later.next().is_none()
                        && !steps[at..].iter().any(|(_, it)| it["error"]["code"] == "not_found")
                }
                _ => false,
            }
        });
        self.finding.as_ref().is_some_and(|it| !it.succeeded || has_unresolved_step)
    }

    fn has_task_of(&self, other: &Self) -> bool {
        let tasks = self.assignment.as_ref().zip(other.assignment.as_ref());
        tasks.is_some_and(|(own, theirs)| normalised(&own.task) == normalised(&theirs.task))
    }

    fn takes_over(&self, earlier: &Self) -> bool {
        let named = self.assignment.as_ref().and_then(|it| it.replaces);
        self.has_task_of(earlier) || (earlier.role == Role::Worker && named == Some(earlier.number))
    }
}

impl Record {
    /// The earlier workers whose subtask a thread takes over.
    pub(crate) fn predecessors(&self, index: usize) -> impl Iterator<Item = &Thread> {
        self.threads[..index].iter().filter(move |it| self.threads[index].takes_over(it))
    }

    /// Counts the threads, up to and including this one, that were given this thread's task.
    pub(crate) fn times_assigned(&self, index: usize) -> usize {
        self.threads[..=index].iter().filter(|it| it.has_task_of(&self.threads[index])).count()
    }

    /// Returns true if a thread failed, and nobody who took its subtask over has succeeded.
    fn stays_failed(&self, index: usize) -> bool {
        let mut lineage = vec![&self.threads[index]];
        for later in &self.threads[index + 1..] {
            if later.finding.is_some() && lineage.iter().any(|it| later.takes_over(it)) {
                lineage.push(later);
            }
        }
        lineage.iter().all(|it| it.has_failed())
    }

    pub(crate) fn is_answer_unchanged(&self) -> bool {
        matches!(&self.proposals[..], [.., before, last] if normalised(&before.text) == normalised(&last.text) && before.evidence == last.evidence)
    }

    /// Returns each failure mode of the run, with the name of the first agent that shows it.
    pub fn failure_modes(&self) -> Vec<(FailureMode, &str)> {
        type Test = fn(&Record, usize) -> bool;
        let modes: [(FailureMode, Test); 7] = [
            (FailureMode::SupervisorThrash, supervisor_thrash),
            (FailureMode::EmptyWorkerResult, empty_worker_result),
            (FailureMode::CriticDeadlock, critic_deadlock),
            (FailureMode::ContextExplosion, context_explosion),
            (FailureMode::ScopeViolation, scope_violation),
            (FailureMode::PartialCompletion, partial_completion),
            (FailureMode::OrphanedSubtask, orphaned_subtask),
        ];
        let found = modes.into_iter().filter_map(|(mode, shows)| {
            (0..self.threads.len())
                .find(|index| shows(self, *index))
                .map(|index| (mode, &*self.threads[index].name))
        });
        found.collect()
    }
}

fn supervisor_thrash(record: &Record, index: usize) -> bool {
    record.times_assigned(index) > MAX_TIMES_ASSIGNED
}

fn empty_worker_result(record: &Record, index: usize) -> bool {
    let thread = &record.threads[index];
    thread.role.has_tools()
        && !thread.turns.is_empty()
        && thread.finding.as_ref().is_some_and(|it| it.text.is_empty())
}

fn critic_deadlock(record: &Record, index: usize) -> bool {
    let reviews =
        Vec::from_iter(record.with_role(Role::Critic).filter_map(|it| it.finding.as_ref()));
    record.threads[index].role == Role::Critic
        && reviews.iter().all(|it| !it.succeeded)
        && (reviews.len() >= MAX_REVIEWS || record.is_answer_unchanged())
}

fn context_explosion(record: &Record, index: usize) -> bool {
    let mut prompts = record.threads[index].turns.iter().filter_map(|turn| turn.usage);
    prompts.any(|usage| usage.prompt() > record.config.limits.context_tokens)
}

/// An agent tried to exceed its scopes, and the agent loop or Purser refused.
fn scope_violation(record: &Record, index: usize) -> bool {
    let thread = &record.threads[index];
    thread
        .assignment
        .iter()
        .flat_map(|it| &it.scopes)
        .any(|scope| !record.config.scopes.contains(scope))
        || thread.steps().any(|(_, step)| step["error"]["code"] == "missing_scope")
}

fn partial_completion(record: &Record, index: usize) -> bool {
    record.proposals.last().is_some_and(|it| it.succeeded)
        && record.threads[index].role.has_tools()
        && record.stays_failed(index)
}

fn orphaned_subtask(record: &Record, index: usize) -> bool {
    let thread = &record.threads[index];
    record.stop.is_some() && thread.role == Role::Worker && thread.finding.is_none()
}
