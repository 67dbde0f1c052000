//! Signing in with a single-use link from `purser user invite`.
//!
//! Opening the link only shows a button, because mail scanners and chat previews open links too. The browser key
//! is a session's second secret, which travels in URLs and never in a cookie.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::http::HeaderMap;
use axum::response::{AppendHeaders, IntoResponse, Response};
use maud::html;
use url::Url;

use crate::base_url::BaseUrl;
use crate::binding::BrowserKey;
use crate::error::PageError;
use crate::fields::Fields;
use crate::layout::{self, Page};
use crate::long_cookie::{self, SetCookies};
use crate::sign_in::{redirect_path, start_session};
use crate::state::Console;
use crate::widgets::message_text;

/// This cookie holds the page that waits for a sign-in, which an invitation's link cannot name.
const WAITING_COOKIE: &str = "purser_waiting";

/// Makes an invitation that this browser opens in the next few minutes lead to `path`.
pub(crate) fn remember_page(base: &BaseUrl, headers: &HeaderMap, path: &str) -> SetCookies {
    long_cookie::set(base, headers, WAITING_COOKIE, path)
}

pub(crate) fn forget_page(base: &BaseUrl, headers: &HeaderMap) -> SetCookies {
    long_cookie::clear(base, headers, WAITING_COOKIE)
}

/// Returns the code in `text`, if that is an invitation's link.
pub(crate) fn code_in(text: &str) -> Option<String> {
    let link = Url::parse(text).ok().filter(|link| link.path().ends_with("/console/invitation"))?;
    link.query_pairs().find(|(name, _)| name == "code").map(|(_, code)| code.into_owned())
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
    headers: HeaderMap,
) -> Response {
    let code = fields.text("code").unwrap_or_default();
    let waiting = long_cookie::get(&base, &headers, WAITING_COOKIE);
    let next = redirect_path(Some(&waiting));
    let page = match console.engine.invitee(code).await.map_err(PageError::from) {
        Ok(invitee) => {
            let body = html! {
                h1 { "You are invited" }
                p { "This link signs you in as " strong { (invitee.user) } " of " strong { (invitee.tenant) } "." }
                form method="post" action=(base.url("/invitation")) {
                    input type="hidden" name="code" value=(code);
                    input type="hidden" name="next" value=(next);
                    button #accept.wide.primary { "Sign in" }
                }
                p.hint { "It works once, so use the browser in which you will connect your client." }
            };
            Page::new("Invitation", None, body)
        }
        Err(error) => {
            let body = html! {
                h1 { "Invitation" }
                div role="alert" { p.notice.error { (message_text(&error.to_string())) } }
                p { "If you have used it in this browser, you may still be signed in." }
                a.button.wide href=(base.url("/clients")) { "Open the console" }
            };
            Page { status: error.status(), ..Page::new("Invitation", None, body) }
        }
    };
    layout::signed_out(&base, page)
}

pub(crate) async fn accept(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
    headers: HeaderMap,
) -> Response {
    let code = fields.text("code").unwrap_or_default();
    redeem(&console, &base, &headers, code, redirect_path(fields.text("next"))).await
}

/// Starts a session, and opens `next`, or else the page that says how to connect a client.
pub(crate) async fn redeem(
    console: &Console,
    base: &BaseUrl,
    headers: &HeaderMap,
    code: &str,
    next: &str,
) -> Response {
    let browser_key = BrowserKey::for_client(headers);
    let binding = browser_key.as_ref().map(BrowserKey::digest);
    let session = console.engine.sign_in_with_invitation(code, binding).await;
    let cleared = if session.is_ok() { forget_page(base, headers) } else { Vec::new() };
    let next = if next.is_empty() { "/clients" } else { next };
    let response = start_session(console, base, next, browser_key, session.map_err(Into::into));
    (AppendHeaders(cleared), response).into_response()
}
