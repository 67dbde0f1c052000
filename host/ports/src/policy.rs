//! The interface to the authorisation rules, which allow a step, deny it or ask for approval.

use std::sync::Arc;

use purser_core::authority::Authority;
use purser_core::catalog::{Capability, Catalog};
use purser_core::manifest::Risk;
use purser_core::run::{Approval, History, Proposal, Verdict};
use purser_core::{Digest, Problem, RoleName, TenantId};

/// One step, as policy sees it.
#[derive(Debug, Clone, Copy)]
pub struct PolicyInput<'a> {
    pub caller: &'a Authority,
    pub capability: &'a str,
    pub proposal: &'a Proposal,
    /// True if the caller means to repeat an equal write.
    pub repeat: bool,
    pub history: History,
    /// The approvals that have been given for this proposal.
    pub approvals: &'a [Approval],
    /// True if the tenant lets the requester's own client confirm steps of this risk.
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

    /// Denies a capability whose argument types do not fit the rules, as can happen if its component has
    /// been replaced since they were loaded.
    fn require_well_typed(&self, capability: &Capability, component: Digest)
    -> Result<(), Problem>;

    /// Returns the sorted names of the capabilities that the rules deny this caller whatever the arguments.
    fn always_denied(&self, caller: &Authority, catalog: &Catalog) -> Arc<[String]>;

    fn digest(&self) -> Digest;

    /// Returns the roles that a rule could ask an approver to have.
    fn roles(&self) -> &[RoleName] {
        &[]
    }

    /// Returns where the rule with this name is written, as `FILE:LINE`.
    fn location(&self, rule: &str) -> Option<String>;
}

/// Gives each tenant's policy.
pub trait TenantPolicies: Send + Sync {
    fn for_tenant(&self, tenant: &TenantId) -> &dyn Policy;
}
