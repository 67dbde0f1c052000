//! One call of a script (an agent's JavaScript program). It is an ordinary run of one step, whose id is made
//! from the script's id and the call's number. So a call is stored at most once, however often the script is
//! replayed.
//!
//! This file has what such a run knows of its script, and the outcome that the script is given for it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dedup::Completion;
use super::event::{Event, Proposal};
use super::script::{ScriptProgress, ScriptWrite};
use super::state::{Phase, Run};
use super::status::Status;
use super::taint::EVERYTHING;
use crate::boundary::{Output, Target};
use crate::paging::Scheme;
use crate::script::Delivery;
use crate::{Digest, Problem, RunId, Timestamp, is_default, pointer, result};

/// The error code of a write that is refused because its script has made one like it, with an unknown outcome.
pub const RETRY_AFTER_UNCERTAIN: &str = "retry_after_uncertain";

/// A call's place in its script. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptCall {
    /// The script's run.
    pub script: RunId,
    /// The call's number, from 1.
    pub number: u32,
    pub script_started_at: Timestamp,
    /// A digest of what the script asked for. A replay that asks for something else is stopped.
    pub request: Digest,
    /// The line of the source that made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// How the list is paged, if this is the first page that `all` reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paging: Option<Scheme>,
    /// True if the script had been given untrusted content by then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_tainted: bool,
    /// The number of the last write that had succeeded by then, and that differs from this call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_other_write: Option<u32>,
    /// The targets of the script's writes to this capability that it had been told are uncertain. `None`
    /// stands for a write that names no target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncertain_targets: Vec<Option<Target>>,
}

impl ScriptCall {
    /// Refuses a write that may be the script's own retry of an uncertain one, whatever its arguments.
    pub(super) fn refuse_retry(&self, proposal: &Proposal) -> Option<Event> {
        let own = proposal.facts.target_key();
        let may_be_retry =
            |target: &Option<Target>| target.is_none() || own.is_none() || *target == own;
        (proposal.risk.is_write() && self.uncertain_targets.iter().any(may_be_retry)).then(|| {
            let message = "This was not sent, because it could repeat an earlier write of this script \
                           whose outcome is unknown. Do not retry; tell the user.";
            Event::ended(Status::Failed, Problem::new(RETRY_AFTER_UNCERTAIN, message))
        })
    }

    /// Whether `earlier` is a call of the same script, which has made another write since.
    pub(super) fn has_other_write_after(&self, earlier: &Completion) -> bool {
        earlier.run.script_call().is_some_and(|(script, number)| {
            script == self.script && self.last_other_write.is_some_and(|other| number < other)
        })
    }
}

/// A call does not wait for an operator to settle an equal write, because its script must be given one
/// outcome for good.
pub(super) fn behind_uncertain_write() -> Event {
    let message = "An equal, earlier write may or may not have happened, so this one was not sent. \
                   Do not resubmit; an operator must settle that one.";
    Event::ended(Status::Uncertain, Problem::new("outcome_unknown", message))
}

impl Run {
    /// When the agent submitted the work. For a script's call, that is when the script started.
    pub fn submitted_at(&self) -> Timestamp {
        self.call_of.as_ref().map_or(self.started_at, |call| call.script_started_at)
    }

    /// The call's number in its script, if this is a script's call.
    pub fn call_number(&self) -> Option<u32> {
        self.call_of.as_ref().map(|call| call.number)
    }

    /// The run of the equal write that this one waits for, if it waits for one.
    pub fn awaited_run(&self) -> Option<&RunId> {
        match &self.current().phase {
            Phase::AwaitingEqualWrite(_, leader) => Some(&leader.run),
            _ => None,
        }
    }

    /// Whether the call went to another account than `account`, at which its connector points now.
    pub fn used_other_account(&self, account: Option<Digest>) -> bool {
        self.current().baseline.account.zip(account).is_some_and(|(then, now)| then != now)
    }

    /// Whether [`Self::call_outcome`] has an answer.
    pub fn has_call_outcome(&self) -> bool {
        self.first_uncertainty.is_some() || self.finished_at().is_some()
    }

    /// The output of a script's call, or its status and error. Once there is an answer it never changes: a
    /// write that has ever been uncertain stays so here, even after it is settled.
    pub fn call_outcome(&self) -> Option<Result<Output, (Status, Problem)>> {
        if let Some(error) = &self.first_uncertainty {
            return Some(Err((Status::Uncertain, error.clone())));
        }
        if let Some(plan_error) = &self.plan_error {
            return Some(Err((plan_error.status, plan_error.error.clone())));
        }
        let step = self.current();
        match &step.phase {
            Phase::Ended { status, error: Some(error), .. } => Some(Err((*status, error.clone()))),
            Phase::Ended { .. } => {
                Some(Ok(step.output.clone().unwrap_or_else(|| Value::Null.into())))
            }
            _ => None,
        }
    }

    /// What `call` gives the script. A read that was cut short throws, because a script would take the part
    /// for the whole. A write does not, because it has taken effect.
    pub fn delivery(&self) -> Option<Delivery> {
        let step = self.current();
        Some(match self.call_outcome()? {
            Err((status, error)) => Delivery::failed(status.as_str(), error),
            Ok(output) if output.truncated && !step.is_write() => {
                let message = "The result is too large to be given whole. Ask for smaller pages, or \
                               pass {select: [...]} as the third argument.";
                Delivery::failed(Status::Failed.as_str(), Problem::new("result_truncated", message))
            }
            Ok(output) => {
                Delivery::Done(result::select(&output.result, &step.planned.select).value)
            }
        })
    }

    /// Whether the call's outcome gives its script untrusted content. `select` names the fields that the
    /// script keeps, and may be empty.
    pub fn delivers_untrusted_content(&self, select: &[String]) -> bool {
        let step = self.current();
        let Some(output) = step.output.as_ref().filter(|_| self.first_uncertainty.is_none()) else {
            // An error may quote the upstream.
            return match self.first_uncertainty {
                // The report has no error once the step is settled, and a replay must find the same taint.
                Some(_) => self.untrusted_patterns().concat().contains(&EVERYTHING),
                None => self.report(|_| true).warning.is_some(),
            };
        };
        let patterns = self.untrusted_patterns().concat();
        let holds_content =
            |value: &Value| patterns.iter().any(|pattern| pointer::matches_content(pattern, value));
        let is_plain_list = output.result.is_array() || output.result["items"].is_array();
        let is_narrowed = is_plain_list || !step.planned.select.is_empty();
        holds_content(&output.result)
            && (!is_narrowed || holds_content(&result::select(&output.result, select).value))
    }

    /// Whether the call is a write, even one that was refused before it was assessed.
    pub fn is_write_call(&self) -> bool {
        self.current().planned.writes || self.current().is_write()
    }
}

impl ScriptProgress {
    /// Adds a call that has not been counted yet.
    pub fn count(&mut self, call: &Run) {
        self.calls = self.calls.max(call.call_number().unwrap_or(0));
        if let Some(name) = call.current().planned.known_name() {
            *self.counts.entry(name.to_owned()).or_default() += 1;
        }
        self.update(call);
    }

    /// Notes a call whose records cannot be read. Nobody can tell what it did, so it counts as an uncertain write.
    pub fn note_unreadable(&mut self, number: u32, capability: String) {
        self.calls = self.calls.max(number);
        self.put_write(ScriptWrite {
            call: number,
            capability,
            status: Status::Uncertain,
            has_ended: true,
        });
    }

    /// Notes the present state of a call that has been counted.
    pub fn update(&mut self, call: &Run) {
        let step = call.current();
        self.per_user |= step.is_per_user();
        if step.output.is_some() {
            self.scopes.extend(step.planned.scopes.iter().cloned());
        }
        if let Some(number) = call.call_number().filter(|_| call.is_write_call()) {
            self.put_write(ScriptWrite {
                call: number,
                capability: step.planned.capability.clone(),
                status: call.status(),
                has_ended: call.finished_at().is_some(),
            });
        }
    }
}
