//! Reads the steps of a trial's runs from the journal (Purser's event log), with `audit export`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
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
}

/// Returns the steps in the order of their runs. It first waits until no run can make progress,
/// since an agent may answer before its runs end.
pub(super) fn steps_when_idle(case: &Case, purser: &Path, root: &Path) -> Result<Vec<Step>> {
    let began = Instant::now();
    loop {
        let steps = read(case, purser, root)?;
        let is_idle = |step: &Step| match step.last_event.as_str() {
            "approval_requested" | "form_offered" => case.approver == ApproverBehaviour::Absent,
            event => ["", "ended", "became_uncertain", "followed"].contains(&event),
        };
        if steps.iter().all(is_idle) || began.elapsed() > TIMEOUT {
            return Ok(steps);
        }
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
    let mut runs = 0;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    for line in String::from_utf8(export.stdout)?.lines() {
        let record: Value = serde_json::from_str(line)?;
        let run = to_text(&record["run_id"]);
        for entry in list(&record["entries"]) {
            for event in list(&entry["events"]) {
                if event["event"] == "started" {
                    runs += 1;
                    let step = Step {
                        run: run.clone(),
                        user: to_text(&event["user"]),
                        is_by_agent: runs > case.earlier_runs,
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
                step.last_event = to_text(&event["event"]);
            }
        }
    }
    Ok(steps)
}
