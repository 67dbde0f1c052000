//! Keeps this process's leases alive, and takes up runs that are due and have no driver: approved,
//! woken by a twin, done waiting, or left behind by a process that died.

use std::sync::Arc;
use std::time::Duration;

use purser_core::RunId;
use purser_core::run::Run;
use purser_ports::{DueFilter, LEASE, Trigger};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::backlog::BATCH;
use crate::driver::{Driver, LeaseGuard};
use crate::prepared::PrepareCache;
use crate::{Engine, Error, maintenance};

/// How soon a change that another process made is noticed.
const ROUND: Duration = Duration::from_millis(100);
/// Every write nudges the scheduler, which under load would do little else but look.
const MIN_ROUND: Duration = Duration::from_millis(10);

impl Engine {
    pub(crate) async fn renew_leases(self: Arc<Self>) {
        while self.stopped.run_until_cancelled(sleep(LEASE / 4)).await.is_some() {
            let runs: Vec<_> = self.leased.lock().iter().cloned().collect();
            if !runs.is_empty()
                && let Err(error) = self.store.renew(&self.worker, runs).await
            {
                tracing::warn!("leases could not be renewed: {error}");
            }
        }
    }

    /// Runs until the engine shuts down.
    pub async fn adopt_due_runs(self: Arc<Self>) {
        let rounds = async {
            self.connectors.loaded().await;
            let mut was_failing = false;
            loop {
                let round = self.adopt(None).await;
                match (&round, was_failing) {
                    (Err(error), false) => tracing::error!("waiting runs cannot go on: {error}"),
                    (Ok(()), true) => tracing::info!("the store is back"),
                    _ => {}
                }
                was_failing = round.is_err();
                sleep(MIN_ROUND).await;
                timeout(ROUND, self.nudge.notified()).await.ok();
            }
        };
        self.stopping.run_until_cancelled(rounds).await;
    }

    /// Runs until the engine shuts down. It prunes at once, and then ten times per retention period
    /// and at least hourly.
    pub async fn prune_old_runs(self: Arc<Self>) {
        let mut last: Option<Instant> = None;
        loop {
            let retention = self.rules.load().retention;
            if let Some(retention) = retention
                && last
                    .is_none_or(|at| at.elapsed() >= (retention / 10).min(Duration::from_hours(1)))
            {
                match maintenance::prune(self.store.as_ref(), retention, self.clock.now()).await {
                    Ok(0) => {}
                    Ok(runs) => tracing::info!("pruned {runs} runs"),
                    Err(error) => tracing::error!("old runs could not be pruned: {error}"),
                }
                last = Some(Instant::now());
            }
            if self.stopping.run_until_cancelled(sleep(ROUND * 10)).await.is_none() {
                return;
            }
        }
    }

    /// Runs until the engine shuts down. It removes what nothing needs any more, at once and then
    /// every ten minutes.
    pub async fn sweep(self: Arc<Self>) {
        let rounds = async {
            loop {
                self.collect_garbage().await;
                sleep(Duration::from_mins(10)).await;
            }
        };
        self.stopping.run_until_cancelled(rounds).await;
    }

    /// Starts a driver for each run that is due, or for the run `only` if it is.
    async fn adopt(self: &Arc<Self>, only: Option<&RunId>) -> Result<(), Error> {
        if !self.is_open() {
            return Ok(());
        }
        let except = if only.is_some() { Vec::new() } else { self.lanes.full() };
        let filter = DueFilter { only: only.cloned(), except, limit: BATCH };
        let leased = self.store.lease_due(&self.worker, filter).await?;
        if leased.len() == BATCH {
            self.nudge.notify_one();
        }
        for due in leased {
            let Some(listing) = LeaseGuard::new(self, &due.id) else { continue };
            let lane = self.lanes.enter(&due);
            let (engine, id) = (Arc::clone(self), due.id);
            self.drivers.spawn(async move {
                let _lane = lane;
                let driven = async {
                    let pending_run = engine.load(&id).await?.ok_or(Error::NoSuchRun)?;
                    let run_span = engine.observer.run_span(Trigger::Resumed(pending_run.run()));
                    let prepared = PrepareCache::default();
                    Driver::of_leased(
                        Arc::clone(&engine),
                        run_span.as_ref(),
                        &prepared,
                        pending_run,
                        listing,
                    )
                    .drive()
                    .await
                };
                if let Err(error) = driven.await {
                    engine.retry_later(&id, error).await;
                }
            });
        }
        Ok(())
    }

    /// For a command, since there may be no server: drives the runs that are due, until none is or
    /// `patience` has passed.
    pub async fn catch_up(self: &Arc<Self>, time_limit: Duration) -> Result<(), Error> {
        let deadline = Instant::now() + time_limit;
        loop {
            let was_idle = self.drivers.is_empty();
            self.adopt(None).await?;
            if (was_idle && self.drivers.is_empty()) || Instant::now() >= deadline {
                return Ok(());
            }
            sleep(ROUND / 10).await;
        }
    }

    /// For a command that has changed a run. A server, if there is one, gets the first chance at
    /// what follows. Returns when the run is at rest, or after `patience`.
    pub async fn see_through(
        self: &Arc<Self>,
        id: &RunId,
        time_limit: Duration,
        load_connectors: impl Future<Output = ()>,
    ) -> Result<Run, Error> {
        self.watch(id, Instant::now() + ROUND * 5).await?;
        load_connectors.await;
        let run = self.watch(id, Instant::now() + time_limit).await?;
        // Its twins are due now.
        self.catch_up(ROUND * 10).await?;
        Ok(run)
    }

    /// Gives the run as soon as it is at rest, or as it stands at `deadline`. If it falls due
    /// meanwhile, this process takes it up.
    pub(crate) async fn watch(
        self: &Arc<Self>,
        id: &RunId,
        deadline: Instant,
    ) -> Result<Run, Error> {
        self.watch_until(id, deadline, Run::is_at_rest).await
    }

    pub(crate) async fn watch_until(
        self: &Arc<Self>,
        id: &RunId,
        deadline: Instant,
        is_ready: impl Fn(&Run) -> bool,
    ) -> Result<Run, Error> {
        // The run may be in another process's hands, so only the store knows.
        let mut pause = Duration::from_millis(2);
        let mut pending_run = self.load(id).await?.ok_or(Error::NoSuchRun)?;
        loop {
            if is_ready(pending_run.run()) {
                return Ok(pending_run.into_run());
            }
            let progress = self.store.progress(id).await?.ok_or(Error::NoSuchRun)?;
            let has_changed = progress.version != pending_run.version();
            if has_changed {
                pending_run = self.load(id).await?.ok_or(Error::NoSuchRun)?;
            }
            if Instant::now() >= deadline || (has_changed && is_ready(pending_run.run())) {
                return Ok(pending_run.into_run());
            }
            if progress.is_due && self.connectors.is_loaded() && !self.stopping.is_cancelled() {
                self.adopt(Some(id)).await?;
            }
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = (pause * 2).min(ROUND / 2);
        }
    }
}
