//! Cedar has two answers and Purser needs three. The context, which only the host writes, says who
//! has approved; a call that is denied as it stands, and would be allowed with every approval there
//! could be, goes to a person.

mod amounts;
mod barred;
mod check;
mod load;
mod mentions;
mod request;
mod rule;
mod schema;
mod set;
mod setting;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use purser_core::{RoleName, TenantId};
use purser_ports::{Policy, TenantPolicies};

pub use check::{Surroundings, TenantSurroundings};
pub use rule::{PolicyFault, Source};
pub use set::RuleSet;

/// Every tenant's rules.
#[derive(Debug)]
pub struct Policies {
    shared: RuleSet,
    /// For a tenant with rules of its own: those, and the shared ones.
    own: BTreeMap<TenantId, RuleSet>,
}

impl Policies {
    /// `roles` are all that an approver could have. With no rule, all is denied.
    pub fn load(sources: &[Source], roles: &[RoleName]) -> Result<Self, Vec<PolicyFault>> {
        let rules = load::rules(sources)?;
        let set_of = |tenant: Option<&TenantId>| {
            let applies =
                |source: &Source| source.tenant.is_none() || source.tenant.as_ref() == tenant;
            let rules = rules.iter().filter(|rule| applies(&rule.source)).cloned().collect();
            RuleSet::new(rules, sources.iter().filter(|source| applies(source)), roles)
        };
        let (shared, mut own) = (set_of(None)?, BTreeMap::new());
        for tenant in sources.iter().filter_map(|source| source.tenant.as_ref()) {
            if !own.contains_key(tenant) {
                own.insert(tenant.clone(), set_of(Some(tenant))?);
            }
        }
        Ok(Self { shared, own })
    }

    pub fn of(&self, tenant: &TenantId) -> &RuleSet {
        self.own.get(tenant).unwrap_or(&self.shared)
    }
}

impl TenantPolicies for Policies {
    fn of(&self, tenant: &TenantId) -> &dyn Policy {
        Self::of(self, tenant)
    }
}
