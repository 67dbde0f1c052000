//! Binds a session to the browser that started it.
//!
//! Browsers send a cookie to every port of a host, so a server on another port could steal the cookie.
//! But each port has its own `localStorage`. The console's script keeps a random *browser key* in that
//! storage, and sends the key with every form. The cookie holds the session's token and its *binding*:
//! the digest of the key at sign-in. The session is looked up by both, so a thief who removes or changes
//! the binding invalidates the cookie.

use axum::http::HeaderMap;
use axum::http::header::USER_AGENT;
use purser_core::Digest;
use purser_core::token::Secret;

use crate::fields::Fields;

/// Returns the digest of a form's browser key. A client that runs no script sends none.
pub(crate) fn browser_key_digest(fields: &Fields) -> Option<Digest> {
    fields.text("origin_key").map(|key| Digest::of_bytes(key.as_bytes()))
}

/// Returns true if the form has the session's browser key, or if the session is not bound.
pub(crate) fn passes_browser_key_check(session_token: &Secret, fields: &Fields) -> bool {
    session_token.binding().is_none_or(|binding| browser_key_digest(fields) == Some(binding))
}

pub(crate) fn to_cookie(session_token: &Secret) -> String {
    match session_token.binding() {
        Some(binding) => format!("{}.{binding}", session_token.reveal()),
        None => session_token.reveal().to_owned(),
    }
}

pub(crate) fn from_cookie(cookie: &str) -> Secret {
    match cookie.split_once('.').map(|(text, binding)| (text, binding.parse::<Digest>())) {
        Some((text, Ok(binding))) => Secret::presented(text).bound_to(Some(binding)),
        _ => Secret::presented(cookie),
    }
}

/// Returns true if the request has headers that only a browser sends. Single sign-on makes such a client
/// send its browser key, and a hostile page cannot avoid that by removing these headers. Browsers send
/// `Sec-Fetch-Site` only over HTTPS and to loopback addresses, so the user agent is checked too.
pub(crate) fn is_browser(headers: &HeaderMap) -> bool {
    headers.contains_key("sec-fetch-site")
        || headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}
