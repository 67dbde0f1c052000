//! Checks that all a rule names exists. One that names nothing real never applies, and a forbid
//! that never applies is a hole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use purser_core::catalog::{Capability, Catalog};
use purser_core::manifest::Risk;
use purser_core::{ConnectorName, RoleName, TenantId, UserId, closest};
use purser_ports::Policy;

use crate::amounts::{self, Subject};
use crate::rule::{PolicyFault, Rule};
use crate::{Policies, request, schema};

/// What there is for rules to name.
#[derive(Debug, Default)]
pub struct Surroundings {
    pub roles: BTreeSet<RoleName>,
    pub tenants: BTreeMap<TenantId, TenantSurroundings>,
}

#[derive(Debug, Default)]
pub struct TenantSurroundings {
    /// Absent if an identity provider can bring in others.
    pub users: Option<BTreeSet<UserId>>,
    /// A rule about one that is granted and not in the catalogue gets the benefit of the doubt, so
    /// that a broken component does not take the policy down with it.
    pub granted: BTreeSet<ConnectorName>,
    pub catalog: Arc<Catalog>,
}

/// What the tenants that a rule applies to have between them.
#[derive(Default)]
struct Reach<'a> {
    capabilities: Vec<&'a Capability>,
    granted: BTreeSet<&'a str>,
    unloaded: BTreeSet<&'a str>,
}

impl Surroundings {
    fn reach(&self, only: Option<&TenantId>) -> Reach<'_> {
        let (mut reach, mut seen) = (Reach::default(), BTreeSet::new());
        for (_, tenant) in self.tenants.iter().filter(|(name, _)| only.is_none_or(|it| it == *name))
        {
            if seen.insert(tenant.catalog.fingerprint()) {
                reach.capabilities.extend(tenant.catalog.capabilities().map(Arc::as_ref));
            }
            reach.granted.extend(tenant.granted.iter().map(ConnectorName::as_str));
            let unloaded =
                tenant.granted.iter().filter(|it| tenant.catalog.component(it).is_none());
            reach.unloaded.extend(unloaded.map(ConnectorName::as_str));
        }
        reach
    }

    fn unknown_names(&self, rule: &Rule, reach: &Reach) -> Vec<PolicyFault> {
        let mut faults = Vec::new();
        let mut require = |kind, known: Vec<&str>, is_excused: &dyn Fn(&str) -> bool| {
            let of_approvers = rule
                .mentions
                .iter()
                .filter(|it| kind == "Role" && it.path == ["approval", "roles"]);
            let named =
                rule.named(kind).into_iter().chain(of_approvers.flat_map(|it| it.texts.clone()));
            for name in named.filter(|it| !known.contains(&it.as_str()) && !is_excused(it)) {
                let remedy = match closest(&name, known.iter().copied()) {
                    Some(meant) => format!("did you mean {meant:?}?"),
                    None => "add it to purser.toml first, or take it out of the rule".into(),
                };
                let message = format!("there is no {kind}::{name:?}; {remedy}");
                faults.push(rule.fault(&format!("{name:?}"), message));
            }
        };
        require("Role", self.roles.iter().map(RoleName::as_str).collect(), &|_| false);
        require("Tenant", self.tenants.keys().map(TenantId::as_str).collect(), &|_| false);
        require("Connector", reach.granted.iter().copied().collect(), &|_| false);
        require("User", Vec::new(), &|name| {
            let found =
                name.split_once('/').and_then(|(it, user)| Some((self.tenants.get(it)?, user)));
            found.is_some_and(|(it, user)| it.users.as_ref().is_none_or(|all| all.contains(user)))
        });
        let actions = reach.capabilities.iter().map(|it| it.name.as_str());
        require("Action", actions.chain(Risk::ALL.map(Risk::as_str)).collect(), &|name| {
            name.split_once('.').is_some_and(|(connector, _)| reach.unloaded.contains(connector))
        });
        faults
    }
}

/// An argument must exist in one capability that the rule is about, and be used rightly in all.
fn misused_arguments(rule: &Rule, reach: &Reach) -> Vec<PolicyFault> {
    let admitted = reach.capabilities.iter().filter(|it| rule.admits(&it.name, it.declared.risk));
    let admitted: Vec<_> = admitted.map(|it| (it, request::context_type(it.arg_types()))).collect();
    let may_admit_more = !reach.unloaded.is_empty()
        && (Risk::ALL.iter().any(|risk| rule.admits("", *risk))
            || rule
                .named("Action")
                .iter()
                .any(|name| admitted.iter().all(|(it, _)| it.name != *name)));
    let misread = rule.mentions.iter().filter(|_| !may_admit_more).filter_map(|mention| {
        let verdicts = admitted.iter().map(|(_, context)| mention.check(context).err());
        let all: Vec<_> = verdicts.collect::<Option<_>>()?;
        let best = all.into_iter().max_by_key(|it| it.message.ends_with('?'))?;
        Some(rule.fault(&best.word, best.message))
    });
    let faults: Vec<_> = misread.collect();
    if !faults.is_empty() {
        return faults;
    }
    let mut ill_typed = admitted.iter().map(|(it, _)| (it, schema::validate(rule, Some(it))));
    let Some((capability, mut faults)) = ill_typed.find(|(_, faults)| !faults.is_empty()) else {
        return Vec::new();
    };
    faults
        .iter_mut()
        .for_each(|it| it.message = format!("for {}: {}", capability.name, it.message));
    faults
}

impl Policies {
    /// One fault for each rule on money that a capability with no amount would escape.
    fn escaped_rules(&self, surroundings: &Surroundings) -> Vec<PolicyFault> {
        let (mut offenders, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for (name, tenant) in &surroundings.tenants {
            let set = self.of(name);
            if !seen.insert((set.digest(), tenant.catalog.fingerprint())) {
                continue;
            }
            for capability in tenant.catalog.capabilities() {
                if amounts::is_expected_of(capability) {
                    continue;
                }
                let (called, risk) = (capability.name.as_str(), capability.declared.risk);
                for rule in amounts::escaped(&set.rules, Subject { capability: Some(called), risk })
                {
                    let entry = offenders.entry((&rule.source.name, rule.name()));
                    entry.or_insert_with(|| (rule, BTreeSet::new())).1.insert(called);
                }
            }
        }
        let faults = offenders.into_values().map(|(rule, capabilities)| {
            let shown = Vec::from_iter(capabilities.iter().copied().take(5)).join(", ");
            let more = if capabilities.len() > 5 { " and others" } else { "" };
            let field = if rule.reads("totals") { "totals" } else { "amount" };
            let message = format!(
                "this rule reads context.{field}, and no amount is reported by {shown}{more}, so it \
                 would cap nothing there; narrow its scope, or forbid a call without an amount, as in \
                 `unless {{ context has amount && ... }}`"
            );
            rule.fault(&format!("context.{field}"), message)
        });
        faults.collect()
    }

    /// Whether [`Self::check`] can find more once connectors have loaded.
    pub fn depends_on_connectors(&self) -> bool {
        self.own.values().chain([&self.shared]).any(|set| {
            let may_be_escaped = Risk::ALL.into_iter().any(|risk| {
                !amounts::escaped(&set.rules, Subject { capability: None, risk }).is_empty()
            });
            may_be_escaped
                || set.rules.iter().any(|rule| {
                    rule.reads("args") || rule.named("Action").iter().any(|it| it.contains('.'))
                })
        })
    }

    pub fn check(&self, surroundings: &Surroundings) -> Vec<PolicyFault> {
        let mut faults = self.escaped_rules(surroundings);
        let own = self.own.iter().map(|(tenant, set)| (Some(tenant), set));
        for (tenant, set) in own.chain([(None, &self.shared)]) {
            let reach = surroundings.reach(tenant);
            for rule in set.rules.iter().filter(|rule| rule.source.tenant.as_ref() == tenant) {
                if let Some(tenant) = tenant.filter(|it| !surroundings.tenants.contains_key(*it)) {
                    let message =
                        format!("there is no tenant {tenant}; add it, or remove this folder");
                    faults.push(PolicyFault {
                        file: rule.source.name.clone(),
                        line: None,
                        message,
                    });
                    continue;
                }
                faults.extend(surroundings.unknown_names(rule, &reach));
                if rule.reads("args") {
                    faults.extend(misused_arguments(rule, &reach));
                }
            }
        }
        faults.sort();
        faults.dedup();
        faults
    }
}
