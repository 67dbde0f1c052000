//! Finds the capabilities (connectors' operations) with which a tainted user, one who has read untrusted
//! content, can never reach a new destination without an approval, and those that need an approval
//! for every call.
//!
//! Whatever else a rule reads, such as an argument, is assumed to favour the call, unless a function says otherwise.

use cedar_policy::{Context, Effect, Policy};
use purser_core::authority::Authority;
use purser_core::catalog::Catalog;
use serde_json::{Value, json};

use crate::rule::Rule;
use crate::{RuleSet, always_denied, context_reads};

/// The paths of the parts of the context that are the same for every call in question.
type Fixed = &'static [&'static [&'static str]];

/// What is assumed of the parts of the context that are not fixed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    Best,
    Worst,
}

impl RuleSet {
    /// Returns the sorted names of the capabilities that the rules never allow without an approval, if the
    /// caller is tainted and a destination is new.
    pub fn guarded(&self, caller: &Authority, catalog: &Catalog) -> Vec<String> {
        self.denied_if_tainted(false, caller, catalog)
    }

    /// Returns the sorted names of the capabilities that the rules never allow a tainted caller without an
    /// approval, even for a call that seems to have no new destination.
    pub fn guarded_if_internal(&self, caller: &Authority, catalog: &Catalog) -> Vec<String> {
        self.denied_if_tainted(true, caller, catalog)
    }

    fn denied_if_tainted(
        &self,
        all_known: bool,
        caller: &Authority,
        catalog: &Catalog,
    ) -> Vec<String> {
        let context = json!({
            "history": {"tainted": true},
            "destinations": {"all_known": all_known},
            "approval": {"count": 0, "roles": [], "channels": []},
        });
        let fixed: Fixed = &[&["history", "tainted"], &["destinations"], &["approval"]];
        self.denied_in(context, fixed, Case::Best, caller, catalog)
    }

    /// Returns the sorted names of the capabilities that the rules never allow without an approval.
    pub fn never_unapproved(&self, caller: &Authority, catalog: &Catalog) -> Vec<String> {
        let context = json!({"approval": {"count": 0, "roles": [], "channels": []}});
        self.denied_in(context, &[&["approval"]], Case::Best, caller, catalog)
    }

    /// Returns the sorted names of the capabilities for which the rules may refuse an unapproved call that has
    /// no new destination. Whatever else a rule reads is assumed to count against the call.
    pub fn held_at_known_destinations(&self, caller: &Authority, catalog: &Catalog) -> Vec<String> {
        let context = json!({
            "destinations": {"all_known": true},
            "approval": {"count": 0, "roles": [], "channels": []},
        });
        let fixed: Fixed = &[&["destinations", "all_known"], &["approval"]];
        self.denied_in(context, fixed, Case::Worst, caller, catalog)
    }

    fn denied_in(
        &self,
        context: Value,
        fixed: Fixed,
        case: Case,
        caller: &Authority,
        catalog: &Catalog,
    ) -> Vec<String> {
        let assumed = self.rules.iter().map(|rule| Some((rule, in_case(rule, fixed, case)?)));
        match (assumed.collect::<Option<Vec<_>>>(), Context::from_json_value(context, None)) {
            (Some(assumed), Ok(context)) => {
                always_denied::denied_by(&assumed, &context, caller, catalog)
            }
            // Rules that cannot be analysed are not known to guard anything.
            _ => Vec::new(),
        }
    }
}

/// The rule as it would be for the most favourable call, or for the least.
fn in_case(rule: &Rule, fixed: Fixed, case: Case) -> Option<Policy> {
    let is_permit = rule.policy.effect() == Effect::Permit;
    let mut json = rule.policy.to_json().ok()?;
    for clause in json["conditions"].as_array_mut()? {
        let favourable = (clause["kind"] == "when") == is_permit;
        assume(&mut clause["body"], favourable == (case == Case::Best), fixed);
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
