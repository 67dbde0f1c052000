//! Reads Purser's reply to a script (a JavaScript program that makes many calls) as a list of steps, which is
//! the form in which the agent's reports and checks take every run.

use serde_json::{Value, json};

/// The step that stands for the script itself, and has what it returned. Its calls are the steps from 1.
pub(crate) const SCRIPT_STEP: u64 = 0;

/// Returns a step for the script, and one for each group of its writes. Any other reply gives none.
pub(crate) fn steps_of(reply: &Value) -> Vec<Value> {
    if !reply["calls"].is_object() {
        return Vec::new();
    }
    let mut script = json!({"step": SCRIPT_STEP, "capability": "script", "status": reply["status"],
                            "error": reply["error"]});
    if let Some(result) = reply.get("result") {
        script["result"] = result.clone();
    }
    let groups = reply["writes"].as_array().into_iter().flatten();
    let (made, not_made): (Vec<Value>, Vec<Value>) =
        groups.map(step_of_writes).partition(|step| step.get("result").is_some());
    // A step counts as made good if a later one has a result, so the writes that were not made come last.
    made.into_iter().chain([script]).chain(not_made).collect()
}

/// The step has the number of the group's first write, if the reply gives that.
fn step_of_writes(group: &Value) -> Value {
    let mut step = json!({"step": group["steps"][0]["step"], "capability": group["capability"],
                          "status": group["status"], "count": group["count"],
                          "error": {"code": group["code"]}});
    if matches!(group["status"].as_str(), Some("done" | "duplicate")) {
        step["result"] = json!({"count": group["count"], "total": group["total"]});
    }
    step
}

/// Whether an entry of a reply's `steps` only lists a script's call. The script may have dealt with its failure.
pub(crate) fn is_listed_call(step: &Value) -> bool {
    step.get("line").is_some() || step.get("args").is_some()
}
