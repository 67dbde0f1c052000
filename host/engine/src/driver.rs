//! Takes one run as far as it can go now. A new run and a recovered one go through the same loop.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use purser_core::run::{Event, Input, Lease, Next, PendingRun, Run, Status};
use purser_core::{RunId, WorkerId};
use purser_ports::{CommitError, Permit, RunSpan, StoreError};
use tokio::time::{Instant, sleep, sleep_until};

use crate::assess::Submitter;
use crate::effects::Means;
use crate::prepared::PrepareCache;
use crate::{Engine, Error};

/// A run of reads is stored once, at its end, unless it takes longer than this.
const STORE_WITHIN: Duration = Duration::from_millis(500);
/// A shorter wait is slept through. For a longer one, the scheduler takes the run up again.
const MAX_SLEEP: Duration = Duration::from_secs(2);
const STORE_RETRY: Duration = Duration::from_millis(250);

pub(crate) enum Exit {
    /// The run is stored, and its lease given up.
    Rested,
    /// Another worker has the run now.
    Displaced,
    /// A key or a total changed before the first commit. Only reads were made, so submit it again.
    NeverStored,
}

pub(crate) struct Driver<'a> {
    engine: Arc<Engine>,
    run_span: &'a dyn RunSpan,
    pending_run: PendingRun,
    submitter: Option<Submitter>,
    store_by: Instant,
    /// A write's outcome that is not stored yet. Nothing else may know it, so it is never dropped.
    outcome: Option<Input>,
    listing: Option<LeaseGuard>,
    prepared: &'a PrepareCache,
    /// Held from before a write's last checks until its call has ended.
    permit: Option<Permit>,
}

/// A run's place among the leases that this process renews.
pub(crate) struct LeaseGuard(Arc<Engine>, RunId);

impl LeaseGuard {
    /// Nothing, if another driver of this process has the run.
    pub(crate) fn new(engine: &Arc<Engine>, id: &RunId) -> Option<Self> {
        let is_new = engine.leased.lock().insert(id.clone());
        is_new.then(|| Self(Arc::clone(engine), id.clone()))
    }
}

impl Drop for LeaseGuard {
    fn drop(&mut self) {
        self.0.leased.lock().remove(&self.1);
    }
}

impl<'a> Driver<'a> {
    pub(crate) fn of_new(
        engine: Arc<Engine>,
        run_span: &'a dyn RunSpan,
        prepared: &'a PrepareCache,
        pending_run: PendingRun,
        submitter: Submitter,
    ) -> Self {
        let store_by = Instant::now() + STORE_WITHIN;
        Self {
            engine,
            run_span,
            pending_run,
            submitter: Some(submitter),
            store_by,
            outcome: None,
            prepared,
            permit: None,
            listing: None,
        }
    }

    pub(crate) fn of_leased(
        engine: Arc<Engine>,
        run_span: &'a dyn RunSpan,
        prepared: &'a PrepareCache,
        pending_run: PendingRun,
        listing: LeaseGuard,
    ) -> Self {
        let store_by = Instant::now();
        Self {
            engine,
            run_span,
            pending_run,
            submitter: None,
            store_by,
            outcome: None,
            prepared,
            permit: None,
            listing: Some(listing),
        }
    }

    pub(crate) async fn drive(mut self) -> Result<(Exit, Run), Error> {
        match self.advance().await {
            Ok(exit) => Ok((exit, self.pending_run.into_run())),
            Err(error @ Error::Store(StoreError::Unconfirmed(_))) => {
                Err(Error::interrupted(&self.pending_run.run().id, error))
            }
            Err(error) if self.pending_run.is_stored() => {
                Err(Error::interrupted(&self.pending_run.run().id, error))
            }
            Err(error) => Err(error),
        }
    }

    async fn advance(&mut self) -> Result<Exit, Error> {
        loop {
            let now = self.engine.clock.now();
            self.pending_run.feed(Input::Tick, now)?;
            let is_stopping = self.engine.stopping.is_cancelled();
            let next = self.pending_run.next(now);
            if let Some(owner) = self.engine.owner_elsewhere(self.pending_run.run(), next).await? {
                match Box::pin(self.hand_over(&owner)).await? {
                    Some(exit) => return Ok(exit),
                    None => continue,
                }
            }
            if !matches!(next, Next::Commit | Next::Clear | Next::Send { .. }) {
                self.permit = None;
            }
            let lacks_permit = self.permit.is_none() && self.pending_run.run().current().is_write();
            let stored = match next {
                Next::Commit => self.commit(true).await,
                Next::Clear if lacks_permit && !is_stopping => self.take_permit().await,
                // An attempt that is marked as sent goes out even while stopping. Left unsent,
                // it would look lost.
                Next::Send { .. } => self.perform(next).await?,
                _ if next != Next::Rest && !is_stopping => self.perform(next).await?,
                _ => {
                    let wait = self.pending_run.wake_at(now).map(|at| at.since(now));
                    let may_nap = !is_stopping && !self.pending_run.run().is_at_rest();
                    let nap = wait.filter(|wait| may_nap && *wait <= MAX_SLEEP);
                    let stored = self.commit(nap.is_some()).await;
                    match (&stored, nap) {
                        (Ok(()), None) => return Ok(Exit::Rested),
                        (Ok(()), Some(nap)) => self.nap(nap).await,
                        (Err(_), _) => {}
                    }
                    stored
                }
            };
            if let Err(error) = stored
                && let Some(exit) = Box::pin(self.recover(error)).await?
            {
                return Ok(exit);
            }
        }
    }

    /// A write that has to wait for capacity does so as a stored, unsent step. So this commits instead if
    /// there is no permit at once and anything is unstored, and is then called again.
    async fn take_permit(&mut self) -> Result<(), CommitError> {
        let run = self.pending_run.run();
        let permit =
            self.engine.connectors.permit(&run.principal.tenant, &run.current().planned.capability);
        let must_commit = !self.pending_run.unstored().is_empty();
        self.permit = tokio::select! {
            biased;
            permit = permit => Some(permit),
            () = std::future::ready(()), if must_commit => None,
            () = self.engine.stopping.cancelled() => None,
        };
        if self.permit.is_none() && must_commit { self.commit(true).await } else { Ok(()) }
    }

    async fn nap(&self, length: Duration) {
        self.engine.stopping.run_until_cancelled(sleep(length)).await;
    }

    async fn commit(&mut self, keep_lease: bool) -> Result<(), CommitError> {
        let worker = self.engine.worker.clone();
        let lease = if keep_lease { Lease::Keep(worker) } else { Lease::Release(worker) };
        let commit = self.pending_run.commit(lease, self.engine.clock.now());
        let wakes_others = !commit.keys.is_empty();
        let mut events = self.pending_run.unstored().iter().flat_map(|entry| &entry.events);
        let has_intent = events.any(|e| matches!(e, Event::IntentRecorded { .. }));
        // Once the lease is given up, the scheduler may start another driver at any moment.
        let listing = self.listing.take().filter(|_| keep_lease);
        let stored = self.engine.store.commit(commit).await;
        self.listing = listing;
        self.prepared.end_turn();
        stored?;
        self.prepared.clear();
        self.committed(keep_lease);
        if wakes_others {
            self.engine.nudge.notify_one();
        }
        let step = self.pending_run.run().current();
        if has_intent && step.status() == Status::Running {
            self.engine.connectors.before_dispatch(&step.planned.capability);
        }
        Ok(())
    }

    fn committed(&mut self, keep_lease: bool) {
        self.run_span.stored(self.pending_run.run(), self.pending_run.unstored());
        self.pending_run.committed();
        (self.outcome, self.submitter) = (None, None);
        if keep_lease && self.listing.is_none() {
            self.listing = LeaseGuard::new(&self.engine, &self.pending_run.run().id);
        }
    }

    /// Gathers the input that `next` asks for, and feeds it. If that is slow, the run is stored
    /// meanwhile, so that its caller can be given an id; the inner result is that commit's.
    async fn perform(&mut self, next: Next) -> Result<Result<(), CommitError>, Error> {
        if matches!(next, Next::Send { .. }) {
            // Under load, calls then enter the sandbox in a group, and find its code in the
            // processor's caches. That is worth about a tenth of the rate of reads.
            tokio::task::yield_now().await;
        }
        let (engine, pending_run) = (&self.engine, &self.pending_run);
        let means = Means {
            submitter: self.submitter.as_ref(),
            prepared: self.prepared,
            permit: self.permit.as_ref(),
            run_span: self.run_span,
        };
        let (gathered, early, listing) = {
            let mut work = pin!(engine.perform_effect(pending_run, next, means));
            tokio::select! {
                biased;
                gathered = &mut work => (gathered, None, None),
                () = sleep_until(self.store_by), if !pending_run.is_stored() => {
                    let listing = LeaseGuard::new(engine, &pending_run.run().id);
                    let commit = pending_run.commit(Lease::Keep(engine.worker.clone()), self.engine.clock.now());
                    let (stored, gathered) = tokio::join!(engine.store.commit(commit), work);
                    (gathered, Some(stored), listing)
                }
            }
        };
        if matches!(next, Next::Send { .. }) {
            self.permit = None;
        }
        match early {
            Some(Ok(())) => {
                self.listing = listing;
                self.committed(true);
            }
            Some(Err(error)) => return Ok(Err(error)),
            None => {}
        }
        let (input, mut read_set) = gathered?;
        let input = self.engine.meter(&self.pending_run, input, &mut read_set).await?;
        read_set.bind(&mut self.pending_run);
        // A read's outcome may be dropped, and is when a budget has run out meanwhile.
        if matches!(input, Input::ConnectorReplied { .. })
            && self.pending_run.run().current().is_write()
        {
            self.outcome = Some(input.clone());
        }
        self.pending_run.feed(input, self.engine.clock.now())?;
        Ok(Ok(()))
    }

    /// Deals with a commit that did not go through. With no exit, driving goes on.
    async fn recover(&mut self, error: CommitError) -> Result<Option<Exit>, Error> {
        self.prepared.end_turn();
        let id = self.pending_run.run().id.clone();
        if let Some(outcome) = self.outcome.take() {
            self.deliver(outcome).await?;
        } else if let CommitError::Store(error) = error {
            // The lease lapses, and the scheduler takes the run up when the store is back.
            return Err(error.into());
        }
        if !self.pending_run.is_stored() {
            return Ok(Some(Exit::NeverStored));
        }
        if self.listing.is_none() {
            self.listing = LeaseGuard::new(&self.engine, &id);
        }
        if matches!(error, CommitError::LeaseLost) || self.listing.is_none() {
            return Ok(Some(Exit::Displaced));
        }
        self.pending_run = self.engine.load(&id).await?.ok_or(Error::NoSuchRun)?;
        Ok(None)
    }

    /// Leaves the run to the home that owns its connector's database. With no exit, driving goes on.
    async fn hand_over(&mut self, owner: &WorkerId) -> Result<Option<Exit>, Error> {
        if let Err(error) = self.commit(true).await {
            return self.recover(error).await;
        }
        self.listing = None;
        self.engine.hand_over(&self.pending_run.run().id, owner).await?;
        Ok(Some(Exit::Displaced))
    }

    /// Stores an outcome whoever has the lease, and waits out a store that is away.
    async fn deliver(&self, outcome: Input) -> Result<(), Error> {
        loop {
            match self.engine.intervene(&self.pending_run.run().id, outcome.clone()).await {
                Err(Error::Store(StoreError::Unavailable(_) | StoreError::Unconfirmed(_)))
                    if !self.engine.stopping.is_cancelled() =>
                {
                    self.nap(STORE_RETRY).await;
                }
                stored => return stored.map(drop),
            }
        }
    }
}
