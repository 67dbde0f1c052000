//! Cross-origin resource sharing (CORS), which lets an MCP client that runs in a web page read Purser's responses.
//!
//! No response allows credentials, because none of these routes accepts a cookie. The console does accept one, so
//! it is never shared.

use std::sync::Arc;
use std::time::Duration;

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, Method};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::OriginCheck;

/// How long a browser may cache a preflight. The request that follows is checked again in any case.
const PREFLIGHT_MAX_AGE: Duration = Duration::from_mins(10);

/// This only adds headers. Each route must still refuse a request from another origin.
pub(crate) fn for_allowed_origins(origin_check: Arc<OriginCheck>) -> CorsLayer {
    layer(AllowOrigin::predicate(move |_, request| origin_check.check(&request.headers).is_ok()))
}

pub(crate) fn for_anyone() -> CorsLayer {
    layer(AllowOrigin::any())
}

fn layer(origins: AllowOrigin) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(origins)
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        // MCP's `Mcp-Param-*` headers have no fixed names, and a wildcard would not cover `Authorization`.
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([
            WWW_AUTHENTICATE,
            RETRY_AFTER,
            HeaderName::from_static("mcp-session-id"),
            HeaderName::from_static("mcp-protocol-version"),
        ])
        .max_age(PREFLIGHT_MAX_AGE)
}
