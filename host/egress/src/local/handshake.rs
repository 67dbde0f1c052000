//! Makes MCP's handshake with a local server, once for each of its processes. The bridge (the connector that
//! calls MCP servers) begins a session for every call, and is answered from that one handshake.

use http::StatusCode;
use serde_json::{Value, json};

use super::StartError;
use super::connection::Connection;
use super::message::Message;

const LEGACY_VERSION: &str = "2025-11-25";
const MODERN_VERSION: &str = "2026-07-28";
const UNSUPPORTED_VERSION: i64 = -32022;

pub(super) struct Handshake {
    /// True if the server speaks only the 2026 protocol, which has `server/discover` in place of `initialize`.
    is_modern: bool,
    result: Value,
}

impl Handshake {
    /// `initialize` goes first, because an older server may ignore a method that it does not know, or exit, and
    /// silence cannot be told from a slow start. Returns `None` if the connection has ended.
    pub(super) async fn make(connection: &Connection) -> Option<Result<Self, StartError>> {
        let client = json!({"name": "purser", "version": env!("CARGO_PKG_VERSION")});
        let params =
            json!({"protocolVersion": LEGACY_VERSION, "capabilities": {}, "clientInfo": client});
        let request = Message::of([("method", json!("initialize")), ("params", params)]);
        let first = connection.request(&request).await.ok()?;
        if let Some(result) = first.field::<Value>("result").filter(Value::is_object) {
            let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
            connection.notify(ready.to_string());
            return Some(Ok(Self { is_modern: false, result }));
        }

        let refusal = first.field::<Value>("error").unwrap_or_default().to_string();
        let refusal = connection.scrubbed_error(&refusal);
        connection.note(&format!("the server refused `initialize`: {refusal}"));
        let params = json!({"_meta": {
            "io.modelcontextprotocol/protocolVersion": MODERN_VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": client,
        }});
        let request = Message::of([("method", json!("server/discover")), ("params", params)]);
        let second = connection.request(&request).await.ok()?;
        let result = second.field::<Value>("result").filter(|result| {
            let versions = result["supportedVersions"].as_array();
            versions.is_some_and(|versions| versions.contains(&MODERN_VERSION.into()))
        });
        let handshake = result.map(|result| Self { is_modern: true, result });
        Some(handshake.ok_or(StartError::Handshake(refusal)))
    }

    /// Returns the answer to a request that must not reach the server: a handshake, or a request in the
    /// generation of the protocol that the server does not speak. The bridge then tries the other.
    pub(super) fn answer(&self, method: &str, is_modern: bool) -> Option<(StatusCode, Message)> {
        if is_modern != self.is_modern {
            let error =
                json!({"code": UNSUPPORTED_VERSION, "message": "Unsupported protocol version"});
            return Some((StatusCode::BAD_REQUEST, Message::of([("error", error)])));
        }
        matches!(method, "initialize" | "server/discover")
            .then(|| (StatusCode::OK, Message::of([("result", self.result.clone())])))
    }

    /// Returns how many responses the handshake took.
    pub(super) fn responses(&self) -> usize {
        1 + usize::from(self.is_modern)
    }
}
