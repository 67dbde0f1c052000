//! What the holder of an `mcp` token can do: discover capabilities, execute plans and inspect its own runs.
//!
//! Each of those calls is a method of [`Agent`], in the module that is named for it.

mod accounts;
mod admission;
mod cancel;
mod confirm;
mod discover;
mod dry_run;
mod dry_run_report;
mod execute;
mod inspect;
mod script_dry_run;
mod script_forecast;
mod script_report;
mod taint;
mod task;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use purser_core::authority::Authority;
use purser_core::catalog::Catalog;
use purser_core::run::EARLIEST_WAITING_REPLY;
use purser_core::token::{Audience, Secret};
use purser_core::{Principal, TraceParent};
use tokio::time::timeout;

use self::admission::{Admission, RequestPermits};
pub use self::confirm::Form;
pub use self::discover::{Discovery, Match};
pub use self::dry_run_report::{DryRunReport, DryRunStep};
pub use self::script_forecast::{AtLine, ForecastGroup, ForecastWrite, ScriptForecast};
pub use self::script_report::CallPage;
use self::taint::Taints;
pub use self::task::Task;
pub use self::wait::MAX_WAIT;
use self::wait::{Wait, Waiters};
use crate::budget;
use crate::context::Context;
use crate::error::Error;
use crate::identity::Authenticator;
use crate::runs::{Cancellation, Scheduler};

/// How soon a call is answered, unless it asks to wait. Many clients give up after five seconds, and by then
/// they must have a run id.
pub const REPLY_WITHIN: Duration = Duration::from_millis(3_800);
const _: () = assert!(EARLIEST_WAITING_REPLY.as_millis() < REPLY_WITHIN.as_millis());
/// How long a call that comes just after a start waits for the connectors to load.
const LOAD_TIMEOUT: Duration = Duration::from_millis(2_500);

/// Creates an [`Agent`] for each request, and holds the state that they share.
pub(crate) struct Agents {
    context: Arc<Context>,
    scheduler: Arc<Scheduler>,
    taints: Arc<Taints>,
    admission: Admission,
    waiters: Arc<Waiters>,
}

impl Agents {
    pub(crate) fn new(context: Arc<Context>, scheduler: Arc<Scheduler>) -> Self {
        let taints = Arc::new(Taints::new(Arc::clone(&context)));
        Self {
            context,
            scheduler,
            taints,
            admission: Admission::default(),
            waiters: Arc::default(),
        }
    }

    pub(crate) fn end_waits(&self) {
        self.waiters.end();
    }

    pub(crate) async fn authenticate(&self, token: &Secret) -> Result<Agent, Error> {
        let (_, authority) =
            Authenticator(&self.context).authenticate(token, Some(Audience::Mcp)).await?;
        Ok(Agent {
            context: Arc::clone(&self.context),
            scheduler: Arc::clone(&self.scheduler),
            taints: Arc::clone(&self.taints),
            authority,
            trace: None,
            permits: None,
            waiters: Arc::clone(&self.waiters),
            wait: None,
            cancellation: None,
        })
    }

    /// Authenticates a request that counts against the limits on concurrent requests.
    pub(crate) async fn admit(&self, token: &Secret) -> Result<Agent, Error> {
        let global_permit = self.admission.acquire(&self.context.rules.load(), None)?;
        let agent = self.authenticate(token).await?;
        let tenant = agent.principal().tenant.clone();
        let tenant_permit = self.admission.acquire(&self.context.rules.load(), Some(tenant))?;
        Ok(Agent { permits: Some(RequestPermits::new([global_permit, tenant_permit])), ..agent })
    }
}

/// The engine, as the holder of an `mcp` token may use it for one request.
#[derive(Clone)]
pub struct Agent {
    context: Arc<Context>,
    scheduler: Arc<Scheduler>,
    taints: Arc<Taints>,
    authority: Authority,
    /// The caller's span, if it sent one.
    trace: Option<TraceParent>,
    permits: Option<RequestPermits>,
    waiters: Arc<Waiters>,
    /// How long the caller has asked to wait for their run.
    wait: Option<Wait>,
    cancellation: Option<Cancellation>,
}

impl Agent {
    /// Makes this request's spans part of the caller's trace.
    pub fn continuing(self, trace: Option<TraceParent>) -> Self {
        Self { trace, ..self }
    }

    /// Returns this agent with its token's current authority, for a call that has waited for a person.
    pub async fn renewed(&self) -> Result<Self, Error> {
        let rules = self.context.rules.get();
        let authority =
            Authenticator(&self.context).current_authority(&self.authority.token, &rules).await?;
        Ok(Self { authority: authority.map_err(Error::Unauthenticated)?, ..self.clone() })
    }

    /// Returns this agent for the task that advances its run. That task keeps counting against the limits on
    /// concurrent requests, even while the caller only waits.
    fn for_driver(&self) -> Self {
        Self { permits: self.permits.as_ref().map(RequestPermits::share), ..self.clone() }
    }

    pub fn principal(&self) -> &Principal {
        &self.authority.principal
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// How many bytes of results a reply may hold.
    pub fn reply_bytes(&self) -> usize {
        self.context.rules.load().reply_bytes
    }

    /// Counts one request against the user's rate limit.
    pub fn charge(&self) -> Result<(), Error> {
        budget::charge_request(&self.context, self.principal())
    }

    /// Records a tool call, which keeps the user's taint from expiring.
    pub async fn note_activity(&self) {
        self.taints.note_activity(self.principal()).await;
    }

    /// Stops counting this request against the limits on concurrent requests. Call it before waiting for a
    /// person, whose answer needs a concurrency permit too. The budget of waiting approvals bounds such waits.
    pub fn release_permits(&self) {
        self.permits.iter().for_each(RequestPermits::release);
    }

    /// Returns the caller's catalogue. If `is_incomplete`, it first waits briefly for connectors to load.
    pub async fn catalog(&self, is_incomplete: impl Fn(&Catalog) -> bool) -> Arc<Catalog> {
        let connectors = &self.context.connectors;
        let catalog = connectors.catalog(&self.principal().tenant);
        if !is_incomplete(&catalog) {
            return catalog;
        }
        timeout(LOAD_TIMEOUT, connectors.loaded()).await.ok();
        connectors.catalog(&self.principal().tenant)
    }
}
