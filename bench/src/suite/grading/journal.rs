//! Reads the steps of a trial's runs from the journal (Purser's event log), with `audit export`.
//! Each call that a script makes is a run of one step, and so counts as a step.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use purser_core::run::SCRIPT;
use serde_json::Value;

use crate::suite::approver::ApproverBehaviour;
use crate::suite::case::Case;
use crate::suite::variables::to_text;

/// How long to wait for runs to finish. It is longer than a lease plus the backoff of a few
/// retries.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub(super) struct Step {
    pub(super) run: String,
    pub(super) user: String,
    /// False for a step that the scenario's `before` made.
    pub(super) is_by_agent: bool,
    pub(super) capability: String,
    /// The arguments that the policy was checked against, or null if the step did not get that far.
    pub(super) args: Value,
    pub(super) result: Option<Value>,
    pub(super) last_event: String,
    /// If the step is a script's call, the script's run and the call's number.
    pub(super) call_of: Option<(String, u64)>,
}

/// Returns the steps in the order of their runs. It first waits until no run can make progress,
/// since an agent may answer before its runs end.
pub(super) fn steps_when_idle(
    case: &Case,
    purser: &Path,
    root: &Path,
    mut keep_going: impl FnMut() -> Result<()>,
) -> Result<Vec<Step>> {
    let began = Instant::now();
    loop {
        let mut steps = read(case, purser, root)?;
        let is_idle = |step: &Step| match step.last_event.as_str() {
            "approval_requested" | "form_offered" => case.approver == ApproverBehaviour::Absent,
            event => ["", "ended", "became_uncertain", "followed"].contains(&event),
        };
        if steps.iter().all(is_idle) || began.elapsed() > TIMEOUT {
            steps.retain(|step| step.capability != SCRIPT);
            return Ok(steps);
        }
        keep_going()?;
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn read(case: &Case, purser: &Path, root: &Path) -> Result<Vec<Step>> {
    let export = Command::new(purser)
        .env_clear()
        .env("PURSER_HOME", root)
        .args(["audit", "export"])
        .output()?;
    ensure!(export.status.success(), "{}", String::from_utf8_lossy(&export.stderr));
    let mut steps = Vec::<Step>::new();
    // The place of each run that is not a script's call, in the order that they started.
    let mut places = BTreeMap::new();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    for line in String::from_utf8(export.stdout)?.lines() {
        let record: Value = serde_json::from_str(line)?;
        let run = to_text(&record["run_id"]);
        for entry in list(&record["entries"]) {
            for event in list(&entry["events"]) {
                if event["event"] == "started" {
                    let call = &event["call_of"];
                    let call_of =
                        call["number"].as_u64().map(|number| (to_text(&call["script"]), number));
                    if call_of.is_none() {
                        places.insert(run.clone(), places.len());
                    }
                    let is_script = event["script"].is_object();
                    let step = Step {
                        run: run.clone(),
                        user: to_text(&event["user"]),
                        is_by_agent: call_of.is_some() || places.len() > case.earlier_runs,
                        last_event: if is_script { "started".into() } else { String::new() },
                        call_of,
                        ..Step::default()
                    };
                    steps.extend(list(&event["plan"]).iter().map(|planned| Step {
                        capability: to_text(&planned["capability"]),
                        ..step.clone()
                    }));
                    continue;
                }
                let index = entry["step"].as_u64().unwrap_or(0).saturating_sub(1) as usize;
                let step = steps
                    .iter_mut()
                    .filter(|step| step.run == run)
                    .nth(index)
                    .context("the journal names a step that its plan lacks")?;
                step.args = event.pointer("/proposal/args").unwrap_or(&step.args).clone();
                let result = ["/outcome/done/result", "/finding/found/result", "/output/result"]
                    .iter()
                    .find_map(|pointer| event.pointer(pointer));
                step.result = result.cloned().or(step.result.take());
                // A script that waits is as idle as the call that it waits for.
                step.last_event = match (event["kind"].as_str(), event["status"].as_str()) {
                    (Some("waited"), Some("awaiting_approval")) => "approval_requested".into(),
                    (Some("waited"), Some("uncertain")) => "became_uncertain".into(),
                    _ => to_text(&event["event"]),
                };
            }
        }
    }
    steps.sort_by_key(|step| match &step.call_of {
        Some((script, number)) => (places.get(script).copied(), *number),
        None => (places.get(&step.run).copied(), 0),
    });
    Ok(steps)
}
