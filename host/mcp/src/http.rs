//! Streamable HTTP, and the routes that go with its tokens. Only a 2025 client that can show a form
//! gets a session, so for any other no state ties it to a process.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use futures_util::StreamExt;
use http::header::{ACCEPT, AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use purser_core::token::Secret;
use purser_core::{Principal, Problem};
use purser_engine::{Engine, Error};
use rmcp::model::ServerJsonRpcMessage;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::time::timeout;

use crate::handler::{Caller, Handler};
use crate::json_limits::{JsonLimits, LimitExceeded, MAX_MESSAGE_SIZE};
use crate::reply::refusal;
use crate::session::{self, SESSION_ID, Sessions};
use crate::{OriginCheck, Surface, mint};

/// How long the rest of a body that is too large is read and dropped.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// A request holds a place while its body is read.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const METADATA: &str = "/.well-known/oauth-protected-resource";

struct Endpoint {
    engine: Arc<Engine>,
    origin_check: Arc<OriginCheck>,
    stateless: StreamableHttpService<Handler, NeverSessionManager>,
    sessions: Sessions,
}

/// `/mcp`, `/mcp/`, `/tokens` and the metadata of RFC 9728.
pub fn routes(engine: Arc<Engine>, origin_check: Arc<OriginCheck>, surface: Surface) -> Router {
    let config = || {
        // `OriginCheck` checks hosts instead, from settings that can change.
        StreamableHttpServerConfig::default()
            .with_max_request_body_bytes(MAX_MESSAGE_SIZE)
            .disable_allowed_hosts()
    };
    let stateless = StreamableHttpService::new(
        move || Ok(Handler { surface, caller: Caller::Http { has_session: false } }),
        Arc::default(),
        config().with_legacy_session_mode(false).with_json_response(true),
    );
    Router::new()
        .route("/mcp", any(mcp))
        .route("/mcp/", any(mcp))
        .route("/tokens", get(own_token).post(tokens))
        .route(METADATA, get(metadata))
        .route(&format!("{METADATA}/mcp"), get(metadata))
        .with_state(Arc::new(Endpoint {
            engine,
            origin_check,
            stateless,
            sessions: Sessions::new(config(), surface),
        }))
}

async fn mcp(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    endpoint.serve(request).await.unwrap_or_else(|error| endpoint.refuse(&error))
}

async fn tokens(State(endpoint): State<Arc<Endpoint>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let minted = async {
        mint::mint(endpoint.engine.minter(&endpoint.admit(&head.headers)?).await?, body).await
    };
    minted.await.unwrap_or_else(|error| endpoint.refuse(&error))
}

/// Whose the caller's token is, and which scopes it could pass on.
async fn own_token(State(endpoint): State<Arc<Endpoint>>, headers: HeaderMap) -> Response {
    let described = async {
        let agent = endpoint.engine.agent(&endpoint.admit(&headers)?).await?;
        agent.charge()?;
        let Principal { tenant, user } = agent.principal();
        Ok(Json(json!({"tenant": tenant, "user": user, "scopes": agent.scopes().await}))
            .into_response())
    };
    described.await.unwrap_or_else(|error| endpoint.refuse(&error))
}

async fn metadata(State(endpoint): State<Arc<Endpoint>>) -> Response {
    let (rules, url) = (endpoint.engine.rules(), endpoint.engine.public_url().unwrap_or_default());
    let Some(provider) = &rules.identity_provider else {
        let problem = Problem::new("not_configured", "This Purser has no [oidc] in purser.toml.");
        return refusal(StatusCode::NOT_FOUND, &problem);
    };
    let mut metadata = json!({
        "resource": format!("{url}/mcp"),
        "resource_name": "Purser",
        "authorization_servers": [provider.issuer()],
        "bearer_methods_supported": ["header"],
    });
    if !provider.scopes().is_empty() {
        metadata["scopes_supported"] = json!(provider.scopes());
    }
    Json(metadata).into_response()
}

impl Endpoint {
    /// Checks `Host` and `Origin`, and gives the bearer token.
    fn admit(&self, headers: &HeaderMap) -> Result<Secret, Error> {
        self.origin_check
            .check(headers)
            .map_err(|why| Error::Refused(Problem::new("forbidden", why.to_string())))?;
        bearer(headers)
    }

    async fn serve(&self, mut request: Request) -> Result<Response, Error> {
        let agent = self.engine.admit(&self.admit(request.headers())?).await?;
        // 2026-07-28 always names the method in a header, and has no sessions. Nor have replicas, since
        // a session lives in one process.
        let may_open = !request.headers().contains_key("mcp-method")
            && agent.may_confirm()
            && !self.engine.has_replicas();
        let is_in_session = request.headers().contains_key(SESSION_ID);
        let caller = (may_open || is_in_session).then(|| agent.clone());
        request.extensions_mut().insert(agent);
        // Many clients name one of the two types, or neither. All of them can read JSON.
        request
            .headers_mut()
            .insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));

        let (head, body) = request.into_parts();
        let body = match timeout(BODY_TIMEOUT, read(body)).await {
            Ok(Ok(body)) => body,
            Ok(Err(refusal)) => return Ok(refusal.into_response()),
            Err(_) => {
                let problem = Problem::new(
                    "invalid_request",
                    "The body did not arrive in time, and this call did nothing.",
                );
                return Ok(refusal(StatusCode::REQUEST_TIMEOUT, &problem));
            }
        };
        let is_wanted = may_open && !is_in_session && session::is_wanted(&body);
        let request = Request::from_parts(head, body.into());

        if let Some(caller) = caller {
            if is_in_session {
                return Ok(Box::pin(self.sessions.serve(caller.authority(), request)).await);
            }
            if is_wanted && self.sessions.has_room().await {
                caller.charge()?;
                return Ok(Box::pin(self.sessions.open(caller.authority().clone(), request)).await);
            }
        }
        Ok(self.stateless.handle(request).await.into_response())
    }

    fn refuse(&self, error: &Error) -> Response {
        let problem = error.problem();
        let later = |status| ([(RETRY_AFTER, "1")], refusal(status, &problem)).into_response();
        match error {
            Error::Unauthenticated(_) => {
                let challenge = [(WWW_AUTHENTICATE, self.challenge(&problem))];
                (challenge, refusal(StatusCode::UNAUTHORIZED, &problem)).into_response()
            }
            Error::Refused(_) if problem.code == "invalid_request" => {
                refusal(StatusCode::BAD_REQUEST, &problem)
            }
            Error::Refused(_) => refusal(StatusCode::FORBIDDEN, &problem),
            Error::OverBudget(_) => later(StatusCode::TOO_MANY_REQUESTS),
            Error::Overloaded(_) => later(StatusCode::SERVICE_UNAVAILABLE),
            _ => {
                tracing::error!("a token could not be checked or stored: {error}");
                later(StatusCode::SERVICE_UNAVAILABLE)
            }
        }
    }

    fn challenge(&self, problem: &Problem) -> String {
        let mut parameters = Vec::from_iter(
            (problem.code != "missing_token").then(|| r#"error="invalid_token""#.to_owned()),
        );
        if let (Some(provider), Some(url)) =
            (&self.engine.rules().identity_provider, self.engine.public_url())
        {
            parameters.push(format!(r#"resource_metadata="{url}{METADATA}/mcp""#));
            let scopes = provider.scopes().join(" ");
            parameters.extend((!scopes.is_empty()).then(|| format!(r#"scope="{scopes}""#)));
        }
        format!("Bearer {}", parameters.join(", ")).trim_end().to_owned()
    }
}

pub fn bearer(headers: &HeaderMap) -> Result<Secret, Error> {
    let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let (_, token) =
        given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(|| {
            let message = "Send the header `Authorization: Bearer TOKEN`.";
            Error::Unauthenticated(Problem::new("missing_token", message))
        })?;
    Ok(Secret::presented(token))
}

/// A body that is within the limits.
async fn read(body: Body) -> Result<Vec<u8>, (StatusCode, Json<ServerJsonRpcMessage>)> {
    let (mut pieces, mut bytes, mut limits) =
        (body.into_data_stream(), Vec::new(), JsonLimits::default());
    // A body that breaks off is not JSON, and is refused as such.
    while let Some(Ok(piece)) = pieces.next().await {
        limits.feed(&piece);
        if limits.check() == Err(LimitExceeded::Size) {
            // Most clients read no answer until they have sent everything.
            tokio::spawn(timeout(DRAIN_TIMEOUT, pieces.take_while(|it| ready(it.is_ok())).count()));
            return Err((StatusCode::PAYLOAD_TOO_LARGE, Json(limits.refusal(LimitExceeded::Size))));
        }
        bytes.extend_from_slice(&piece);
    }
    limits.check().map_err(|exceeded| (StatusCode::BAD_REQUEST, Json(limits.refusal(exceeded))))?;
    Ok(bytes)
}
