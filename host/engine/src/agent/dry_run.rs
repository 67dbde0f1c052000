//! `dry_run`: predicts the status of each step of a plan. No write is sent, and no approval is requested.
//!
//! A read that a later step's decision depends on is really made, as a run of its own, so that it is recorded
//! and charged to budgets like any other. Its result is not returned to the caller.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use purser_core::boundary::Output;
use purser_core::catalog::{Catalog, connector_of};
use purser_core::media;
use purser_core::plan::{Plan, PlanError, PlannedStep};
use purser_core::run::{
    Assessment, DedupKey, DedupOutcome, Input, Key, PendingRun, Run, Status, Step, Submission,
};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::dry_run_report::{DryRunReport, DryRunStep, WITHHELD_MESSAGE, safe_error};
use super::{Agent, REPLY_WITHIN};
use crate::assess::{Assessor, Decision, Duplicates, Trial};
use crate::budget::StepBudgets;
use crate::error::Error;

struct DryRun {
    agent: Agent,
    catalog: Arc<Catalog>,
    deadline: Instant,
    /// The run as it would be so far. It is never stored.
    pending_run: PendingRun,
    /// The connectors that earlier steps would write to, so that a read now would be out of date.
    written: BTreeSet<String>,
    /// If the run is one call of a script, that script's earlier writes.
    earlier_calls: EarlierCalls,
}

/// What a dry run of a script assumes of the writes that the script has asked for so far.
#[derive(Clone, Default)]
pub(super) struct EarlierCalls {
    /// What they would add to each counter.
    pub(super) shares: Arc<BTreeMap<Key, i64>>,
    /// Their deduplication keys, in order.
    pub(super) keys: Arc<Vec<Key>>,
    /// How many of `keys` the script has awaited. The others would run together with the next call.
    pub(super) awaited: usize,
    /// True if the script has been given untrusted content.
    pub(super) is_tainted: bool,
}

/// What would become of one call of a script.
pub(super) struct Prediction {
    pub(super) report: DryRunStep,
    /// Present if the call would go ahead, at once or when it is approved.
    pub(super) assessment: Option<Assessment>,
    /// What the call would add to counters.
    pub(super) shares: Vec<(Key, i64)>,
}

impl EarlierCalls {
    /// If there is an equal write, returns whether the script has awaited another write since.
    fn has_other_write_after(&self, key: Key) -> Option<bool> {
        let equal = self.keys.iter().rposition(|earlier| *earlier == key)?;
        Some(equal + 1 < self.awaited)
    }
}

impl Agent {
    pub async fn dry_run(
        &self,
        mut steps: Vec<PlannedStep>,
        idempotency_key: Option<&str>,
    ) -> Result<DryRunReport, Error> {
        let deadline = Instant::now() + REPLY_WITHIN;
        let catalog = self.catalog_for(&steps).await?;
        let plan = Plan::check(steps.clone(), &catalog, &self.authority);
        let mut stale_result_error = None;
        for submission in Submission::for_plan(&plan, self.principal(), idempotency_key) {
            let stored = self.context.store.key(submission.key).await?;
            if let Some(earlier) = self.earlier_run(&plan, &submission, stored.as_deref()).await? {
                if !submission.named {
                    stale_result_error = Duplicates::new(&self.context, &catalog)
                        .stale_result_error(&earlier)
                        .await?;
                }
                if stale_result_error.is_none() {
                    let earlier = self.own_run(&earlier).await?;
                    let earlier = self.context.without_hidden_fields(&earlier);
                    return Ok(DryRunReport::from_earlier_run(&earlier));
                }
            }
        }
        let checks = steps.iter_mut().zip(1..);
        let plan_errors: Vec<_> = checks
            .map(|(step, number)| {
                let plan_error = step.check(number, &catalog, &self.authority).err();
                plan_error
                    .or_else(|| stale_result_error.take_if(|plan_error| plan_error.step == number))
            })
            .collect();
        let plan_error_status =
            plan_errors.iter().flatten().next().map(|plan_error| plan_error.status);
        let pending_run = PendingRun::start(
            self.context.new_run_id(),
            self.start_event(steps.clone()),
            self.context.clock.now(),
        );
        let pending_run =
            pending_run.ok_or_else(|| Error::Internal("an empty plan was submitted".into()))?;

        // The steps are assessed in a task of their own, so that the deadline does not cut a connector's
        // call short.
        let (sender, mut receiver) = mpsc::channel(1);
        let mut dry_run = DryRun {
            agent: self.clone(),
            catalog: Arc::clone(&catalog),
            deadline,
            pending_run,
            written: BTreeSet::new(),
            earlier_calls: EarlierCalls::default(),
        };
        self.context.tasks.spawn(async move {
            for plan_error in plan_errors {
                if sender.send(dry_run.report_step(plan_error).await).await.is_err() {
                    break;
                }
            }
        });
        let mut reports = Vec::new();
        for (planned, number) in steps.iter().zip(1..) {
            let late = || {
                Some(
                    "A connector answered too slowly for the dry run to evaluate this step.".into(),
                )
            };
            let report = timeout_at(deadline, receiver.recv()).await.ok().flatten().transpose()?;
            reports.push(
                report.unwrap_or_else(|| DryRunStep::without_status(number, planned, late())),
            );
        }
        Ok(DryRunReport::from_steps(reports, plan_error_status, &catalog))
    }

    /// Predicts one call of a script, which has passed its check. Nothing is read or sent.
    pub(super) async fn predict_call(
        &self,
        planned: PlannedStep,
        catalog: Arc<Catalog>,
        earlier_calls: EarlierCalls,
    ) -> Result<Prediction, Error> {
        let now = self.context.clock.now();
        let start = self.start_event(vec![planned]);
        let mut pending_run = PendingRun::start(self.context.new_run_id(), start, now)
            .ok_or_else(|| Error::Internal("an empty plan was submitted".into()))?;
        pending_run.assume_shares(Arc::clone(&earlier_calls.shares));
        if earlier_calls.is_tainted {
            pending_run.assume_taint();
        }
        let mut dry_run = DryRun {
            agent: self.clone(),
            catalog,
            deadline: Instant::now(),
            pending_run,
            written: BTreeSet::new(),
            earlier_calls,
        };
        // This is a task of its own, so that the caller's deadline does not cut a connector's call short.
        let predicted = self.context.tasks.spawn(async move {
            let (report, assumed) = dry_run.assess_step(None).await?;
            let assessment = assumed.as_ref().map(|(assessment, _)| assessment.clone());
            if let Some((assessment, output)) = assumed {
                dry_run.pending_run.assume_done(assessment, output, now);
            }
            Ok::<_, Error>(Prediction {
                report,
                assessment,
                shares: dry_run.pending_run.own_shares(),
            })
        });
        predicted.await.map_err(|panic| Error::Internal(panic.to_string()))?
    }
}

impl DryRun {
    /// Reports on the current step, and moves on to the next.
    async fn report_step(&mut self, plan_error: Option<PlanError>) -> Result<DryRunStep, Error> {
        let (mut report, assumed) = self.assess_step(plan_error).await?;
        if self.pending_run.run().takes_untrusted_content() {
            // The arguments and the error may quote untrusted content, which a dry run has no way to mark.
            report.args = None;
            if let Some(error) = &mut report.error {
                error.message = WITHHELD_MESSAGE.into();
            }
        }
        let name = &self.pending_run.run().current().planned.capability;
        let goes_ahead = !report.status.is_some_and(Status::is_error);
        if let Some((_, capability)) = self.catalog.get(name).filter(|_| goes_ahead) {
            if capability.declared.risk.is_write() && report.status != Some(Status::Duplicate) {
                self.written.insert(connector_of(name).to_owned());
            }
            let is_unseen = assumed.as_ref().is_none_or(|(_, output)| output.result.is_null());
            if is_unseen && !capability.declared.untrusted.is_empty() {
                self.pending_run.assume_taint();
            }
        }
        match assumed {
            Some((assessment, output)) => {
                self.pending_run.assume_done(assessment, output, self.agent.context.clock.now())
            }
            None => self.pending_run.skip_step(self.agent.context.clock.now()),
        }
        Ok(report)
    }

    /// Returns the current step's report. If the step would go ahead, it also returns the assessment and
    /// the output that later steps should assume.
    async fn assess_step(
        &self,
        plan_error: Option<PlanError>,
    ) -> Result<(DryRunStep, Option<(Assessment, Output)>), Error> {
        let Agent { context, authority, .. } = &self.agent;
        let run = self.pending_run.run();
        let step = run.current();
        let base_report = |reason| DryRunStep::without_status(step.number, &step.planned, reason);
        if let Some(plan_error) = plan_error {
            let report = base_report(None).with_status(plan_error.status, Some(plan_error.error));
            return Ok((report, None));
        }
        let mut sources = step.references().into_iter().map(|reference| reference.from_step);
        if let Some(source) = sources.find(|number| run.step(*number).is_none_or(lacks_result)) {
            let reason =
                format!("This step takes a value from step {source}, which only a real run has.");
            return Ok((base_report(Some(reason)), None));
        }

        let rules = context.rules.get();
        let assessor = Assessor::new(context, authority, &rules, &self.catalog);
        let assessment = match Trial::assess(assessor, &self.pending_run).await? {
            Trial::Assessed(assessment) => *assessment,
            Trial::Rejected(status, problem) => {
                let input = Input::Rejected(status, problem);
                return Ok((self.simulate_input(input, base_report(None))?, None));
            }
            Trial::ConnectorUnavailable => {
                let reason = "This step's connector cannot answer just now.";
                return Ok((base_report(Some(reason.into())), None));
            }
        };
        let proposal = &assessment.proposal;
        let report = DryRunStep {
            args: Some(media::abridged(proposal.args.as_value())),
            ..base_report(None)
        };
        let mut adjusted = assessment.clone();
        if let Some(dedup) = proposal.dedup
            && let Some(has_other_write_since) = earlier_equal_step(run, dedup)
                .map(|earlier| run.has_other_write_after(earlier, dedup))
                .or_else(|| self.earlier_calls.has_other_write_after(dedup.key))
        {
            let runs_again = step.is_repeat(proposal)
                || dedup.idempotent
                || (dedup.assumed && has_other_write_since);
            if !runs_again {
                return Ok((report.with_status(Status::Duplicate, None), None));
            }
            // The earlier step would have replaced the stored deduplication record.
            adjusted.dedup_outcome = DedupOutcome::None;
        }
        let report = self.simulate_input(Input::Assessed(adjusted.into()), report)?;
        if report.status.is_some_and(|status| status.is_error() || status == Status::Duplicate) {
            return Ok((report, None));
        }

        let mut output = Output::from(Value::Null);
        let is_needed = run.steps()[step.number..].iter().any(|later| {
            !proposal.untrusted.is_empty()
                || later.references().iter().any(|reference| reference.from_step == step.number)
        });
        // A result is marked as untrusted if its arguments are, and a separate run would lose that mark.
        let can_read = !proposal.risk.is_write() && !run.takes_untrusted_content();
        let is_current = !self.written.contains(connector_of(&step.planned.capability));
        if is_needed
            && can_read
            && is_current
            && report.status == Some(Status::Done)
            && StepBudgets::new(context, &self.pending_run).has_call_to_spare().await?
        {
            let read = PlannedStep::new(&step.planned.capability, proposal.args.as_value().clone());
            let read_run = self.agent.run(
                vec![read],
                None,
                Arc::clone(&self.catalog),
                self.agent.context.clock.now(),
                self.deadline,
            );
            let read_run = read_run.await?;
            match &read_run.current().output {
                Some(real) => output = real.clone(),
                None if read_run.status().is_error() => {
                    let error = safe_error(read_run.report_without_results().steps.swap_remove(0));
                    return Ok((report.with_status(read_run.status(), error), None));
                }
                None => {}
            }
        }
        Ok((report, Some((assessment, output))))
    }

    /// Completes a step's report by feeding an input for the current step to a copy of the run.
    fn simulate_input(&self, input: Input, report: DryRunStep) -> Result<DryRunStep, Error> {
        let mut copy = self.pending_run.clone();
        copy.feed(input, self.agent.context.clock.now())?;
        let run = self.agent.context.without_hidden_fields(copy.run());
        let index = report.step - 1;
        let mut run_report = run.report(|scopes| self.agent.authority.has_scopes(scopes));
        let simulated = run_report.steps.swap_remove(index);
        let step = &run.steps()[index];
        let report = DryRunStep {
            decision: step.assessed.as_ref().map(|(_, verdict)| Decision::predicted(verdict)),
            reason: run_report.approval.map(|notice| notice.reason),
            ..report
        };
        let status = if step.dispatch.is_some() { Status::Done } else { simulated.status };
        Ok(report.with_status(status, safe_error(simulated)))
    }
}

fn lacks_result(step: &Step) -> bool {
    step.output.as_ref().is_none_or(|output| output.result.is_null())
}

/// Returns the number of the plan's latest earlier step that would have had the same deduplication key.
fn earlier_equal_step(run: &Run, dedup: DedupKey) -> Option<usize> {
    let key = |step: &Step| Some(step.assessed.as_ref()?.0.dedup?.key);
    run.steps().iter().rfind(|step| key(step) == Some(dedup.key)).map(|step| step.number)
}
