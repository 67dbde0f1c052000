//! Binds a session to the browser that started it.
//!
//! Browsers send a cookie to every port of a host, so a server on another port could steal the cookie.
//! A browser's session therefore has a second secret, the *browser key*, which travels in the query of
//! the console's own links and forms, and never in a cookie. The cookie holds the session's token and
//! its *binding*: the digest of the key. The session is looked up by both, so a thief who removes or
//! changes the binding invalidates the cookie.

use axum::http::header::USER_AGENT;
use axum::http::{HeaderMap, Uri};
use purser_core::Digest;
use purser_core::token::Secret;
use url::form_urlencoded;

/// The name of the query parameter. The console's script uses the same name.
pub(crate) const PARAMETER: &str = "browser_key";

#[derive(Clone)]
pub(crate) struct BrowserKey(String);

impl BrowserKey {
    /// Makes a key if the client is a browser. A page cannot make a browser omit these headers. Other
    /// clients, such as `curl`, send their cookies only where they are told to, and need no key.
    pub(crate) fn for_client(headers: &HeaderMap) -> Option<Self> {
        let is_browser = headers.contains_key("sec-fetch-dest")
            || headers.get(USER_AGENT).is_some_and(|name| name.as_bytes().starts_with(b"Mozilla/"));
        is_browser.then(|| Self(format!("{:032x}", rand::random::<u128>())))
    }

    /// Returns the key in the query of `uri`, if it is the key with the digest `binding`.
    pub(crate) fn find(uri: &Uri, binding: Digest) -> Option<Self> {
        form_urlencoded::parse(uri.query()?.as_bytes())
            .filter(|(name, _)| name == PARAMETER)
            .map(|(_, value)| Self(value.into_owned()))
            .find(|key| key.digest() == binding)
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of_bytes(self.0.as_bytes())
    }

    pub(crate) fn reveal(&self) -> &str {
        &self.0
    }
}

/// Returns the path and query of `uri`, without any browser key.
pub(crate) fn without_key(uri: &Uri) -> String {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let others = pairs.filter(|(name, _)| name != PARAMETER);
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
    if query.is_empty() { uri.path().to_owned() } else { format!("{}?{query}", uri.path()) }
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
