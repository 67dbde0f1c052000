//! Type-checks a rule with Cedar's validator, against the argument types of a capability (an operation).

use std::fmt::Display;

use cedar_policy::{
    ActionConstraint, PolicySet, Schema, ValidationMode, ValidationWarning, Validator,
};
use purser_core::args::ArgType;
use purser_core::catalog::Capability;
use purser_core::manifest::Risk;
use serde_json::{Map, Value, json};

use crate::request;
use crate::rule::{PolicyError, Rule};

/// Checks a rule against one capability. With `None`, the rule must read no argument, and is
/// checked against any capability.
pub(crate) fn validate(rule: &Rule, capability: Option<&Capability>) -> Vec<PolicyError> {
    // The validator skips what it knows to be unreachable, so each risk that matters needs a pass.
    let passes: Vec<_> = match capability {
        None if rule.reads_action => {
            Risk::ALL.iter().map(|risk| pass(rule, None, &[*risk])).collect()
        }
        _ => vec![pass(rule, capability, &Risk::ALL)],
    };
    let applies = |pass: &Pass| pass.has_scope && (pass.is_possible || capability.is_some());
    if passes.iter().all(|pass| pass.errors.is_empty() && !applies(pass)) {
        let message =
            "this rule can never apply; a user is `in` a Role or a Tenant, and never `==` one";
        return vec![rule.error_at("", message.into())];
    }
    passes.into_iter().flat_map(|pass| pass.errors).collect()
}

/// The result of one call of the validator.
#[derive(Default)]
struct Pass {
    errors: Vec<PolicyError>,
    /// Some call is within the rule's scope.
    has_scope: bool,
    /// The rule's conditions can be true.
    is_possible: bool,
}

/// Runs the validator once. With no `capability`, every action is in the groups of all of `risks`.
fn pass(rule: &Rule, capability: Option<&Capability>, risks: &[Risk]) -> Pass {
    let action = |args, groups: &[Risk]| {
        json!({
            "memberOf": groups.iter().map(|risk| json!({"id": risk})).collect::<Value>(),
            "appliesTo": {
                "principalTypes": ["User"],
                "resourceTypes": ["Connector"],
                "context": cedar_type(&request::context_type(args)),
            },
        })
    };
    // `check.rs` verifies that the actions which the rule names exist.
    let named = rule.named("Action").into_iter().chain(["any.capability".to_owned()]);
    let mut actions: Map<_, _> = match capability {
        None => named.map(|name| (name, action(ArgType::Unknown, risks))).collect(),
        Some(capability) => {
            let own = (
                capability.name.clone(),
                action(capability.arg_types(), &[capability.declared.risk]),
            );
            named.map(|name| (name, json!({}))).chain([own]).collect()
        }
    };
    actions.extend(Risk::ALL.map(|risk| (risk.to_string(), json!({}))));
    let types = json!({"User": {"memberOfTypes": ["Role", "Tenant"]}, "Role": {}, "Tenant": {}, "Connector": {}});

    let unchecked = |cause: &dyn Display| Pass {
        errors: vec![rule.error_at("", format!("this rule cannot be checked: {cause}"))],
        ..Pass::default()
    };
    let schema = Schema::from_json_value(json!({"": {"entityTypes": types, "actions": actions}}));
    let result = match (schema, PolicySet::from_policies([rule.policy.clone()])) {
        (Ok(schema), Ok(set)) => Validator::new(schema).validate(&set, ValidationMode::Strict),
        (Err(cause), _) => return unchecked(&cause),
        (_, Err(cause)) => return unchecked(&cause),
    };
    let warns = |is: fn(&ValidationWarning) -> bool| result.validation_warnings().any(is);
    Pass {
        errors: result.validation_errors().map(|error| rule.source.diagnose(error)).collect(),
        has_scope: !warns(|warning| {
            matches!(warning, ValidationWarning::InvalidActionApplication(_))
        }),
        is_possible: !warns(|warning| matches!(warning, ValidationWarning::ImpossiblePolicy(_))),
    }
}

/// Converts a type to Cedar's schema format. A value with no single type is left out, so a rule can
/// read it only after a `has` test.
fn cedar_type(kind: &ArgType) -> Option<Value> {
    Some(match kind {
        ArgType::Flag => json!({"type": "Boolean"}),
        ArgType::Integer => json!({"type": "Long"}),
        ArgType::Number => json!({"type": "Extension", "name": "decimal"}),
        ArgType::Text(_) => json!({"type": "String"}),
        ArgType::List(item) => json!({"type": "Set", "element": cedar_type(item)?}),
        ArgType::Record { fields, .. } => {
            let attributes = fields.iter().filter_map(|(name, field)| {
                let mut attribute = cedar_type(&field.kind)?;
                attribute["required"] = field.is_present.into();
                Some((name.clone(), attribute))
            });
            json!({"type": "Record", "attributes": attributes.collect::<Map<_, _>>()})
        }
        ArgType::Unknown => return None,
    })
}

/// Returns true if a rule is well typed for a capability's current arguments. A rule about several
/// capabilities may test for an argument that this one lacks.
pub(crate) fn fits(rule: &Rule, capability: &Capability) -> bool {
    let context = request::context_type(capability.arg_types());
    let is_sole = match &rule.actions {
        ActionConstraint::In(listed) => {
            listed.iter().all(|action| action.id().unescaped() == capability.name)
        }
        other => matches!(other, ActionConstraint::Eq(_)),
    };
    (!is_sole || rule.context_reads.iter().all(|read| read.check(&context).is_ok()))
        && validate(rule, Some(capability)).is_empty()
}
