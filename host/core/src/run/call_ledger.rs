//! Numbers the calls of a script (an agent's JavaScript program), and keeps what its earlier calls mean for
//! its later ones. A ledger is rebuilt each time that the script runs from its start, and is never stored.

use serde_json::json;

use super::event::Start;
use super::script::ScriptProgress;
use super::script_call::ScriptCall;
use super::state::Run;
use super::status::Status;
use crate::authority::Authority;
use crate::boundary::Target;
use crate::catalog::Catalog;
use crate::paging::{Pager, Scheme};
use crate::plan::{Plan, PlanError, PlannedStep};
use crate::script::{CallRequest, ScriptError, ScriptLimits};
use crate::{Digest, Problem, RunId, Timestamp};

#[derive(Debug)]
pub struct CallLedger {
    script: RunId,
    started_at: Timestamp,
    limits: ScriptLimits,
    last_number: u32,
    pub progress: ScriptProgress,
    /// The number of each write that took effect, and the digest of its capability and arguments.
    writes: Vec<(u32, Digest)>,
    /// The capability and target of each write that the script was told is uncertain.
    uncertain: Vec<(String, Option<Target>)>,
}

impl CallLedger {
    pub fn new(script: &Run, limits: ScriptLimits) -> Self {
        Self {
            script: script.id.clone(),
            started_at: script.started_at,
            limits,
            last_number: 0,
            progress: ScriptProgress::default(),
            writes: Vec::new(),
            uncertain: Vec::new(),
        }
    }

    pub fn last_number(&self) -> u32 {
        self.last_number
    }

    /// Gives the next number to a call, unless the script has reached its limit on calls.
    pub fn place(&mut self, request: &CallRequest) -> Result<ScriptCall, ScriptError> {
        if self.last_number >= self.limits.calls {
            return Err(self.limits.too_many_calls(request.line));
        }
        self.last_number += 1;
        let CallRequest { capability, all_pages, select, repeat, repeat_of, line, .. } = request;
        let effect = request.effect_digest();
        let other_write = self.writes.iter().rfind(|(_, other)| *other != effect);
        let uncertain = self.uncertain.iter().filter(|(name, _)| name == capability);
        Ok(ScriptCall {
            script: self.script.clone(),
            number: self.last_number,
            script_started_at: self.started_at,
            request: Digest::of_json(json!([effect, all_pages, select, repeat, repeat_of])),
            line: *line,
            paging: None,
            is_tainted: self.progress.is_tainted,
            last_other_write: other_write.map(|(number, _)| *number),
            uncertain_targets: uncertain.map(|(_, target)| target.clone()).collect(),
        })
    }

    /// Notes that the script is given the outcome of `call`, which was made for `request`.
    pub fn deliver(&mut self, request: &CallRequest, call: &Run) {
        self.progress.update(call);
        self.progress.is_tainted =
            self.progress.is_tainted || call.delivers_untrusted_content(&request.select);
        let Some(write) = call.prepared_write(call.current()) else { return };
        match (call.call_outcome(), call.call_number()) {
            (Some(Ok(_)), Some(number)) if call.status() == Status::Done => {
                self.writes.push((number, request.effect_digest()));
            }
            (Some(Err((Status::Uncertain, _))), _) => {
                let uncertain = (write.capability.to_owned(), write.proposal.facts.target_key());
                if !self.uncertain.contains(&uncertain) {
                    self.uncertain.push(uncertain);
                }
            }
            _ => {}
        }
    }
}

impl CallRequest {
    fn effect_digest(&self) -> Digest {
        Digest::of_json(json!([self.capability, self.args]))
    }

    /// The request for a later page of this list.
    pub fn for_page(&self, pager: &Pager) -> Self {
        Self {
            capability: self.capability.clone(),
            args: pager.args().clone(),
            line: self.line,
            ..Self::default()
        }
    }

    /// Checks the request as a plan of one step. For `all`, that step reads the first page, and the list's
    /// paging scheme is returned too.
    pub fn check(&self, catalog: &Catalog, caller: &Authority) -> (Plan, Option<Scheme>) {
        let mut step = PlannedStep::new(&self.capability, self.args.clone());
        step.trusts_empty_args = true;
        step.repeat = self.repeat;
        let mut refusal = None;
        match self.repeat_of.as_deref().map(str::parse).transpose() {
            Ok(handle) => step.repeat_of = handle,
            Err(error) => refusal = Some(Problem::new("invalid_request", format!("{error}."))),
        }
        let capability = catalog.get(&self.capability).map(|(_, capability)| capability);
        let permitted = capability.filter(|capability| caller.has_scopes(&capability.scopes));
        let mut scheme = None;
        match permitted.filter(|_| self.all_pages) {
            None => step.select.clone_from(&self.select),
            Some(capability) => match Scheme::selecting(capability, &self.select) {
                Ok(found) => {
                    step.args = Pager::new(found.clone(), &self.args, &self.select).args().clone();
                    scheme = Some(found);
                }
                Err(problem) => refusal = Some(problem),
            },
        }
        let mut plan = Plan::check(vec![step], catalog, caller);
        if let Some(problem) = refusal {
            plan.plan_error = Some(PlanError::new(1, Status::Failed, problem));
        }
        plan.abridge_if_refused();
        (plan, scheme)
    }
}

impl Run {
    /// What every call of this script starts with: the script's user, token, call budgets and process.
    pub fn start_for_calls(&self) -> Start {
        Start {
            roles: self.roles.clone(),
            groups: self.groups.clone(),
            allowances: self.call_budgets.clone(),
            process: self.process.clone(),
            reply_after_ms: self.reply_after_ms,
            ..Start::new(self.principal.clone(), self.token_id.clone(), Vec::new())
        }
    }
}
