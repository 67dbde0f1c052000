//! The definitions of the three tools: `discover`, `execute` and `inspect`.

use purser_core::Problem;
use purser_core::media::EmbeddedText;
use purser_engine::{Agent, Error};
use rmcp::model::{self, ToolAnnotations};
use serde_json::{Map, Value, json};

use crate::call::{Call, CallOutput, ParseError, catch_panic};
use crate::{Reply, Surface, request};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Discover,
    Execute,
    Inspect,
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

    /// The tool's name, description and schema. The schemas have no `$ref` and no union, because
    /// model providers refuse those.
    pub(crate) fn definition(self) -> model::Tool {
        let text = |description| json!({"type": "string", "description": description});
        let (description, properties, required) = match self {
            Self::Discover => (
                "Find capabilities in the company's systems. Start here, with the whole task: it gives \
                 signatures to call with execute, and the look-ups for the ids they take.",
                json!({
                    "query": text("What you want to do, in plain words; or a capability's name, for its full schema."),
                    "limit": {"type": "integer", "minimum": 1, "maximum": 20, "description": "Default 8."},
                }),
                json!(["query"]),
            ),
            Self::Execute => (
                "Run 1 to 20 capabilities in order; chain look-ups and the action in one call. For loops, \
                 joins, sums or bulk writes, send a script. A step may wait for a person's approval, and then goes on by itself: never resubmit it, but \
                 send run_id and wait.",
                json!({
                    "steps": {"type": "array", "items": {
                        "type": "object",
                        "properties": {
                            "capability": text("A name from discover."),
                            "args": {"type": "object", "additionalProperties": true, "description":
                                "Any value may be {\"from_step\": 1, \"path\": \"/items/0/id\"}, to use an earlier step's result."},
                            "args_json": text("args as JSON text, if you cannot send an object."),
                            "select": {"type": "array", "items": {"type": "string"}, "description": "Result fields to return; of a list, each item's."},
                            "repeat": {"type": "boolean", "description": "Send this write even if it is a duplicate. Needs approval."},
                            "repeat_of": text("To redo a write whose outcome you saw, pass repeat_of from its reply."),
                        },
                        "required": ["capability"],
                    }},
                    "script": text(
                        "In place of steps: the body of an async JavaScript function. await call(name, args) gives a \
                         result or throws {code, message, status}. await all(name, args) gives an array of the items \
                         of every page. one(items) gives the only item or throws. Writes in one Promise.all are \
                         approved together. You see only what it returns. No fetch or imports.",
                    ),
                    "dry_run": {"type": "boolean", "description": "Show each step's policy decision, and write nothing."},
                    "run_id": text("A run to wait for."),
                    "wait": {"type": "integer", "description": "Seconds to wait for the end, approvals included. Default 4, at most 50."},
                    "cancel": {"type": "boolean", "description": "With run_id: cancel its unsent steps."},
                    "idempotency_key": text("The same key and request return the original run."),
                }),
                json!([]),
            ),
            Self::Inspect => (
                "Show a run, page through a large result, or list your latest runs. Changes nothing.",
                json!({
                    "run_id": text("Omit to list runs."),
                    "step": {"type": "integer", "minimum": 1, "description": "Show only this step's result. A script's steps are its calls."},
                    "cursor": text("A reply's more.cursor, for the next page."),
                }),
                json!([]),
            ),
        };
        let schema = json!({"type": "object", "properties": properties, "required": required});
        let hints = ToolAnnotations::new().read_only(self != Self::Execute);
        model::Tool::new(self.name(), description, model::object(schema)).with_annotations(hints)
    }

    pub(crate) fn parse_call(
        name: &str,
        arguments: Map<String, Value>,
    ) -> Result<Call, ParseError> {
        let remedy =
            "The tools are discover, execute and inspect; a capability is run through execute.";
        let unknown = || ParseError::UnknownTool { remedy: remedy.into() };
        Ok(Self::named(name).ok_or_else(unknown)?.parse_arguments(arguments)?)
    }

    fn parse_arguments(self, arguments: Map<String, Value>) -> Result<Call, Problem> {
        match self {
            Self::Discover => request::discover(arguments),
            Self::Execute => request::execute(arguments),
            Self::Inspect => request::inspect(arguments),
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    /// The three definitions, as `tools/list` returns them.
    pub fn listed() -> Vec<Value> {
        Self::ALL.map(|tool| json!(tool.definition())).into()
    }

    /// Calls the tool within this process. The reply has at most about `budget` bytes of results.
    pub async fn call(
        self,
        agent: &Agent,
        mut arguments: Map<String, Value>,
        budget: usize,
    ) -> Reply {
        let reply = catch_panic(async {
            agent.note_activity().await;
            agent.charge()?;
            let wait =
                if self == Self::Execute { request::take_wait(&mut arguments) } else { Ok(None) };
            let wait = wait.map_err(Error::Refused)?;
            let call = self.parse_arguments(arguments).map_err(Error::Refused)?;
            let agent = &agent.clone().waiting_for(call.wait_length(wait));
            let mut output = call.execute(agent).await?;
            if let CallOutput::Submitted(report) | CallOutput::Awaited(report) = &mut output
                && let Some(later) = agent.wait_longer(report, false).await?
            {
                *report = later;
            }
            output.reply(Surface::Discover, budget, EmbeddedText::Keep)
        });
        reply.await.unwrap_or_else(Reply::from)
    }
}
