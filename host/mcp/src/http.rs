//! Streamable HTTP. Both eras are served without sessions, so no state ties a client to a process.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use http::header::{ACCEPT, AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use purser_core::Problem;
use purser_core::token::Secret;
use purser_engine::{Engine, Error};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;

use crate::Doorman;
use crate::handler::Handler;

const LARGEST_BODY: usize = 1 << 20;

struct Endpoint {
    engine: Arc<Engine>,
    doorman: Arc<Doorman>,
    service: StreamableHttpService<Handler, NeverSessionManager>,
}

/// `/mcp` and `/mcp/`.
pub fn routes(engine: Arc<Engine>, doorman: Arc<Doorman>) -> Router {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(LARGEST_BODY)
        // The doorman does this, from settings that can change.
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(|| Ok(Handler::Http), Arc::default(), config);
    let endpoint = Arc::new(Endpoint { engine, doorman, service });
    Router::new().route("/mcp", any(serve)).route("/mcp/", any(serve)).with_state(endpoint)
}

async fn serve(State(endpoint): State<Arc<Endpoint>>, mut request: Request) -> Response {
    if let Err(message) = endpoint.doorman.check(request.headers()) {
        return refusal(StatusCode::FORBIDDEN, &Problem::new("forbidden", message)).into_response();
    }
    let Some(token) = bearer(request.headers()) else {
        let problem =
            Problem::new("missing_token", "Send the header `Authorization: Bearer TOKEN`.");
        return unauthorised("Bearer", &problem);
    };
    match endpoint.engine.agent(&token).await {
        Ok(agent) => request.extensions_mut().insert(agent),
        Err(Error::Unauthenticated(problem)) => {
            return unauthorised(r#"Bearer error="invalid_token""#, &problem);
        }
        Err(error) => {
            tracing::error!("a token could not be checked: {error}");
            let refusal = refusal(StatusCode::SERVICE_UNAVAILABLE, &error.problem());
            return ([(RETRY_AFTER, "1")], refusal).into_response();
        }
    };
    // Many clients name one of the two types, or neither. All of them can read JSON.
    request
        .headers_mut()
        .insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    endpoint.service.handle(request).await.into_response()
}

fn bearer(headers: &HeaderMap) -> Option<Secret> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Secret::presented(token))
}

fn refusal(status: StatusCode, problem: &Problem) -> impl IntoResponse + use<> {
    (status, Json(json!({ "error": problem })))
}

fn unauthorised(challenge: &'static str, problem: &Problem) -> Response {
    ([(WWW_AUTHENTICATE, challenge)], refusal(StatusCode::UNAUTHORIZED, problem)).into_response()
}
