//! The trait through which the engine lists and calls connectors (WebAssembly components) and their
//! capabilities (operations). A home is a Purser data directory, which holds connectors' private databases.
//!
//! To prepare a write is to preview it. To reconcile it is to search the external service's records for it,
//! and a `Finding` is the result. Replicas are Purser servers that share one PostgreSQL database.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use purser_core::args::Args;
use purser_core::boundary::{Delay, Facts, Finding, Outcome, Refusal};
use purser_core::catalog::Catalog;
use purser_core::run::settings_changed;
use purser_core::{
    ConnectorName, Digest, OperationId, Principal, Problem, RunId, TenantId, Timestamp, WorkerId,
};

use super::StoreError;

/// Who calls which capability, and with which version of its connector.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub principal: &'a Principal,
    pub run: &'a RunId,
    /// The capability's full name, `CONNECTOR.NAME`.
    pub capability: &'a str,
    /// The component to use, even if it has been replaced since.
    pub component: Digest,
    /// For a write, the digest of the connector's settings when the write was decided.
    pub settings: Option<Digest>,
    /// The only [sign-in](Connectors::user_account) that the call may be made with, if it is limited to one.
    pub sign_in: Option<Digest>,
    pub args: &'a Args,
    /// The fields of a read's result that are kept first if the whole is too large.
    pub select: &'a [String],
    /// A deadline that the engine sets in addition to the usual time limit.
    pub not_after: Option<Timestamp>,
    /// Capacity that was taken in advance. Without it, the call waits for capacity for a limited time.
    pub permit: Option<&'a Permit>,
}

impl Call<'_> {
    /// Refuses a write that was decided under other settings than `current`. Other settings may point at another
    /// account, where neither its approval nor its deduplication key holds. So it must not be sent or
    /// reconciled there.
    pub fn require_settings(&self, current: Digest) -> Result<(), Refusal> {
        match self.settings {
            Some(decided) if decided != current => Err(Refusal::Rejected(settings_changed())),
            _ => Ok(()),
        }
    }
}

/// The capacity to send one write without waiting. Dropping it releases the capacity.
#[derive(Debug)]
pub struct Permit {
    _held: Box<dyn Any + Send + Sync>,
}

impl Permit {
    pub fn holding(capacity: impl Any + Send + Sync) -> Self {
        Self { _held: Box::new(capacity) }
    }
}

/// One attempt at a write. All attempts at that write have the same operation id.
#[derive(Debug, Clone, Copy)]
pub struct Attempt<'a> {
    pub operation_id: &'a OperationId,
    pub number: u32,
    pub first_sent_at: Timestamp,
    pub facts: &'a Facts,
    pub reference: Option<&'a str>,
}

/// Why no connector can be called.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    #[error("no connector could be loaded; `purser connector list` says why")]
    NothingLoaded,
    #[error(
        "there is no memory for a connector to run in; raise the process's limit on memory or address space"
    )]
    OutOfMemory,
}

/// The connectors of all tenants. `invoke` and `reconcile` cannot fail: a trap or a timeout is an outcome
/// like any other, and the implementation must say truthfully whether it may have had an effect.
#[async_trait]
pub trait Connectors: Send + Sync {
    fn catalog(&self, tenant: &TenantId) -> Arc<Catalog>;

    /// Returns the patterns of the result fields that a capability hides.
    fn hidden_fields(&self, tenant: &TenantId, capability: &str) -> Vec<String> {
        let catalog = self.catalog(tenant);
        catalog.get(capability).map(|(_, served)| served.declared.hide.clone()).unwrap_or_default()
    }

    /// Returns true if every connector that was present at start has loaded or been refused.
    fn is_loaded(&self) -> bool;

    /// Returns the reason if no connector can be called at the moment.
    fn outage(&self) -> Option<Outage>;

    /// Returns once [`Self::is_loaded`].
    async fn loaded(&self);

    /// Removes the copies of components that have long been out of use, but none that is `pinned`.
    async fn collect_components(&self, _pinned: BTreeSet<Digest>) {}

    /// Returns a digest of the connector's settings and of the values of its secrets, which reveals none of
    /// them. It changes whenever the connector may have been pointed at another account.
    async fn account(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
    ) -> Result<Option<Digest>, Delay>;

    /// Returns the tenant's connectors that act with each user's own account.
    fn per_user(&self, _tenant: &TenantId) -> Vec<ConnectorName> {
        Vec::new()
    }

    /// Returns a digest of the sign-in that the user's calls are made with, or `None` if there is none. Each
    /// sign-in has its own, since it may be to another account. This sends nothing, and is rejected if the
    /// connector is [per user](Self::per_user) and the user must sign in.
    async fn user_account(
        &self,
        _user: &Principal,
        _connector: &str,
    ) -> Result<Option<Digest>, Refusal> {
        Ok(None)
    }

    /// Removes the user's tokens for every upstream.
    async fn forget_accounts(&self, _user: &Principal) -> Result<(), Problem> {
        Ok(())
    }

    /// Returns true if the user has no account at a per-user connector, or one whose last use was refused.
    async fn must_sign_in(&self, _user: &Principal, _connector: &str) -> bool {
        false
    }

    /// Asks the connector what a write would do. It has no effect.
    async fn prepare(&self, call: Call<'_>) -> Result<Facts, Refusal>;

    /// Waits, for as long as it takes, until a write to this capability can be sent at once.
    async fn permit(&self, tenant: &TenantId, capability: &str) -> Permit;

    /// Calls a capability. `attempt` is present for a write, and absent for a read.
    async fn invoke(&self, call: Call<'_>, attempt: Option<Attempt<'_>>) -> Outcome;

    /// Asks the connector whether an earlier attempt took effect.
    async fn reconcile(&self, call: Call<'_>, attempt: Attempt<'_>) -> Finding;

    /// Returns the id of the home that holds this process's private databases, if there are replicas.
    fn home(&self) -> Option<WorkerId> {
        None
    }

    /// Returns the home that owns the connector's private database, unless that is this process's own. Only
    /// the owner may work on a step of that connector.
    async fn other_owner(
        &self,
        _tenant: &TenantId,
        _connector: &str,
    ) -> Result<Option<WorkerId>, StoreError> {
        Ok(None)
    }

    /// Returns true if the connector calls a local MCP server, of which each process runs its own copy.
    fn has_local_server(&self, _tenant: &TenantId, _connector: &str) -> bool {
        false
    }

    /// Lets the home's other processes see that this one, named `worker`, is alive.
    fn mark_alive(&self, _worker: &WorkerId) -> std::io::Result<()> {
        Ok(())
    }

    /// Returns true if `worker` is a process of this home that has marked itself alive, and has not ended.
    fn is_alive(&self, _worker: &WorkerId) -> bool {
        false
    }

    /// Is called after the decision to send a write is stored, and before the write is sent. Fault injection
    /// crashes here.
    fn before_dispatch(&self, _capability: &str) {}
}
