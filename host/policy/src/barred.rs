//! The capabilities that policy denies a user whatever the call, so that none is offered.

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

/// Past this many, all are forgotten and worked out again as needed.
const MAX_KEPT: usize = 1_000;

type Key = (Principal, BTreeSet<RoleName>, Digest);

#[derive(Debug, Default)]
pub(crate) struct Barred(RwLock<HashMap<Key, Arc<[String]>>>);

impl Barred {
    /// Their names, in order.
    pub(crate) fn of(
        &self,
        rules: &[Arc<Rule>],
        caller: &Authority,
        catalog: &Catalog,
    ) -> Arc<[String]> {
        let key = (caller.principal.clone(), caller.roles().clone(), catalog.fingerprint());
        if let Some(kept) = self.0.read().get(&key) {
            return Arc::clone(kept);
        }
        let (names, mut kept) = (Arc::from(work_out(rules, caller, catalog)), self.0.write());
        if kept.len() >= MAX_KEPT {
            kept.clear();
        }
        kept.insert(key, Arc::clone(&names));
        names
    }
}

fn work_out(rules: &[Arc<Rule>], caller: &Authority, catalog: &Catalog) -> Vec<String> {
    let lenient: Vec<_> = rules.iter().filter_map(|rule| Some((rule, at_best(rule)?))).collect();
    // Cedar is asked once for all the capabilities that these rules cannot tell apart.
    let (mut answers, mut names) = (HashMap::new(), Vec::new());
    for capability in catalog.capabilities() {
        let (name, risk) = (capability.name.as_str(), capability.declared.risk);
        let about: Vec<_> =
            (0..lenient.len()).filter(|it| lenient[*it].0.admits(name, risk)).collect();
        let is_told_apart = about.iter().any(|it| lenient[*it].0.reads_action);
        let kind = if is_told_apart { name } else { connector_of(name) };
        let is_barred = answers.entry((kind, about)).or_insert_with_key(|(_, about)| {
            let policies = about.iter().map(|it| lenient[*it].1.clone());
            decide(policies, caller, capability) == Some(Decision::Deny)
        });
        names.extend(is_barred.then(|| name.to_owned()));
    }
    names.sort();
    names
}

/// A rule as it would be for the most favourable call: a forbid that reads the context does not
/// apply, and a permit that does has only its scope.
fn at_best(rule: &Rule) -> Option<Policy> {
    match rule.policy.effect() {
        _ if rule.mentions.is_empty() => Some(rule.policy.clone()),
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
    caller: &Authority,
    capability: &Capability,
) -> Option<Decision> {
    let name = &capability.name;
    let (principal, action) = (request::principal(caller).uid(), request::action(name));
    let input = Request::new(principal, action, request::resource(name)?, Context::empty(), None);
    let entities = request::entities(caller, name, capability.declared.risk)?;
    let policies = PolicySet::from_policies(policies).ok()?;
    Some(Authorizer::new().is_authorized(&input.ok()?, &policies, &entities).decision())
}
