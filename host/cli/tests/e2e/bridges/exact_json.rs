//! Helpers for tests that compare JSON as text, because equal values may differ in key order.

use axum::body::Body;
use axum::response::Response;
use serde_json::Value;

use crate::demo_home::{Agent, outcome, text};
use crate::mock::Request;

/// Keeps the order of keys and the digits of numbers, which `json!` cannot always spell.
#[track_caller]
pub(crate) fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

/// Returns a request's method, target and body, separated by spaces.
pub(crate) fn line(request: &Request) -> String {
    format!("{} {} {}", request.method, request.uri, request.body).trim_end().to_owned()
}

/// A response with exactly these bytes. `headers` has one `name: value` on each line.
pub(crate) fn raw(status: u16, headers: &str, body: &[u8]) -> Response {
    let mut response = Response::builder().status(status);
    for header in headers.lines() {
        let (name, value) = header.split_once(": ").unwrap();
        response = response.header(name, value);
    }
    response.body(Body::from(body.to_vec())).unwrap()
}

/// Returns the message of the reply's own error, or else of its first step's.
#[track_caller]
pub(crate) fn message(reply: &Value) -> &str {
    text(&reply.get("error").unwrap_or(&reply["steps"][0]["error"])["message"])
}

/// Checks that a call is refused for its arguments, and that the message names the cause.
#[track_caller]
pub(crate) fn assert_invalid(agent: &mut Agent, capability: &str, args: &str, cause: &str) {
    let reply = agent.run(capability, &parse(args));
    assert_eq!(outcome(&reply), ("failed", "invalid_arguments"), "{args}: {reply}");
    assert!(message(&reply).contains(cause), "{args}: {reply}");
}
