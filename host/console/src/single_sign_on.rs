//! Signing in at the identity provider.
//!
//! Each attempt has a cookie of its own, with the seed of its secrets and the page to open afterwards. So the
//! server keeps no state for an attempt, and several tabs can sign in at once. The browser key is a session's
//! second secret, which travels in URLs and never in a cookie.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use purser_core::Digest;
use purser_ports::SignInAttempt;

use crate::base_url::BaseUrl;
use crate::binding::BrowserKey;
use crate::error::PageError;
use crate::fields::Fields;
use crate::long_cookie::{self, SetCookies};
use crate::sign_in::{form, redirect_path, start_session};
use crate::state::Console;
use crate::{invitation, session};

const COOKIE_PREFIX: &str = "purser_sign_in_";
/// The cookies of unfinished attempts are kept within this size, because proxies refuse a header over 8 KiB.
const MAX_COOKIE_BYTES: usize = 7_000;

fn attempt(base: &BaseUrl, seed: &str) -> SignInAttempt {
    SignInAttempt {
        redirect_uri: format!("{}{}", base.origin, base.url("/sign-in/callback")),
        state: session::derive(seed, "state"),
        nonce: session::derive(seed, "nonce"),
        verifier: session::derive(seed, "verifier"),
    }
}

fn cookie_name(state: &str) -> String {
    format!("{COOKIE_PREFIX}{:.12}", session::derive(state, "cookie"))
}

/// Clears the oldest attempts' cookies, until those that remain leave room for `needed` bytes.
fn make_room(base: &BaseUrl, headers: &HeaderMap, needed: usize) -> SetCookies {
    let mut total = needed;
    let newest_first = base.cookies(headers, COOKIE_PREFIX).into_iter().rev();
    let excess = newest_first.skip_while(|(name, value)| {
        total += name.len() + value.len();
        total <= MAX_COOKIE_BYTES
    });
    excess.map(|(name, _)| base.clear_cookie(&name)).collect()
}

/// Starts single sign-on, by redirecting to the identity provider.
pub(crate) async fn begin(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
    headers: HeaderMap,
) -> Response {
    let seed = Digest(rand::random()).to_string();
    let next = redirect_path(fields.text("next"));
    let Some(provider) = console.engine.rules().identity_provider.clone() else {
        return form(&console, &base, next, Some(PageError::NotFound("identity provider")));
    };
    let attempt = attempt(&base, &seed);
    match provider.sign_in_url(&attempt).await {
        Ok(url) => {
            let value = format!("{seed}:{next}");
            let name = cookie_name(&attempt.state);
            let mut cookies = long_cookie::set(&base, &headers, &name, &value);
            cookies.extend(make_room(&base, &headers, value.len()));
            cookies.extend(invitation::forget_page(&base, &headers));
            (AppendHeaders(cookies), Redirect::to(&url)).into_response()
        }
        Err(error) => form(&console, &base, next, Some(purser_engine::Error::from(error).into())),
    }
}

/// Handles the identity provider's callback, and starts a session.
pub(crate) async fn finish(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
    headers: HeaderMap,
) -> Response {
    let name = cookie_name(fields.text("state").unwrap_or_default());
    let cookie = long_cookie::get(&base, &headers, &name);
    let started = cookie
        .split_once(':')
        .map(|(seed, next)| (attempt(&base, seed), redirect_path(Some(next))));
    let Some((attempt, next)) =
        started.filter(|(attempt, _)| session::secrets_match(fields.text("state"), &attempt.state))
    else {
        let error = PageError::UnknownSignIn { origin: base.origin.clone() };
        return form(&console, &base, "", Some(error));
    };
    let browser_key = BrowserKey::for_client(&headers);
    let session = match fields.text("code") {
        Some(code) => {
            let binding = browser_key.as_ref().map(BrowserKey::digest);
            console.engine.sign_in_with_code(&attempt, code, binding).await.map_err(PageError::from)
        }
        None => Err(PageError::ProviderRefused {
            code: fields.text("error").unwrap_or("no code").into(),
        }),
    };
    let cleared = AppendHeaders(long_cookie::clear(&base, &headers, &name));
    (cleared, start_session(&console, &base, next, browser_key, session)).into_response()
}
