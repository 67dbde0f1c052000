//! The route to which Slack reports that someone has pressed a button. Slack's signature takes the place of a token.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{MethodRouter, post};
use purser_engine::Engine;
use purser_ports::Callback;

/// A callback repeats the message that was pressed, URL-encoded.
const MAX_BODY: usize = 256 << 10;

pub(crate) fn route() -> MethodRouter<Arc<Engine>> {
    post(receive).layer(DefaultBodyLimit::max(MAX_BODY))
}

async fn receive(
    State(engine): State<Arc<Engine>>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, String) {
    let header =
        |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let callback = Callback {
        timestamp: header("x-slack-request-timestamp"),
        signature: header("x-slack-signature"),
        body: &body,
    };
    match engine.receive_from_chat(callback) {
        Ok(()) => (StatusCode::OK, String::new()),
        Err(error) => (
            StatusCode::UNAUTHORIZED,
            format!(
                "{error}; check signing_secret and team in purser.toml, and the server's clock\n"
            ),
        ),
    }
}
