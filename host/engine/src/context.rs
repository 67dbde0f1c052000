//! The state that all parts of the engine share: its I/O adapters, the current configuration, and shutdown.
//!
//! A driver is the task that advances a run.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use purser_core::boundary::Delay;
use purser_core::catalog::Catalog;
use purser_core::run::{ApprovalNotice, Input, Lease, PendingRun, Run};
use purser_core::{ApprovalId, Problem, RunId, Timestamp, WorkerId};
use purser_ports::{
    Clock, CommitError, Connectors, Interpreter, Observer, Random, Search, Store, Trigger,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::Error;
use crate::rate_limiter::RateLimiter;
use crate::refusals::UnstoredRefusals;
use crate::rules::{CurrentRules, Rules};
use crate::stored;

/// How long a shutdown waits for a connector's call that changes nothing.
const READ_ONLY_GRACE: Duration = Duration::from_secs(5);

/// The adapters that an engine runs on. Those that a reload can replace, such as policy, are in [`Rules`].
#[derive(Clone)]
pub struct Ports {
    pub store: Arc<dyn Store>,
    pub connectors: Arc<dyn Connectors>,
    pub interpreter: Arc<dyn Interpreter>,
    pub search: Arc<dyn Search>,
    pub observer: Arc<dyn Observer>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
}

pub(crate) struct Context {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) connectors: Arc<dyn Connectors>,
    pub(crate) interpreter: Arc<dyn Interpreter>,
    pub(crate) search: Arc<dyn Search>,
    pub(crate) observer: Arc<dyn Observer>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) random: Arc<dyn Random>,
    pub(crate) rules: CurrentRules,
    pub(crate) rate_limiter: RateLimiter,
    pub(crate) refusals: UnstoredRefusals,
    /// The name under which this process holds leases.
    pub(crate) worker_id: WorkerId,
    /// The URL at which this process listens, or at which another serves the console for it.
    pub(crate) listen_url: ArcSwapOption<String>,
    /// Signals that a run may have become due, so the scheduler should poll without its usual delay.
    pub(crate) wake_scheduler: Notify,
    /// True if this process polls for due runs, as a server does and a short command does not.
    pub(crate) is_polling: AtomicBool,
    /// The tasks that a shutdown waits for.
    pub(crate) tasks: TaskTracker,
    /// Fires once the first policy has been checked against the connectors. No step is decided before that.
    pub(crate) opened: CancellationToken,
    /// Fires when a shutdown begins.
    pub(crate) stopping: CancellationToken,
    /// Fires when a shutdown has waited for all of `tasks`.
    pub(crate) stopped: CancellationToken,
}

impl Context {
    pub(crate) fn new(ports: Ports, rules: Rules) -> Self {
        let Ports { store, connectors, interpreter, search, observer, clock, random } = ports;
        let nonce = random.bytes();
        Self {
            worker_id: connectors.home().map_or(WorkerId::new(nonce), |home| home.process(nonce)),
            store,
            connectors,
            interpreter,
            search,
            observer,
            clock,
            random,
            rules: CurrentRules::new(rules),
            rate_limiter: RateLimiter::default(),
            refusals: UnstoredRefusals::default(),
            listen_url: ArcSwapOption::empty(),
            wake_scheduler: Notify::new(),
            is_polling: AtomicBool::new(false),
            tasks: TaskTracker::new(),
            opened: CancellationToken::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.opened.is_cancelled()
    }

    pub(crate) fn is_polling(&self) -> bool {
        self.is_polling.load(Ordering::Relaxed)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Runs a read-only call of a connector, unless it is holding up a shutdown. The next process then makes
    /// the call again.
    pub(crate) async fn unless_stopped<T>(
        &self,
        call: impl Future<Output = T>,
    ) -> Result<T, Delay> {
        let grace = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(READ_ONLY_GRACE).await;
        };
        tokio::select! {
            biased;
            result = call => Ok(result),
            () = grace => {
                let cause = Problem::new("interrupted", "The host stopped while the call was under way.");
                Err(Delay { after_ms: None, cause })
            }
        }
    }

    /// Returns a run without the result fields that its capabilities hide at present.
    pub(crate) fn without_hidden_fields<'a>(&self, run: &'a Run) -> Cow<'a, Run> {
        let tenant = &run.principal.tenant;
        run.without_hidden_fields(|capability| self.connectors.hidden_fields(tenant, capability))
    }

    pub(crate) fn new_run_id(&self) -> RunId {
        let since_epoch = self.clock.since_epoch();
        let mut nonce: [u8; 9] = self.random.bytes();
        // The nonce starts with the fraction of the millisecond, so that runs in quick succession
        // sort in order.
        nonce[0] = (since_epoch.subsec_micros() % 1_000 / 4) as u8;
        RunId::new(Timestamp::from_millis(0) + since_epoch, nonce)
    }

    /// Loads a run that is expected to exist.
    pub(crate) async fn load(&self, id: &RunId) -> Result<PendingRun, Error> {
        stored::pending_run(&*self.store, id).await?.ok_or(Error::NoSuchRun)
    }

    /// Applies and stores an input that comes from outside the run's driver, such as an approval. It needs no
    /// lease, and tries again if the run changes meanwhile.
    pub(crate) async fn intervene(&self, id: &RunId, input: Input) -> Result<Run, Error> {
        self.intervene_together(id, &[input]).await
    }

    /// Does the same for several inputs in one commit. If one is refused, none is stored.
    pub(crate) async fn intervene_together(
        &self,
        id: &RunId,
        inputs: &[Input],
    ) -> Result<Run, Error> {
        loop {
            let mut pending_run = self.load(id).await?;
            let now = self.clock.now();
            for input in inputs {
                pending_run.feed(input.clone(), now)?;
            }
            match self.store.commit(pending_run.commit(Lease::Leave, now)).await {
                Ok(()) => {
                    let run = pending_run.run();
                    let run_span = self.observer.run_span(Trigger::Intervened(run));
                    run_span.record_entries(run, pending_run.unstored());
                    self.wake_scheduler.notify_one();
                    return Ok(pending_run.into_run());
                }
                Err(CommitError::Stale | CommitError::LeaseLost) => {}
                Err(CommitError::Store(error)) => return Err(error.into()),
            }
        }
    }

    /// Returns the tenants' distinct catalogues.
    pub(crate) fn catalogs(&self) -> Vec<Arc<Catalog>> {
        let rules = self.rules.load();
        let catalogs = rules.tenants.keys().map(|tenant| self.connectors.catalog(tenant));
        let distinct: BTreeMap<_, _> =
            catalogs.map(|catalog| (catalog.fingerprint(), catalog)).collect();
        distinct.into_values().collect()
    }

    pub(crate) fn public_url(&self) -> Option<String> {
        self.rules
            .load()
            .public_url
            .clone()
            .or_else(|| self.listen_url.load_full().map(Arc::unwrap_or_clone))
    }

    pub(crate) fn approval_url(&self, id: &ApprovalId) -> Option<String> {
        Some(format!("{}/console/approvals/{id}", self.public_url()?))
    }

    /// Adds the URL and the command with which an approver can answer the approval request.
    pub(crate) fn add_links(&self, notice: &mut ApprovalNotice) {
        notice.url = self.approval_url(&notice.id);
        // In a personal home the command takes no token, so an agent with a shell must not be invited to run it.
        let is_offered = self.rules.load().personal.is_none();
        notice.command = is_offered.then(|| format!("purser approvals approve {}", notice.id));
    }
}
