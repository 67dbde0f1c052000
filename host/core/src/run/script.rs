//! The run of a script (an agent's JavaScript program): its stored types, and its state machine.
//!
//! Each call that a script makes is a run of its own, as `script_call` describes. The script's run has one
//! step, which stands for the whole script. It records only why it waits and how it came out.
//!
//! A script first *concludes*: it returns, throws or is stopped. From then on none of its calls is sent. Its
//! run *ends* once all of its calls have ended too, which for an uncertain write takes an operator.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::approval::ApprovalNotice;
use super::commit::Key;
use super::event::{Event, Start};
use super::input::StaleReason;
use super::state::{Phase, Run};
use super::status::Status;
use crate::plan::{PlanError, PlannedStep};
use crate::script::{Returned, ScriptError, ScriptLimits};
use crate::{Digest, Problem, RunId, is_default};

/// What listings show in place of a capability. No capability has this name, because it has no dot.
pub const SCRIPT: &str = "script";

/// The store key that a script's run writes when it concludes. Every call reads it before it is sent.
pub fn script_stop_key(script: &RunId) -> Key {
    Digest::of_json(json!(["script stopped", script]))
}

/// The store key that a script's calls write when they change, which wakes the script.
pub fn script_signal_key(script: &RunId) -> Key {
    Digest::of_json(json!(["script signal", script]))
}

/// What a script's run is started with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub source: String,
    /// The digest of the interpreter's WebAssembly component.
    pub interpreter: Digest,
    pub limits: ScriptLimits,
}

impl Start {
    /// Makes this the start of a script's run, in place of a plan's.
    pub fn with_script(self, program: Program) -> Self {
        let plan = vec![PlannedStep::new(SCRIPT, json!({}))];
        Self { plan, script: Some(program), ..self }
    }
}

/// The state of a script, as the events of its run describe it.
#[derive(Debug, Clone)]
pub struct Script {
    pub program: Program,
    /// As of the last time that the script waited or concluded. It is complete once the run has ended.
    pub progress: ScriptProgress,
    pub wait: Option<ScriptWait>,
    pub conclusion: Option<ScriptConclusion>,
}

/// A summary of a script's calls.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScriptProgress {
    /// The highest number of a call.
    pub calls: u32,
    /// The number of calls by capability. Calls of names that are not in the catalogue are left out.
    pub counts: BTreeMap<String, u32>,
    /// The writes in call order, whatever became of them. An event holds only those that changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<ScriptWrite>,
    /// The scopes of the results that the script has read. A reader of what it returns needs them all.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub scopes: BTreeSet<String>,
    /// True if the script has been given untrusted content.
    #[serde(skip_serializing_if = "is_default")]
    pub is_tainted: bool,
    /// True if a call has used the user's own account at an upstream.
    #[serde(skip_serializing_if = "is_default")]
    pub per_user: bool,
}

/// One of a script's calls that is a write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptWrite {
    /// The call's number, from 1.
    pub call: u32,
    pub capability: String,
    pub status: Status,
    /// False for an uncertain write that an operator has yet to settle.
    pub has_ended: bool,
}

/// Why a script is not running.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptWait {
    /// The numbers of the calls that it waits for.
    pub calls: Vec<u32>,
    /// `AwaitingApproval`, `Uncertain`, `Pending` if the kill switch has paused a call, or else `Running`.
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalNotice>,
}

/// How a script came out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptConclusion {
    Returned(Returned),
    /// The script threw or was stopped. `call` is the number of the failed call that caused this, if one did.
    Failed {
        status: Status,
        error: ScriptError,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        call: Option<u32>,
    },
}

impl ScriptConclusion {
    /// The conclusion of a script that Purser stops.
    pub fn stopped(status: Status, error: impl Into<ScriptError>) -> Self {
        Self::Failed { status, error: error.into(), call: None }
    }
}

/// An event of a script's run. The engine feeds these as inputs, and those that change something are recorded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ScriptEvent {
    Progressed(ScriptProgress),
    Waited(ScriptWait),
    /// The calls that the script waited for have outcomes, so it runs again from its start.
    Resumed,
    Concluded {
        conclusion: Box<ScriptConclusion>,
    },
    /// The script has concluded, and all of its calls have ended.
    CallsEnded,
}

impl ScriptEvent {
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Progressed(progress) => format!("calls so far: {}", progress.calls),
            Self::Waited(ScriptWait { calls, status, .. }) => {
                let status = status.as_str().replace('_', " ");
                format!("waits for {} of its calls ({status})", calls.len())
            }
            Self::Resumed => "runs again, on the recorded results".into(),
            Self::Concluded { conclusion } => match &**conclusion {
                ScriptConclusion::Returned(_) => "the script returned".into(),
                ScriptConclusion::Failed { error, .. } => {
                    format!("the script stopped: {}", error.code)
                }
            },
            Self::CallsEnded => "all of its calls have ended".into(),
        }
    }
}

impl ScriptProgress {
    /// Returns the write with this call number.
    pub fn write(&self, call: u32) -> Option<&ScriptWrite> {
        let index = self.writes.binary_search_by_key(&call, |write| write.call).ok()?;
        self.writes.get(index)
    }

    /// Adds or replaces a write. One that has ended never changes.
    pub(super) fn put_write(&mut self, write: ScriptWrite) {
        match self.writes.binary_search_by_key(&write.call, |known| known.call) {
            Ok(index) if self.writes[index].has_ended => {}
            Ok(index) => self.writes[index] = write,
            Err(index) => self.writes.insert(index, write),
        }
    }

    /// Nothing is ever taken away, because a script that is replayed may not get as far as it did before.
    fn merge(&mut self, newer: &Self) {
        self.calls = self.calls.max(newer.calls);
        for (capability, count) in &newer.counts {
            let known = self.counts.entry(capability.clone()).or_default();
            *known = (*known).max(*count);
        }
        for write in &newer.writes {
            self.put_write(write.clone());
        }
        self.scopes.extend(newer.scopes.iter().cloned());
        self.is_tainted |= newer.is_tainted;
        self.per_user |= newer.per_user;
    }

    /// Whether any write has succeeded, even as a duplicate, or may have.
    pub fn has_had_effect(&self) -> bool {
        self.writes.iter().any(ScriptWrite::may_have_acted)
    }
}

impl ScriptWrite {
    pub fn may_have_acted(&self) -> bool {
        self.status.is_success() || self.status == Status::Uncertain
    }
}

impl Script {
    pub(super) fn new(program: Program) -> Self {
        Self { program, progress: ScriptProgress::default(), wait: None, conclusion: None }
    }

    /// Returns the events that `input` causes in a run that has not ended.
    pub(super) fn decide(&self, input: ScriptEvent) -> Vec<Event> {
        let event = match input {
            ScriptEvent::Progressed(mut progress) => {
                progress.writes.retain(|write| self.progress.write(write.call) != Some(write));
                let mut merged = self.progress.clone();
                merged.merge(&progress);
                // A report of a few writes does not count the calls, and the event must.
                progress.calls = merged.calls;
                (merged != self.progress).then_some(ScriptEvent::Progressed(progress))
            }
            ScriptEvent::Waited(wait) => {
                (self.wait.as_ref() != Some(&wait)).then_some(ScriptEvent::Waited(wait))
            }
            ScriptEvent::Resumed => {
                (self.wait.is_some() && self.conclusion.is_none()).then_some(ScriptEvent::Resumed)
            }
            concluded @ ScriptEvent::Concluded { .. } => {
                self.conclusion.is_none().then_some(concluded)
            }
            ScriptEvent::CallsEnded => {
                let Some(conclusion) = &self.conclusion else { return Vec::new() };
                return vec![Event::Script(ScriptEvent::CallsEnded), self.ended(conclusion)];
            }
        };
        event.map(Event::Script).into_iter().collect()
    }

    fn ended(&self, conclusion: &ScriptConclusion) -> Event {
        let statuses = || self.progress.writes.iter().map(|write| write.status);
        let unknown = self.progress.writes.iter().find(|write| write.status == Status::Uncertain);
        match (conclusion, unknown) {
            (ScriptConclusion::Failed { error, .. }, Some(_)) => {
                Event::ended(Status::Uncertain, error.problem())
            }
            (ScriptConclusion::Returned(_), Some(ScriptWrite { call, capability, .. })) => {
                let message = format!(
                    "The script returned, but call {call} ({capability}) may or may not have taken effect."
                );
                Event::ended(Status::Uncertain, Problem::new("outcome_unknown", message))
            }
            (ScriptConclusion::Returned(_), None) => {
                Event::succeeded(Status::for_run(Status::Done, statuses()))
            }
            (ScriptConclusion::Failed { status: Status::Uncertain, error, .. }, None) => {
                let message = "The script stopped at a write whose outcome was unknown, and did not go \
                               on. That write has been settled since: see the script's writes.";
                let settled = ScriptError {
                    line: error.line,
                    ..ScriptError::new(ScriptError::THREW, message)
                };
                Event::ended(Status::Failed, settled.problem())
            }
            (ScriptConclusion::Failed { status, error, .. }, None) => {
                Event::ended(*status, error.problem())
            }
        }
    }
}

impl Run {
    /// Refuses a script that is sent again, because the report of its first run, which is `self`, may no
    /// longer be true.
    pub fn stale_script_error(&self, reason: StaleReason) -> PlanError {
        let mut error = reason.refusal();
        error.message += &format!(
            " This script ran as {}. If it is meant to run again, change its text, if only by a comment.",
            self.id
        );
        PlanError { first_run: Some(self.id.clone()), ..PlanError::new(1, Status::Failed, error) }
    }

    /// Also updates the step that stands for the script, so that whatever reads runs can read this one.
    pub(super) fn apply_to_script(&mut self, event: &ScriptEvent) {
        let (Some(script), Some(step)) = (self.script.as_mut(), self.steps.first_mut()) else {
            return;
        };
        if step.ended_at().is_some() {
            return;
        }
        match event {
            ScriptEvent::Progressed(progress) => {
                script.progress.merge(progress);
                step.planned.scopes = script.progress.scopes.iter().cloned().collect();
            }
            ScriptEvent::Waited(wait) => {
                self.was_uncertain |= wait.status == Status::Uncertain;
                script.wait = Some(wait.clone());
            }
            ScriptEvent::Resumed => script.wait = None,
            ScriptEvent::Concluded { conclusion } => {
                if let ScriptConclusion::Returned(returned) = &**conclusion {
                    step.output = returned.value.clone().map(Into::into);
                }
                script.conclusion = Some(ScriptConclusion::clone(conclusion));
                script.wait = None;
            }
            ScriptEvent::CallsEnded => script.wait = None,
        }
        let status = script.wait.as_ref().map_or(Status::Running, |wait| wait.status);
        step.phase = Phase::Scripted(status);
        step.paused_by_kill_switch = status == Status::Pending;
    }
}
