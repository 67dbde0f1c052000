//! How an MCP client finds out where to get a token: the challenge in a 401, the protected-resource
//! metadata that it links to (RFC 9728), and the authorisation server's metadata (RFC 8414).

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::header::HOST;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use purser_core::oauth::base_url_as_typed;
use purser_engine::Engine;
use serde_json::{Value, json};

use crate::oauth::{GRANT_TYPES, REGISTRATION_PATH, REVOCATION_PATH, TOKEN_PATH};

const RESOURCE_PATH: &str = "/.well-known/oauth-protected-resource";
const SERVER_PATH: &str = "/.well-known/oauth-authorization-server";
const AUTH_METHODS: [&str; 3] = ["none", "client_secret_post", "client_secret_basic"];

pub(crate) fn routes(engine: Arc<Engine>) -> Router {
    Router::new()
        .route(RESOURCE_PATH, get(resource))
        .route(&format!("{RESOURCE_PATH}/{{*path}}"), get(resource_at))
        .route(SERVER_PATH, get(server))
        .route(&format!("{SERVER_PATH}/{{*path}}"), get(server_at))
        .with_state(engine)
}

/// Returns the `WWW-Authenticate` header for a request that was not authenticated.
pub(crate) fn challenge(
    engine: &Engine,
    host: Option<&HeaderValue>,
    has_last_slash: bool,
    had_token: bool,
) -> String {
    let mut parameters = Vec::from_iter(had_token.then(|| r#"error="invalid_token""#.to_owned()));
    let url = base_url(engine, host);
    let servers = Servers::of(engine);
    let path = servers.mcp_path(has_last_slash);
    parameters.push(format!(r#"resource_metadata="{url}{RESOURCE_PATH}{path}""#));
    let scopes = servers.scopes.join(" ");
    parameters.extend((!scopes.is_empty()).then(|| format!(r#"scope="{scopes}""#)));
    format!("Bearer {}", parameters.join(", "))
}

/// The authorisation servers whose tokens `/mcp` accepts. Clients use the first.
struct Servers {
    issuers: Vec<String>,
    /// The scopes to ask the first for. Purser's own are not listed, because they would reveal tenants'
    /// connectors to anyone.
    scopes: Vec<String>,
    is_purser_first: bool,
}

impl Servers {
    fn of(engine: &Engine) -> Self {
        let rules = engine.rules();
        let own = engine.authorization_server().issuer();
        let provider = rules.identity_provider.as_ref();
        let Some(provider) = provider.filter(|provider| provider.accepts_access_tokens()) else {
            return Self { issuers: vec![own], scopes: Vec::new(), is_purser_first: true };
        };
        let theirs = provider.issuer().to_owned();
        if provider.signs_in() && !rules.oauth.prefer_provider {
            return Self { issuers: vec![own, theirs], scopes: Vec::new(), is_purser_first: true };
        }
        Self {
            issuers: vec![theirs, own],
            scopes: provider.scopes().to_vec(),
            is_purser_first: false,
        }
    }

    /// A strict client refuses metadata whose `resource` is not the URL that it was given (RFC 9728). But an
    /// identity provider knows the resource by one name, which has no last slash.
    fn mcp_path(&self, has_last_slash: bool) -> &'static str {
        if has_last_slash && self.is_purser_first { "/mcp/" } else { "/mcp" }
    }
}

fn base_url(engine: &Engine, host: Option<&HeaderValue>) -> String {
    let host = host.and_then(|host| host.to_str().ok()).unwrap_or_default();
    base_url_as_typed(&engine.public_url().unwrap_or_default(), host)
}

/// Returns the path of the public URL, without its first and last slash. Behind a proxy it may not be empty.
fn public_path(engine: &Engine) -> String {
    let url = engine.public_url().and_then(|url| url.parse::<Uri>().ok());
    url.map(|url| url.path().trim_matches('/').to_owned()).unwrap_or_default()
}

async fn resource(State(engine): State<Arc<Engine>>, headers: HeaderMap) -> Json<Value> {
    describe_resource(&engine, &headers, false)
}

fn describe_resource(engine: &Engine, headers: &HeaderMap, has_last_slash: bool) -> Json<Value> {
    let servers = Servers::of(engine);
    let path = servers.mcp_path(has_last_slash);
    let Servers { issuers, scopes, .. } = servers;
    let mut metadata = json!({
        "resource": format!("{}{path}", base_url(engine, headers.get(HOST))),
        "resource_name": "Purser",
        "authorization_servers": issuers,
        "bearer_methods_supported": ["header"],
    });
    if !scopes.is_empty() {
        metadata["scopes_supported"] = json!(scopes);
    }
    Json(metadata)
}

async fn resource_at(
    State(engine): State<Arc<Engine>>,
    Path(path): Path<String>,
    headers: HeaderMap,
) -> Response {
    let has_last_slash = path.ends_with('/');
    let path = path.trim_end_matches('/');
    if path != "mcp" && path != format!("{}/mcp", public_path(&engine)) {
        return StatusCode::NOT_FOUND.into_response();
    }
    describe_resource(&engine, &headers, has_last_slash).into_response()
}

async fn server(State(engine): State<Arc<Engine>>) -> Json<Value> {
    let issuer = engine.authorization_server().issuer();
    Json(json!({
        "issuer": issuer,
        "authorization_endpoint": format!("{issuer}/console/authorize"),
        "token_endpoint": format!("{issuer}{TOKEN_PATH}"),
        "registration_endpoint": format!("{issuer}{REGISTRATION_PATH}"),
        "revocation_endpoint": format!("{issuer}{REVOCATION_PATH}"),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}

async fn server_at(State(engine): State<Arc<Engine>>, Path(path): Path<String>) -> Response {
    if path.trim_end_matches('/') != public_path(&engine) {
        return StatusCode::NOT_FOUND.into_response();
    }
    server(State(engine)).await.into_response()
}
