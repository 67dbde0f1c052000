use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use purser_core::args::Args;
use purser_core::boundary::{Delay, Facts, Finding, Outcome, Refusal};
use purser_core::catalog::Catalog;
use purser_core::{
    ConnectorName, Digest, OperationId, Principal, RunId, TenantId, Timestamp, WorkerId,
};

use super::StoreError;

#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub principal: &'a Principal,
    pub run: &'a RunId,
    /// `CONNECTOR.NAME`.
    pub capability: &'a str,
    /// The component to use, even if it has been replaced since.
    pub component: Digest,
    /// For a write, the digest of the settings that it was decided under. Others may mean another
    /// account, where neither its approval nor its key holds, so it must not run or be looked for there.
    pub settings: Option<Digest>,
    pub args: &'a Args,
    /// The fields of a read's result that are kept first if the whole is too large.
    pub select: &'a [String],
    /// A deadline of the engine's, if it has one besides the usual time limit.
    pub not_after: Option<Timestamp>,
    /// Capacity that was taken in advance. Without it, the call waits for capacity for a limited time.
    pub permit: Option<&'a Permit>,
}

/// The capacity to send one write at once. Dropping it gives the capacity back.
#[derive(Debug)]
pub struct Permit {
    _held: Box<dyn Any + Send + Sync>,
}

impl Permit {
    pub fn holding(capacity: impl Any + Send + Sync) -> Self {
        Self { _held: Box::new(capacity) }
    }
}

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

/// The connector boundary. Nothing here fails: a trap or a time-out is an outcome like any other,
/// and the implementation must say truthfully whether it can have had an effect.
#[async_trait]
pub trait Connectors: Send + Sync {
    fn catalog(&self, tenant: &TenantId) -> Arc<Catalog>;

    /// Whether every connector that was present at start has loaded or been refused.
    fn is_loaded(&self) -> bool;

    /// Why nothing can be run just now, if that is so.
    fn outage(&self) -> Option<Outage>;

    /// Returns once [`Self::is_loaded`].
    async fn loaded(&self);

    /// Removes the copies of components that have long been out of use, but none that is `pinned`.
    async fn collect_components(&self, _pinned: BTreeSet<Digest>) {}

    /// A digest that changes whenever the connector may have come to act on another account: of its
    /// settings, and of the values of its secrets. It reveals none of them.
    async fn account(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
    ) -> Result<Option<Digest>, Delay>;

    async fn prepare(&self, call: Call<'_>) -> Result<Facts, Refusal>;

    /// Waits, for as long as it takes, until a write to this capability can be sent at once.
    async fn permit(&self, tenant: &TenantId, capability: &str) -> Permit;

    /// A write has an attempt, and a read has none.
    async fn invoke(&self, call: Call<'_>, attempt: Option<Attempt<'_>>) -> Outcome;

    async fn reconcile(&self, call: Call<'_>, attempt: Attempt<'_>) -> Finding;

    /// The id of the home whose private databases it uses, if that home has replicas.
    fn home(&self) -> Option<WorkerId> {
        None
    }

    /// The home that owns the connector's private database, if that is another. Only the owner may
    /// work on a step of that connector.
    async fn other_owner(
        &self,
        _tenant: &TenantId,
        _connector: &str,
    ) -> Result<Option<WorkerId>, StoreError> {
        Ok(None)
    }

    /// A write's intent is stored, and it has not left. Fault injection crashes here.
    fn before_dispatch(&self, _capability: &str) {}
}
