//! Notices a journal that goes back while the server runs, and tells the log and agents why writes
//! are paused. The store also checks in every commit of a write, so no write waits for this loop.

use std::sync::Arc;
use std::time::Duration;

use purser_core::run::{Advice, Report, Rollback};
use purser_ports::StoreError;
use tokio::time::sleep;

use crate::{Engine, Error};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

impl Engine {
    /// Runs until the engine shuts down.
    pub async fn watch_for_rollback(self: Arc<Self>) {
        // The server logs a pause that it starts with.
        let mut logged = self.kill_switch().await.ok().and_then(|switch| switch.rollback);
        let mut was_failing = false;
        while self.stopping.run_until_cancelled(sleep(CHECK_INTERVAL)).await.is_some() {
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
        self.store.check_for_rollback().await?;
        Ok(self.kill_switch().await?.rollback)
    }

    /// Corrects the advice of a run that is held by a rollback, and not by an operator.
    pub(crate) async fn explain_pause(&self, report: &mut Report) {
        if report.advice == Some(Advice::Paused)
            && self.kill_switch().await.is_ok_and(|switch| switch.rollback.is_some())
        {
            report.advice = Some(Advice::RolledBack);
        }
    }
}
