//! Lists how the capabilities (operations) imported from an MCP server or OpenAPI document differ from the last
//! import. Agents act on their descriptions, which could carry a prompt injection, so every changed word is shown.
//! A summary of many changes names every capability that has changed.

use std::collections::BTreeSet;

use purser_connectors::{Description, Pin};
use purser_core::catalog::{Capability, CapabilitySet};
use serde_json::{Value, json};

use crate::import_summary::{classes, every_name, examples};
use crate::summary::classification;

pub(super) fn diff_lines(before: &CapabilitySet, after: &CapabilitySet) -> Vec<String> {
    let gone = before.capabilities().filter(|old| after.get(&old.declared.name).is_none());
    let mut lines: Vec<_> = gone.map(|old| format!("removed  {}", old.name)).collect();
    let mut unchanged = 0;
    for new in after.capabilities() {
        let (verb, details) = match before.get(&new.declared.name) {
            Some(old) => ("changed", capability_changes(old, new)),
            None => {
                let texts = [&new.declared.summary, &new.declared.description];
                let texts = texts
                    .into_iter()
                    .filter(|text| !text.is_empty())
                    .map(|text| format!("{text:?}"));
                let heading = [classification(new), new.call_signature()];
                ("added  ", heading.into_iter().chain(texts).collect())
            }
        };
        if details.is_empty() {
            unchanged += 1;
            continue;
        }
        lines.push(format!("{verb}  {}", new.name));
        lines.extend(details.iter().map(|detail| format!("    {detail}")));
    }
    lines.push(format!("{unchanged} unchanged"));
    lines
}

/// Summarises the changes. A change of classification is still shown in full.
pub(super) fn diff_summary(
    description: &Description,
    before: &CapabilitySet,
    after: &CapabilitySet,
) -> Vec<String> {
    let gone = before.capabilities().filter(|old| after.get(&old.declared.name).is_none());
    let removed = Vec::from_iter(gone.map(|old| old.declared.name.as_str()));
    let mut added = Vec::new();
    let mut changed = Vec::new();
    let mut reclassified = Vec::new();
    for new in after.capabilities() {
        let Some(old) = before.get(&new.declared.name) else {
            added.push(new);
            continue;
        };
        if !capability_changes(old, new).is_empty() {
            changed.push(new.declared.name.as_str());
        }
        reclassified
            .extend(reclassification(old, new).map(|change| format!("{}: {change}", new.name)));
    }
    let unchanged = after.capabilities().len() - added.len() - changed.len();
    let mut lines = vec![format!(
        "{} added, {} changed, {} removed, {unchanged} unchanged",
        added.len(),
        changed.len(),
        removed.len()
    )];
    lines.extend((!removed.is_empty()).then(|| format!("Removed: {}", examples(&removed))));
    lines.extend(every_name("Changed, perhaps in the texts that agents act on", &changed));
    lines.extend(reclassified);
    lines.extend((!added.is_empty()).then(|| "Added:".to_owned()));
    lines.extend(classes(description, &added).iter().map(|line| format!("  {line}")));
    lines
}

fn reclassification(old: &Capability, new: &Capability) -> Option<String> {
    // A `Pin` is the classification that a grant records: the risk, scopes and rules for duplicates.
    (Pin::of(&old.declared) != Pin::of(&new.declared)).then(|| {
        format!(
            "risk, scopes and duplicate rules: ({}) -> ({})",
            classification(old),
            classification(new)
        )
    })
}

fn capability_changes(old: &Capability, new: &Capability) -> Vec<String> {
    let parts = |capability: &Capability| {
        let declared = &capability.declared;
        // The binding is the importer's own data, which maps the capability to the upstream's operation.
        let binding = declared.binding.as_deref().unwrap_or("null");
        json!({
            "summary": declared.summary,
            "description": declared.description,
            "keywords": declared.keywords,
            "arguments": declared.args_schema,
            "result": declared.result_schema,
            "binding": serde_json::from_str(binding).unwrap_or_else(|_| json!(binding)),
        })
    };
    let mut differences = Vec::from_iter(reclassification(old, new));
    compare("", Some(&parts(old)), Some(&parts(new)), &mut differences);
    differences
}

/// Adds a line for each difference between two values, at the deepest path at which they differ.
fn compare(path: &str, old: Option<&Value>, new: Option<&Value>, differences: &mut Vec<String>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let below = if path.is_empty() { key.clone() } else { format!("{path}/{key}") };
                compare(&below, old.get(key), new.get(key), differences);
            }
        }
        _ => {
            let [old, new] =
                [old, new].map(|value| value.map_or("nothing".into(), Value::to_string));
            differences.push(format!("{path}: {old} -> {new}"));
        }
    }
}
