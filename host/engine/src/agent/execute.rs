//! The `execute` tool: starts a run for a plan (a list of connector calls), or finds the run that the same
//! plan or idempotency key started before.
//!
//! A driver is the task that advances a run.

use std::sync::Arc;
use std::time::Duration;

use purser_core::catalog::{Catalog, connector_of};
use purser_core::plan::{MAX_STEPS, Plan, PlanError, PlannedStep};
use purser_core::run::{
    PendingRun, Program, Report, Run, Start, Submission, SubmissionRecord, parse_stored_value,
};
use purser_core::{Problem, RunId, Timestamp, TraceParent, WorkerId, result};
use purser_ports::Trigger;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Agent, LOAD_TIMEOUT, REPLY_WITHIN};
use crate::assess::{Duplicates, missing_account};
use crate::error::Error;
use crate::runs::{Driver, Exit, ScriptDriver, Submitter};
use crate::{budget, stored};

/// How often a caller who wants an early reply checks whether their run has been stored.
const STORED_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The result of looking a plan up among the earlier submissions.
enum Submitted {
    New(Box<PendingRun>),
    /// The plan was submitted before, and started this run.
    Before(RunId),
    /// A submission record changed meanwhile, so the look-up must be repeated.
    Conflict,
}

/// How far the task that starts a run has taken it.
enum Begun {
    EndedOrBlocked(Box<Run>),
    /// The run is stored, and the caller must wait for it.
    Stored(RunId),
}

impl Agent {
    /// Starts a run, or finds the one that this plan started before. The run belongs to the
    /// principal: dropping this future does not stop it.
    pub async fn execute(
        &self,
        steps: Vec<PlannedStep>,
        idempotency_key: Option<&str>,
    ) -> Result<Report, Error> {
        let submitted_at = self.context.clock.now();
        let deadline = Instant::now() + REPLY_WITHIN;
        let catalog = self.catalog_for(&steps).await?;
        let run = self.run(steps, idempotency_key, catalog, submitted_at, deadline).await?;
        self.report_submitted(run, idempotency_key, submitted_at).await
    }

    /// Like [`Self::execute`], for a script: the body of an async JavaScript function.
    pub async fn execute_script(
        &self,
        source: String,
        idempotency_key: Option<&str>,
    ) -> Result<Report, Error> {
        let program = self.program(source).await?;
        let submitted_at = self.context.clock.now();
        let deadline = Instant::now() + REPLY_WITHIN;
        let catalog = self.open_catalog(|_| false).await?;
        let plan = Plan::of_script(program);
        let id = self.context.new_run_id();
        let run = self.run_plan(id, plan, idempotency_key, catalog, submitted_at, deadline).await?;
        self.report_submitted(run, idempotency_key, submitted_at).await
    }

    /// Pins a script to the current interpreter and limits. It refuses a source that is too large.
    pub(super) async fn program(&self, source: String) -> Result<Program, Error> {
        let limits = self.context.rules.load().script_limits;
        limits.check_source(&source).map_err(|error| Error::Refused(error.problem()))?;
        Ok(Program { source, interpreter: self.context.interpreter.pin().await?, limits })
    }

    async fn report_submitted(
        &self,
        run: Run,
        idempotency_key: Option<&str>,
        submitted_at: Timestamp,
    ) -> Result<Report, Error> {
        let mut report = self.report_after_change(&run).await?;
        // A caller who gives an idempotency key has asked for the first run's report as it was.
        if idempotency_key.is_none() && run.finished_at().is_some_and(|at| at < submitted_at) {
            report.mark_as_first_run(&run, submitted_at);
        }
        Ok(report)
    }

    /// Returns the catalogue to check a plan against. It refuses a plan that is too large to be checked, or
    /// that arrives before the engine is open.
    pub(super) async fn catalog_for(&self, steps: &[PlannedStep]) -> Result<Arc<Catalog>, Error> {
        if !(1..=MAX_STEPS).contains(&steps.len()) {
            let message = format!("A plan has 1 to {MAX_STEPS} steps, not {}.", steps.len());
            return Err(Error::refused("invalid_request", message));
        }
        if steps.iter().any(|step| result::is_too_deep(&step.args)) {
            let message = format!("args are nested more than {} deep.", result::MAX_DEPTH);
            return Err(Error::refused("invalid_request", message));
        }
        self.open_catalog(|catalog| steps.iter().any(|step| catalog.is_loading(&step.capability)))
            .await
    }

    /// Like [`Self::catalog`], but it fails if the engine is not open soon.
    pub(super) async fn open_catalog(
        &self,
        is_incomplete: impl Fn(&Catalog) -> bool,
    ) -> Result<Arc<Catalog>, Error> {
        if !self.context.is_open()
            && timeout(LOAD_TIMEOUT, self.context.opened.cancelled()).await.is_err()
        {
            let message = "The policy is checked once the connectors have loaded. Try again in a few seconds.";
            return Err(Error::Unavailable(Problem::new("connector_loading", message)));
        }
        Ok(self.catalog(is_incomplete).await)
    }

    /// Submits a plan, and returns its run once that has ended or is blocked, or as it is at the deadline.
    pub(super) async fn run(
        &self,
        steps: Vec<PlannedStep>,
        idempotency_key: Option<&str>,
        catalog: Arc<Catalog>,
        submitted_at: Timestamp,
        deadline: Instant,
    ) -> Result<Run, Error> {
        let plan = Plan::check(steps, &catalog, &self.authority);
        let id = self.context.new_run_id();
        self.run_plan(id, plan, idempotency_key, catalog, submitted_at, deadline).await
    }

    /// Like [`Self::run`], for a plan that has been checked, or a script. A new run gets the id `id`.
    pub(super) async fn run_plan(
        &self,
        id: RunId,
        mut plan: Plan,
        idempotency_key: Option<&str>,
        catalog: Arc<Catalog>,
        submitted_at: Timestamp,
        deadline: Instant,
    ) -> Result<Run, Error> {
        let submissions = Submission::for_plan(&plan, &self.authority.principal, idempotency_key);
        plan.abridge_if_refused();
        self.attach_run(&id);
        let reply_at = self.reply_at(deadline);
        let begun = self.context.tasks.spawn(Box::pin(self.for_driver().begin(
            id.clone(),
            plan,
            submissions,
            catalog,
            submitted_at,
        )));
        let begun = tokio::select! {
            biased;
            begun = timeout_at(deadline, begun) => begun.ok(),
            () = self.until_stored(&id, reply_at), if reply_at < deadline => None,
        };
        let id = match begun {
            Some(begun) => match begun.map_err(|panic| Error::Internal(panic.to_string()))?? {
                Begun::EndedOrBlocked(run) => return Ok(*run),
                Begun::Stored(id) => id,
            },
            None => id,
        };
        match self.scheduler.wait_until_ended_or_blocked(&id, reply_at).await {
            Ok(run) => Ok(run),
            Err(Error::NoSuchRun) => Err(Error::interrupted(&id, "the journal is slow to answer")),
            Err(error) => Err(Error::interrupted(&id, error)),
        }
    }

    /// Returns at `earliest` or later, once the run is in the journal. No caller is given its id before that.
    async fn until_stored(&self, id: &RunId, earliest: Instant) {
        sleep_until(earliest).await;
        while !matches!(self.context.store.progress(id).await, Ok(Some(_))) {
            sleep(STORED_POLL_INTERVAL).await;
        }
    }

    /// Starts and drives the run. This is a task of its own, so it continues after the caller has been
    /// answered.
    async fn begin(
        self,
        id: RunId,
        plan: Plan,
        submissions: Vec<Submission>,
        catalog: Arc<Catalog>,
        submitted_at: Timestamp,
    ) -> Result<Begun, Error> {
        let run_span =
            self.context.observer.run_span(Trigger::Submitted(self.principal(), self.trace));
        let worker = self.scheduler.worker();
        let prepare_cache = worker.new_prepare_cache();
        loop {
            let pending_run = match self
                .submit(&id, &plan, &submissions, &catalog, run_span.trace(), submitted_at)
                .await?
            {
                Submitted::Before(earlier) => {
                    run_span.record_resubmission(&self.principal().tenant, &earlier);
                    self.attach_run(&earlier);
                    return Ok(Begun::Stored(earlier));
                }
                Submitted::Conflict => continue,
                Submitted::New(pending_run) => *pending_run,
            };
            budget::check_journal_bytes(&self.context, self.principal()).await?;
            self.refuse_if_cancelled()?;
            let driven = if plan.script.is_some() && pending_run.run().plan_error.is_none() {
                let driver = ScriptDriver::new(&self.scheduler, run_span.as_ref(), pending_run);
                driver.cancelled_by(self.cancellation.clone()).drive().await?
            } else {
                let submitter =
                    Submitter { authority: self.authority.clone(), catalog: Arc::clone(&catalog) };
                let driver = Driver::new(worker, run_span.as_ref(), &prepare_cache, pending_run);
                driver
                    .cancelled_by(self.cancellation.clone())
                    .submitted_by(submitter)
                    .drive()
                    .await?
            };
            match driven {
                (Exit::Released, run) if run.is_ended_or_blocked() => {
                    // Writes are ordered by the millisecond, so the user's next one must start in a later one.
                    if run.finished_at().is_none() {
                        sleep(Duration::from_millis(1)).await;
                    }
                    return Ok(Begun::EndedOrBlocked(run.into()));
                }
                (Exit::Released | Exit::TakenOver, _) => return Ok(Begun::Stored(id)),
                (Exit::NeverStored, _) => {}
            }
        }
    }

    async fn submit(
        &self,
        id: &RunId,
        plan: &Plan,
        submissions: &[Submission],
        catalog: &Catalog,
        trace: Option<TraceParent>,
        submitted_at: Timestamp,
    ) -> Result<Submitted, Error> {
        let process = self.process_for(plan, catalog)?;
        let start = |plan_error: Option<PlanError>| {
            // A refused plan does not use up its idempotency key.
            let submissions = if plan_error.is_none() { submissions.to_vec() } else { Vec::new() };
            let start = Start {
                plan_error,
                submissions,
                trace,
                process: process.clone(),
                ..self.start_event(plan.steps.clone())
            };
            let start = match &plan.script {
                Some(program) => start.with_script(program.clone()),
                None => start,
            };
            PendingRun::start(id.clone(), start, submitted_at)
                .ok_or_else(|| Error::Internal("an empty plan was submitted".into()))
        };
        let store = &self.context.store;
        let mut pending_run = start(plan.plan_error.clone())?;
        for submission in submissions {
            let stored = store.key(submission.key).await?;
            let earlier = self.earlier_run(plan, submission, stored.as_deref()).await?;
            pending_run.depend_on(submission.key, stored);
            let Some(earlier) = earlier else { continue };
            if !submission.named
                && let Some(plan_error) =
                    Duplicates::new(&self.context, catalog).stale_result_error(&earlier).await?
            {
                return Ok(Submitted::New(Box::new(start(Some(plan_error))?)));
            }
            if let Some(name) = submissions.iter().find(|other| other.named && !submission.named)
                && !self.bind_idempotency_key(name, &earlier).await?
            {
                return Ok(Submitted::Conflict);
            }
            return Ok(Submitted::Before(earlier));
        }
        // The plan is refused whole, so that it can be sent again as it is once the user has signed in.
        if plan.plan_error.is_none()
            && let Some(plan_error) =
                missing_account(&*self.context.connectors, self.principal(), plan).await
        {
            pending_run = start(Some(plan_error))?;
        }
        Ok(Submitted::New(Box::new(pending_run)))
    }

    /// Returns this process's id if the plan may call a local MCP server, so that other processes pass those steps
    /// back to it. A process that does not poll for due runs would never take them up.
    fn process_for(&self, plan: &Plan, catalog: &Catalog) -> Result<Option<WorkerId>, Error> {
        let context = &self.context;
        let tenant = &self.principal().tenant;
        let is_local = |connector: &str| context.connectors.has_local_server(tenant, connector);
        let may_call_local = if plan.script.is_some() {
            catalog.connectors().any(|connector| is_local(connector.as_str()))
        } else {
            plan.steps.iter().any(|step| is_local(connector_of(&step.capability)))
        };
        if !context.is_polling() || !may_call_local {
            return Ok(None);
        }
        context.connectors.mark_alive(&context.worker_id).map_err(|error| {
            Error::Internal(format!(
                "a file in the home's data/processes cannot be locked: {error}"
            ))
        })?;
        Ok(Some(context.worker_id.clone()))
    }

    /// Returns the run that an equal submission started, given the stored value of the submission's key.
    pub(super) async fn earlier_run(
        &self,
        plan: &Plan,
        submission: &Submission,
        stored: Option<&str>,
    ) -> Result<Option<RunId>, Error> {
        let submission_record = parse_stored_value::<SubmissionRecord>(stored)?
            .filter(|submission_record| submission_record.is_valid_at(self.context.clock.now()));
        let Some(submission_record) = submission_record else { return Ok(None) };
        // If the plan fails its check this time, or the run has been pruned, the call is refused. The
        // caller must neither be told that the plan failed, nor have it run again.
        let cannot_match = plan.plan_error.is_some()
            || self.context.store.records(&submission_record.run).await?.is_empty();
        if cannot_match || submission_record.plan != submission.plan {
            let message = format!(
                "That idempotency_key belongs to {}, which had another plan or cannot be matched \
                 now. This call did nothing. Inspect that run; for a new plan, use a new key.",
                submission_record.run
            );
            return Err(Error::refused("idempotency_key_reused", message));
        }
        Ok(Some(submission_record.run))
    }

    pub(super) fn start_event(&self, steps: Vec<PlannedStep>) -> Start {
        let budgets = self.context.rules.load().budgets(&self.principal().tenant);
        Start {
            roles: self.authority.roles().clone(),
            groups: self.authority.groups.clone(),
            allowances: self.authority.allowances.clone(),
            counts_rows: budgets.rows_per_hour.is_some(),
            counts_bytes: budgets.journal_mib_per_day.is_some(),
            reply_after_ms: self.short_wait().and_then(|length| length.as_millis().try_into().ok()),
            ..Start::new(self.principal().clone(), self.authority.token.clone(), steps)
        }
    }

    /// Binds a new idempotency key to a run that was found by its plan alone. Returns false if the key is
    /// taken.
    async fn bind_idempotency_key(&self, name: &Submission, run: &RunId) -> Result<bool, Error> {
        let submission_record = SubmissionRecord { run: run.clone(), plan: name.plan, until: None };
        let prunable_from = self.context.clock.now() + Submission::MIN_IDEMPOTENCY_KEY_LIFETIME;
        let write = stored::key_write(name.key, submission_record, Some(prunable_from));
        let tenant = self.authority.principal.tenant.clone();
        Ok(self.context.store.swap_key(Some(tenant), None, write).await?)
    }
}
