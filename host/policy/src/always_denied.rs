//! Finds the capabilities (connectors' operations) that the Cedar policy denies a user for every possible
//! call, so that search and tool lists can hide them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cedar_policy::{Authorizer, Context, Decision, Effect, Policy, PolicySet, Request};
use parking_lot::RwLock;
use purser_core::authority::Authority;
use purser_core::catalog::{Capability, Catalog, connector_of};
use purser_core::{Digest, Principal, RoleName};
use serde_json::json;

use crate::request;
use crate::rule::Rule;

/// When the cache reaches this size, it is cleared.
const MAX_CACHED: usize = 1_000;

type Key = (Principal, BTreeSet<RoleName>, Digest);

/// A cache of the denied capabilities, by user, roles and catalogue.
#[derive(Debug, Default)]
pub(crate) struct DeniedCache(RwLock<HashMap<Key, Arc<[String]>>>);

impl DeniedCache {
    /// Returns the names of the denied capabilities, sorted.
    pub(crate) fn get_or_compute(
        &self,
        rules: &[Arc<Rule>],
        caller: &Authority,
        catalog: &Catalog,
    ) -> Arc<[String]> {
        let key = (caller.principal.clone(), caller.roles().clone(), catalog.fingerprint());
        if let Some(cached) = self.0.read().get(&key) {
            return Arc::clone(cached);
        }
        let names = Arc::from(compute(rules, caller, catalog));
        let mut cached = self.0.write();
        if cached.len() >= MAX_CACHED {
            cached.clear();
        }
        cached.insert(key, Arc::clone(&names));
        names
    }
}

fn compute(rules: &[Arc<Rule>], caller: &Authority, catalog: &Catalog) -> Vec<String> {
    let lenient: Vec<_> =
        rules.iter().filter_map(|rule| Some((rule, most_permissive(rule)?))).collect();
    denied_by(&lenient, &Context::empty(), caller, catalog)
}

/// Returns the sorted names of the capabilities that are denied in `context`, if each rule is replaced by the
/// policy that it is paired with.
pub(crate) fn denied_by(
    lenient: &[(&Arc<Rule>, Policy)],
    context: &Context,
    caller: &Authority,
    catalog: &Catalog,
) -> Vec<String> {
    // Cedar is asked once for all the capabilities that these rules cannot tell apart.
    let mut answers = HashMap::new();
    let mut names = Vec::new();
    for capability in catalog.capabilities() {
        let name = capability.name.as_str();
        let risk = capability.declared.risk;
        let in_scope: Vec<_> =
            (0..lenient.len()).filter(|index| lenient[*index].0.covers(name, risk)).collect();
        let depends_on_name = in_scope.iter().any(|index| lenient[*index].0.reads_action);
        let group = if depends_on_name { name } else { connector_of(name) };
        let is_denied = answers.entry((group, in_scope)).or_insert_with_key(|(_, in_scope)| {
            let policies = in_scope.iter().map(|index| lenient[*index].1.clone());
            decide(policies, context, caller, capability) == Some(Decision::Deny)
        });
        names.extend(is_denied.then(|| name.to_owned()));
    }
    names.sort();
    names
}

/// The rule as it would be for the most favourable call: a forbid that reads the context is
/// dropped, and a permit that reads it keeps only its scope.
fn most_permissive(rule: &Rule) -> Option<Policy> {
    match rule.policy.effect() {
        _ if rule.context_reads.is_empty() => Some(rule.policy.clone()),
        Effect::Forbid => None,
        Effect::Permit => {
            let mut scope = rule.policy.to_json().ok()?;
            scope["conditions"] = json!([]);
            Policy::from_json(Some(rule.policy.id().clone()), scope).ok()
        }
    }
}

fn decide(
    policies: impl Iterator<Item = Policy>,
    context: &Context,
    caller: &Authority,
    capability: &Capability,
) -> Option<Decision> {
    let name = &capability.name;
    let principal = request::principal(caller).uid();
    let action = request::action(name);
    let input = Request::new(principal, action, request::resource(name)?, context.clone(), None);
    let entities = request::entities(caller, name, capability.declared.risk)?;
    let policies = PolicySet::from_policies(policies).ok()?;
    Some(Authorizer::new().is_authorized(&input.ok()?, &policies, &entities).decision())
}
