//! Checks that every role, user, connector, action and argument that a rule names exists. A rule
//! with an unknown name never applies, and a forbid that never applies is a security hole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use purser_core::catalog::{Capability, Catalog};
use purser_core::manifest::Risk;
use purser_core::{ConnectorName, RoleName, TenantId, UserId, closest};
use purser_ports::Policy;

use crate::amounts::{self, CallKind};
use crate::rule::{PolicyError, Rule};
use crate::{Policies, request, schema};

/// The roles, tenants, users and capabilities that rules may name.
#[derive(Debug, Default)]
pub struct KnownNames {
    pub roles: BTreeSet<RoleName>,
    pub tenants: BTreeMap<TenantId, TenantNames>,
}

#[derive(Debug, Default)]
pub struct TenantNames {
    /// `None` if an identity provider can add users, so that any name may be valid.
    pub users: Option<BTreeSet<UserId>>,
    /// The granted connectors. A rule about one that is not in the catalogue is not checked, so
    /// that a broken component does not make the whole policy invalid.
    pub granted: BTreeSet<ConnectorName>,
    pub catalog: Arc<Catalog>,
}

/// The capabilities and connectors of all the tenants that a rule applies to.
#[derive(Default)]
struct Available<'a> {
    capabilities: Vec<&'a Capability>,
    granted: BTreeSet<&'a str>,
    unloaded: BTreeSet<&'a str>,
}

impl KnownNames {
    fn available(&self, only: Option<&TenantId>) -> Available<'_> {
        let mut available = Available::default();
        let mut seen = BTreeSet::new();
        for (_, tenant) in
            self.tenants.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
        {
            if seen.insert(tenant.catalog.fingerprint()) {
                available.capabilities.extend(tenant.catalog.capabilities().map(Arc::as_ref));
            }
            available.granted.extend(tenant.granted.iter().map(ConnectorName::as_str));
            let unloaded = tenant
                .granted
                .iter()
                .filter(|connector| tenant.catalog.component(connector).is_none());
            available.unloaded.extend(unloaded.map(ConnectorName::as_str));
        }
        available
    }

    fn unknown_names(&self, rule: &Rule, available: &Available) -> Vec<PolicyError> {
        let mut errors = Vec::new();
        let mut require = |kind, known: Vec<&str>, is_exempt: &dyn Fn(&str) -> bool| {
            let of_approvers = rule
                .context_reads
                .iter()
                .filter(|read| kind == "Role" && read.path == ["approval", "roles"]);
            let named = rule
                .named(kind)
                .into_iter()
                .chain(of_approvers.flat_map(|read| read.texts.clone()));
            for name in named.filter(|name| !known.contains(&name.as_str()) && !is_exempt(name)) {
                let remedy = match closest(&name, known.iter().copied()) {
                    Some(meant) => format!("did you mean {meant:?}?"),
                    None => "add it to purser.toml first, or take it out of the rule".into(),
                };
                let message = format!("there is no {kind}::{name:?}; {remedy}");
                errors.push(rule.error_at(&format!("{name:?}"), message));
            }
        };
        require("Role", self.roles.iter().map(RoleName::as_str).collect(), &|_| false);
        require("Tenant", self.tenants.keys().map(TenantId::as_str).collect(), &|_| false);
        require("Connector", available.granted.iter().copied().collect(), &|_| false);
        require("User", Vec::new(), &|name| {
            let found = name
                .split_once('/')
                .and_then(|(tenant, user)| Some((self.tenants.get(tenant)?, user)));
            found.is_some_and(|(tenant, user)| {
                tenant.users.as_ref().is_none_or(|users| users.contains(user))
            })
        });
        let actions = available.capabilities.iter().map(|capability| capability.name.as_str());
        require("Action", actions.chain(Risk::ALL.map(Risk::as_str)).collect(), &|name| {
            name.split_once('.')
                .is_some_and(|(connector, _)| available.unloaded.contains(connector))
        });
        errors
    }
}

/// Checks a rule's use of arguments. Each must exist in at least one capability in the rule's
/// scope, and be well typed in all of them.
fn misused_arguments(rule: &Rule, available: &Available) -> Vec<PolicyError> {
    let in_scope = available
        .capabilities
        .iter()
        .filter(|capability| rule.covers(&capability.name, capability.declared.risk));
    let in_scope: Vec<_> = in_scope
        .map(|capability| (capability, request::context_type(capability.arg_types())))
        .collect();
    let may_cover_unloaded = !available.unloaded.is_empty()
        && (Risk::ALL.iter().any(|risk| rule.covers("", *risk))
            || rule
                .named("Action")
                .iter()
                .any(|name| in_scope.iter().all(|(capability, _)| capability.name != *name)));
    let bad_reads = rule.context_reads.iter().filter(|_| !may_cover_unloaded).filter_map(|read| {
        let errors = in_scope.iter().map(|(_, context)| read.check(context).err());
        let all: Vec<_> = errors.collect::<Option<_>>()?;
        let best = all.into_iter().max_by_key(|error| error.has_suggestion)?;
        Some(rule.error_at(&best.word, best.message))
    });
    let errors: Vec<_> = bad_reads.collect();
    if !errors.is_empty() {
        return errors;
    }
    let mut ill_typed = in_scope
        .iter()
        .map(|(capability, _)| (capability, schema::validate(rule, Some(capability))));
    let Some((capability, mut errors)) = ill_typed.find(|(_, errors)| !errors.is_empty()) else {
        return Vec::new();
    };
    errors
        .iter_mut()
        .for_each(|error| error.message = format!("for {}: {}", capability.name, error.message));
    errors
}

impl Policies {
    /// One error for each rule on money that a capability with no amount would bypass.
    fn bypassed_rule_errors(&self, known_names: &KnownNames) -> Vec<PolicyError> {
        let mut bypassed_rules = BTreeMap::new();
        let mut seen = BTreeSet::new();
        for (name, tenant) in &known_names.tenants {
            let set = self.for_tenant(name);
            if !seen.insert((set.digest(), tenant.catalog.fingerprint())) {
                continue;
            }
            for capability in tenant.catalog.capabilities() {
                if amounts::is_reported_by(capability) {
                    continue;
                }
                let called = capability.name.as_str();
                let risk = capability.declared.risk;
                for rule in
                    amounts::bypassed(&set.rules, CallKind { capability: Some(called), risk })
                {
                    let entry = bypassed_rules.entry((&rule.source.name, rule.name()));
                    entry.or_insert_with(|| (rule, BTreeSet::new())).1.insert(called);
                }
            }
        }
        let errors = bypassed_rules.into_values().map(|(rule, capabilities)| {
            let shown = Vec::from_iter(capabilities.iter().copied().take(5)).join(", ");
            let more = if capabilities.len() > 5 { " and others" } else { "" };
            let field = if rule.reads("totals") { "totals" } else { "amount" };
            let message = format!(
                "this rule reads context.{field}, and no amount is reported by {shown}{more}, so it \
                 would cap nothing there; narrow its scope, or forbid a call without an amount, as in \
                 `unless {{ context has amount && ... }}`, or name the amount's argument with \
                 `purser connector classify`"
            );
            rule.error_at(&format!("context.{field}"), message)
        });
        errors.collect()
    }

    /// Returns true if [`Self::check`] can find more once connectors have loaded.
    pub fn depends_on_connectors(&self) -> bool {
        self.own.values().chain([&self.shared]).any(|set| {
            let may_be_bypassed = Risk::ALL.into_iter().any(|risk| {
                !amounts::bypassed(&set.rules, CallKind { capability: None, risk }).is_empty()
            });
            may_be_bypassed
                || set.rules.iter().any(|rule| {
                    rule.reads("args")
                        || rule.named("Action").iter().any(|action| action.contains('.'))
                })
        })
    }

    /// Checks every rule against the configuration and the loaded connectors.
    pub fn check(&self, known_names: &KnownNames) -> Vec<PolicyError> {
        let mut errors = self.bypassed_rule_errors(known_names);
        let own = self.own.iter().map(|(tenant, set)| (Some(tenant), set));
        for (tenant, set) in own.chain([(None, &self.shared)]) {
            let available = known_names.available(tenant);
            for rule in set.rules.iter().filter(|rule| rule.source.tenant.as_ref() == tenant) {
                if let Some(tenant) =
                    tenant.filter(|tenant| !known_names.tenants.contains_key(*tenant))
                {
                    let message =
                        format!("there is no tenant {tenant}; add it, or remove this folder");
                    errors.push(PolicyError {
                        file: rule.source.name.clone(),
                        line: None,
                        message,
                    });
                    continue;
                }
                errors.extend(known_names.unknown_names(rule, &available));
                if rule.reads("args") {
                    errors.extend(misused_arguments(rule, &available));
                }
            }
        }
        errors.sort();
        errors.dedup();
        errors
    }
}
