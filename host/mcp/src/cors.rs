//! Cross-origin resource sharing (CORS), which lets an MCP client that runs in a web page read Purser's responses.
//!
//! No response allows credentials, because none of these routes accepts a cookie. The console does accept one, so
//! it is never shared.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use purser_core::Problem;

use crate::OriginCheck;
use crate::reply::refusal;

const EXPOSED_HEADERS: &str = "WWW-Authenticate, Mcp-Session-Id, Mcp-Protocol-Version, Retry-After";
/// How many seconds a browser may cache a preflight. The request that follows is checked again in any case.
const PREFLIGHT_MAX_AGE: &str = "600";

/// Which web pages may read a route's responses.
#[derive(Debug, PartialEq, Eq)]
enum Sharing {
    Nobody,
    AllowedOrigins,
    Anyone,
}

impl Sharing {
    fn of(path: &str) -> Self {
        match path {
            "/mcp" | "/mcp/" | "/tokens" => Self::AllowedOrigins,
            _ if path.starts_with("/oauth/") => Self::AllowedOrigins,
            _ if path.starts_with("/.well-known/") => Self::Anyone,
            _ => Self::Nobody,
        }
    }
}

/// Adds CORS to those of `routes` that an MCP client uses: MCP, tokens, OAuth and the open metadata.
pub fn with_cors(routes: Router, origin_check: Arc<OriginCheck>) -> Router {
    routes.layer(from_fn_with_state(origin_check, share))
}

async fn share(
    State(origin_check): State<Arc<OriginCheck>>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let allowed_origin = match (Sharing::of(request.uri().path()), headers.get(ORIGIN)) {
        (Sharing::Nobody, _) => return next.run(request).await,
        (Sharing::Anyone, _) => Ok(Some(HeaderValue::from_static("*"))),
        (Sharing::AllowedOrigins, None) => Ok(None),
        (Sharing::AllowedOrigins, Some(origin)) => {
            origin_check.check(headers).map(|()| Some(origin.clone()))
        }
    };
    let is_preflight =
        request.method() == Method::OPTIONS && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD);
    let mut response = match &allowed_origin {
        Err(why) => refusal(StatusCode::FORBIDDEN, &Problem::new("forbidden", why.to_string())),
        Ok(Some(_)) if is_preflight => preflight(headers),
        Ok(_) => next.run(request).await,
    };
    let headers = response.headers_mut();
    headers.append(VARY, HeaderValue::from_static("Origin"));
    if let Ok(Some(origin)) = allowed_origin {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED_HEADERS));
    }
    response
}

/// Answers the question that a browser asks, without a token, before it sends a page's request.
fn preflight(request: &HeaderMap) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static(PREFLIGHT_MAX_AGE));
    // MCP's `Mcp-Param-*` headers have no fixed names, and a wildcard would not cover `Authorization`.
    for names in request.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.append(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    (StatusCode::NO_CONTENT, headers).into_response()
}
