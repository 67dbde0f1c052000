//! The MCP bridge, against servers that speak the HTTP+SSE transport of 2024.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use super::mcp_mock::{response, tool};
use super::mcp_protocol::stream;
use crate::demo_home::{Demo, assert_refused, wait_until};
use crate::external::node_server;
use crate::mock::{Mock, Request};

#[test]
fn the_reference_server_is_detected_and_called_over_http_with_sse() {
    let upstream = node_server("@modelcontextprotocol/server-everything/dist/index.js", &["sse"]);
    let demo = Demo::new();
    demo.permit_all();
    demo.add("all", &["--mcp", &format!("http://{}/sse", upstream.address), "--trust-hints"]);
    let (_server, mut admin) = demo.serve_for_admin();
    let echoed = admin.result("all.echo", &json!({"message": "h\u{e9}\n"}));
    assert_eq!(echoed, json!({"text": "Echo: h\u{e9}\n"}));
    admin.assert_status("all.toggle-simulated-logging", &json!({}), "done");
    wait_until("every session has ended", || {
        upstream.log().matches("Client Disconnected").count() == 3
    });
}

/// A server whose endpoints hold the session's number in their path.
#[derive(Default)]
struct SseServer {
    /// What the announced endpoints begin with.
    prefix: String,
    /// The open streams, by their endpoint's path.
    streams: BTreeMap<String, UnboundedSender<String>>,
    sessions: usize,
    /// The methods to fail once each, the last first. The status is sent, and the stream is ended.
    faults: Vec<(&'static str, StatusCode)>,
}

impl SseServer {
    fn answer(&mut self, request: &Request) -> Response {
        if request.method == Method::GET {
            self.sessions += 1;
            let (sender, events) = stream();
            let Self { prefix, sessions, .. } = self;
            sender
                .send(format!(": hello\n\nevent: endpoint\ndata: {prefix}post/{sessions}\n\n"))
                .unwrap();
            self.streams.insert(format!("/mcp/post/{}", self.sessions), sender);
            return events;
        }
        let path = request.uri.path();
        let message = request.json();
        if !self.streams.contains_key(path) {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        }
        if let Some((_, status)) = self.faults.pop_if(|(method, _)| message["method"] == *method) {
            self.streams.remove(path);
            return status.into_response();
        }
        let result = match message["method"].as_str() {
            Some("initialize") => json!({"protocolVersion": "2024-11-05"}),
            Some("tools/list") => json!({"tools": [tool("put"), tool("get")]}),
            Some("tools/call") => json!({"structuredContent": message["params"]["arguments"]}),
            _ => return StatusCode::ACCEPTED.into_response(),
        };
        let ping = json!({"jsonrpc": "2.0", "id": message["id"], "method": "ping"});
        let answer = response(request, result);
        self.streams[path]
            .send(format!("data: {ping}\n\nevent: message\ndata: {answer}\n\n"))
            .unwrap();
        // Some servers acknowledge with what looks like a result.
        Json(response(request, json!({"ack": true}))).into_response()
    }
}

#[test]
fn a_write_over_http_with_sse_is_uncertain_only_if_the_server_accepted_it_and_did_not_answer() {
    let state = Arc::<Mutex<SseServer>>::default();
    let shared = Arc::clone(&state);
    let mock = Mock::start(move |request| shared.lock().unwrap().answer(request));
    let count_calls =
        || mock.take().iter().filter(|sent| sent.json()["method"] == "tools/call").count();
    let demo = Demo::new();
    demo.permit_all();
    let url = format!("{}/mcp/sse", mock.url);
    demo.add("up", &["--mcp", &url, "--read", "get"]);
    let (_server, mut admin) = demo.serve_for_admin();
    let args = json!({"text": "a"});
    assert_eq!(
        [admin.result("up.get", &args), admin.result("up.put", &args)],
        [args.clone(), args]
    );
    // The transport was recorded, so only the import's two probes were posted to the stream's URL.
    let is_probe = |sent: &&Request| sent.method == Method::POST && sent.uri.path() == "/mcp/sse";
    assert_eq!(mock.take().iter().filter(is_probe).count(), 2);

    for (capability, fault, status, calls) in [
        ("up.put", ("initialize", StatusCode::ACCEPTED), "done", 1),
        ("up.put", ("tools/call", StatusCode::NOT_FOUND), "done", 2),
        ("up.put", ("tools/call", StatusCode::BAD_REQUEST), "failed", 1),
        ("up.get", ("tools/call", StatusCode::ACCEPTED), "done", 2),
        ("up.put", ("tools/call", StatusCode::ACCEPTED), "uncertain", 1),
    ] {
        state.lock().unwrap().faults.push(fault);
        admin.assert_status(capability, &json!({"text": format!("{fault:?}")}), status);
        assert_eq!(count_calls(), calls, "{capability} {fault:?}");
    }

    let other = Mock::start(|_| StatusCode::ACCEPTED);
    state.lock().unwrap().prefix = format!("{}/mcp/", other.url);
    admin.assert_outcome("up.put", &json!({"text": "b"}), ("failed", "origin_not_granted"));
    assert_refused(&demo.try_add("moved", &["--mcp", &url]), "another origin");
    assert!(other.take().is_empty());
}
