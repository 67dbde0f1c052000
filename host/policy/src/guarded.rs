//! Finds the capabilities (connectors' operations) with which a tainted user, one who has read untrusted
//! content, can never reach a new destination without an approval, and those that need an approval
//! for every call.
//!
//! Whatever else a rule reads, such as an argument, is assumed to favour the call.

use cedar_policy::{Context, Effect, Policy};
use purser_core::authority::Authority;
use purser_core::catalog::Catalog;
use serde_json::{Value, json};

use crate::rule::Rule;
use crate::{RuleSet, always_denied, context_reads};

/// The paths of the parts of the context that are the same for every call in question.
type Fixed = &'static [&'static [&'static str]];

impl RuleSet {
    /// Returns the sorted names of the capabilities that the rules never allow without an approval, if the
    /// caller is tainted and a destination is new.
    pub fn guarded(&self, caller: &Authority, catalog: &Catalog) -> Vec<String> {
        let context = json!({
            "history": {"tainted": true},
            "destinations": {"all_known": false},
            "approval": {"count": 0, "roles": [], "channels": []},
        });
        let fixed: Fixed = &[&["history", "tainted"], &["destinations"], &["approval"]];
        self.denied_in(context, fixed, caller, catalog)
    }

    /// Returns the sorted names of the capabilities that the rules never allow without an approval.
    pub fn never_unapproved(&self, caller: &Authority, catalog: &Catalog) -> Vec<String> {
        let context = json!({"approval": {"count": 0, "roles": [], "channels": []}});
        self.denied_in(context, &[&["approval"]], caller, catalog)
    }

    fn denied_in(
        &self,
        context: Value,
        fixed: Fixed,
        caller: &Authority,
        catalog: &Catalog,
    ) -> Vec<String> {
        let lenient = self.rules.iter().map(|rule| Some((rule, most_permissive(rule, fixed)?)));
        match (lenient.collect::<Option<Vec<_>>>(), Context::from_json_value(context, None)) {
            (Some(lenient), Ok(context)) => {
                always_denied::denied_by(&lenient, &context, caller, catalog)
            }
            // Rules that cannot be analysed are not known to guard anything.
            _ => Vec::new(),
        }
    }
}

/// The rule as it would be for the most favourable call.
fn most_permissive(rule: &Rule, fixed: Fixed) -> Option<Policy> {
    let is_permit = rule.policy.effect() == Effect::Permit;
    let mut json = rule.policy.to_json().ok()?;
    for clause in json["conditions"].as_array_mut()? {
        let favourable = (clause["kind"] == "when") == is_permit;
        assume(&mut clause["body"], favourable, fixed);
    }
    Policy::from_json(Some(rule.policy.id().clone()), json).ok()
}

fn is_fixed(node: &Value, fixed: Fixed) -> bool {
    context_reads::in_expression(node).iter().all(|read| {
        fixed.iter().any(|path| read.path.get(..path.len()).is_some_and(|start| start == *path))
    })
}

/// Replaces each part of a boolean expression that is not fixed, so that the expression has the value
/// `wanted` if any call could give it that value.
fn assume(node: &mut Value, wanted: bool, fixed: Fixed) {
    if is_fixed(node, fixed) {
        return;
    }
    let operator = node.as_object().and_then(|fields| fields.keys().next()).cloned();
    match operator.as_deref() {
        Some("!") => assume(&mut node["!"]["arg"], !wanted, fixed),
        Some(operator @ ("&&" | "||")) => {
            assume(&mut node[operator]["left"], wanted, fixed);
            assume(&mut node[operator]["right"], wanted, fixed);
        }
        Some(operator @ "if-then-else") if is_fixed(&node[operator]["if"], fixed) => {
            assume(&mut node[operator]["then"], wanted, fixed);
            assume(&mut node[operator]["else"], wanted, fixed);
        }
        _ => *node = json!({"Value": wanted}),
    }
}
