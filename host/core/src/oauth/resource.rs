//! The `resource` of an OAuth request (RFC 8707). Purser issues tokens for one resource, its own `/mcp`.

use url::Url;

use super::redirect::is_loopback;
use super::{ErrorCode, OAuthError, Parameters};

/// Returns true if two URLs differ only in a last slash, or in how they name loopback.
fn is_same_place(own: &Url, given: &Url) -> bool {
    let mut expected = own.clone();
    if is_loopback(own) && is_loopback(given) {
        expected.set_host(given.host_str()).ok();
    }
    expected.as_str().trim_end_matches('/') == given.as_str().trim_end_matches('/')
}

/// A request with no `resource` passes, because clients of MCP 2025-03-26 send none.
pub fn require_own_resource(parameters: &Parameters, public_url: &str) -> Result<(), OAuthError> {
    let resource = format!("{public_url}/mcp");
    let is_own = |given: &str| match (Url::parse(&resource), Url::parse(given)) {
        (Ok(own), Ok(given)) => is_same_place(&own, &given),
        _ => false,
    };
    if parameters.all("resource").all(is_own) {
        return Ok(());
    }
    Err(ErrorCode::InvalidTarget.because(format!(
        "The resource must be {resource}. Give the client that URL, or have an operator correct \
         server.public_url."
    )))
}

/// Returns `public_url`, with loopback named as the request's `Host` header names it. A client that was
/// given `localhost` refuses metadata that describes `127.0.0.1`.
pub fn base_url_as_typed(public_url: &str, host_header: &str) -> String {
    let as_typed = Url::parse(public_url).ok().and_then(|own| {
        let typed = Url::parse(&format!("{}://{host_header}{}", own.scheme(), own.path())).ok()?;
        (is_loopback(&own) && is_same_place(&own, &typed)).then_some(typed)
    });
    as_typed.as_ref().map_or(public_url, Url::as_str).trim_end_matches('/').to_owned()
}
