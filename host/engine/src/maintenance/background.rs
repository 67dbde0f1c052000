//! The maintenance that a server does periodically. Each loop runs until the engine shuts down.

use std::time::Duration;

use purser_core::run::Rollback;
use purser_ports::StoreError;
use tokio::time::{Instant, sleep};

use super::kill_switch::switch;
use super::{garbage, journal};
use crate::context::Context;
use crate::error::Error;

/// How soon a reload that changes the retention is noticed.
const RETENTION_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PRUNE_INTERVAL: Duration = Duration::from_hours(1);
const GARBAGE_INTERVAL: Duration = Duration::from_mins(10);
const ROLLBACK_CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Background<'a>(pub(crate) &'a Context);

impl Background<'_> {
    /// Prunes at once, and then ten times per retention period and at least hourly.
    pub(crate) async fn prune_old_runs(&self) {
        let Context { store, clock, rules, stopping, .. } = self.0;
        let mut pruned_at: Option<Instant> = None;
        loop {
            let retention = rules.load().retention;
            if let Some(retention) = retention
                && pruned_at
                    .is_none_or(|at| at.elapsed() >= (retention / 10).min(MAX_PRUNE_INTERVAL))
            {
                match journal::prune(store.as_ref(), retention, clock.now()).await {
                    Ok(0) => {}
                    Ok(runs) => tracing::info!("pruned {runs} runs"),
                    Err(error) => tracing::error!("old runs could not be pruned: {error}"),
                }
                pruned_at = Some(Instant::now());
            }
            if stopping.run_until_cancelled(sleep(RETENTION_POLL_INTERVAL)).await.is_none() {
                return;
            }
        }
    }

    /// Collects garbage at once, and then periodically.
    pub(crate) async fn collect_garbage(&self) {
        let collecting = async {
            loop {
                garbage::collect(self.0).await;
                sleep(GARBAGE_INTERVAL).await;
            }
        };
        self.0.stopping.run_until_cancelled(collecting).await;
    }

    /// Notices and logs a journal (the event log) that goes back to an earlier state while the server runs.
    /// The store also checks for that in every commit of a write, so safety does not depend on this loop.
    pub(crate) async fn watch_for_rollback(&self) {
        // A rollback that was found before this loop began has been logged by the server already.
        let mut logged = switch(&*self.0.store).await.ok().and_then(|switch| switch.rollback);
        let mut was_failing = false;
        while self.0.stopping.run_until_cancelled(sleep(ROLLBACK_CHECK_INTERVAL)).await.is_some() {
            let found = self.find_rollback().await;
            match &found {
                Ok(Some(rollback)) if logged != Some(*rollback) => {
                    tracing::warn!("{rollback} Writes are paused until `purser resume`.");
                    logged = Some(*rollback);
                }
                // The scheduler reports a store that is unavailable.
                Err(Error::Store(StoreError::Damaged(why))) if !was_failing => {
                    tracing::error!("the journal cannot be checked for a rollback: {why}");
                }
                _ => {}
            }
            was_failing = found.is_err();
        }
    }

    async fn find_rollback(&self) -> Result<Option<Rollback>, Error> {
        self.0.store.check_for_rollback().await?;
        Ok(switch(&*self.0.store).await?.rollback)
    }
}
