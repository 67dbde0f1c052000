//! Limits how many requests are in progress. One too many is refused at once, before it has cost anything,
//! so that no queue uses up memory or slows the requests that were admitted.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::{Problem, TenantId};
use tokio::time::Instant;

use crate::error::Error;
use crate::rules::Rules;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Admission(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    /// The number of requests by tenant. The key `None` counts those of all tenants.
    in_progress: HashMap<Option<TenantId>, usize>,
    warned_at: Option<Instant>,
}

/// Counts one request against one limit, until it is dropped.
pub(super) struct AdmissionPermit {
    counts: Arc<Mutex<Counts>>,
    tenant: Option<TenantId>,
}

impl Drop for AdmissionPermit {
    fn drop(&mut self) {
        self.counts.lock().in_progress.entry(self.tenant.take()).and_modify(|count| *count -= 1);
    }
}

/// A request's global concurrency permit and its tenant's. They are held until released, or until
/// the last clone is dropped.
#[derive(Clone)]
pub(super) struct RequestPermits(Arc<Mutex<Option<Arc<[AdmissionPermit; 2]>>>>);

impl RequestPermits {
    pub(super) fn new(permits: [AdmissionPermit; 2]) -> Self {
        Self(Arc::new(Mutex::new(Some(Arc::new(permits)))))
    }

    /// Returns a separate hold on the same permits, which releasing this one does not end.
    pub(super) fn share(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    pub(super) fn release(&self) {
        self.0.lock().take();
    }
}

impl Admission {
    /// Takes a concurrency permit under a tenant's limit, or under the global one if `tenant` is `None`.
    pub(super) fn acquire(
        &self,
        rules: &Rules,
        tenant: Option<TenantId>,
    ) -> Result<AdmissionPermit, Error> {
        let (limit, setting) = match tenant {
            None => (rules.max_requests, "concurrent_requests"),
            Some(_) => (rules.max_requests_per_tenant, "concurrent_requests_per_tenant"),
        };
        let mut counts = self.0.lock();
        let count = counts.in_progress.entry(tenant.clone()).or_default();
        if *count < limit {
            *count += 1;
            return Ok(AdmissionPermit { counts: Arc::clone(&self.0), tenant });
        }
        if counts.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            counts.warned_at = Some(Instant::now());
            tracing::warn!(
                tenant = tenant.as_ref().map(TenantId::as_str),
                "requests are being refused at limits.{setting}, which is {limit}"
            );
        }
        Err(Error::Overloaded(Problem::new(
            "overloaded",
            "Purser is busy, and this call did nothing. Send it again in a moment.",
        )))
    }
}
