use std::sync::Arc;

use purser_core::authority::Authority;
use purser_core::catalog::{Capability, Catalog};
use purser_core::manifest::Risk;
use purser_core::run::{Approval, History, Proposal, Verdict};
use purser_core::{Digest, Problem, TenantId};

/// One step, as policy sees it.
#[derive(Debug, Clone, Copy)]
pub struct PolicyInput<'a> {
    pub caller: &'a Authority,
    pub capability: &'a str,
    pub proposal: &'a Proposal,
    pub repeat: bool,
    pub history: History,
    pub grants: &'a [Approval],
    /// The tenant lets the requester's own client confirm steps of this risk.
    pub in_band: bool,
}

/// Which parts of the context the rules about one capability read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PolicyReads {
    pub totals: bool,
    pub history: bool,
    /// The rules read the approvals, so some call of the capability might wait for a person.
    pub approval: bool,
}

/// One tenant's authorisation rules. They are immutable, and evaluating them does no I/O.
pub trait Policy: Send + Sync {
    /// Allows the step, denies it, or asks for approval. A rule that cannot be evaluated denies.
    fn evaluate(&self, input: &PolicyInput) -> Verdict;

    fn reads(&self, capability: &str, risk: Risk) -> PolicyReads;

    /// Denies a capability whose arguments the rules no longer fit, as when its component has been
    /// replaced since they were loaded.
    fn require_fit(&self, capability: &Capability, component: Digest) -> Result<(), Problem>;

    /// The sorted names of the capabilities that the rules deny this caller whatever the arguments.
    fn barred(&self, caller: &Authority, catalog: &Catalog) -> Arc<[String]>;

    fn digest(&self) -> Digest;

    /// `FILE:LINE` of the rule with this name.
    fn location(&self, rule: &str) -> Option<String>;
}

/// Gives each tenant's [`Policy`].
pub trait TenantPolicies: Send + Sync {
    fn of(&self, tenant: &TenantId) -> &dyn Policy;
}
