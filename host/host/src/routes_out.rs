//! Finds the unguarded routes out of a home (Purser's data directory), for `purser doctor`.
//!
//! A *route out* is a write that can send something to a destination that the agent chooses. It is *unguarded*
//! if policy could let a tainted user, one who has read untrusted content, reach a new destination through it
//! with no approval. A rule on destinations cannot guard a route whose connector does not report any.

use std::collections::BTreeSet;
use std::sync::Arc;

use purser_core::authority::{Authority, Directory};
use purser_core::catalog::{Capability, Catalog, connector_of};
use purser_core::manifest::Risk;
use purser_core::{Principal, RoleName, TenantId};
use purser_policy::Policies;
use purser_ports::{Connectors, Policy as _};

use crate::config::{Config, Tenant};
use crate::error::{Result, other};
use crate::home::Home;

const RULE: &str = include_str!("../templates/destinations.cedar");
const RULE_ID: &str = "new-destination";

/// Returns a message that names the unguarded routes and says how to guard them, if there are any.
pub(crate) fn fault(
    home: &Home,
    config: &Config,
    policy: &Policies,
    connectors: &dyn Connectors,
) -> Result<Option<String>> {
    let directory = config.directory();
    let mut lines = Vec::new();
    let mut unreported_lines = Vec::new();
    for (name, tenant) in &config.tenants {
        let catalog = connectors.catalog(name);
        let rules = policy.for_tenant(name);
        let routes = routes(tenant, &catalog);
        if routes.is_empty() {
            continue;
        }
        let silent =
            Vec::from_iter(routes.iter().filter(|route| is_silent(route, tenant, &catalog)));
        let mut unguarded = BTreeSet::new();
        let mut unreported = BTreeSet::new();
        for caller in possible_callers(config, &directory, name, tenant)? {
            let guarded = rules.guarded(&caller, &catalog);
            let open = routes.iter().filter(|route| {
                caller.has_scopes(&route.scopes) && guarded.binary_search(&route.name).is_err()
            });
            unguarded.extend(open.map(|route| route.name.as_str()));
            if !silent.is_empty() {
                let guarded = rules.guarded_if_internal(&caller, &catalog);
                let open = silent.iter().filter(|route| {
                    caller.has_scopes(&route.scopes) && guarded.binary_search(&route.name).is_err()
                });
                unreported.extend(open.map(|route| route.name.as_str()));
            }
        }
        if !unreported.is_empty() {
            unreported_lines.push(format!(
                "in {name}, no rule on destinations can guard {}, because the connector does not \
                 say where its writes go; install a newer build with `purser connector add`, or run \
                 `purser connector classify` on each write, with --destination ARG, --destination '*' \
                 or, if it stays in your organisation, --internal",
                Vec::from_iter(unreported).join(", ")
            ));
        }
        if !unguarded.is_empty() {
            lines.push(format!(
                "in {name}, an agent that has read untrusted content can send data to a new \
                 destination with no approval, through {}",
                Vec::from_iter(unguarded).join(", ")
            ));
        }
    }
    if !lines.is_empty() {
        lines.push(rule_to_add(home, config, policy));
    }
    let lines = [unreported_lines, lines].concat();
    Ok((!lines.is_empty()).then(|| lines.join("\n")))
}

fn rule_to_add(home: &Home, config: &Config, policy: &Policies) -> String {
    // A second rule with the same @id would make the policy invalid.
    let existing =
        config.tenants.keys().filter_map(|name| policy.for_tenant(name).location(RULE_ID));
    let existing = Vec::from_iter(BTreeSet::from_iter(existing));
    let file = home.policies().join("destinations.cedar");
    let removal = if existing.is_empty() {
        String::new()
    } else {
        format!("remove the rule {RULE_ID} at {}, and ", existing.join(" and "))
    };
    format!("{removal}add this rule to {}:\n{}", file.display(), RULE.trim_end())
}

/// Returns true if a route would pass for internal, although neither its connector nor an operator has said so.
fn is_silent(route: &Capability, tenant: &Tenant, catalog: &Catalog) -> bool {
    let declared = &route.declared;
    let grant = tenant.connectors.get(connector_of(&route.name));
    let line = grant.and_then(|grant| grant.capabilities.get(&declared.name));
    // A message that names no destination has an unknown audience.
    declared.risk != Risk::Send
        && declared.destinations.is_empty()
        && line.is_none_or(|line| line.destinations.is_none())
        && catalog
            .get(&route.name)
            .is_some_and(|(entry, _)| !entry.capability_set.reports_destinations)
}

fn routes<'a>(tenant: &Tenant, catalog: &'a Catalog) -> Vec<&'a Capability> {
    let is_route = |capability: &&Capability| {
        let declared = &capability.declared;
        let grant = tenant.connectors.get(connector_of(&capability.name));
        // A hand-written connector may report a destination when it prepares (previews) a write.
        // Only an imported capability has a binding (its connector's data on how to call it).
        let may_report =
            declared.binding.is_none() && grant.is_some_and(|grant| !grant.origins.is_empty());
        declared.risk.is_write()
            && (declared.risk == Risk::Send || !declared.destinations.is_empty() || may_report)
    };
    catalog.capabilities().map(Arc::as_ref).filter(is_route).collect()
}

/// Returns the tenant's users, and stand-ins for those who are not known yet. One role may give the scope and
/// another the permit, so there is a stand-in for each role, for each pair, and for all of them together.
fn possible_callers(
    config: &Config,
    directory: &Directory,
    name: &TenantId,
    tenant: &Tenant,
) -> Result<Vec<Authority>> {
    let federation = &directory.federation;
    let open_roles: BTreeSet<&RoleName> = if federation.tenants.contains(name) {
        federation.roles_by_group.values().flatten().map(|(role, _)| role).collect()
    } else if tenant.users.is_empty() {
        config.roles.keys().collect()
    } else {
        BTreeSet::new()
    };
    let mut role_sets = BTreeSet::from([open_roles.clone()]);
    for first in &open_roles {
        role_sets.extend(open_roles.iter().map(|second| BTreeSet::from([*first, *second])));
    }
    let caller = |directory: &Directory, principal: Principal| {
        let member = directory.roles_of(&principal, None)?;
        Some(Authority::hypothetical(principal, member))
    };
    let users =
        tenant.users.keys().map(|user| Principal { tenant: name.clone(), user: user.clone() });
    let mut callers = Vec::from_iter(users.filter_map(|user| caller(directory, user)));
    let stand_in = format!("{name}/#anyone").parse::<Principal>().map_err(other)?;
    for roles in role_sets {
        let mut alone = Directory::default();
        let roles = roles.into_iter().filter_map(|role| config.roles.get_key_value(role));
        alone.add(stand_in.clone(), roles);
        callers.extend(caller(&alone, stand_in.clone()));
    }
    Ok(callers)
}
