//! The three tools: what they say of themselves, and their replies. The engine's errors become
//! replies here and nowhere else.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use purser_core::run::Report;
use purser_engine::{Agent, Error};
use rmcp::model::{self, ToolAnnotations};
use serde_json::{Map, Value, json};

use crate::request::{Discover, Execute, Inspect};

/// How many runs `inspect` lists.
const LATEST_RUNS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Discover,
    Execute,
    Inspect,
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub body: Value,
    pub is_error: bool,
}

pub(crate) enum Answer {
    Submitted(Report),
    Awaited(Report),
    /// Nothing that a form could follow.
    Final(Reply),
}

/// rmcp sends nothing at all when a handler panics, and the client would wait for ever.
pub(crate) async fn guarded<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Error::Internal("a tool panicked".into())))
}

impl Tool {
    pub(crate) const ALL: [Self; 3] = [Self::Discover, Self::Execute, Self::Inspect];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Discover => "discover",
            Self::Execute => "execute",
            Self::Inspect => "inspect",
        }
    }

    /// The schemas have no `$ref` and no union, which model providers refuse.
    pub(crate) fn definition(self) -> model::Tool {
        let text = |description| json!({"type": "string", "description": description});
        let (description, properties, required) = match self {
            Self::Discover => (
                "Find capabilities in the company's systems. Start here. Gives signatures to call with execute.",
                json!({
                    "query": text("What you want to do, in plain words; or a capability's name, for its full schema."),
                    "limit": {"type": "integer", "minimum": 1, "maximum": 20, "description": "Default 8."},
                }),
                json!(["query"]),
            ),
            Self::Execute => (
                "Run 1 to 20 capabilities in order. A step may wait for a person's approval, and then \
                 goes on by itself: never resubmit it. Give run_id alone to wait for a run.",
                json!({
                    "steps": {"type": "array", "items": {
                        "type": "object",
                        "properties": {
                            "capability": text("A name from discover."),
                            "args": {"type": "object", "additionalProperties": true, "description":
                                "Any value may be {\"from_step\": 1, \"path\": \"/items/0/id\"}, to use an earlier step's result."},
                            "args_json": text("args as JSON text, if you cannot send an object."),
                            "select": {"type": "array", "items": {"type": "string"}, "description": "Result fields to return."},
                            "repeat": {"type": "boolean", "description": "Do an equal write again, on purpose. Needs approval."},
                        },
                        "required": ["capability"],
                    }},
                    "run_id": text("A run to wait for."),
                    "cancel": {"type": "boolean", "description": "With run_id: stop what has not been sent."},
                    "idempotency_key": text("The same key and steps give the first run again."),
                }),
                json!([]),
            ),
            Self::Inspect => (
                "Report a run, or list your latest runs. Changes nothing.",
                json!({"run_id": text("Leave out to list.")}),
                json!([]),
            ),
        };
        let schema = json!({"type": "object", "properties": properties, "required": required});
        let hints = ToolAnnotations::new().read_only(self != Self::Execute);
        model::Tool::new(self.name(), description, model::object(schema)).with_annotations(hints)
    }

    pub async fn call(self, agent: &Agent, arguments: Map<String, Value>) -> Reply {
        guarded(self.answer(agent, arguments)).await.map_or_else(Reply::from, Reply::from)
    }

    pub(crate) async fn answer(
        self,
        agent: &Agent,
        arguments: Map<String, Value>,
    ) -> Result<Answer, Error> {
        agent.charge()?;
        let plain = |body| Answer::Final(Reply { body, is_error: false });
        let run_id = |text: String| text.parse().map_err(|_| Error::NoSuchRun);
        Ok(match self {
            Self::Discover => {
                let Discover { query, limit } =
                    Discover::read(arguments).map_err(Error::Refused)?;
                plain(json!(agent.discover(&query, limit).await?))
            }
            Self::Execute => match Execute::read(arguments).map_err(Error::Refused)? {
                Execute::Plan { steps, idempotency_key } => {
                    Answer::Submitted(agent.execute(steps, idempotency_key.as_deref()).await?)
                }
                Execute::Wait(run) => Answer::Awaited(agent.wait(&run_id(run)?).await?),
                Execute::Cancel(run) => Answer::Final(agent.cancel(&run_id(run)?).await?.into()),
            },
            Self::Inspect => match Inspect::read(arguments).map_err(Error::Refused)?.run_id {
                Some(run) => Answer::Final(agent.inspect(&run_id(run)?).await?.into()),
                None => {
                    let runs = agent.latest(LATEST_RUNS).await?.into_iter().map(|run| {
                        json!({"run_id": run.run_id, "status": run.status,
                               "capability": run.capability, "started_at": run.started_at})
                    });
                    plain(json!({"runs": runs.collect::<Vec<_>>()}))
                }
            },
        })
    }
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Submitted(report) | Answer::Awaited(report) => report.into(),
            Answer::Final(reply) => reply,
        }
    }
}

impl From<Report> for Reply {
    fn from(mut report: Report) -> Self {
        // Results are most of a reply, so they are moved into it and not copied.
        let results: Vec<_> =
            report.steps.iter_mut().map(|step| step.result.as_mut().map(Value::take)).collect();
        let mut body = json!(report);
        for (index, result) in results.into_iter().enumerate() {
            if let Some(result) = result {
                body["steps"][index]["result"] = result;
            }
        }
        Self { body, is_error: report.status.is_error() }
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Unauthenticated(_) | Error::OverBudget(_) => "denied",
            // `failed` promises that nothing happened, which these two cannot.
            Error::Interrupted(_) | Error::Internal(_) => "uncertain",
            _ => "failed",
        };
        if matches!(error, Error::Store(_) | Error::Interrupted(_) | Error::Internal(_)) {
            tracing::error!("a call failed: {error}");
        }
        let mut body = json!({"status": status, "error": error.problem()});
        if let Error::Interrupted(run) = error {
            body["run_id"] = json!(run.id);
        }
        Self { body, is_error: true }
    }
}
