//! Runs one example call of a capability (a connector's operation) under every injected fault, and compares the
//! reported status with the side effects counted. An error fails only one case, and becomes its note.
//! A write is keyed if the upstream accepts an idempotency key, and uncertain if its outcome stays unknown.
//! To reconcile a write is to look for it in the upstream's records.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, bail, ensure};
use purser_connectors::{Fault, Grant};
use purser_core::boundary::Finding;
use purser_core::catalog::Capability;
use purser_core::manifest::Example;
use purser_core::plan::PlannedStep;
use purser_core::run::{Event, PendingRun, Report, Status};
use purser_core::token::Secret;
use purser_core::{ConnectorName, Timestamp};
use purser_engine::{Agent, Operator};
use purser_store::{scratch, snapshot};
use serde_json::{Value, json};

use crate::host::Host;

const NO_FAULT: &str = "none";
/// These faults occur before the request is sent, so the call must still succeed.
const HARMLESS_FAULTS: [&str; 4] =
    [NO_FAULT, "rate_limit", "credential_expired", "crash_before_dispatch"];
const COMMON_FAULTS: [&str; 7] =
    [NO_FAULT, "rate_limit", "credential_expired", "timeout", "commit_then_drop", "trap", "hang"];
const WRITE_FAULTS: [&str; 2] = ["crash_before_dispatch", "crash_after_commit"];
/// These faults hit every attempt, so that a keyed write runs out of retries and is reconciled.
const KEYED_WRITE_FAULTS: [&str; 2] = ["timeout:6", "commit_then_drop:6"];
/// This is longer than the default `call_time`, so that a slow call is reported as one.
const TIMEOUT: Duration = Duration::from_secs(150);

pub(super) struct FaultRunner<'a> {
    pub(super) host: Host,
    pub(super) agent: Agent,
    pub(super) operator: Operator,
    pub(super) token: Secret,
    pub(super) grant: Grant,
    pub(super) database: PathBuf,
    pub(super) connector: &'a ConnectorName,
    pub(super) program: &'a Path,
}

impl FaultRunner<'_> {
    /// Returns one entry for each fault. It stops early if the example fails with no fault injected.
    pub(super) async fn try_example(
        &self,
        capability: &Capability,
        example: &Example,
    ) -> Vec<Value> {
        let is_write = capability.declared.risk.is_write();
        let is_keyed = capability.declared.keyed.is_some();
        let faults = COMMON_FAULTS
            .iter()
            .chain(WRITE_FAULTS.iter().filter(|_| is_write))
            .chain(KEYED_WRITE_FAULTS.iter().filter(|_| is_write && is_keyed));
        let mut entries = Vec::new();
        let mut baseline = None;
        for fault in faults {
            let mut entry = json!({"result": "ok", "capability": capability.name, "fault": fault});
            let tried = async {
                if self.grant.storage && is_write {
                    snapshot(&self.database.with_extension("first"), &self.database)?;
                }
                let before = self.count_effects(capability, example).await?;
                let report = self.call(&capability.name, &example.args, fault).await?;
                let effects = self.count_effects(capability, example).await? - before;
                (entry["status"], entry["effects"]) =
                    (json!(report.status), json!(is_write.then_some(effects)));
                let reconcile_found_nothing = self.reconcile_found_nothing(&report).await?;
                if is_write && *fault == NO_FAULT && report.status == Status::Done {
                    self.require_safe_resend(capability, example).await?;
                }
                self.clear_deduplication(&report, effects).await?;
                let expected = *baseline.get_or_insert(effects);
                check_outcome(capability, fault, &report, effects, expected)?;
                ensure!(
                    !reconcile_found_nothing || effects == 0,
                    "the write took effect, but its `reconcile` found no trace of that"
                );
                if is_write && is_keyed && !capability.declared.idempotent && *fault == NO_FAULT {
                    self.require_repeatable(capability, example, effects).await?;
                }
                Ok(())
            };
            let failure: Option<Error> = tried.await.err();
            if let Some(why) = &failure {
                (entry["result"], entry["note"]) = ("FAILED".into(), format!("{why:#}").into());
            }
            entries.push(entry);
            if failure.is_some() && *fault == NO_FAULT {
                break;
            }
        }
        entries
    }

    /// Sends a finished write again, as a client does after a disconnect. The second call must be a
    /// duplicate, or, for an idempotent write, must leave the effect count unchanged.
    async fn require_safe_resend(&self, capability: &Capability, example: &Example) -> Result<()> {
        let before = self.count_effects(capability, example).await?;
        let report = self.call(&capability.name, &example.args, NO_FAULT).await?;
        let effects = self.count_effects(capability, example).await? - before;
        let status = report.status;
        let error = first_error(&report);
        if !capability.declared.idempotent {
            ensure!(
                status == Status::Duplicate && effects == 0,
                "sent again, the write was {status} and not a duplicate; the effect values that its `prepare` \
                 gives must be the same each time. {error}"
            );
        } else if example.counted_by.is_some() {
            ensure!(
                effects == 0,
                "the write is not idempotent as it claims: an equal call moves the count by {effects}"
            );
        }
        ensure!(status != Status::Uncertain, "sent again, the write was uncertain. {error}");
        Ok(())
    }

    /// Checks that a keyed write's example can take effect twice. Otherwise, or if the count missed the
    /// second effect, a connector that ignores its idempotency key would pass.
    async fn require_repeatable(
        &self,
        capability: &Capability,
        example: &Example,
        baseline: i64,
    ) -> Result<()> {
        let before = self.count_effects(capability, example).await?;
        let report = self.call(&capability.name, &example.args, NO_FAULT).await?;
        let effects = self.count_effects(capability, example).await? - before;
        self.clear_deduplication(&report, effects).await?;
        ensure!(
            effects == baseline,
            "the write's idempotency key cannot be checked, since a second call moves the count by {effects} and not {baseline}; \
             give it an example that can happen twice. {}",
            first_error(&report)
        );
        Ok(())
    }

    /// Returns true if a write was left uncertain because its `reconcile` said that there was no trace of it.
    async fn reconcile_found_nothing(&self, report: &Report) -> Result<bool> {
        let entries =
            PendingRun::parse_journal_records(&self.host.store.records(&report.run_id).await?)?;
        let last =
            entries.into_iter().flat_map(|entry| entry.events).rev().find_map(
                |event| match event {
                    Event::Reconciled { finding } => Some(finding),
                    _ => None,
                },
            );
        Ok(report.status == Status::Uncertain && matches!(last, Some(Finding::Absent)))
    }

    /// Returns the result of the example's `counted_by` read. If it has none, and the connector can change
    /// only its database, this returns the number of rows that were changed there.
    async fn count_effects(&self, capability: &Capability, example: &Example) -> Result<i64> {
        let Some(count) = &example.counted_by else {
            if !capability.declared.risk.is_write() {
                return Ok(0);
            }
            ensure!(
                self.grant.storage && self.grant.origins.is_empty(),
                "the example needs a counted_by, to count its effects"
            );
            return Ok(scratch::count_changes(&self.database)?);
        };
        let name = format!("{}.{}", self.connector, count.capability);
        let report = self.call(&name, &count.args, NO_FAULT).await?;
        let result = report.steps[0]
            .result
            .as_ref()
            .with_context(|| format!("{name} failed: {}", first_error(&report)))?;
        let number = result
            .pointer(&count.path)
            .and_then(|value| value.as_i64().or(value.as_array().map(|items| items.len() as i64)));
        number.with_context(|| format!("{name} gives no number or list at {:?}", count.path))
    }

    async fn call(&self, capability: &str, args: &Value, fault: &str) -> Result<Report> {
        let chaos = format!("{capability}={fault}");
        let began = Instant::now();
        let mut report = if fault.starts_with("crash") {
            self.crash(capability, args, &chaos).await?
        } else {
            let faults = chaos
                .parse::<Fault>()
                .ok()
                .map(|fault| fault.hanging_for(Duration::from_millis(300)));
            self.host.connectors.inject(faults.as_slice());
            self.agent.execute(vec![PlannedStep::new(capability, args.clone())], None).await?
        };
        while matches!(report.status, Status::Pending | Status::Running) {
            ensure!(began.elapsed() < TIMEOUT, "the run has not ended after {TIMEOUT:?}");
            report = self.agent.wait(&report.run_id).await?;
        }
        self.host.connectors.inject(&[]);
        Ok(report)
    }

    /// Starts the call in a child process that aborts, and then resumes its run in this process.
    async fn crash(&self, capability: &str, args: &Value, chaos: &str) -> Result<Report> {
        let home = &self.host.home;
        let mut child = tokio::process::Command::new(self.program);
        child
            .args(["call", capability, &args.to_string(), "--chaos", chaos])
            .current_dir(home.root());
        let ended = child
            .env_remove(crate::open::URL_VARIABLE)
            .env("PURSER_HOME", home.root())
            .env("PURSER_TOKEN", self.token.reveal())
            .output()
            .await?;
        ensure!(
            !matches!(ended.status.code(), Some(0..=2)),
            "the call ended before the crash: {}",
            String::from_utf8_lossy(&ended.stdout)
        );
        scratch::expire_leases(&home.journal())?;
        let latest =
            self.agent.latest(1).await?.pop().context("the crashed run is not in the journal")?;
        Ok(self.agent.wait(&latest.run_id).await?)
    }

    /// Clears the deduplication records, so that the same example can run again.
    async fn clear_deduplication(&self, report: &Report, effects: i64) -> Result<()> {
        if self.operator.run(&report.run_id).await?.0.current().awaits_settling() {
            self.operator.settle(&report.run_id, 1, effects != 0, None).await?;
        }
        Ok(self.host.store.prune_keys(Timestamp::NEVER).await?)
    }
}

fn first_error(report: &Report) -> String {
    let error = report.steps.iter().find_map(|step| step.error.as_ref());
    error.map(|problem| format!("{}: {problem}", problem.code)).unwrap_or_default()
}

/// Checks that the report agrees with the counted effects. `baseline` is the count's change with no fault.
fn check_outcome(
    capability: &Capability,
    fault: &str,
    report: &Report,
    effects: i64,
    baseline: i64,
) -> Result<()> {
    let is_write = capability.declared.risk.is_write();
    let is_done = report.status == Status::Done;
    if effects != 0 && effects != baseline {
        let why = if capability.declared.keyed.is_some() {
            ", so it is not keyed as it claims"
        } else {
            ""
        };
        bail!(
            "the write took effect more than once{why}: the count moved by {effects}, and by {baseline} with no fault"
        );
    }
    let must_succeed = match fault {
        "trap" | "hang" => false,
        _ => {
            !is_write
                || HARMLESS_FAULTS.contains(&fault)
                || (capability.declared.keyed.is_some() && fault == "timeout")
        }
    };
    ensure!(is_done || !must_succeed, "the call did not succeed: {}", first_error(report));
    if let Some(step) = report.steps.first().filter(|step| is_done && !step.truncated) {
        capability.check_result(step.result.as_ref()).map_err(Error::msg)?;
    }
    ensure!(
        !is_write || baseline != 0,
        "the effect count does not move, so nothing can be checked; give the example a counted_by that does"
    );
    // Outside a database, which is reset for each fault, the state may already be as the example sets it.
    ensure!(
        !is_write || !is_done || effects != 0 || capability.declared.idempotent,
        "the write was reported as done, but had no effect"
    );
    ensure!(
        is_done || report.status == Status::Uncertain || effects == 0,
        "the write took effect, but was reported as having had none"
    );
    Ok(())
}
