//! A mock MCP server whose tools, protocol version and responses a test can change.

use std::sync::{Arc, Mutex, MutexGuard};

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo};
use crate::mock::{Mock, Request};

const PAGE_SIZE: usize = 20;
/// The entry that an import writes to purser.toml for a tool that is not marked as a read.
pub(crate) const AS_IMPORTED: &str = r#"{ risk = "destructive", scopes = ["write"], effect = ["*"], window_secs = 300, untrusted = [""] }"#;

type OnCall = Box<dyn FnMut(&Request) -> Response + Send>;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) tools: Vec<Value>,
    pub(crate) speaks_2025: bool,
    /// Handles `tools/call`. If it is `None`, a tool returns its arguments.
    pub(crate) on_call: Option<OnCall>,
}

pub(crate) struct Upstream {
    pub(crate) mock: Mock,
    state: Arc<Mutex<State>>,
}

pub(crate) fn tool(name: &str) -> Value {
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}, "why": {"type": "string"}}});
    json!({"name": name, "description": format!("Does {name}."), "inputSchema": schema})
}

/// The JSON-RPC response to a request.
pub(crate) fn response(request: &Request, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request.json()["id"], "result": result})
}

impl State {
    fn answer(&mut self, request: &Request) -> Response {
        let message = request.json();
        let ok = |result| Json(response(request, result)).into_response();
        let speaks_2025 = request.header("mcp-protocol-version") < "2026";
        match message["method"].as_str() {
            _ if request.uri.path() != "/mcp/" => StatusCode::NOT_FOUND.into_response(),
            _ if speaks_2025 != self.speaks_2025 => StatusCode::BAD_REQUEST.into_response(),
            Some("server/discover") => ok(json!({"supportedVersions": ["2026-07-28"]})),
            Some("initialize") => {
                ([("mcp-session-id", "s1")], ok(json!({"protocolVersion": "2025-03-26"})))
                    .into_response()
            }
            Some("tools/list") => {
                let start =
                    message["params"]["cursor"].as_str().map_or(0, |it| it.parse().unwrap());
                let end = self.tools.len().min(start + PAGE_SIZE);
                ok(
                    json!({"tools": self.tools[start..end], "nextCursor": (end < self.tools.len()).then(|| end.to_string())}),
                )
            }
            Some("tools/call") => match &mut self.on_call {
                Some(on_call) => on_call(request),
                None => {
                    ok(json!({"content": [], "structuredContent": message["params"]["arguments"]}))
                }
            },
            _ if request.method == Method::GET => StatusCode::METHOD_NOT_ALLOWED.into_response(),
            _ => StatusCode::ACCEPTED.into_response(),
        }
    }
}

impl Upstream {
    pub(crate) fn with(tools: impl IntoIterator<Item = Value>) -> Self {
        let state =
            Arc::new(Mutex::new(State { tools: tools.into_iter().collect(), ..State::default() }));
        let shared = Arc::clone(&state);
        Self {
            mock: Mock::start(move |request| {
                shared.lock().unwrap_or_else(|error| error.into_inner()).answer(request)
            }),
            state,
        }
    }

    pub(crate) fn url(&self) -> String {
        format!("{}/mcp/", self.mock.url)
    }

    /// Imports this server as `up` into a demo home that needs no approval, and serves that home.
    pub(crate) fn serve(&self, flags: &[&str]) -> (Demo, Server, Agent) {
        let (demo, url) = (Demo::new(), self.url());
        demo.permit_all();
        demo.add("up", &[&["--mcp", url.as_str()][..], flags].concat());
        let (server, admin) = demo.serve_for_admin();
        (demo, server, admin)
    }

    /// Ignores lock poisoning, which a handler causes when it hangs up.
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|error| error.into_inner())
    }

    pub(crate) fn on_call<R: IntoResponse>(
        &self,
        mut answer: impl FnMut(&Request) -> R + Send + 'static,
    ) {
        self.state().on_call = Some(Box::new(move |request| answer(request).into_response()));
    }

    /// Takes the `tools/call` requests received since the last take.
    pub(crate) fn calls(&self) -> Vec<Request> {
        self.mock.take().into_iter().filter(|it| it.json()["method"] == "tools/call").collect()
    }

    /// Takes the only tool call since the last take, and returns its arguments as JSON text.
    #[track_caller]
    pub(crate) fn arguments(&self) -> String {
        let [only] = self.calls().try_into().unwrap();
        only.json()["params"]["arguments"].to_string()
    }
}
