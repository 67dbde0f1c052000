//! Reports on a script (an agent's JavaScript program): adds the summary to its run's report, lists its calls,
//! and shows one call. Each call is a run of its own, whose id is made from the script's and the call's number.

use std::collections::BTreeMap;

use purser_core::RunId;
use purser_core::run::{
    ListedCall, Report, Run, Script, ScriptConclusion, ScriptProgress, Status, WARNING,
};

use super::Agent;
use crate::error::Error;
use crate::stored;

const CALLS_PER_PAGE: usize = 50;
/// How many calls are listed in one request to the store.
const CALLS_PER_LOAD: usize = 200;

/// A stretch of a script's calls.
#[derive(Debug, Clone)]
pub struct CallPage {
    pub run_id: RunId,
    /// The script's status.
    pub status: Status,
    pub calls: Vec<ListedCall>,
    /// True if there are calls after these.
    pub has_more: bool,
    /// Present if a call is shown with untrusted content.
    pub warning: Option<&'static str>,
}

impl Agent {
    pub async fn is_script(&self, id: &RunId) -> Result<bool, Error> {
        Ok(self.own_run(id).await?.script.is_some())
    }

    /// Lists the calls of the caller's script whose numbers are above `after`.
    pub async fn script_calls(&self, id: &RunId, after: u32) -> Result<CallPage, Error> {
        let run = self.own_run(id).await?;
        let Some(script) = &run.script else {
            return Err(Error::refused("invalid_request", "That cursor is for a script's run."));
        };
        let (progress, all_calls) = self.progress_of(&run, script).await?;
        let may_see_data = self.may_see_data(&progress, &all_calls);
        let mut page = stored::calls(&*self.context.store, id, after, CALLS_PER_PAGE + 1).await?;
        let has_more = page.len() > CALLS_PER_PAGE;
        page.truncate(CALLS_PER_PAGE);
        let calls: Vec<_> = page
            .iter()
            .filter_map(|call| self.context.without_hidden_fields(call).listed_call(may_see_data))
            .collect();
        let warning = calls.iter().any(|call| !call.untrusted.is_empty()).then_some(WARNING);
        if warning.is_some() {
            self.taints.taint(self.principal()).await?;
        }
        Ok(CallPage { run_id: id.clone(), status: run.status(), calls, has_more, warning })
    }

    /// Reports the caller's script as if it were a plan, with one of its calls as the only step.
    pub async fn script_call(&self, id: &RunId, number: usize) -> Result<Report, Error> {
        let status = self.own_run(id).await?.status();
        let call = match u16::try_from(number) {
            Ok(number) => stored::run(&*self.context.store, &id.call(number.into())).await?,
            Err(_) => None,
        };
        let Some(call) = call else {
            let message =
                format!("The script has no step {number}. Give run_id alone to list its calls.");
            return Err(Error::refused("invalid_request", message));
        };
        let mut report = self.report(&call).await?;
        for step in &mut report.steps {
            step.step = number;
        }
        Ok(Report {
            run_id: id.clone(),
            status,
            error: None,
            approval: None,
            advice: None,
            ..report
        })
    }

    /// Completes `report` if `run` is a script's.
    pub(super) async fn summarise_script(
        &self,
        run: &Run,
        report: &mut Report,
    ) -> Result<(), Error> {
        let Some(script) = &run.script else { return Ok(()) };
        let (progress, mut calls) = self.progress_of(run, script).await?;
        let may_see_data = self.may_see_data(&progress, &calls);
        let failed_call = match &script.conclusion {
            Some(ScriptConclusion::Failed { call, .. }) => *call,
            _ => None,
        };
        let mut missing: Vec<u32> = progress.writes.iter().map(|write| write.call).collect();
        missing.extend(failed_call);
        missing.retain(|number| !calls.contains_key(number));
        for number in missing {
            let call = stored::run(&*self.context.store, &run.id.call(number)).await?;
            calls.extend(call.map(|call| (number, call)));
        }
        report.summarise_script(run, &progress, &calls, may_see_data);
        Ok(())
    }

    /// Returns a script's progress, and all of its calls if they had to be loaded. The run records its progress
    /// only when it stops, so the calls of a script that goes on are counted here.
    async fn progress_of(
        &self,
        run: &Run,
        script: &Script,
    ) -> Result<(ScriptProgress, BTreeMap<u32, Run>), Error> {
        let recorded = &script.progress;
        let has_stopped = run.finished_at().is_some() || run.status() == Status::Uncertain;
        let hides_fields = recorded.counts.keys().any(|capability| {
            !self.context.connectors.hidden_fields(&run.principal.tenant, capability).is_empty()
        });
        let calls = if has_stopped && !hides_fields {
            BTreeMap::new()
        } else {
            self.all_calls(&run.id).await?
        };
        if has_stopped {
            return Ok((recorded.clone(), calls));
        }
        let mut progress = ScriptProgress {
            scopes: recorded.scopes.clone(),
            is_tainted: recorded.is_tainted,
            ..ScriptProgress::default()
        };
        for call in calls.values() {
            progress.count(call);
        }
        Ok((progress, calls))
    }

    async fn all_calls(&self, script: &RunId) -> Result<BTreeMap<u32, Run>, Error> {
        let mut calls = BTreeMap::<u32, Run>::new();
        loop {
            let after = calls.keys().next_back().copied().unwrap_or(0);
            let page = stored::calls(&*self.context.store, script, after, CALLS_PER_LOAD).await?;
            let is_last = page.len() < CALLS_PER_LOAD;
            calls.extend(page.into_iter().filter_map(|call| Some((call.call_number()?, call))));
            if is_last {
                return Ok(calls);
            }
        }
    }

    /// Whether the caller may see what a script has computed. They may not if they have lost the scope for
    /// something that it read, or if an operator has since hidden a field that it was given.
    fn may_see_data(&self, progress: &ScriptProgress, calls: &BTreeMap<u32, Run>) -> bool {
        let has_hidden_field = |call: &Run| {
            let visible = self.context.without_hidden_fields(call);
            let outputs = visible.current().output.as_ref().zip(call.current().output.as_ref());
            outputs.is_some_and(|(now, then)| now.result != then.result)
        };
        let scopes = Vec::from_iter(progress.scopes.iter().cloned());
        self.authority.has_scopes(&scopes) && !calls.values().any(has_hidden_field)
    }
}
