//! The part of the configuration that decides. It is replaced whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use purser_core::authority::{Authority, Directory};
use purser_core::manifest::Risk;
use purser_core::run::{History, Proposal, Run, Verdict};
use purser_core::{Digest, TenantId};
use purser_ports::{IdentityProvider, Notifier, PolicyInput, TenantPolicies};

use crate::Budgets;

pub struct Rules {
    /// Of the configuration that they came from, less what is one process's own.
    pub source: Digest,
    pub directory: Directory,
    pub policies: Arc<dyn TenantPolicies>,
    pub tenants: BTreeMap<TenantId, TenantRules>,
    pub identity_provider: Option<Arc<dyn IdentityProvider>>,
    pub approval_lifetime: Duration,
    /// How long a tainted user must make no tool call for the taint to end.
    pub taint_window: Duration,
    /// How long a finished run is kept. Absent means for ever.
    pub retention: Option<Duration>,
    /// How many bytes of results a reply to an agent may hold.
    pub reply_bytes: usize,
    /// How many requests over HTTP may be under way.
    pub max_requests: usize,
    pub max_requests_per_tenant: usize,
    /// Where people reach this Purser, without a final slash.
    pub public_url: Option<String>,
    /// Anyone may read every tenant's metrics.
    pub open_metrics: bool,
}

#[derive(Default)]
pub struct TenantRules {
    /// The risks of the steps that the requester's own client may confirm.
    pub in_band: BTreeSet<Risk>,
    pub budgets: Budgets,
    pub notifier: Option<Arc<dyn Notifier>>,
}

impl Rules {
    pub(crate) fn budgets(&self, tenant: &TenantId) -> Budgets {
        self.tenants.get(tenant).map(|rules| rules.budgets).unwrap_or_default()
    }

    pub(crate) fn allows_in_band(&self, tenant: &TenantId, risk: Risk) -> bool {
        self.tenants.get(tenant).is_some_and(|rules| rules.in_band.contains(&risk))
    }

    /// Rules on a proposal for the run's current step, with the approvals given for that very one.
    pub(crate) fn rule(
        &self,
        caller: &Authority,
        run: &Run,
        proposal: &Proposal,
        history: History,
    ) -> Verdict {
        let (step, tenant) = (run.current(), &run.principal.tenant);
        let request = run.request_for(step.number).filter(|request| request.proposal == *proposal);
        self.policies.of(tenant).evaluate(&PolicyInput {
            caller,
            capability: &step.planned.capability,
            proposal,
            repeat: step.is_repeat(proposal),
            history,
            grants: request.map_or(&[], |request| &request.grants),
            in_band: self.allows_in_band(tenant, proposal.risk),
        })
    }
}
