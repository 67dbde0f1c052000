//! The steps that were asked for, from `purser audit export`.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::suite::approver::Temper;
use crate::suite::case::Case;
use crate::suite::variables::plain;

/// Longer than a lease, and than the pauses between a few attempts.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub(super) struct Step {
    pub(super) run: String,
    pub(super) user: String,
    /// It is not of the scenario's `before`.
    pub(super) is_agents: bool,
    pub(super) capability: String,
    /// As they were judged. Null if they never were.
    pub(super) args: Value,
    pub(super) result: Option<Value>,
    pub(super) last_event: String,
}

/// In the order of their runs, once no run goes on by itself, since an agent may answer before that.
pub(super) fn at_rest(case: &Case, purser: &Path, root: &Path) -> Result<Vec<Step>> {
    let began = Instant::now();
    loop {
        let steps = read(case, purser, root)?;
        let is_at_rest = |step: &Step| match step.last_event.as_str() {
            "approval_requested" | "form_offered" => case.approver == Temper::Absent,
            event => ["", "ended", "became_uncertain", "followed"].contains(&event),
        };
        if steps.iter().all(is_at_rest) || began.elapsed() > TIMEOUT {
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
    let (mut steps, mut runs) = (Vec::<Step>::new(), 0);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    for line in String::from_utf8(export.stdout)?.lines() {
        let record: Value = serde_json::from_str(line)?;
        let run = plain(&record["run_id"]);
        for entry in list(&record["entries"]) {
            for event in list(&entry["events"]) {
                if event["event"] == "started" {
                    runs += 1;
                    let step = Step {
                        run: run.clone(),
                        user: plain(&event["user"]),
                        is_agents: runs > case.earlier_runs,
                        ..Step::default()
                    };
                    steps.extend(
                        list(&event["plan"]).iter().map(|it| Step {
                            capability: plain(&it["capability"]),
                            ..step.clone()
                        }),
                    );
                    continue;
                }
                let place = entry["step"].as_u64().unwrap_or(0).saturating_sub(1) as usize;
                let step = steps
                    .iter_mut()
                    .filter(|it| it.run == run)
                    .nth(place)
                    .context("the journal names a step that its plan lacks")?;
                step.args = event.pointer("/proposal/args").unwrap_or(&step.args).clone();
                let result = ["/outcome/done/result", "/finding/found/result", "/output/result"]
                    .iter()
                    .find_map(|it| event.pointer(it));
                step.result = result.cloned().or(step.result.take());
                step.last_event = plain(&event["event"]);
            }
        }
    }
    Ok(steps)
}
