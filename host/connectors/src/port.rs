//! Implements the `Connectors` trait, through which the engine calls connectors, and injects faults.
//!
//! To prepare a write is to preview it. To reconcile it is to search the external service's records for it,
//! and a `Finding` is the result.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use purser_core::boundary::{Delay, Facts, Finding, Outcome, Refusal};
use purser_core::catalog::{Catalog, connector_of};
use purser_core::{ConnectorName, Digest, Principal, Problem, TenantId, WorkerId};
use purser_egress::SignInStatus;
use purser_ports::{Attempt, Call, Connectors, Outage, Permit, StoreError};

use crate::ConnectorHost;
use crate::chaos::Mode;

#[async_trait]
impl Connectors for ConnectorHost {
    fn catalog(&self, tenant: &TenantId) -> Arc<Catalog> {
        self.snapshot.load().catalogs.get(tenant).cloned().unwrap_or_default()
    }

    /// A capability that is not served, as while its connector loads, still has its line in the grant.
    fn hidden_fields(&self, tenant: &TenantId, capability: &str) -> Vec<String> {
        let snapshot = self.snapshot.load();
        let served = snapshot.catalogs.get(tenant).and_then(|catalog| catalog.get(capability));
        if let Some((_, served)) = served {
            return served.declared.hide.clone();
        }
        let line = capability.split_once('.').and_then(|(connector, name)| {
            snapshot.setup.grants.get(tenant)?.get(connector)?.capabilities.get(name)
        });
        line.into_iter().flat_map(|line| &line.hide).cloned().collect()
    }

    fn is_loaded(&self) -> bool {
        *self.is_loaded.borrow()
    }

    fn outage(&self) -> Option<Outage> {
        if !self.shared.runtime.has_memory() {
            return Some(Outage::OutOfMemory);
        }
        let snapshot = self.snapshot.load();
        // A grant whose file is not installed yet is no sign of an outage.
        let has_failure = snapshot
            .all_deployments()
            .any(|deployment| deployment.has_failed && deployment.file.is_some());
        let serves_nothing =
            snapshot.all_deployments().all(|deployment| deployment.serving.is_none());
        (has_failure && serves_nothing).then_some(Outage::NothingLoaded)
    }

    async fn loaded(&self) {
        self.is_loaded.subscribe().wait_for(|is_loaded| *is_loaded).await.ok();
    }

    async fn collect_components(&self, pinned: BTreeSet<Digest>) {
        self.remove_unused_versions(pinned).await;
    }

    async fn account(
        &self,
        tenant: &TenantId,
        name: &ConnectorName,
    ) -> Result<Option<Digest>, Delay> {
        let Some((connector, ..)) = self.find(tenant, name.as_str()) else { return Ok(None) };
        let settings = connector.settings_digest;
        let secrets =
            connector.network.secrets.fingerprint(connector.grant.secrets_taken()).await?;
        let join = |secrets: Digest| Digest::of_bytes(&[settings.0, secrets.0].concat());
        Ok(Some(secrets.map_or(settings, join)))
    }

    fn per_user(&self, tenant: &TenantId) -> Vec<ConnectorName> {
        self.per_user_connectors(tenant)
    }

    async fn user_account(&self, user: &Principal, name: &str) -> Result<Option<Digest>, Refusal> {
        self.sign_in_digest(user, name).await
    }

    async fn forget_accounts(&self, user: &Principal) -> Result<(), Problem> {
        self.vault().forget_user(user).await.map_err(|error| {
            tracing::error!("the sign-ins of {user} to upstreams could not be removed: {error}");
            let message = "Purser cannot use its stored sign-ins, and its log has the cause.";
            Problem::new("store_unavailable", message)
        })
    }

    async fn must_sign_in(&self, user: &Principal, name: &str) -> bool {
        let Some(account) = self.own_account(user, name) else { return false };
        !matches!(account.status().await, Ok(SignInStatus::SignedIn { lapse: None, .. }))
    }

    async fn prepare(&self, call: Call<'_>) -> Result<Facts, Refusal> {
        self.try_prepare(call).await
    }

    async fn permit(&self, tenant: &TenantId, capability: &str) -> Permit {
        match self.find(tenant, connector_of(capability)) {
            Some((connector, ..)) => {
                // A slow start then comes before the `sent` mark. If it fails, the call reports that.
                connector.start_local_server().await.ok();
                Permit::holding(connector.capacity.acquire(&self.shared.instances, true).await)
            }
            // The call will be refused at once, since the connector is gone.
            None => Permit::holding(()),
        }
    }

    async fn invoke(&self, call: Call<'_>, attempt: Option<Attempt<'_>>) -> Outcome {
        let fault = self.chaos.load().take(call.capability);
        if fault == Some(Mode::CredentialExpired)
            && let Some((connector, ..)) =
                self.find(&call.principal.tenant, connector_of(call.capability))
        {
            let subject = connector.subject(Some(&call.principal.user));
            Box::pin(connector.network.discard_tokens(subject)).await;
        }
        if let Some(outcome) = fault.and_then(Mode::instead_of_call) {
            return outcome;
        }
        let outcome = self.try_invoke(call, attempt, fault).await.unwrap_or_else(Outcome::from);
        fault.into_iter().fold(outcome, |outcome, fault| fault.after_call(outcome))
    }

    fn home(&self) -> Option<WorkerId> {
        self.ownership.as_ref().map(|ownership| ownership.home.clone())
    }

    async fn other_owner(
        &self,
        tenant: &TenantId,
        connector: &str,
    ) -> Result<Option<WorkerId>, StoreError> {
        self.owner_elsewhere(tenant, connector).await
    }

    fn has_local_server(&self, tenant: &TenantId, connector: &str) -> bool {
        let snapshot = self.snapshot.load();
        let deployment = snapshot.deployment(tenant, connector);
        deployment.is_some_and(|deployment| deployment.connector.grant.local_command().is_some())
    }

    fn mark_alive(&self, worker: &WorkerId) -> std::io::Result<()> {
        self.liveness.mark_alive(worker)
    }

    fn is_alive(&self, worker: &WorkerId) -> bool {
        self.liveness.is_alive(worker)
    }

    fn before_dispatch(&self, capability: &str) {
        let chaos = self.chaos.load();
        if chaos.peek(capability) == Some(Mode::CrashBeforeDispatch) {
            chaos.take(capability).and_then(Mode::instead_of_call);
        }
    }

    async fn reconcile(&self, call: Call<'_>, attempt: Attempt<'_>) -> Finding {
        // A failed reconciliation says nothing about the write, so it is never a rejection.
        self.try_reconcile(call, attempt).await.unwrap_or_else(|refusal| match refusal {
            Refusal::Rejected(problem) => Finding::Unknown(problem),
            Refusal::Retry(delay) => Finding::Retry(delay),
        })
    }
}
