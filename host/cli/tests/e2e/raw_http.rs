//! Helpers that send plain HTTP requests, with full control of their headers.

use purser_harness::{Client, Response, Server};
use serde_json::{Value, json};

use crate::demo_home::RUNTIME;

pub(crate) fn post(
    server: &Server,
    path: &str,
    headers: &[(&str, &str)],
    body: String,
) -> Response {
    let usual = [("host", "localhost"), ("content-type", "application/json")];
    let usual =
        usual.into_iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
    let headers: Vec<_> = usual.chain(headers.iter().copied()).collect();
    RUNTIME
        .block_on(async {
            Client::connect(server.address, "").await?.post(path, &headers, body).await
        })
        .unwrap()
}

pub(crate) fn get(server: &Server, path: &str, headers: &[(&str, &str)]) -> Response {
    let headers = [&[("host", "localhost")], headers].concat();
    RUNTIME
        .block_on(async { Client::connect(server.address, "").await?.get(path, &headers).await })
        .unwrap()
}

pub(crate) fn request(method: &str, params: &Value) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string()
}

pub(crate) fn body(response: &Response) -> Value {
    serde_json::from_slice(&response.body).unwrap()
}

/// Mints a child token with `POST /tokens`. Returns the status and the body.
pub(crate) fn mint(server: &Server, token: &str, params: &Value) -> (u16, Value) {
    let response = post(
        server,
        "/tokens",
        &[("authorization", &format!("Bearer {token}"))],
        params.to_string(),
    );
    (response.status, body(&response))
}

/// Sends a request to `/mcp` with this token. Returns the status, and the error code or an empty string.
pub(crate) fn probe_mcp(server: &Server, token: &str) -> (u16, String) {
    let headers = [("authorization", &*format!("Bearer {token}"))];
    let response = post(server, "/mcp", &headers, request("tools/list", &json!({})));
    (response.status, body(&response)["error"]["code"].as_str().unwrap_or_default().into())
}
