//! Lets a call wait for its run (one execution of a plan) to end, through approvals and pauses.
//!
//! A call that only waits gives up its permits, which are its slots under the limits on concurrent requests.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::TenantId;
use purser_core::run::{Report, Run};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Agent, REPLY_WITHIN};
use crate::error::Error;

/// The longest that a call may wait. Clients give up on a request after about a minute.
pub const MAX_WAIT: Duration = Duration::from_secs(50);
/// Even a caller who does not want to wait gets the outcome of a call that is this quick.
const MIN_WAIT: Duration = Duration::from_millis(200);
/// How often a waiting call reads its run's version.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// One more call is answered without waiting.
const MAX_WAITERS_PER_TENANT: usize = 1_024;

/// How long a caller has asked to wait.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    length: Duration,
    deadline: Instant,
}

/// The calls of this process that are waiting.
#[derive(Default)]
pub(super) struct Waiters {
    by_tenant: Mutex<HashMap<TenantId, usize>>,
    /// Fires when the server stops accepting requests.
    ended: CancellationToken,
}

/// Counts one waiting call, until it is dropped.
struct WaiterGuard<'a>(&'a Waiters, &'a TenantId);

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.by_tenant.lock().entry(self.1.clone()).and_modify(|count| *count -= 1);
    }
}

impl Waiters {
    pub(super) fn end(&self) {
        self.ended.cancel();
    }

    fn enter<'a>(&'a self, tenant: &'a TenantId) -> Option<WaiterGuard<'a>> {
        let mut by_tenant = self.by_tenant.lock();
        let count = by_tenant.entry(tenant.clone()).or_default();
        if *count >= MAX_WAITERS_PER_TENANT || self.ended.is_cancelled() {
            return None;
        }
        *count += 1;
        Some(WaiterGuard(self, tenant))
    }
}

impl Agent {
    /// Sets how long this call waits for its run, from now. Past [`REPLY_WITHIN`], and for a run that is
    /// blocked, the waiting is done by [`Self::wait_longer`].
    pub fn waiting_for(self, length: Option<Duration>) -> Self {
        let wait = length.map(|length| length.clamp(MIN_WAIT, MAX_WAIT));
        Self { wait: wait.map(|length| Wait { length, deadline: Instant::now() + length }), ..self }
    }

    /// How long the caller has asked to wait.
    pub(super) fn wait_length(&self) -> Option<Duration> {
        self.wait.map(|wait| wait.length)
    }

    /// The length of the caller's wait, if they want a reply sooner than usual.
    pub(super) fn short_wait(&self) -> Option<Duration> {
        self.wait.map(|wait| wait.length).filter(|length| *length < REPLY_WITHIN)
    }

    /// Returns `deadline`, or the end of the caller's wait if that is to be shorter.
    pub(super) fn reply_at(&self, deadline: Instant) -> Instant {
        self.short_wait().map_or(deadline, |length| deadline.min(Instant::now() + length))
    }

    /// Waits until the run of `report` ends or is uncertain, or the caller's time is up. With
    /// `stops_at_request`, a new approval request ends the wait too. Returns `None`, at once, if there is no
    /// more waiting to do.
    pub async fn wait_longer(
        &self,
        report: &Report,
        stops_at_request: bool,
    ) -> Result<Option<Report>, Error> {
        let Some(Wait { deadline, .. }) = self.wait else { return Ok(None) };
        if !report.status.is_in_progress() || Instant::now() >= deadline {
            return Ok(None);
        }
        let Some(_guard) = self.waiters.enter(&self.principal().tenant) else { return Ok(None) };
        self.release_permits();

        let id = &report.run_id;
        let known_request = report.approval.as_ref().map(|notice| &notice.id);
        let has_new_request = |run: &Run| {
            let notice = run.report_without_results().approval;
            notice.is_some_and(|notice| Some(&notice.id) != known_request)
        };
        let is_ready = |run: &Run| {
            !run.status().is_in_progress() || (stops_at_request && has_new_request(run))
        };
        let waited = async {
            let polling = self.scheduler.poll_until(id, deadline, POLL_INTERVAL, is_ready);
            self.waiters.ended.run_until_cancelled(polling).await.transpose()?;
            // The token may have been revoked, or have lost a scope, during the wait.
            self.renewed().await?.inspect(id).await
        };
        waited.await.map(Some).map_err(|error| Error::interrupted(id, error))
    }
}
