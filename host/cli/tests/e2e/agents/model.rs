//! A scripted model on loopback. `formats` checks its requests and writes its answers.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::formats::{read, write};
use crate::demo_home::{Demo, array, text};
use crate::mock::Mock;

pub(super) const KEY: &str = "key-of-the-mock";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    Anthropic,
    /// OpenAI itself.
    Responses,
    /// An OpenAI-compatible server.
    ChatCompletions,
}

pub(super) const APIS: [Api; 3] = [Api::Anthropic, Api::Responses, Api::ChatCompletions];

/// A request to the model, in a form that is the same for every API.
#[derive(Debug, Clone)]
pub(super) struct Chat {
    /// `supervisor`, `worker` or `critic`.
    pub(super) role: &'static str,
    pub(super) task: String,
    /// The number of assistant messages so far.
    pub(super) turn: usize,
    /// Every tool result so far.
    pub(super) results: Vec<Value>,
    /// The last user message, parsed as JSON.
    pub(super) last: Value,
    pub(super) body: Value,
}

pub(super) enum Reply {
    Text(Value),
    Calls(Vec<(&'static str, Value)>),
    /// The inner reply, with this many uncached prompt tokens in its usage.
    WithPromptTokens(u64, Box<Reply>),
    Raw(Response),
}

pub(super) fn execute(steps: &[(&str, Value)]) -> Reply {
    let steps =
        Vec::from_iter(steps.iter().map(|(name, args)| json!({"capability": name, "args": args})));
    Reply::Calls(vec![("execute", json!({"steps": steps}))])
}

pub(super) fn answer(text: &str) -> Reply {
    Reply::Text(json!({"answer": text, "succeeded": true}))
}

pub(super) fn assign(tasks: &[(&str, &str)]) -> Reply {
    let tasks = tasks.iter().map(|(task, scope)| json!({"task": task, "scopes": [scope]}));
    Reply::Text(json!({"assign": Vec::from_iter(tasks)}))
}

/// Returns a new demo home, and an MCP token of acme's sales user.
pub(super) fn sales_demo() -> (Demo, String) {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/sales");
    (demo, token)
}

pub(super) fn verdict(accept: bool) -> Reply {
    Reply::Text(json!({"accept": accept, "feedback": "Say more."}))
}

pub(super) struct Model {
    api: Api,
    mock: Mock,
    chats: Arc<Mutex<Vec<Chat>>>,
}

impl Model {
    pub(super) fn start(api: Api, script: impl Fn(&Chat) -> Reply + Send + Sync + 'static) -> Self {
        let chats = Arc::<Mutex<Vec<_>>>::default();
        let kept = Arc::clone(&chats);
        let mock = Mock::start(move |request| match read(api, request) {
            Ok(chat) => {
                kept.lock().unwrap().push(chat.clone());
                write(api, &chat, script(&chat))
            }
            Err(why) => {
                (StatusCode::BAD_REQUEST, Json(json!({"error": {"message": why}}))).into_response()
            }
        });
        Self { api, mock, chats }
    }

    pub(super) fn chats(&self) -> Vec<Chat> {
        self.chats.lock().unwrap().clone()
    }

    /// Builds `purser agent ARGS --json`, with this model and no other.
    pub(super) fn command(&self, demo: &Demo, token: &str, args: &[&str]) -> Command {
        let mut command = demo.command(Some(token), &[&["agent"], args, &["--json"]].concat());
        self.add_variables(&mut command);
        command
    }

    /// Points the command's provider at this mock.
    pub(super) fn add_variables(&self, command: &mut Command) {
        let url = &self.mock.url;
        if self.api == Api::Anthropic {
            command.env("ANTHROPIC_API_KEY", KEY).env("ANTHROPIC_BASE_URL", url);
        } else {
            command.env("OPENAI_API_KEY", KEY).env("OPENAI_BASE_URL", format!("{url}/v1"));
        }
        // The mock is not on OpenAI's host, which would select this API.
        if self.api == Api::Responses {
            command.env("PURSER_OPENAI_API", "responses");
        }
    }

    /// Runs `purser agent ARGS` and returns its report, after checking that the exit code agrees with it.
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

/// Returns a report's stop reason and failure modes.
pub(super) fn diagnosis(report: &Value) -> (&str, Vec<&str>) {
    (text(&report["stop_reason"]), array(&report["failure_modes"]).iter().map(text).collect())
}
