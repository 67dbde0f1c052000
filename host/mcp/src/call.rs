//! A parsed tool call, and its execution by the engine. Both surfaces (sets of tools) share it.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use purser_core::Problem;
use purser_core::plan::PlannedStep;
use purser_core::run::{Report, Summary};
use purser_engine::{Agent, DryRunReport, Error};
use serde_json::{Value, json};

use crate::paging::Cursor;

/// How many runs `inspect` lists.
const LATEST_RUNS: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Call {
    Discover { query: String, limit: usize },
    Run { steps: Vec<PlannedStep>, idempotency_key: Option<String> },
    DryRun { steps: Vec<PlannedStep>, idempotency_key: Option<String> },
    Wait(String),
    Cancel(String),
    Inspect { run_id: String, page: Option<Cursor> },
    Latest,
}

/// Why a tool's name and arguments cannot be parsed into a [`Call`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum ParseError {
    /// MCP treats this as a protocol error.
    #[error("Unknown tool. {remedy}")]
    UnknownTool { remedy: String },
    /// The model gets this as the tool's result, so that it can correct the call.
    #[error(transparent)]
    Refused(#[from] Problem),
}

/// The engine's response to a [`Call`].
pub(crate) enum CallOutput {
    /// A new run's report. A confirmation form may follow.
    Submitted(Report),
    /// The report of a run that was waited for. A confirmation form may follow.
    Awaited(Report),
    /// A report with no form, and the page of it that was asked for.
    Reported(Report, Option<Cursor>),
    DryRun(DryRunReport),
    Json(Value),
}

/// Turns a panic into an error. Otherwise rmcp sends nothing, and the client waits for ever.
pub(crate) async fn catch_panic<T>(
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Error::Internal("a tool panicked".into())))
}

fn run_list_entry(run: &Summary) -> Value {
    let mut entry = json!({"run_id": run.run_id, "status": run.status,
                           "capability": run.capability, "started_at": run.started_at});
    if !run.writes.is_empty() {
        entry["writes"] = json!(run.writes);
    }
    entry
}

impl Call {
    pub(crate) async fn execute(self, agent: &Agent) -> Result<CallOutput, Error> {
        let id = |text: String| text.trim().parse().map_err(|_| Error::NoSuchRun);
        Ok(match self {
            Self::Discover { query, limit } => {
                CallOutput::Json(json!(agent.discover(&query, limit).await?))
            }
            Self::Run { steps, idempotency_key } => {
                CallOutput::Submitted(agent.execute(steps, idempotency_key.as_deref()).await?)
            }
            Self::DryRun { steps, idempotency_key } => {
                CallOutput::DryRun(agent.dry_run(steps, idempotency_key.as_deref()).await?)
            }
            Self::Wait(run) => CallOutput::Awaited(agent.wait(&id(run)?).await?),
            Self::Cancel(run) => CallOutput::Reported(agent.cancel(&id(run)?).await?, None),
            Self::Inspect { run_id, page } => {
                CallOutput::Reported(agent.inspect(&id(run_id)?).await?, page)
            }
            Self::Latest => {
                let runs = agent.latest(LATEST_RUNS).await?;
                CallOutput::Json(
                    json!({"runs": runs.iter().map(run_list_entry).collect::<Vec<_>>()}),
                )
            }
        })
    }
}
