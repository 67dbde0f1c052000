//! The async driver of `purser-core`. It fetches what a decision needs, carries out what was
//! decided, and holds no rule of its own about when a write may leave.

mod activity;
mod admission;
mod announce;
mod assess;
mod authenticate;
mod backlog;
mod budget;
mod collection;
mod confirm;
mod delivery;
mod discover;
mod driver;
mod dry_run;
mod effects;
mod error;
mod execute;
mod explain;
mod forecast;
pub mod maintenance;
mod oversight;
mod overview;
mod prepared;
mod queue;
mod read_set;
mod recheck;
mod related;
mod repeats;
pub mod replay;
mod replica;
mod retention;
mod rollback;
mod rules;
mod same_person;
mod scheduler;
mod sign_in;
pub mod tokens;
mod unreadable;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use purser_core::run::{Input, Lease, PendingRun, Run, Switch};
use purser_core::{RunId, Timestamp, WorkerId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use budget::Budgets;
pub use collection::pinned_components;
pub use confirm::Form;
pub use discover::{Discovery, Match};
pub use error::{Error, Interruption, NotReady};
pub use execute::{Agent, REPLY_WITHIN};
pub use explain::{Citation, Decision, Explanation};
pub use forecast::{Forecast, StepForecast};
pub use oversight::{Inbox, Operator};
pub use overview::{Activity, BudgetUse, Pause, Period};
pub use recheck::Recheck;
pub use related::{EarlierWrite, Related};
pub use rules::{Rules, TenantRules};
pub use sign_in::Session;

use purser_ports::{Clock, CommitError, Connectors, Observer, Random, Search, Store, Trigger};

/// The adapters that an engine runs on. Those that a reload can replace, such as policy, are in [`Rules`].
#[derive(Clone)]
pub struct Ports {
    pub store: Arc<dyn Store>,
    pub connectors: Arc<dyn Connectors>,
    pub search: Arc<dyn Search>,
    pub observer: Arc<dyn Observer>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
}

pub struct Engine {
    store: Arc<dyn Store>,
    connectors: Arc<dyn Connectors>,
    observer: Arc<dyn Observer>,
    rules: ArcSwap<Rules>,
    rules_confirmed: replica::RulesConfirmed,
    search: Arc<dyn Search>,
    clock: Arc<dyn Clock>,
    random: Arc<dyn Random>,
    rates: budget::Rates,
    recent_calls: activity::RecentCalls,
    admission: admission::Admission,
    /// Where this process listens, if it does.
    own_url: OnceLock<String>,
    /// Cancelled once the first rules are known to fit the connectors. No step is decided before.
    opened: CancellationToken,
    worker: WorkerId,
    /// The runs whose leases this process keeps alive.
    leased: Mutex<BTreeSet<RunId>>,
    lanes: backlog::Lanes,
    retry_locks: prepared::RetryLocks,
    /// A run may have become due, so the scheduler should not wait for its next round.
    nudge: Notify,
    drivers: TaskTracker,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

impl Engine {
    /// Once it is [open](Self::open), the engine drives the runs it is given. To take up others too, see [`Self::adopt_due_runs`].
    pub fn start(ports: Ports, rules: Rules) -> Arc<Self> {
        let Ports { store, connectors, search, observer, clock, random } = ports;
        let nonce = random.bytes();
        let worker = connectors.home().map_or(WorkerId::new(nonce), |home| home.process(nonce));
        let engine = Arc::new(Self {
            store,
            connectors,
            observer,
            rules: ArcSwap::from_pointee(rules),
            rules_confirmed: replica::RulesConfirmed::default(),
            search,
            clock,
            random,
            rates: budget::Rates::default(),
            recent_calls: activity::RecentCalls::default(),
            admission: admission::Admission::default(),
            own_url: OnceLock::new(),
            opened: CancellationToken::new(),
            worker,
            leased: Mutex::default(),
            lanes: backlog::Lanes::default(),
            retry_locks: prepared::RetryLocks::default(),
            nudge: Notify::new(),
            drivers: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        tokio::spawn(Arc::clone(&engine).renew_leases());
        engine
    }

    /// Says that the policy has been checked against the connectors.
    pub fn open(&self) {
        self.opened.cancel();
    }

    fn is_open(&self) -> bool {
        self.opened.is_cancelled()
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    /// The name under which this process holds leases.
    pub fn worker(&self) -> &WorkerId {
        &self.worker
    }

    /// Whether a client's next request may reach another process.
    pub fn has_replicas(&self) -> bool {
        self.store.cluster().is_some()
    }

    /// Links lead here unless the rules name a public URL.
    pub fn listens_at(&self, url: String) {
        self.own_url.set(url).ok();
    }

    pub fn public_url(&self) -> Option<String> {
        self.rules.load().public_url.clone().or_else(|| self.own_url.get().cloned())
    }

    pub fn set_rules(&self, rules: Rules) {
        self.rules.store(Arc::new(rules));
    }

    /// Says why calls cannot be served, if they cannot.
    pub async fn readiness(&self) -> Result<(), NotReady> {
        if self.stopping.is_cancelled() {
            return Err(NotReady::ShuttingDown);
        }
        self.require_current_rules().map_err(NotReady::StaleRules)?;
        if !self.connectors.is_loaded() || !self.is_open() {
            return Err(NotReady::Loading);
        }
        if let Some(outage) = self.connectors.outage() {
            return Err(outage.into());
        }
        Ok(self.store.health().await?)
    }

    pub async fn kill_switch(&self) -> Result<Switch, Error> {
        maintenance::switch(self.store.as_ref()).await
    }

    /// Starts nothing new, and returns once every write that has left has its outcome stored.
    /// Unfinished runs go on in the next process.
    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.drivers.close();
        self.drivers.wait().await;
        self.stopped.cancel();
    }

    fn new_run_id(&self) -> RunId {
        let since_epoch = self.clock.since_epoch();
        let mut nonce: [u8; 9] = self.random.bytes();
        // The fraction of the millisecond leads, so that runs in quick succession keep their order.
        nonce[0] = (since_epoch.subsec_micros() % 1_000 / 4) as u8;
        RunId::new(Timestamp::from_millis(0) + since_epoch, nonce)
    }

    async fn load(&self, id: &RunId) -> Result<Option<PendingRun>, Error> {
        let records = self.store.records(id).await?;
        Ok((!records.is_empty()).then(|| PendingRun::load(id.clone(), &records)).transpose()?)
    }

    /// Stores an input that comes from outside the run's driver, and so needs no lease.
    async fn intervene(&self, id: &RunId, input: Input) -> Result<Run, Error> {
        loop {
            let mut pending_run = self.load(id).await?.ok_or(Error::NoSuchRun)?;
            let now = self.clock.now();
            pending_run.feed(input.clone(), now)?;
            match self.store.commit(pending_run.commit(Lease::Leave, now)).await {
                Ok(()) => {
                    let run = pending_run.run();
                    self.observer
                        .run_span(Trigger::Intervened(run))
                        .stored(run, pending_run.unstored());
                    self.nudge.notify_one();
                    return Ok(pending_run.into_run());
                }
                Err(CommitError::Stale | CommitError::LeaseLost) => {}
                Err(CommitError::Store(error)) => return Err(error.into()),
            }
        }
    }
}
