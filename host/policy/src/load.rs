//! Parses policy files into rules, and runs the checks that need no connector.

use std::str::FromStr;
use std::sync::Arc;

use cedar_policy::{ActionConstraint, PolicyId, PolicySet};
use purser_core::Digest;
use purser_core::args::ArgType;
use purser_core::manifest::Risk;
use serde_json::Value;

use crate::rule::{PolicyError, PolicyFile, Rule};
use crate::{context_reads, request, schema};

/// Parses every file. A rule is named by its `@id`, or else by its file and its position there.
pub(crate) fn rules(sources: &[PolicyFile]) -> Result<Vec<Arc<Rule>>, Vec<PolicyError>> {
    let mut rules = Vec::new();
    let mut errors = Vec::new();
    for source in sources.iter().cloned().map(Arc::new) {
        let parsed = match PolicySet::from_str(&source.text) {
            Ok(parsed) => parsed,
            Err(parse_errors) => {
                errors.extend(parse_errors.iter().map(|error| source.diagnose(error)));
                continue;
            }
        };
        if parsed.templates().next().is_some() {
            let message = "templates are not supported: replace ?principal and ?resource";
            errors.push(source.error_at(source.text.find('?'), message.into()));
        }
        for policy in parsed.policies() {
            let text = policy.to_string();
            let json = policy.to_json().ok();
            let offset = source.text.rfind(&text).unwrap_or(0);
            let by_position = || format!("{}#{}", source.name, policy.id());
            let name = policy.annotation("id").map_or_else(by_position, str::to_owned);
            let rule = Rule {
                policy: policy.new_id(PolicyId::new(&name)),
                source: Arc::clone(&source),
                offset,
                actions: policy.action_constraint(),
                conditions: json.as_ref().map_or(Value::Null, |json| json["conditions"].clone()),
                context_reads: context_reads::in_rule(json.as_ref()),
                reads_action: json.is_none_or(|json| any_node(&json["conditions"], &is_action)),
                digest: Digest::of_bytes(text.as_bytes()),
            };
            errors.extend(check_rule(&rule));
            rules.push(Arc::new(rule));
        }
    }
    errors.sort();
    errors.dedup();
    if errors.is_empty() { Ok(rules) } else { Err(errors) }
}

fn check_rule(rule: &Rule) -> Vec<PolicyError> {
    let context = request::context_type(ArgType::Unknown);
    let bad_reads = rule.context_reads.iter().filter_map(|read| read.check(&context).err());
    let mut errors: Vec<_> =
        bad_reads.map(|error| rule.error_at(&error.word, error.message)).collect();
    for risk in Risk::ALL.into_iter().filter(|risk| compares_action_with(rule, *risk)) {
        let group = format!("Action::\"{risk}\"");
        let message = format!("no call is {group} itself; write `action in {group}`");
        errors.push(rule.error_at(&group, message));
    }
    // A rule that reads arguments is type-checked later, once the connectors have loaded.
    if errors.is_empty() && !rule.reads("args") {
        errors = schema::validate(rule, None);
    }
    errors
}

/// Returns true if the rule tests `action` for equality with a risk's group. No action equals its group,
/// so the author meant `in`.
fn compares_action_with(rule: &Rule, risk: Risk) -> bool {
    let is_comparison = |node: &Value| {
        [&node["=="], &node["!="]].into_iter().any(|sides| {
            let entity = &sides["right"]["Value"]["__entity"];
            is_action(&sides["left"]) && entity["type"] == "Action" && entity["id"] == risk.as_str()
        })
    };
    matches!(&rule.actions, ActionConstraint::Eq(action) if *action == request::risk_group(risk))
        || any_node(&rule.conditions, &is_comparison)
}

fn is_action(node: &Value) -> bool {
    node["Var"] == "action"
}

/// Returns true if any part of an expression in Cedar's JSON form passes `test`.
fn any_node(node: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    match node {
        Value::Array(items) => items.iter().any(|item| any_node(item, test)),
        Value::Object(fields) => test(node) || fields.values().any(|field| any_node(field, test)),
        _ => false,
    }
}
