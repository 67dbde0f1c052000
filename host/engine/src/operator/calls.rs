//! Lists the calls of a script (an agent's JavaScript program) for someone who may see the script's run.

use purser_core::run::{Run, Status, StepReport};
use purser_core::{ApprovalId, Problem, RunId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Operator;
use crate::error::Error;
use crate::stored;

/// One call of a script, as far as the reader may know of it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallEntry {
    /// The call's number, from 1.
    pub call: u32,
    pub run_id: RunId,
    /// The line of the source that made the call.
    pub line: Option<u32>,
    /// `None` if the script gave a name that is not in the catalogue.
    pub capability: Option<String>,
    pub status: Status,
    /// A write's amount and target, in words.
    pub about: Option<String>,
    /// `None` if the arguments may hold parts of results for which the reader lacks a scope.
    pub args: Option<Value>,
    pub error: Option<Problem>,
    /// The call's own latest approval request.
    pub approval_id: Option<ApprovalId>,
    /// Whether the reader may open the call's own run.
    #[serde(skip)]
    pub is_visible: bool,
}

/// Some of a script's calls, in order.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallPage {
    pub calls: Vec<CallEntry>,
    /// The number after which the next page starts, if there are more calls.
    pub next_after: Option<u32>,
}

impl Operator {
    /// Lists up to `limit` calls whose numbers are above `after`. `script` must come from [`Self::run`].
    pub async fn calls(&self, script: &Run, after: u32, limit: usize) -> Result<CallPage, Error> {
        let mut calls = stored::calls(&*self.context.store, &script.id, after, limit + 1).await?;
        let has_more = calls.len() > limit;
        calls.truncate(limit);
        let next_after = calls.last().and_then(Run::call_number).filter(|_| has_more);
        // The script records what it has read only when it waits or concludes.
        let is_recorded = |call: &Run| {
            script
                .script
                .as_ref()
                .is_some_and(|state| call.call_number() <= Some(state.progress.calls))
        };
        let may_read_all = self.could_read(script, &script.current().planned.scopes);
        let calls = calls.iter().map(|call| self.listed(call, may_read_all && is_recorded(call)));
        Ok(CallPage { calls: calls.collect(), next_after })
    }

    fn listed(&self, call: &Run, may_read_sources: bool) -> CallEntry {
        let step = call.current();
        let is_escalated = call.summary().escalated;
        let is_own = call.principal == self.authority.principal;
        let is_shown = self.sees_all() || is_escalated || may_read_sources;
        let error = self.report(call).steps.pop().and_then(|reported: StepReport| reported.error);
        CallEntry {
            call: call.call_number().unwrap_or(0),
            run_id: call.id.clone(),
            line: call.call_of.as_ref().and_then(|place| place.line),
            capability: step.planned.known_name().map(str::to_owned),
            status: call.status(),
            about: step.assessed.as_ref().and_then(|(proposal, _)| proposal.facts.summary()),
            args: is_shown.then(|| self.args_of(call, step).clone()),
            // A message may quote an argument.
            error: error.map(|error| {
                if is_shown { error } else { Problem::new(&error.code, "The message is withheld.") }
            }),
            approval_id: call.requests().last().map(|request| request.id.clone()),
            is_visible: self.sees_all() || is_own || (self.sees_escalated() && is_escalated),
        }
    }
}
