//! Evaluates an operator's Cedar policies, to allow a call, deny it or ask for approval.
//!
//! Cedar itself only allows or denies. The request's context, which only Purser writes, says who has
//! approved. A call that is denied as it stands, and would be allowed with every possible approval, is sent
//! to an approver.

mod always_denied;
mod amounts;
mod check;
mod context_reads;
mod decimals;
mod guarded;
mod load;
mod outline;
mod prepared;
mod request;
mod rule;
mod schema;
mod set;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use purser_core::{RoleName, TenantId};
use purser_ports::{Policy, TenantPolicies};

pub use check::{KnownNames, TenantNames};
pub use rule::{PolicyError, PolicyFile};
pub use set::RuleSet;

#[derive(Debug)]
pub struct Policies {
    shared: RuleSet,
    /// The rule sets of the tenants that have rules of their own. Each includes the shared rules.
    own: BTreeMap<TenantId, RuleSet>,
}

impl Policies {
    /// Parses the policy files. `roles` are all the roles that an approver could have. With no
    /// rule, every call is denied.
    pub fn load(sources: &[PolicyFile], roles: &[RoleName]) -> Result<Self, Vec<PolicyError>> {
        let rules = load::rules(sources)?;
        let set_of = |tenant: Option<&TenantId>| {
            let applies =
                |source: &PolicyFile| source.tenant.is_none() || source.tenant.as_ref() == tenant;
            let rules = rules.iter().filter(|rule| applies(&rule.source)).cloned().collect();
            RuleSet::new(rules, sources.iter().filter(|source| applies(source)), roles)
        };
        let shared = set_of(None)?;
        let mut own = BTreeMap::new();
        for tenant in sources.iter().filter_map(|source| source.tenant.as_ref()) {
            if !own.contains_key(tenant) {
                own.insert(tenant.clone(), set_of(Some(tenant))?);
            }
        }
        Ok(Self { shared, own })
    }

    pub fn for_tenant(&self, tenant: &TenantId) -> &RuleSet {
        self.own.get(tenant).unwrap_or(&self.shared)
    }
}

impl TenantPolicies for Policies {
    fn for_tenant(&self, tenant: &TenantId) -> &dyn Policy {
        Self::for_tenant(self, tenant)
    }
}
