//! Binds a session to the browser that started it.
//!
//! Browsers send a cookie to every port of a host, so another server there could steal it. But they
//! keep `localStorage` apart by origin. The console's script keeps a random *origin key* there, and
//! adds it to every form. The digest of that key at sign-in is the session's binding. It is in the
//! cookie, and the session is not found without it, so a thief can neither remove nor replace it.

use axum::http::HeaderMap;
use axum::http::header::USER_AGENT;
use purser_core::Digest;
use purser_core::token::Secret;

use crate::fields::Fields;

/// Returns the digest of a form's origin key. A client that runs no script sends none.
pub(crate) fn origin_key_digest(fields: &Fields) -> Option<Digest> {
    fields.text("origin_key").map(|key| Digest::of_bytes(key.as_bytes()))
}

/// Returns true if the form has the session's origin key, or if the session is not bound.
pub(crate) fn has_origin_key(secret: &Secret, fields: &Fields) -> bool {
    secret.binding().is_none_or(|binding| origin_key_digest(fields) == Some(binding))
}

pub(crate) fn to_cookie(secret: &Secret) -> String {
    match secret.binding() {
        Some(binding) => format!("{}.{binding}", secret.reveal()),
        None => secret.reveal().to_owned(),
    }
}

pub(crate) fn from_cookie(cookie: &str) -> Secret {
    match cookie.split_once('.').map(|(text, binding)| (text, binding.parse::<Digest>())) {
        Some((text, Ok(binding))) => Secret::presented(text).bound_to(Some(binding)),
        _ => Secret::presented(cookie),
    }
}

/// Returns true if the request has headers that only a browser sends. A page cannot remove them
/// from a request that it makes to another origin. Browsers send `Sec-Fetch-Site` only over HTTPS
/// and to loopback addresses, so the user agent is checked too.
pub(crate) fn is_browser(headers: &HeaderMap) -> bool {
    headers.contains_key("sec-fetch-site")
        || headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}
