//! The OAuth endpoints that a client calls itself: registration (RFC 7591), tokens (RFC 6749) and revocation
//! (RFC 7009). The page at which a person consents is part of the console.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use http::header::{AUTHORIZATION, CACHE_CONTROL, PRAGMA, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use purser_core::oauth::{ErrorCode, OAuthError, Parameters};
use purser_engine::oauth::{EndpointError, IssuedTokens, Registration};
use purser_engine::{Engine, Error};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::OriginCheck;

pub(crate) const REGISTRATION_PATH: &str = "/oauth/register";
pub(crate) const TOKEN_PATH: &str = "/oauth/token";
pub(crate) const REVOCATION_PATH: &str = "/oauth/revoke";
pub(crate) const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];
const MAX_BODY: usize = 32 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

struct Endpoints {
    engine: Arc<Engine>,
    origin_check: Arc<OriginCheck>,
}

pub(crate) fn routes(engine: Arc<Engine>, origin_check: Arc<OriginCheck>) -> Router {
    Router::new()
        .route(REGISTRATION_PATH, post(register))
        .route(TOKEN_PATH, post(token))
        .route(REVOCATION_PATH, post(revoke))
        .with_state(Arc::new(Endpoints { engine, origin_check }))
}

async fn register(
    State(endpoints): State<Arc<Endpoints>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let body = endpoints.read_body(&headers, body).await?;
    let Registration { client_id, client_secret, issued_at, metadata } =
        endpoints.engine.authorization_server().register(&body)?;
    let mut reply = json!({
        "client_id": client_id,
        "client_id_issued_at": issued_at.millis() / 1_000,
        "redirect_uris": metadata.redirect_uris,
        "token_endpoint_auth_method": metadata.auth_method,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    });
    if let Some(name) = metadata.name {
        reply["client_name"] = name.into();
    }
    if let Some(secret) = client_secret {
        reply["client_secret"] = secret.into();
        // The secret lasts as long as the registration, which has no fixed end.
        reply["client_secret_expires_at"] = json!(0);
    }
    Ok(uncached(StatusCode::CREATED, reply))
}

async fn token(
    State(endpoints): State<Arc<Endpoints>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let parameters = endpoints.read_form(&headers, body).await?;
    let IssuedTokens { access_token, expires_in, refresh_token, scopes } =
        endpoints.engine.authorization_server().exchange(&parameters).await?;
    let mut reply = json!({
        "access_token": access_token.reveal(),
        "token_type": "Bearer",
        "expires_in": expires_in.as_secs(),
        "refresh_token": refresh_token,
    });
    if let Some(scopes) = scopes {
        reply["scope"] = Vec::from_iter(scopes.0.iter().map(ToString::to_string)).join(" ").into();
    }
    Ok(uncached(StatusCode::OK, reply))
}

async fn revoke(
    State(endpoints): State<Arc<Endpoints>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let parameters = endpoints.read_form(&headers, body).await?;
    endpoints.engine.authorization_server().revoke(&parameters).await?;
    Ok(uncached(StatusCode::OK, json!({})))
}

impl Endpoints {
    async fn read_body(&self, headers: &HeaderMap, body: Body) -> Result<Bytes, Failure> {
        self.origin_check.check(headers).map_err(|why| Failure {
            status: StatusCode::FORBIDDEN,
            code: ErrorCode::InvalidRequest.as_str(),
            description: why.to_string(),
        })?;
        let Ok(Ok(bytes)) = timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY)).await else {
            let description = "The body is longer than 32 KiB, or did not arrive in time.";
            return Err(ErrorCode::InvalidRequest.because(description).into());
        };
        Ok(bytes)
    }

    /// Returns the form's parameters, with the client's credentials from the `Authorization` header.
    async fn read_form(&self, headers: &HeaderMap, body: Body) -> Result<Parameters, Failure> {
        let body = self.read_body(headers, body).await?;
        if body.starts_with(b"{") {
            let description = "Send the body as application/x-www-form-urlencoded, not as JSON.";
            return Err(ErrorCode::InvalidRequest.because(description).into());
        }
        let mut parameters = Parameters::parse(&body);
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, encoded)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))
        {
            parameters.add_basic_credentials(encoded)?;
        }
        Ok(parameters)
    }
}

fn uncached(status: StatusCode, body: Value) -> Response {
    (status, [(CACHE_CONTROL, "no-store"), (PRAGMA, "no-cache")], Json(body)).into_response()
}

/// An error response in OAuth's format, which differs from that of Purser's other routes.
struct Failure {
    status: StatusCode,
    code: &'static str,
    description: String,
}

impl From<OAuthError> for Failure {
    fn from(OAuthError { code, description }: OAuthError) -> Self {
        let status = match code {
            ErrorCode::InvalidClient => StatusCode::UNAUTHORIZED,
            _ => StatusCode::BAD_REQUEST,
        };
        Self { status, code: code.as_str(), description }
    }
}

impl From<EndpointError> for Failure {
    fn from(error: EndpointError) -> Self {
        // A client discards its tokens on `invalid_grant`, so a passing failure must not look like that.
        let (status, description) = match error {
            EndpointError::Refused(error) => return error.into(),
            EndpointError::Failed(Error::OverBudget(problem)) => {
                (StatusCode::TOO_MANY_REQUESTS, problem.message)
            }
            EndpointError::Failed(error) => {
                tracing::error!("an OAuth client's token could not be issued or revoked: {error}");
                let description = "Purser cannot do this now; its log says why. Try again.";
                (StatusCode::SERVICE_UNAVAILABLE, description.to_owned())
            }
        };
        Self { status, code: "temporarily_unavailable", description }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let body = json!({"error": self.code, "error_description": self.description});
        let response = uncached(self.status, body);
        match self.status {
            StatusCode::UNAUTHORIZED => {
                ([(WWW_AUTHENTICATE, r#"Basic realm="Purser""#)], response).into_response()
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                ([(RETRY_AFTER, "1")], response).into_response()
            }
            _ => response,
        }
    }
}
