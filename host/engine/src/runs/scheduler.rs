//! Resumes stored runs that are due and have no driver (the task that advances a run): those that were
//! approved, were woken by an equal write, have finished a delay, or were left by a process that died. It
//! also lets a caller wait for a run.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use purser_core::RunId;
use purser_core::run::{Dispatch, Run};
use purser_ports::{DueFilter, LEASE, Trigger};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::backlog::{LEASE_BATCH, Lanes};
use super::driver::Driver;
use super::script::ScriptDriver;
use super::worker::{LeaseGuard, Worker};
use crate::context::Context;
use crate::error::Error;

/// How often the store is polled for due runs, and so how soon another process's change is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Every write wakes the scheduler, so without this delay it would poll all the time under load.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// An unreadable run is still retried, because its records may be repaired, or a newer replica may read them.
const UNREADABLE_RETRY_DELAY: RangeInclusive<Duration> = LEASE..=Duration::from_mins(10);

#[derive(Clone)]
pub(crate) struct Scheduler {
    context: Arc<Context>,
    worker: Arc<Worker>,
    lanes: Lanes,
}

impl Scheduler {
    pub(crate) fn start(context: Arc<Context>) -> Arc<Self> {
        let worker = Worker::start(Arc::clone(&context));
        Arc::new(Self { context, worker, lanes: Lanes::default() })
    }

    pub(crate) fn worker(&self) -> &Arc<Worker> {
        &self.worker
    }

    /// Polls for due runs until the engine shuts down.
    pub(crate) async fn run(&self) {
        self.context.is_polling.store(true, Ordering::Relaxed);
        let polling = async {
            self.context.connectors.loaded().await;
            let mut was_failing = false;
            loop {
                let polled = self.resume_due(None).await;
                match (&polled, was_failing) {
                    (Err(error), false) => tracing::error!("waiting runs cannot go on: {error}"),
                    (Ok(()), true) => tracing::info!("the store is available again"),
                    _ => {}
                }
                was_failing = polled.is_err();
                sleep(MIN_POLL_INTERVAL).await;
                timeout(POLL_INTERVAL, self.context.wake_scheduler.notified()).await.ok();
            }
        };
        self.context.stopping.run_until_cancelled(polling).await;
    }

    /// Starts a driver for each run that is due, or only for the run `only` if that is due.
    pub(super) async fn resume_due(&self, only: Option<&RunId>) -> Result<(), Error> {
        let context = &self.context;
        if !context.is_open() {
            return Ok(());
        }
        let except = if only.is_some() { Vec::new() } else { self.lanes.full() };
        let filter = DueFilter { only: only.cloned(), except, limit: LEASE_BATCH };
        let leased = context.store.lease_due(&context.worker_id, filter).await?;
        if leased.len() == LEASE_BATCH {
            context.wake_scheduler.notify_one();
        }
        for due in leased {
            let Some(lease_guard) = self.worker.guard_lease(&due.id) else { continue };
            let lane_guard = self.lanes.enter(&due);
            let scheduler = self.clone();
            context.tasks.spawn(async move {
                let _lane_guard = lane_guard;
                if let Err(error) = resume(&scheduler, &due.id, lease_guard).await {
                    retry_later(&scheduler.context, &due.id, error).await;
                }
            });
        }
        Ok(())
    }

    /// Drives the runs that are due, until there are none or `time_limit` has passed.
    pub(crate) async fn catch_up(&self, time_limit: Duration) -> Result<(), Error> {
        let deadline = Instant::now() + time_limit;
        loop {
            let was_idle = self.context.tasks.is_empty();
            self.resume_due(None).await?;
            if (was_idle && self.context.tasks.is_empty()) || Instant::now() >= deadline {
                return Ok(());
            }
            sleep(MIN_POLL_INTERVAL).await;
        }
    }

    /// Waits for a run to end or be blocked, and drives it here if no server does.
    pub(crate) async fn drive_until_idle(
        &self,
        id: &RunId,
        time_limit: Duration,
        load_connectors: impl Future<Output = ()>,
    ) -> Result<Run, Error> {
        // This process resumes nothing before its connectors are loaded, so a server gets the first chance.
        self.wait_until_ended_or_blocked(id, Instant::now() + POLL_INTERVAL * 5).await?;
        load_connectors.await;
        self.wait_until_ended_or_blocked(id, Instant::now() + time_limit).await?;
        let run = self.wait_while_calling(id).await?;
        // The duplicates that were waiting for this run have become due.
        self.catch_up(POLL_INTERVAL * 10).await?;
        Ok(run)
    }

    /// Waits for as long as a connector is at work on the run, which that call's time limit bounds. It does
    /// not wait through a long delay, such as one for an upstream's decision.
    pub(crate) async fn wait_while_calling(&self, id: &RunId) -> Result<Run, Error> {
        let mut has_waited = false;
        loop {
            let is_driving = !self.context.tasks.is_empty();
            let wait = if has_waited { POLL_INTERVAL * 5 } else { Duration::ZERO };
            let run = self.wait_until_ended_or_blocked(id, Instant::now() + wait).await?;
            let is_sending = run.current().dispatch.as_ref().is_some_and(Dispatch::is_in_flight);
            if run.is_ended_or_blocked() || !(is_driving || is_sending) {
                return Ok(run);
            }
            if !std::mem::replace(&mut has_waited, true) {
                tracing::warn!(
                    "{id} is still running, and this command waits for it; interrupting the command \
                     can leave a write uncertain"
                );
            }
        }
    }

    pub(crate) async fn wait_until_ended_or_blocked(
        &self,
        id: &RunId,
        deadline: Instant,
    ) -> Result<Run, Error> {
        self.wait_until(id, deadline, Run::is_ended_or_blocked).await
    }

    /// Returns the run as soon as it `is_ready`, or as it stands at `deadline`. If it becomes due meanwhile,
    /// this process resumes it.
    pub(crate) async fn wait_until(
        &self,
        id: &RunId,
        deadline: Instant,
        is_ready: impl Fn(&Run) -> bool,
    ) -> Result<Run, Error> {
        self.poll_until(id, deadline, POLL_INTERVAL / 2, is_ready).await
    }

    /// Like [`Self::wait_until`], with up to `max_delay` between two looks at the run.
    pub(crate) async fn poll_until(
        &self,
        id: &RunId,
        deadline: Instant,
        max_delay: Duration,
        is_ready: impl Fn(&Run) -> bool,
    ) -> Result<Run, Error> {
        // Another process may be driving the run, so this has to poll the store.
        let context = &self.context;
        let mut delay = Duration::from_millis(2);
        let mut pending_run = context.load(id).await?;
        loop {
            if is_ready(pending_run.run()) {
                return Ok(pending_run.into_run());
            }
            let progress = context.store.progress(id).await?.ok_or(Error::NoSuchRun)?;
            let has_changed = progress.version != pending_run.version();
            if has_changed {
                pending_run = context.load(id).await?;
            }
            if Instant::now() >= deadline || (has_changed && is_ready(pending_run.run())) {
                return Ok(pending_run.into_run());
            }
            if progress.is_due && context.connectors.is_loaded() && !context.is_stopping() {
                self.resume_due(Some(id)).await?;
            }
            sleep_until(deadline.min(Instant::now() + delay)).await;
            delay = (delay * 2).min(max_delay);
        }
    }
}

async fn resume(scheduler: &Scheduler, id: &RunId, lease_guard: LeaseGuard) -> Result<(), Error> {
    let worker = &scheduler.worker;
    let pending_run = worker.context.load(id).await?;
    let run_span = worker.context.observer.run_span(Trigger::Resumed(pending_run.run()));
    if pending_run.run().script.is_some() {
        let driver = ScriptDriver::new(scheduler, run_span.as_ref(), pending_run);
        return driver.leased(lease_guard).drive().await.map(drop);
    }
    let prepare_cache = worker.new_prepare_cache();
    let driver = Driver::new(worker, run_span.as_ref(), &prepare_cache, pending_run);
    driver.leased(lease_guard).drive().await.map(drop)
}

/// Logs the failure of a leased run. The run is due again when its lease expires, or later if it is unreadable.
async fn retry_later(context: &Context, id: &RunId, error: Error) {
    if !error.is_unreadable_run() {
        tracing::error!(run = %id, "the run will be resumed later: {error}");
        return;
    }
    tracing::error!(
        run = %id,
        "the run cannot be read, and will be tried less and less often: {error}. \
         `purser runs cancel {id}` stops it for good"
    );
    // If this fails, the lease expires, and the next failure of the run tries again.
    context.store.postpone_run(&context.worker_id, id, UNREADABLE_RETRY_DELAY).await.ok();
}
