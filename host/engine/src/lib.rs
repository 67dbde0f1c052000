//! The async driver of `purser-core`. It fetches what a decision needs, carries out what was
//! decided, and holds no rule of its own about when a write may leave.

pub mod clock;
mod discover;
mod driver;
mod error;
mod execute;
mod gather;
mod oversight;
pub mod ports;
pub mod replay;
mod scheduler;
pub mod tokens;
pub mod upkeep;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use purser_core::authority::Directory;
use purser_core::run::{Draft, Input, Lease, Run, Switch};
use purser_core::{RunId, WorkerId};
use purser_policy::Policies;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use discover::{Discovery, Match};
pub use error::{Error, Interruption};
pub use execute::{Agent, REPLY_WITHIN};
pub use oversight::Operator;

use self::ports::{CommitError, Connectors, Store};

/// The part of the configuration that decides. It is replaced whole.
#[derive(Debug)]
pub struct Rules {
    pub directory: Directory,
    pub policies: Policies,
    pub approval_lifetime: Duration,
    /// How long a finished run is kept. Absent means for ever.
    pub retention: Option<Duration>,
}

pub struct Engine {
    store: Arc<dyn Store>,
    connectors: Arc<dyn Connectors>,
    rules: ArcSwap<Rules>,
    indexes: discover::Indexes,
    worker: WorkerId,
    /// The runs whose leases this process keeps alive.
    leased: Mutex<HashSet<RunId>>,
    /// A run may have become due, so the scheduler should not wait for its next round.
    nudge: Notify,
    drivers: TaskTracker,
    stopping: CancellationToken,
    stopped: CancellationToken,
}

impl Engine {
    /// The engine drives the runs it is given. To take up others too, see [`Self::adopt_due_runs`].
    pub fn start(
        store: Arc<dyn Store>,
        connectors: Arc<dyn Connectors>,
        rules: Rules,
    ) -> Arc<Self> {
        let engine = Arc::new(Self {
            store,
            connectors,
            rules: ArcSwap::from_pointee(rules),
            indexes: discover::Indexes::default(),
            worker: WorkerId::new(rand::random()),
            leased: Mutex::default(),
            nudge: Notify::new(),
            drivers: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        tokio::spawn(Arc::clone(&engine).renew_leases());
        engine
    }

    pub fn set_rules(&self, rules: Rules) {
        self.rules.store(Arc::new(rules));
    }

    /// Says why calls cannot be served, if they cannot.
    pub async fn readiness(&self) -> Result<(), String> {
        if self.stopping.is_cancelled() {
            return Err("shutting down".into());
        }
        if !self.connectors.is_loaded() {
            return Err("connectors are loading".into());
        }
        self.store.check().await.map_err(|error| error.to_string())
    }

    pub async fn kill_switch(&self) -> Result<Switch, Error> {
        upkeep::switch(self.store.as_ref()).await
    }

    /// Starts nothing new, and returns once every write that has left has its outcome stored.
    /// Unfinished runs go on in the next process.
    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.drivers.close();
        self.drivers.wait().await;
        self.stopped.cancel();
    }

    async fn load(&self, id: &RunId) -> Result<Option<Draft>, Error> {
        let records = self.store.records(id).await?;
        Ok((!records.is_empty()).then(|| Draft::load(id.clone(), &records)).transpose()?)
    }

    /// Stores an input that comes from outside the run's driver, and so needs no lease.
    async fn intervene(&self, id: &RunId, input: Input) -> Result<Run, Error> {
        loop {
            let mut draft = self.load(id).await?.ok_or(Error::NoSuchRun)?;
            let now = clock::now();
            draft.feed(input.clone(), now)?;
            match self.store.commit(draft.commit(Lease::Leave, now)).await {
                Ok(()) => {
                    self.nudge.notify_one();
                    return Ok(draft.into_run());
                }
                Err(CommitError::Stale | CommitError::LeaseLost) => {}
                Err(CommitError::Store(error)) => return Err(error.into()),
            }
        }
    }
}
