//! `execute` and `inspect`: an agent's own runs.

use std::sync::Arc;
use std::time::Duration;

use purser_core::authority::Authority;
use purser_core::catalog::Catalog;
use purser_core::plan::{MAX_STEPS, Plan, PlanError, PlannedStep};
use purser_core::run::{
    CommandError, EARLIEST_WAITING_REPLY, Input, KeyWrite, PendingRun, Receipt, Report, Run, Start,
    Submission, Summary, TaintRecord, read_key,
};
use purser_core::token::{Audience, Secret};
use purser_core::{Principal, Problem, RunId, Timestamp, TraceParent, result};
use purser_ports::{RunFilter, RunQuery, Trigger};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::admission::AdmissionPermits;
use crate::assess::Submitter;
use crate::driver::{Driver, Exit};
use crate::prepared::PrepareCache;
use crate::{Engine, Error};

/// Many clients give up after five seconds, and by then they must have a run id.
pub const REPLY_WITHIN: Duration = Duration::from_millis(3_800);
const _: () = assert!(EARLIEST_WAITING_REPLY.as_millis() < REPLY_WITHIN.as_millis());
const LOAD_TIMEOUT: Duration = Duration::from_millis(2_500);

/// The engine, as the holder of an `mcp` token may use it for one request.
#[derive(Clone)]
pub struct Agent {
    pub(crate) engine: Arc<Engine>,
    pub(crate) authority: Authority,
    /// The caller's span.
    pub(crate) trace: Option<TraceParent>,
    pub(crate) places: Option<AdmissionPermits>,
}

enum Submitted {
    New(Box<PendingRun>),
    Before(RunId),
    /// A key changed meanwhile.
    Again,
}

enum Begun {
    AtRest(Box<Run>),
    Stored(RunId),
}

impl Engine {
    pub async fn agent(self: &Arc<Self>, token: &Secret) -> Result<Agent, Error> {
        let (_, authority) = self.authenticate(token, Some(Audience::Mcp)).await?;
        Ok(Agent { engine: Arc::clone(self), authority, trace: None, places: None })
    }
}

impl Agent {
    /// Makes its spans part of the caller's trace.
    pub fn continuing(self, trace: Option<TraceParent>) -> Self {
        Self { trace, ..self }
    }

    pub fn principal(&self) -> &Principal {
        &self.authority.principal
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// How many bytes of results a reply may hold.
    pub fn reply_bytes(&self) -> usize {
        self.engine.rules.load().reply_bytes
    }

    /// Charges one request to the user's rate.
    pub fn charge(&self) -> Result<(), Error> {
        self.engine.charge_request(self.principal())
    }

    /// The caller's catalogue. Just after a start, it waits a little for what `is_lacking`.
    pub async fn catalog(&self, is_lacking: impl Fn(&Catalog) -> bool) -> Arc<Catalog> {
        let (connectors, tenant) = (&self.engine.connectors, &self.authority.principal.tenant);
        let catalog = connectors.catalog(tenant);
        if !is_lacking(&catalog) {
            return catalog;
        }
        timeout(LOAD_TIMEOUT, connectors.loaded()).await.ok();
        connectors.catalog(tenant)
    }

    /// Starts a run, or finds the one that this plan started before. The run belongs to the
    /// principal: dropping this future does not stop it.
    pub async fn execute(
        &self,
        steps: Vec<PlannedStep>,
        idempotency_key: Option<&str>,
    ) -> Result<Report, Error> {
        let (submitted_at, deadline) = (self.engine.clock.now(), Instant::now() + REPLY_WITHIN);
        let catalog = self.catalog_for(&steps).await?;
        let run = self.run(steps, idempotency_key, catalog, submitted_at, deadline).await?;
        let mut report = self.report_new(&run).await?;
        // A caller who gives a key has asked for the first run's report as it was.
        if idempotency_key.is_none() && run.finished_at().is_some_and(|at| at < submitted_at) {
            report.mark_as_first_run(&run, submitted_at);
        }
        Ok(report)
    }

    /// Refuses a plan that is too large to be checked, or comes too early.
    pub(crate) async fn catalog_for(&self, steps: &[PlannedStep]) -> Result<Arc<Catalog>, Error> {
        if !(1..=MAX_STEPS).contains(&steps.len()) {
            let message = format!("A plan has 1 to {MAX_STEPS} steps, not {}.", steps.len());
            return Err(Error::refused("invalid_request", message));
        }
        if steps.iter().any(|step| result::is_too_deep(&step.args)) {
            let message = format!("args are nested more than {} deep.", result::MAX_DEPTH);
            return Err(Error::refused("invalid_request", message));
        }
        if !self.engine.is_open()
            && timeout(LOAD_TIMEOUT, self.engine.opened.cancelled()).await.is_err()
        {
            let message = "The policy is checked once the connectors have loaded. Try again in a few seconds.";
            return Err(Error::Unavailable(Problem::new("connector_loading", message)));
        }
        Ok(self.catalog(|it| steps.iter().any(|step| it.awaits(&step.capability))).await)
    }

    /// Gives the run once it is at rest, or as it stands at the deadline.
    pub(crate) async fn run(
        &self,
        steps: Vec<PlannedStep>,
        idempotency_key: Option<&str>,
        catalog: Arc<Catalog>,
        submitted_at: Timestamp,
        deadline: Instant,
    ) -> Result<Run, Error> {
        let mut plan = Plan::check(steps, &catalog, &self.authority);
        let submissions = Submission::of(&plan, &self.authority.principal, idempotency_key);
        plan.abridge_if_refused();
        let (agent, id) = (self.clone(), self.engine.new_run_id());
        let begun = self.engine.drivers.spawn(Box::pin(agent.begin(
            id.clone(),
            plan,
            submissions,
            catalog,
            submitted_at,
        )));
        let id = match timeout_at(deadline, begun).await {
            Ok(begun) => match begun.map_err(|panic| Error::Internal(panic.to_string()))?? {
                Begun::AtRest(run) => return Ok(*run),
                Begun::Stored(id) => id,
            },
            Err(_) => id,
        };
        match self.engine.watch(&id, deadline).await {
            Ok(run) => Ok(run),
            Err(Error::NoSuchRun) => Err(Error::interrupted(&id, "the journal is slow to answer")),
            Err(error) => Err(Error::interrupted(&id, error)),
        }
    }

    /// It goes on after its caller has been answered, until the run is stored.
    async fn begin(
        self,
        id: RunId,
        plan: Plan,
        submissions: Vec<Submission>,
        catalog: Arc<Catalog>,
        submitted_at: Timestamp,
    ) -> Result<Begun, Error> {
        let run_span =
            self.engine.observer.run_span(Trigger::Submitted(self.principal(), self.trace));
        let prepared = PrepareCache::default();
        loop {
            let pending_run = match self
                .submit(&id, &plan, &submissions, &catalog, run_span.trace(), submitted_at)
                .await?
            {
                Submitted::Before(earlier) => {
                    run_span.repeats(&self.principal().tenant, &earlier);
                    return Ok(Begun::Stored(earlier));
                }
                Submitted::Again => continue,
                Submitted::New(pending_run) => *pending_run,
            };
            self.engine.check_journal_bytes(self.principal()).await?;
            let submitter =
                Submitter { authority: self.authority.clone(), catalog: Arc::clone(&catalog) };
            let driver = Driver::of_new(
                Arc::clone(&self.engine),
                run_span.as_ref(),
                &prepared,
                pending_run,
                submitter,
            );
            match driver.drive().await? {
                (Exit::Rested, run) if run.is_at_rest() => {
                    // Writes are ordered by the millisecond, so the user's next one must start in a later one.
                    if run.finished_at().is_none() {
                        sleep(Duration::from_millis(1)).await;
                    }
                    return Ok(Begun::AtRest(run.into()));
                }
                (Exit::Rested | Exit::Displaced, _) => return Ok(Begun::Stored(id)),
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
        let start = |plan_error: Option<PlanError>| {
            // A refused plan uses up no key.
            let submissions = if plan_error.is_none() { submissions.to_vec() } else { Vec::new() };
            let start =
                Start { plan_error, submissions, trace, ..self.start_of(plan.steps.clone()) };
            PendingRun::start(id.clone(), start, submitted_at)
                .ok_or_else(|| Error::Internal("an empty plan was submitted".into()))
        };
        let store = &self.engine.store;
        let mut pending_run = start(plan.plan_error.clone())?;
        for submission in submissions {
            let stored = store.key(submission.key).await?;
            let earlier = self.earlier_run(plan, submission, stored.as_deref()).await?;
            pending_run.depend_on(submission.key, stored);
            let Some(earlier) = earlier else { continue };
            if !submission.named
                && let Some(plan_error) = self.engine.objection_to_reuse(&earlier, catalog).await?
            {
                return Ok(Submitted::New(Box::new(start(Some(plan_error))?)));
            }
            if let Some(name) = submissions.iter().find(|it| it.named && !submission.named)
                && !self.name_run(name, &earlier).await?
            {
                return Ok(Submitted::Again);
            }
            return Ok(Submitted::Before(earlier));
        }
        Ok(Submitted::New(Box::new(pending_run)))
    }

    /// The run that a submission stands for, by the stored value of its key.
    pub(crate) async fn earlier_run(
        &self,
        plan: &Plan,
        submission: &Submission,
        stored: Option<&str>,
    ) -> Result<Option<RunId>, Error> {
        let receipt =
            read_key::<Receipt>(stored)?.filter(|it| it.holds_at(self.engine.clock.now()));
        let Some(receipt) = receipt else { return Ok(None) };
        // Its owner must not be told that the plan failed, nor have it run again.
        let is_lost =
            plan.plan_error.is_some() || self.engine.store.records(&receipt.run).await?.is_empty();
        if is_lost || receipt.plan != submission.plan {
            let message = format!(
                "That idempotency_key belongs to {}, which had another plan or cannot be matched \
                 now. This call did nothing. Inspect that run; for a new plan, use a new key.",
                receipt.run
            );
            return Err(Error::refused("idempotency_key_reused", message));
        }
        Ok(Some(receipt.run))
    }

    pub(crate) fn start_of(&self, steps: Vec<PlannedStep>) -> Start {
        let budgets = self.engine.rules.load().budgets(&self.principal().tenant);
        Start {
            roles: self.authority.roles().clone(),
            groups: self.authority.groups.clone(),
            allowances: self.authority.allowances.clone(),
            counts_rows: budgets.rows_per_hour.is_some(),
            counts_bytes: budgets.journal_mib_per_day.is_some(),
            ..Start::new(self.principal().clone(), self.authority.token.clone(), steps)
        }
    }

    /// Makes a new idempotency key stand for a run that the plan alone led to.
    async fn name_run(&self, name: &Submission, run: &RunId) -> Result<bool, Error> {
        let receipt = Receipt { run: run.clone(), plan: name.plan, until: None };
        let value = serde_json::json!(receipt).to_string();
        let write = KeyWrite {
            key: name.key,
            value,
            idle_from: Some(self.engine.clock.now() + Submission::NAMED_AT_LEAST),
        };
        let tenant = self.authority.principal.tenant.clone();
        Ok(self.engine.store.swap_key(Some(tenant), None, write).await?)
    }

    pub async fn inspect(&self, id: &RunId) -> Result<Report, Error> {
        self.report(&self.own(id).await?).await
    }

    /// Like [`Self::inspect`], after waiting briefly for the run to come to rest.
    pub async fn wait(&self, id: &RunId) -> Result<Report, Error> {
        self.own(id).await?;
        self.report(&self.engine.watch(id, Instant::now() + REPLY_WITHIN).await?).await
    }

    /// Waits for a run that is, or follows, one whose request has just been answered.
    pub(crate) async fn wait_behind(&self, leader: &RunId, id: &RunId) -> Result<Report, Error> {
        self.own(id).await?;
        let deadline = Instant::now() + REPLY_WITHIN;
        let waited = async {
            let leader = self.engine.watch(leader, deadline).await?;
            let open = leader.open_request().map(|request| &request.id);
            // A follower shows its leader's old request until it has been woken.
            let is_current = |run: &Run| {
                let shown = run.report(|_| false).approval.map(|notice| notice.id);
                run.is_at_rest()
                    && shown
                        .is_none_or(|it| it.run().as_ref() != Some(&leader.id) || Some(&it) == open)
            };
            self.engine.watch_until(id, deadline, is_current).await
        };
        self.report_new(&waited.await.map_err(|error| Error::interrupted(id, error))?).await
    }

    /// Stops what has not left yet. A run that has ended is reported as it is.
    pub async fn cancel(&self, id: &RunId) -> Result<Report, Error> {
        self.own(id).await?;
        let by = self.authority.principal.user.clone();
        match self.engine.intervene(id, Input::Cancel { by }).await {
            Ok(_) | Err(Error::Command(CommandError::AlreadyEnded(_))) => self.wait(id).await,
            Err(error) => Err(error),
        }
    }

    pub async fn latest(&self, limit: usize) -> Result<Vec<Summary>, Error> {
        let principal = self.authority.principal.clone();
        let query = RunQuery { user: Some(principal.user), limit, ..RunQuery::default() };
        let filter = RunFilter { tenant: principal.tenant, escalated: false, query };
        Ok(self.engine.store.runs(filter).await?)
    }

    pub(crate) async fn own(&self, id: &RunId) -> Result<Run, Error> {
        let run = self.engine.load(id).await?.map(PendingRun::into_run);
        run.filter(|run| run.principal == self.authority.principal).ok_or(Error::NoSuchRun)
    }

    /// The report of a run that this call has moved, and so must not be said to have done nothing.
    async fn report_new(&self, run: &Run) -> Result<Report, Error> {
        self.report(run).await.map_err(|error| Error::interrupted(&run.id, error))
    }

    /// Every result reaches an agent through here, and outsiders' text only once the taint is on disk.
    async fn report(&self, run: &Run) -> Result<Report, Error> {
        let may_read = |scopes: &[String]| self.authority.missing(scopes).is_none();
        let mut report = run.report(may_read);
        if let Some(id) =
            run.plan_error.as_ref().and_then(|plan_error| plan_error.first_run.as_ref())
            && let Some(first_run) = self.engine.load(id).await?
        {
            report.show_earlier_result(run, first_run.run(), may_read);
        }
        report.approval.iter_mut().for_each(|notice| self.engine.link(notice));
        self.engine.explain_pause(&mut report).await;
        if report.warning.is_some() {
            self.taint().await?;
        }
        Ok(report)
    }

    pub(crate) async fn taint(&self) -> Result<(), Error> {
        let (store, key) = (&self.engine.store, TaintRecord::key(self.principal()));
        loop {
            let stored = store.key(key).await?;
            let taint_record: TaintRecord = read_key(stored.as_deref())?.unwrap_or_default();
            let Some(renewed) = taint_record.renewed(self.engine.clock.now()) else {
                return Ok(());
            };
            let write =
                KeyWrite { key, value: serde_json::json!(renewed).to_string(), idle_from: None };
            if store.swap_key(Some(self.principal().tenant.clone()), stored, write).await? {
                return Ok(());
            }
        }
    }
}
