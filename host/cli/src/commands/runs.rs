//! `purser runs`: lists, shows, cancels and settles runs (an agent's plans of calls). To settle is to record
//! whether an uncertain step, a write whose outcome is unknown, took effect.

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use purser_core::run::{ApprovalRequest, RequestState, Run, Status};
use purser_core::{ApprovalId, RunId, TimeBound};
use purser_engine::{BatchView, Operator, Recheck, RunPage, RunRow, RunSearch};
use purser_host::Host;
use purser_ports::clock;
use serde_json::{Value, json};

use super::batch::Rechecks;
use super::timeline;
use crate::context::{Context, token};
use crate::output;

/// How long a command waits for the run that it has resumed, or for the connectors to load. It waits
/// longer for a connector that is at work on the run.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Subcommand)]
pub(super) enum Runs {
    /// List runs, newest first
    List {
        /// Only runs with this status, or with a write that ended with it
        #[arg(long)]
        status: Option<Status>,
        /// Only this user's runs
        #[arg(long)]
        user: Option<String>,
        /// Only runs with a capability that matches this name, word or glob; with --status, both match one step
        #[arg(long)]
        capability: Option<String>,
        /// Only runs started since then: a time ago such as 7d, a day in UTC, or an RFC 3339 instant
        #[arg(long, value_name = "WHEN")]
        since: Option<TimeBound>,
        /// Only runs started before then; a day is included
        #[arg(long, value_name = "WHEN")]
        until: Option<TimeBound>,
        /// Only runs older than this one
        #[arg(long, value_name = "RUN")]
        before: Option<RunId>,
        /// How many to show
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// Show a run's steps and all that happened to it
    Show {
        run: RunId,
        /// For a script, list only the calls after this number
        #[arg(long, value_name = "CALL", default_value_t = 0)]
        after: u32,
        /// For a script, how many calls to list
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Stop the steps that are not sent yet; a write that was sent is allowed to finish
    Cancel { run: RunId },
    /// Record whether an uncertain step took effect, after checking in the external service
    Settle {
        run: RunId,
        /// The step's number, or the call's number in a script
        step: usize,
        /// The step is done, and the run continues; while writes are paused, this also settles a waiting step
        #[arg(long, required_unless_present = "did_not_happen", conflicts_with = "did_not_happen")]
        happened: bool,
        /// The step failed; an equal write that is waiting for it is then sent
        #[arg(long)]
        did_not_happen: bool,
        /// A note for the journal
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
}

/// A home, opened for the operator in `PURSER_TOKEN`, or without one for the owner of a personal home.
pub(super) struct OperatorSession {
    host: Host,
    pub(super) operator: Operator,
}

impl OperatorSession {
    pub(super) async fn open(context: &Context) -> Result<Self> {
        let host = context.open_host().await?;
        let operator = match token("operator") {
            Ok(token) => host.operator(&token).await?,
            Err(unset) => host.owner().await?.ok_or(unset)?,
        };
        Ok(Self { host, operator })
    }

    /// Asks the connector what the step of an open approval request would do now. Loads the connectors first.
    pub(super) async fn recheck(
        &self,
        run: &Run,
        request: &ApprovalRequest,
    ) -> Result<Option<Recheck>> {
        if request.state != RequestState::Waiting {
            return Ok(None);
        }
        // If loading takes longer than this, the recheck reports that the connector did not answer.
        tokio::time::timeout(FOLLOW_TIMEOUT, self.host.connectors.load_all()).await.ok();
        let recheck = self.operator.recheck(run, request).await;
        self.host.shut_down().await?;
        Ok(recheck?)
    }

    /// Like [`Self::recheck`], for the rows of a script's request.
    pub(super) async fn recheck_rows(&self, view: &BatchView) -> Result<Rechecks> {
        if view.open.is_empty() {
            return Ok(Rechecks::new());
        }
        tokio::time::timeout(FOLLOW_TIMEOUT, self.host.connectors.load_all()).await.ok();
        let rechecks = self.operator.recheck_rows(view).await;
        self.host.shut_down().await?;
        Ok(rechecks)
    }

    /// Loads the connectors, so that facts can be checked. One that takes too long is reported as not answering.
    pub(super) async fn load_connectors(&self) {
        tokio::time::timeout(FOLLOW_TIMEOUT, self.host.connectors.load_all()).await.ok();
    }

    pub(super) async fn shut_down(&self) -> Result<()> {
        self.host.shut_down().await?;
        Ok(())
    }

    /// Follows the run of each request in turn, until it has ended or must wait, or its time is up.
    pub(super) async fn follow_all(&self, ids: &[ApprovalId]) -> Result<()> {
        if let Err(error) = self.host.load().await {
            tracing::error!(
                "this command cannot continue the runs, so a running server must: {error}"
            );
            return Ok(());
        }
        for run in ids.iter().filter_map(ApprovalId::run) {
            self.host.engine.drive_until_idle(&run, FOLLOW_TIMEOUT, async {}).await?;
        }
        Ok(())
    }

    /// Follows a run after a decision, and prints its status.
    async fn follow_and_print(&self, context: &Context, run: &Run) -> Result<()> {
        let run = self.follow(run).await?;
        self.print_status(context, &run)
    }

    async fn cancel(&self, context: &Context, id: &RunId) -> Result<()> {
        let cause = match self.operator.cancel(id).await {
            Ok(run) => return self.follow_and_print(context, &run).await,
            Err(cause) => cause,
        };
        if !cause.is_unreadable_run() || !self.operator.cancel_unreadable(id).await? {
            return Err(cause.into());
        }
        let message = format!(
            "{id} is stopped for good. Its records cannot be read, so what it had done is unknown; \
             check with the upstream. The records are kept as evidence, and no write equal to one that \
             it had begun will be sent."
        );
        let error = json!({ "code": "outcome_unknown", "message": message });
        let result =
            json!({ "run_id": id, "status": Status::Uncertain, "steps": [], "error": error });
        output::result(context.json, &result, format_args!("{message}"))
    }

    /// Follows a run after a decision, and returns it once it has ended or must wait, or the time is up.
    pub(super) async fn follow(&self, run: &Run) -> Result<Run> {
        let load = async {
            if let Err(error) = self.host.load().await {
                tracing::error!(
                    "this command cannot continue the run, so a running server must: {error}"
                );
            }
        };
        let engine = &self.host.engine;
        let run = engine.drive_until_idle(&run.id, FOLLOW_TIMEOUT, load).await;
        self.host.shut_down().await?;
        Ok(run?)
    }

    pub(super) fn print_status(&self, context: &Context, run: &Run) -> Result<()> {
        let report = self.operator.report(run);
        if context.json {
            return output::json(&report);
        }
        output::line(format_args!("{} is {}", report.run_id, report.status))?;
        if !report.status.is_success() {
            for write in run.summary().other_writes() {
                output::line(format_args!(
                    "Step {}, {}, is {}.",
                    write.step, write.capability, write.status
                ))?;
            }
        }
        if let Some(approval) = &report.approval {
            let id = &approval.id;
            output::line(format_args!(
                "The run needs another approval; see `purser approvals show {id}`."
            ))?;
        }
        let error = report.steps.iter().find_map(|step| step.error.as_ref());
        error.map_or(Ok(()), output::line)
    }
}

/// Returns a run's entry in the listing. A table gets text in place of the fields that are objects.
fn listing_entry(row: &RunRow, as_json: bool) -> Value {
    let mut entry = json!(row);
    if !as_json {
        let writes = row.summary.other_writes().into_iter();
        entry["other_writes"] =
            writes.map(|write| format!("{} ({})", write.capability, write.status)).collect();
        entry["targets"] =
            row.targets.iter().map(|target| format!("{} {}", target.entity, target.id)).collect();
        entry["amounts"] = row.amounts.iter().map(ToString::to_string).collect();
    }
    entry
}

fn print_runs(page: &RunPage, as_json: bool) -> Result<()> {
    let entries = Vec::from_iter(page.rows.iter().map(|row| listing_entry(row, as_json)));
    let columns = [
        "run_id",
        "status",
        "user",
        "capability",
        "started_at",
        "other_writes",
        "targets",
        "amounts",
        "approvers",
    ];
    output::listing(as_json, &entries, &columns)?;
    if let Some(last) = &page.older {
        eprintln!("There are more: add --before {last}");
    }
    Ok(())
}

impl Runs {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let session = OperatorSession::open(context).await?;
        match self {
            Self::List { status, user, capability, since, until, before, limit } => {
                let now = clock::now();
                let search = RunSearch {
                    status,
                    user,
                    capability,
                    since: since.map(|bound| bound.start(now)),
                    until: until.map(|bound| bound.end(now)),
                    before,
                    after: None,
                };
                print_runs(&session.operator.search_runs(&search, limit).await?, context.json)
            }
            Self::Cancel { run } => session.cancel(context, &run).await,
            Self::Settle { run, step, happened, note, .. } => {
                let run = session.operator.settle(&run, step, happened, note).await?;
                session.follow_and_print(context, &run).await
            }
            Self::Show { run, after, limit } => {
                let (run, entries) = session.operator.run(&run).await?;
                let calls = match run.script {
                    Some(_) => Some(session.operator.calls(&run, after, limit as usize).await?),
                    None => None,
                };
                timeline::show(context.json, &session.operator, &run, &entries, calls.as_ref())
            }
        }
    }
}
