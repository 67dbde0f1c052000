//! Has Cedar's validator check a rule's types, against a schema made from a manifest.

use cedar_policy::{
    ActionConstraint, PolicySet, Schema, ValidationMode, ValidationWarning, Validator,
};
use purser_core::args::ArgType;
use purser_core::catalog::Capability;
use purser_core::manifest::Risk;
use serde_json::{Map, Value, json};

use crate::request;
use crate::rule::{PolicyFault, Rule};

/// Checks a rule against one capability; or, for a rule that reads no argument, against any.
pub(crate) fn validate(rule: &Rule, capability: Option<&Capability>) -> Vec<PolicyFault> {
    // The validator skips what it knows to be unreachable, so each risk that matters needs a pass.
    let passes: Vec<_> = match capability {
        None if rule.reads_action => {
            Risk::ALL.iter().map(|risk| pass(rule, None, &[*risk])).collect()
        }
        _ => vec![pass(rule, capability, &Risk::ALL)],
    };
    let applies = |it: &Pass| it.has_scope && (it.is_possible || capability.is_some());
    if passes.iter().all(|it| it.faults.is_empty() && !applies(it)) {
        let message =
            "this rule can never apply; a user is `in` a Role or a Tenant, and never `==` one";
        return vec![rule.fault("", message.into())];
    }
    passes.into_iter().flat_map(|it| it.faults).collect()
}

#[derive(Default)]
struct Pass {
    faults: Vec<PolicyFault>,
    /// Some call is within the rule's scope.
    has_scope: bool,
    is_possible: bool,
}

/// With no `capability`, every action has all of `risks`.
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
    // Whether the actions that it names exist is checked elsewhere.
    let named = rule.named("Action").into_iter().chain(["any.capability".to_owned()]);
    let mut actions: Map<_, _> = match capability {
        None => named.map(|name| (name, action(ArgType::Unknown, risks))).collect(),
        Some(it) => {
            let own = (it.name.clone(), action(it.arg_types(), &[it.declared.risk]));
            named.map(|name| (name, json!({}))).chain([own]).collect()
        }
    };
    actions.extend(Risk::ALL.map(|risk| (risk.to_string(), json!({}))));
    let types = json!({"User": {"memberOfTypes": ["Role", "Tenant"]}, "Role": {}, "Tenant": {}, "Connector": {}});

    let schema = Schema::from_json_value(json!({"": {"entityTypes": types, "actions": actions}}));
    let set = PolicySet::from_policies([rule.policy.clone()]).map_err(|error| error.to_string());
    let result = match (schema.map_err(|error| error.to_string()), set) {
        (Ok(schema), Ok(set)) => Validator::new(schema).validate(&set, ValidationMode::Strict),
        (Err(why), _) | (_, Err(why)) => {
            return Pass {
                faults: vec![rule.fault("", format!("it cannot be checked: {why}"))],
                ..Pass::default()
            };
        }
    };
    let warns = |is: fn(&ValidationWarning) -> bool| result.validation_warnings().any(is);
    Pass {
        faults: result.validation_errors().map(|error| rule.source.diagnose(error)).collect(),
        has_scope: !warns(|it| matches!(it, ValidationWarning::InvalidActionApplication(_))),
        is_possible: !warns(|it| matches!(it, ValidationWarning::ImpossiblePolicy(_))),
    }
}

/// What has no single type is left out, so a rule can reach it only behind `has`.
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

/// Whether a rule works on a capability's arguments as they are. A rule about several capabilities
/// may test for an argument that this one lacks.
pub(crate) fn fits(rule: &Rule, capability: &Capability) -> bool {
    let context = request::context_type(capability.arg_types());
    let is_sole = match &rule.actions {
        ActionConstraint::In(listed) => {
            listed.iter().all(|it| it.id().unescaped() == capability.name)
        }
        other => matches!(other, ActionConstraint::Eq(_)),
    };
    (!is_sole || rule.mentions.iter().all(|it| it.check(&context).is_ok()))
        && validate(rule, Some(capability)).is_empty()
}
