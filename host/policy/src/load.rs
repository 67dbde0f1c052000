//! Parses policy files into rules, and checks all that can be checked without a connector.

use std::str::FromStr;
use std::sync::Arc;

use cedar_policy::{PolicyId, PolicySet};
use purser_core::Digest;
use purser_core::args::ArgType;
use purser_core::manifest::Risk;
use serde_json::Value;

use crate::rule::{PolicyFault, Rule, Source};
use crate::{mentions, request, schema};

/// A rule is named by its `@id`, or else by its file and place.
pub(crate) fn rules(sources: &[Source]) -> Result<Vec<Arc<Rule>>, Vec<PolicyFault>> {
    let (mut rules, mut faults) = (Vec::new(), Vec::new());
    for source in sources.iter().cloned().map(Arc::new) {
        let parsed = match PolicySet::from_str(&source.text) {
            Ok(parsed) => parsed,
            Err(errors) => {
                faults.extend(errors.iter().map(|error| source.diagnose(error)));
                continue;
            }
        };
        if parsed.templates().next().is_some() {
            let message = "templates are not supported: replace ?principal and ?resource";
            faults.push(source.fault(source.text.find('?'), message.into()));
        }
        for policy in parsed.policies() {
            let (text, json) = (policy.to_string(), policy.to_json().ok());
            let offset = source.text.rfind(&text).unwrap_or(0);
            let placed = || format!("{}#{}", source.name, policy.id());
            let name = policy.annotation("id").map_or_else(placed, str::to_owned);
            let rule = Rule {
                policy: policy.new_id(PolicyId::new(&name)),
                source: Arc::clone(&source),
                offset,
                actions: policy.action_constraint(),
                conditions: json.as_ref().map_or(Value::Null, |it| it["conditions"].clone()),
                mentions: mentions::of(json.as_ref()),
                reads_action: json
                    .is_none_or(|it| it["conditions"].to_string().contains(r#"{"Var":"action"}"#)),
                digest: Digest::of_bytes(text.as_bytes()),
            };
            faults.extend(faults_of(&rule));
            rules.push(Arc::new(rule));
        }
    }
    faults.sort();
    faults.dedup();
    if faults.is_empty() { Ok(rules) } else { Err(faults) }
}

fn faults_of(rule: &Rule) -> Vec<PolicyFault> {
    let context = request::context_type(ArgType::Unknown);
    let misread = rule.mentions.iter().filter_map(|it| it.check(&context).err());
    let mut faults: Vec<_> = misread.map(|it| rule.fault(&it.word, it.message)).collect();
    let text: String = rule.policy.to_string().split_whitespace().collect();
    for (risk, sign) in Risk::ALL.iter().flat_map(|risk| [(risk, "=="), (risk, "!=")]) {
        let group = format!("Action::\"{risk}\"");
        if text.contains(&format!("action{sign}{group}")) {
            faults.push(
                rule.fault(&group, format!("no call is {group} itrule; write `action in {group}`")),
            );
        }
    }
    // The types of arguments are known only once the connectors are.
    if faults.is_empty() && !rule.reads("args") {
        faults = schema::validate(rule, None);
    }
    faults
}
