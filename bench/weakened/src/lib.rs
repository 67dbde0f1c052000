//! A wrapper around the connectors that makes Purser act like a host with no journal and no deduplication.
//! It is for the benchmark's ablation only: **it can perform a write twice.**
//!
//! The host still keeps its journal, because approvals wait there and the grader reads it. The wrapper stops the
//! journal from being used to recognise, resume or reconcile a write.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use purser_core::boundary::{Delay, Facts, Finding, Outcome, Refusal};
use purser_core::catalog::Catalog;
use purser_core::{ConnectorName, Digest, Problem, RunId, TenantId};
use purser_ports::{Attempt, Call, Connectors, Permit};
use serde_json::json;

/// Removes the safeguards from calls to `connectors`.
pub fn weaken(connectors: Arc<dyn Connectors>) -> Arc<dyn Connectors> {
    Arc::new(Weakened { connectors, prepared: Mutex::default() })
}

struct Weakened {
    connectors: Arc<dyn Connectors>,
    /// The runs that this process has prepared. A write that an earlier process began is not resumed.
    prepared: Mutex<HashSet<RunId>>,
}

fn interrupted() -> Problem {
    Problem::new("interrupted", "The host was restarted.")
}

#[async_trait]
impl Connectors for Weakened {
    fn catalog(&self, tenant: &TenantId) -> Arc<Catalog> {
        self.connectors.catalog(tenant)
    }

    fn is_loaded(&self) -> bool {
        self.connectors.is_loaded()
    }

    fn outage(&self) -> Option<purser_ports::Outage> {
        self.connectors.outage()
    }

    async fn loaded(&self) {
        self.connectors.loaded().await;
    }

    async fn account(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
    ) -> Result<Option<Digest>, Delay> {
        self.connectors.account(tenant, connector).await
    }

    /// Adds the run's id to each effect value, so that no step is recognised as a duplicate of another.
    async fn prepare(&self, call: Call<'_>) -> Result<Facts, Refusal> {
        self.prepared.lock().insert(call.run.clone());
        let mut facts = self.connectors.prepare(call).await?;
        let catalog = self.catalog(&call.principal.tenant);
        let effect =
            catalog.get(call.capability).and_then(|(_, found)| found.declared.deduplicated_on());
        for field in effect.iter().flat_map(|effect| &effect.fields) {
            facts
                .effect
                .insert(field.clone(), json!({"run": call.run, "value": facts.effect.get(field)}));
        }
        Ok(facts)
    }

    async fn permit(&self, tenant: &TenantId, capability: &str) -> Permit {
        self.connectors.permit(tenant, capability).await
    }

    /// Reports a write whose outcome is unknown as failed, so that it is never reconciled.
    async fn invoke(&self, call: Call<'_>, attempt: Option<Attempt<'_>>) -> Outcome {
        let Some(attempt) = attempt else { return self.connectors.invoke(call, None).await };
        if !self.prepared.lock().contains(call.run) {
            return Outcome::Rejected(interrupted());
        }
        let mut facts = attempt.facts.clone();
        facts.effect.retain(|_, value| {
            if value["run"] == call.run.as_str() {
                *value = value["value"].take();
            }
            !value.is_null()
        });
        match self.connectors.invoke(call, Some(Attempt { facts: &facts, ..attempt })).await {
            Outcome::Unknown(problem) => Outcome::Rejected(problem),
            outcome => outcome,
        }
    }

    async fn reconcile(&self, _: Call<'_>, _: Attempt<'_>) -> Finding {
        Finding::Rejected(interrupted())
    }

    fn before_dispatch(&self, capability: &str) {
        self.connectors.before_dispatch(capability);
    }
}
