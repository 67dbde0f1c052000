//! A scripted model on loopback. `formats` checks its requests and writes its answers.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::formats::{read, write};
use crate::demo_home::{Demo, text};
use crate::mock::Mock;

pub(super) const KEY: &str = "key-of-the-mock";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wire {
    Anthropic,
    /// OpenAI itself.
    Responses,
    /// An OpenAI-compatible server.
    ChatCompletions,
}

pub(super) const WIRES: [Wire; 3] = [Wire::Anthropic, Wire::Responses, Wire::ChatCompletions];

/// A request, whatever its format.
#[derive(Debug, Clone)]
pub(super) struct Chat {
    /// `supervisor`, `worker` or `critic`.
    pub(super) role: &'static str,
    pub(super) brief: String,
    /// How many times the model has spoken in it.
    pub(super) turn: usize,
    /// Every tool result so far.
    pub(super) results: Vec<Value>,
    /// The last thing said by the user's side.
    pub(super) last: Value,
    pub(super) body: Value,
}

pub(super) enum Say {
    Text(Value),
    Calls(Vec<(&'static str, Value)>),
    /// With a prompt of so many tokens.
    Heavy(u64, Box<Say>),
    Raw(Response),
}

pub(super) fn execute(steps: &[(&str, Value)]) -> Say {
    let steps =
        Vec::from_iter(steps.iter().map(|(name, args)| json!({"capability": name, "args": args})));
    Say::Calls(vec![("execute", json!({"steps": steps}))])
}

pub(super) fn answer(text: &str) -> Say {
    Say::Text(json!({"answer": text, "succeeded": true}))
}

pub(super) fn assign(tasks: &[(&str, &str)]) -> Say {
    let tasks = tasks.iter().map(|(task, scope)| json!({"task": task, "scopes": [scope]}));
    Say::Text(json!({"assign": Vec::from_iter(tasks)}))
}

pub(super) fn verdict(accept: bool) -> Say {
    Say::Text(json!({"accept": accept, "feedback": "Say more."}))
}

pub(super) struct Model {
    wire: Wire,
    mock: Mock,
    chats: Arc<Mutex<Vec<Chat>>>,
}

impl Model {
    pub(super) fn start(wire: Wire, script: impl Fn(&Chat) -> Say + Send + Sync + 'static) -> Self {
        let chats = Arc::<Mutex<Vec<_>>>::default();
        let kept = Arc::clone(&chats);
        let mock = Mock::start(move |seen| match read(wire, seen) {
            Ok(chat) => {
                kept.lock().unwrap().push(chat.clone());
                write(wire, &chat, script(&chat))
            }
            Err(why) => {
                (StatusCode::BAD_REQUEST, Json(json!({"error": {"message": why}}))).into_response()
            }
        });
        Self { wire, mock, chats }
    }

    pub(super) fn chats(&self) -> Vec<Chat> {
        self.chats.lock().unwrap().clone()
    }

    /// `purser agent ARGS --json`, with this model and no other.
    pub(super) fn command(&self, demo: &Demo, token: &str, args: &[&str]) -> Command {
        let mut command = demo.command(Some(token), &[&["agent"], args, &["--json"]].concat());
        self.add_variables(&mut command);
        command
    }

    /// Points the command's provider at this mock.
    pub(super) fn add_variables(&self, command: &mut Command) {
        let url = &self.mock.url;
        if self.wire == Wire::Anthropic {
            command.env("ANTHROPIC_API_KEY", KEY).env("ANTHROPIC_BASE_URL", url);
        } else {
            command.env("OPENAI_API_KEY", KEY).env("OPENAI_BASE_URL", format!("{url}/v1"));
        }
        // The mock is not on OpenAI's host, which would select this API.
        if self.wire == Wire::Responses {
            command.env("PURSER_OPENAI_API", "responses");
        }
    }

    /// The report, after checking that the exit code agrees with it.
    #[track_caller]
    pub(super) fn run(&self, demo: &Demo, token: &str, args: &[&str]) -> Value {
        let output = demo.output_of(&mut self.command(demo, token, args)).unwrap();
        let report: Value =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let is_fine = report["stop_reason"] == "done" || report["status"] == "waiting";
        assert_eq!(output.code, Some(i32::from(!is_fine)), "{output:?}");
        assert!(!format!("{output:?}").contains(KEY));
        report
    }
}

/// The stop reason, and the failure modes.
pub(super) fn verdict_on(report: &Value) -> (&str, Vec<&str>) {
    (
        text(&report["stop_reason"]),
        report["failure_modes"].as_array().unwrap().iter().map(text).collect(),
    )
}
