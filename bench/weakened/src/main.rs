//! Purser's own commands and crates, acting as a host with no journal and no guard would. For the benchmark's
//! ablation only: **it makes writes twice.**
//!
//! It still keeps records, since approvals wait in them and the grader reads them. None is used to recognise,
//! finish or look for a write.

use std::collections::HashSet;
use std::process::ExitCode;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use purser_core::boundary::{Delay, Facts, Finding, Outcome, Refusal};
use purser_core::catalog::Catalog;
use purser_core::{ConnectorName, Digest, Problem, RunId, TenantId};
use purser_ports::{Attempt, Call, Connectors, Permit};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    purser::main(|sandbox| Arc::new(Forgetful { sandbox, prepared: Mutex::default() }))
}

struct Forgetful {
    sandbox: Arc<dyn Connectors>,
    /// A write that an earlier process began died with it.
    prepared: Mutex<HashSet<RunId>>,
}

fn forgotten() -> Problem {
    Problem::new("interrupted", "The host was restarted.")
}

#[async_trait]
impl Connectors for Forgetful {
    fn catalog(&self, tenant: &TenantId) -> Arc<Catalog> {
        self.sandbox.catalog(tenant)
    }

    fn is_loaded(&self) -> bool {
        self.sandbox.is_loaded()
    }

    fn outage(&self) -> Option<purser_ports::Outage> {
        self.sandbox.outage()
    }

    async fn loaded(&self) {
        self.sandbox.loaded().await;
    }

    async fn account(
        &self,
        tenant: &TenantId,
        connector: &ConnectorName,
    ) -> Result<Option<Digest>, Delay> {
        self.sandbox.account(tenant, connector).await
    }

    /// With its run's id in each effect value, no step is another's twin.
    async fn prepare(&self, call: Call<'_>) -> Result<Facts, Refusal> {
        self.prepared.lock().insert(call.run.clone());
        let (mut facts, catalog) =
            (self.sandbox.prepare(call).await?, self.catalog(&call.principal.tenant));
        let effect = catalog.get(call.capability).and_then(|(_, it)| it.declared.deduplicated_on());
        for field in effect.iter().flat_map(|it| &it.fields) {
            facts
                .effect
                .insert(field.clone(), json!({"run": call.run, "value": facts.effect.get(field)}));
        }
        Ok(facts)
    }

    async fn permit(&self, tenant: &TenantId, capability: &str) -> Permit {
        self.sandbox.permit(tenant, capability).await
    }

    /// A write whose answer is lost is reported as an error, and that is the end of it.
    async fn invoke(&self, call: Call<'_>, attempt: Option<Attempt<'_>>) -> Outcome {
        let Some(attempt) = attempt else { return self.sandbox.invoke(call, None).await };
        if !self.prepared.lock().contains(call.run) {
            return Outcome::Rejected(forgotten());
        }
        let mut facts = attempt.facts.clone();
        facts.effect.retain(|_, value| {
            if value["run"] == call.run.as_str() {
                *value = value["value"].take();
            }
            !value.is_null()
        });
        match self.sandbox.invoke(call, Some(Attempt { facts: &facts, ..attempt })).await {
            Outcome::Unknown(problem) => Outcome::Rejected(problem),
            outcome => outcome,
        }
    }

    async fn reconcile(&self, _: Call<'_>, _: Attempt<'_>) -> Finding {
        Finding::Rejected(forgotten())
    }

    fn before_dispatch(&self, capability: &str) {
        self.sandbox.before_dispatch(capability);
    }
}
