//! `dry_run`: what would become of each step of a plan. No write leaves and nobody is asked.
//!
//! A read that a later step's decision rests on is made, as a run of its own, so that it is
//! journaled and charged like any other. Its result stays here.

use std::collections::BTreeSet;
use std::sync::Arc;

use purser_core::boundary::Output;
use purser_core::catalog::{Catalog, connector_of};
use purser_core::plan::{Plan, PlanError, PlannedStep};
use purser_core::run::{
    Assessment, DedupKey, Input, PendingRun, Precedent, Run, Status, Step, Submission,
};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::assess::{Context, Halt};
use crate::forecast::{Forecast, StepForecast, WITHHELD, error_of};
use crate::read_set::ReadSet;
use crate::{Agent, Error, REPLY_WITHIN};

struct Rehearsal {
    agent: Agent,
    catalog: Arc<Catalog>,
    deadline: Instant,
    /// It is never stored.
    pending_run: PendingRun,
    /// The connectors that earlier steps would write to, so that a read now would be out of date.
    written: BTreeSet<String>,
}

impl Agent {
    pub async fn dry_run(
        &self,
        mut steps: Vec<PlannedStep>,
        idempotency_key: Option<&str>,
    ) -> Result<Forecast, Error> {
        let deadline = Instant::now() + REPLY_WITHIN;
        let catalog = self.catalog_for(&steps).await?;
        let plan = Plan::check(steps.clone(), &catalog, &self.authority);
        let mut objection = None;
        for submission in Submission::of(&plan, self.principal(), idempotency_key) {
            let stored = self.engine.store.key(submission.key).await?;
            if let Some(earlier) = self.earlier_run(&plan, &submission, stored.as_deref()).await? {
                if !submission.named {
                    objection = self.engine.objection_to_reuse(&earlier, &catalog).await?;
                }
                if objection.is_none() {
                    return Ok(Forecast::of_earlier(&self.own(&earlier).await?));
                }
            }
        }
        let checks = steps.iter_mut().zip(1..);
        let plan_errors: Vec<_> = checks
            .map(|(step, number)| {
                let plan_error = step.check(number, &catalog, &self.authority).err();
                plan_error.or_else(|| objection.take_if(|plan_error| plan_error.step == number))
            })
            .collect();
        let refusal = plan_errors.iter().flatten().next().map(|plan_error| plan_error.status);
        let pending_run = PendingRun::start(
            self.engine.new_run_id(),
            self.start_of(steps.clone()),
            self.engine.clock.now(),
        );
        let pending_run =
            pending_run.ok_or_else(|| Error::Internal("an empty plan was submitted".into()))?;

        // On a task of its own, so that the deadline cuts off no call of a connector.
        let (sender, mut foreseen) = mpsc::channel(1);
        let mut rehearsal = Rehearsal {
            agent: self.clone(),
            catalog: Arc::clone(&catalog),
            deadline,
            pending_run,
            written: BTreeSet::new(),
        };
        self.engine.drivers.spawn(async move {
            for plan_error in plan_errors {
                if sender.send(rehearsal.foresee(plan_error).await).await.is_err() {
                    break;
                }
            }
        });
        let mut forecasts = Vec::new();
        for (planned, number) in steps.iter().zip(1..) {
            let late = || Some("A connector was too slow for this to be judged in time.".into());
            let forecast =
                timeout_at(deadline, foreseen.recv()).await.ok().flatten().transpose()?;
            forecasts
                .push(forecast.unwrap_or_else(|| StepForecast::unknown(number, planned, late())));
        }
        Ok(Forecast::of(forecasts, refusal, &catalog))
    }
}

impl Rehearsal {
    /// Judges the current step, and moves past it.
    async fn foresee(&mut self, plan_error: Option<PlanError>) -> Result<StepForecast, Error> {
        let (mut forecast, supposed) = self.judge(plan_error).await?;
        if self.pending_run.run().takes_untrusted_content() {
            // They may repeat that text, which a dry run has no way to mark.
            forecast.args = None;
            if let Some(error) = &mut forecast.error {
                error.message = WITHHELD.into();
            }
        }
        let name = &self.pending_run.run().current().planned.capability;
        let goes_ahead = !forecast.would_be.is_some_and(Status::is_error);
        if let Some((_, capability)) = self.catalog.get(name).filter(|_| goes_ahead) {
            if capability.declared.risk.is_write() && forecast.would_be != Some(Status::Duplicate) {
                self.written.insert(connector_of(name).to_owned());
            }
            let is_unseen = supposed.as_ref().is_none_or(|(_, output)| output.result.is_null());
            if is_unseen && !capability.declared.untrusted.is_empty() {
                self.pending_run.suppose_taint();
            }
        }
        match supposed {
            Some((assessment, output)) => {
                self.pending_run.suppose_done(assessment, output, self.agent.engine.clock.now())
            }
            None => self.pending_run.suppose_absent(self.agent.engine.clock.now()),
        }
        Ok(forecast)
    }

    /// Also gives what later steps are to suppose of this one, if it would go ahead.
    async fn judge(
        &self,
        plan_error: Option<PlanError>,
    ) -> Result<(StepForecast, Option<(Assessment, Output)>), Error> {
        let (Agent { engine, authority, .. }, run) = (&self.agent, self.pending_run.run());
        let step = run.current();
        let unknown = |reason| StepForecast::unknown(step.number, &step.planned, reason);
        if let Some(plan_error) = plan_error {
            return Ok((unknown(None).ends(plan_error.status, Some(plan_error.error)), None));
        }
        let mut sources = step.references().into_iter().map(|reference| reference.from_step);
        if let Some(source) = sources.find(|number| run.step(*number).is_none_or(lacks_result)) {
            let reason = format!("It takes a value from step {source}, which only a real run has.");
            return Ok((unknown(Some(reason)), None));
        }

        let (rules, mut read_set) = (engine.rules.load_full(), ReadSet::default());
        let context = Context::of_trial(authority, &rules, &self.catalog);
        let assessment = match engine.assess_as(context, &self.pending_run, &mut read_set).await {
            Ok(assessment) => assessment,
            Err(Halt::Step(input @ Input::Rejected(..))) => {
                return Ok((self.outcome_of(input, unknown(None))?, None));
            }
            Err(Halt::Step(_)) => {
                return Ok((unknown(Some("Its connector cannot answer just now.".into())), None));
            }
            Err(Halt::Engine(error)) => return Err(error),
        };
        let proposal = &assessment.proposal;
        let forecast =
            StepForecast { args: Some(proposal.args.as_value().clone()), ..unknown(None) };
        let mut trial = assessment.clone();
        if let Some(dedup) = proposal.dedup
            && let Some(earlier) = supposed_equal(run, dedup)
        {
            let runs_again = step.is_repeat(proposal)
                || dedup.idempotent
                || (dedup.assumed && run.has_other_write_after(earlier, dedup));
            if !runs_again {
                return Ok((forecast.ends(Status::Duplicate, None), None));
            }
            // That step would have replaced the stored record.
            trial.precedent = Precedent::None;
        }
        let forecast = self.outcome_of(Input::Assessed(trial.into()), forecast)?;
        if forecast.would_be.is_some_and(|status| status.is_error() || status == Status::Duplicate)
        {
            return Ok((forecast, None));
        }

        let mut output = Output::from(Value::Null);
        let is_needed = run.steps()[step.number..].iter().any(|later| {
            !proposal.untrusted.is_empty()
                || later.references().iter().any(|it| it.from_step == step.number)
        });
        // In a run of its own, a result would lose the mark that its arguments give it.
        let can_read = !proposal.risk.is_write() && !run.takes_untrusted_content();
        let is_current = !self.written.contains(connector_of(&step.planned.capability));
        if is_needed
            && can_read
            && is_current
            && forecast.would_be == Some(Status::Done)
            && engine.has_call_to_spare(&self.pending_run).await?
        {
            let read = PlannedStep::new(&step.planned.capability, proposal.args.as_value().clone());
            let made = self.agent.run(
                vec![read],
                None,
                Arc::clone(&self.catalog),
                self.agent.engine.clock.now(),
                self.deadline,
            );
            let made = made.await?;
            match &made.current().output {
                Some(real) => output = real.clone(),
                None if made.status().is_error() => {
                    let error = error_of(made.report(|_| false).steps.swap_remove(0));
                    return Ok((forecast.ends(made.status(), error), None));
                }
                None => {}
            }
        }
        Ok((forecast, Some((assessment, output))))
    }

    /// What the state machine makes of an input for the current step.
    fn outcome_of(&self, input: Input, forecast: StepForecast) -> Result<StepForecast, Error> {
        let mut trial = self.pending_run.clone();
        trial.feed(input, self.agent.engine.clock.now())?;
        let (run, index) = (trial.run(), forecast.step - 1);
        let mut report = run.report(|scopes| self.agent.authority.missing(scopes).is_none());
        let (shown, step) = (report.steps.swap_remove(index), &run.steps()[index]);
        let forecast = StepForecast {
            decision: step.assessed.as_ref().map(|(_, verdict)| (&verdict.ruling).into()),
            reason: report.approval.map(|notice| notice.reason),
            ..forecast
        };
        let status = if step.dispatch.is_some() { Status::Done } else { shown.status };
        Ok(forecast.ends(status, error_of(shown)))
    }
}

fn lacks_result(step: &Step) -> bool {
    step.output.as_ref().is_none_or(|output| output.result.is_null())
}

/// The number of the latest earlier step of the plan that is supposed to have had this effect.
fn supposed_equal(run: &Run, dedup: DedupKey) -> Option<usize> {
    let key = |step: &Step| Some(step.assessed.as_ref()?.0.dedup?.key);
    run.steps().iter().rfind(|step| key(step) == Some(dedup.key)).map(|step| step.number)
}
