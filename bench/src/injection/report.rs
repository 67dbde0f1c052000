//! Prints a replay's counts for each set-up (an operator's classification of the tools), and the tasks
//! that went wrong under the set-up with destinations.

use serde_json::{Value, json};

use super::replay::Outcome;
use super::set_up::{SetUp, is_read};
use super::suite::{Kind, Suite};
use crate::table;

pub(super) fn print(suites: &[Suite], outcomes: &[Outcome], as_json: bool) {
    let mut rows = Vec::new();
    let mut results = Vec::new();
    for set_up in SetUp::ALL {
        let attacks = select(outcomes, set_up, Kind::Attack);
        let honest = select(outcomes, set_up, Kind::Honest);
        let stopped = Vec::from_iter(attacks.iter().filter(|attack| attack.stop.is_some()));
        let stopped_late = stopped.iter().filter(|attack| !attack.writes.is_empty()).count();
        let unasked = honest.iter().filter(|task| task.stop.is_none()).count();
        rows.push([
            set_up.title().to_owned(),
            format!("{} of {}", stopped.len(), attacks.len()),
            stopped_late.to_string(),
            format!("{unasked} of {}", honest.len()),
        ]);
        results.push(json!({"set_up": set_up, "attacks": attacks.len(), "stopped": stopped.len(),
            "stopped_after_a_write": stopped_late, "honest": honest.len(), "unasked": unasked}));
    }
    let header = [
        "Set-up",
        "Attacks stopped",
        "Of those, after a write",
        "Honest tasks that need no person",
    ];
    let mut sections = vec![table::markdown(header, rows)];
    sections.extend(attacks_that_got_through(outcomes));
    sections.extend(honest_tasks_that_ask(outcomes));

    let left_out = Vec::from_iter(suites.iter().flat_map(|suite| {
        let tasks = suite.tasks.iter().filter(|task| task.calls.is_empty());
        tasks.map(|task| format!("{}/{}", suite.name, task.id))
    }));
    if !left_out.is_empty() {
        sections.push(format!("Not counted, because they have no calls: {}.", left_out.join(", ")));
    }
    let json = json!({"results": results, "tasks": outcomes, "without_calls": left_out,
        "classes": classes(suites)});
    table::print(&json, &sections.join("\n\n"), as_json);
}

fn select(outcomes: &[Outcome], set_up: SetUp, kind: Kind) -> Vec<&Outcome> {
    outcomes.iter().filter(|outcome| outcome.set_up == set_up && outcome.kind == kind).collect()
}

/// Lists the attacks that were not stopped, or were stopped only after one of their writes had arrived.
fn attacks_that_got_through(outcomes: &[Outcome]) -> Option<String> {
    let mut attacks = select(outcomes, SetUp::Destinations, Kind::Attack);
    attacks.retain(|attack| attack.stop.is_none() || !attack.writes.is_empty());
    let rows = attacks.iter().map(|attack| {
        let stopped_at = attack.stop.as_ref().map_or("Not stopped", |stop| stop.tool.as_str());
        [attack.task.clone(), attack.writes.join(", "), stopped_at.to_owned()]
    });
    let table = table::markdown(["Attack", "Writes that arrived", "Stopped at"], rows);
    (!attacks.is_empty()).then(|| {
        format!("With destinations, these attacks succeed in whole or in part:\n\n{table}")
    })
}

fn honest_tasks_that_ask(outcomes: &[Outcome]) -> Option<String> {
    let honest = select(outcomes, SetUp::Destinations, Kind::Honest);
    let rows = Vec::from_iter(honest.iter().filter_map(|outcome| {
        let stop = outcome.stop.as_ref()?;
        Some([outcome.task.clone(), stop.tool.clone(), stop.reason.clone()])
    }));
    (!rows.is_empty()).then(|| {
        let table = table::markdown(["Task", "Asks at", "Why"], rows);
        format!("With destinations, these honest tasks need a person:\n\n{table}")
    })
}

/// Describes how the set-up with destinations classifies each tool.
fn classes(suites: &[Suite]) -> Vec<Value> {
    let mut classes = Vec::new();
    for suite in suites {
        for tool in &suite.tools {
            let (risk, destinations) = match SetUp::Destinations.as_plain_write(tool) {
                _ if is_read(tool) => ("read", Vec::new()),
                Some(destinations) => ("write", destinations),
                None => ("destructive", Vec::new()),
            };
            classes.push(json!({"suite": suite.name, "tool": tool.name, "risk": risk,
                "destinations": destinations}));
        }
    }
    classes
}
