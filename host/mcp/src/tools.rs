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

    pub fn name(self) -> &'static str {
        match self {
            Self::Discover => "discover",
            Self::Execute => "execute",
            Self::Inspect => "inspect",
        }
    }

    /// The tool's name, description and schema. The schemas have no `$ref` and no union, because
    /// model providers refuse those. A model reads these on every turn, so whatever only some calls need is
    /// left to their replies.
    pub(crate) fn definition(self) -> model::Tool {
        let text = |description| json!({"type": "string", "description": description});
        let (description, properties, required) = match self {
            Self::Discover => (
                "Find capabilities in the company's systems, with their signatures and the look-ups for \
                 their ids. Start here.",
                json!({
                    "query": text("The whole task in plain words, or a capability's name for its schema."),
                    "limit": {"type": "integer", "minimum": 1, "maximum": 20, "description": "Default 8."},
                }),
                json!(["query"]),
            ),
            Self::Execute => (
                "Run 1 to 20 capabilities in order, or a script. Chain look-ups and the action in one call. \
                 A run that needs approval goes on by itself: never resubmit it, but send run_id and wait.",
                json!({
                    "steps": {"type": "array", "items": {
                        "type": "object",
                        "properties": {
                            "capability": {"type": "string"},
                            "args": {"type": "object", "additionalProperties": true, "description":
                                "Any value may be {\"from_step\":1,\"path\":\"/items/0/id\"}, from an earlier result."},
                            "args_json": text("args as JSON text, if you cannot send an object."),
                            "select": {"type": "array", "items": {"type": "string"}, "description": "Result fields to return; of a list, each item's."},
                            "repeat": {"type": "boolean", "description": "Send even a duplicate write. Needs approval."},
                            "repeat_of": text("From a write's reply, to redo it."),
                        },
                        "required": ["capability"],
                    }},
                    "script": text(
                        "For loops, joins, sums or bulk writes: an async JavaScript body that returns the answer. \
                         await call(name, args) gives a result or throws; await all(name, args) every page's \
                         items; one(items) the only item. Writes in one Promise.all are approved together.",
                    ),
                    "dry_run": {"type": "boolean", "description": "Show policy's decisions, and write nothing."},
                    "run_id": {"type": "string"},
                    "wait": {"type": "integer", "description": "Seconds to wait for the end, up to 50."},
                    "cancel": {"type": "boolean", "description": "Cancel run_id's unsent steps."},
                    "idempotency_key": text("The same key and request return the first run."),
                }),
                json!([]),
            ),
            Self::Inspect => (
                "Show a run or a page of a large result. Without run_id, list your latest runs.",
                json!({
                    "run_id": {"type": "string"},
                    "step": {"type": "integer", "minimum": 1, "description": "Show only this step's result."},
                    "cursor": text("A reply's more.cursor."),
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
