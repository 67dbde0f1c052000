//! Bounds the requests that are under way. One too many is refused at once, before it has cost anything, so
//! that a queue never takes the memory, or the time of those that were let in.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::token::Secret;
use purser_core::{Problem, TenantId};
use tokio::time::Instant;

use crate::{Agent, Engine, Error};

const WARN_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Admission(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// By tenant, and under no tenant all together.
    under_way: HashMap<Option<TenantId>, usize>,
    warned_at: Option<Instant>,
}

pub(crate) struct AdmissionPermit(Arc<Engine>, Option<TenantId>);

impl Drop for AdmissionPermit {
    fn drop(&mut self) {
        self.0.admission.0.lock().under_way.entry(self.1.take()).and_modify(|count| *count -= 1);
    }
}

pub(crate) type AdmissionPermits = Arc<Mutex<Option<[AdmissionPermit; 2]>>>;

impl Agent {
    /// Before waiting for a person, whose answer needs a place too. The budget of waiting approvals bounds that.
    pub fn release_permits(&self) {
        self.places.iter().for_each(|places| drop(places.lock().take()));
    }
}

impl Engine {
    /// The agent keeps its place until it is dropped and the run that it began is at rest, so a client gains
    /// nothing by hanging up.
    pub async fn admit(self: &Arc<Self>, token: &Secret) -> Result<Agent, Error> {
        let of_all = self.place(None)?;
        let agent = self.agent(token).await?;
        let of_tenant = self.place(Some(agent.principal().tenant.clone()))?;
        Ok(Agent { places: Some(Arc::new(Some([of_all, of_tenant]).into())), ..agent })
    }

    fn place(self: &Arc<Self>, tenant: Option<TenantId>) -> Result<AdmissionPermit, Error> {
        let rules = self.rules.load();
        let (most, setting) = match tenant {
            None => (rules.max_requests, "concurrent_requests"),
            Some(_) => (rules.max_requests_per_tenant, "concurrent_requests_per_tenant"),
        };
        let mut counts = self.admission.0.lock();
        let count = counts.under_way.entry(tenant.clone()).or_default();
        if *count < most {
            *count += 1;
            return Ok(AdmissionPermit(Arc::clone(self), tenant));
        }
        if counts.warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
            counts.warned_at = Some(Instant::now());
            tracing::warn!(
                tenant = tenant.as_ref().map(TenantId::as_str),
                "requests are being refused at limits.{setting}, which is {most}"
            );
        }
        Err(Error::Overloaded(Problem::new(
            "overloaded",
            "Purser is busy, and this call did nothing. Send it again in a moment.",
        )))
    }
}
