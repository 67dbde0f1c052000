//! Signing in, with an operator token, a pasted invitation or a link from `purser console`, and signing out.
//!
//! The browser key is a session's second secret, which travels in URLs and never in a cookie. Its digest, the
//! binding, ties the session to one browser.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use purser_core::run::RequestKind;
use purser_core::token::Secret;
use purser_ports::{RequestQuery, Seek};

use crate::base_url::BaseUrl;
use crate::binding::{self, BrowserKey};
use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::invitation;
use crate::layout::{self, Page};
use crate::notes;
use crate::session::{COOKIE, CurrentSession};
use crate::state::Console;
use crate::widgets::message_text;

/// A client's authorisation request, with its signed id and its own state, is the longest path.
pub(crate) const MAX_PATH_BYTES: usize = 7_000;

/// Returns the path to open after signing in. Anything but a plain path below the console becomes
/// the empty path, which prevents open redirects.
pub(crate) fn redirect_path(given: Option<&str>) -> &str {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/_-?=&%+.*".contains(c);
    let is_below = |path: &&str| {
        let dots = path.split('?').next().is_some_and(|path| path.contains(['.', '%']));
        path.starts_with('/') && path.len() <= MAX_PATH_BYTES && path.chars().all(is_plain) && !dots
    };
    given.filter(is_below).unwrap_or_default()
}

fn form_markup(console: &Console, base: &BaseUrl, next: &str, error: Option<&PageError>) -> Markup {
    let has_provider = console
        .engine
        .rules()
        .identity_provider
        .as_ref()
        .is_some_and(|provider| provider.signs_in());
    let at_provider = query(&[("next", Some(next).filter(|next| !next.is_empty()))]);
    html! {
        h1 { "Sign in" }
        p.muted data-next=(base.url_without_key(next)) {
            @if next.starts_with("/approvals/") { "Sign in to see the request." }
            @else if next.starts_with("/authorize?") { "Sign in to connect a client. You will see what it asks for before it gets anything." }
            @else { "See and decide what agents do." }
        }
        @if let Some(error) = error { div role="alert" { p.notice.error { (message_text(&error.to_string())) } } }
        @if console.engine.rules().personal.is_some() {
            p #from-terminal {
                "Run " code { "purser console" } " in a terminal. It signs this browser in."
            }
            p.or { "or" }
        }
        @if has_provider {
            a #provider.button.primary.wide href=(base.url(format_args!("/sign-in/provider{at_provider}"))) {
                "Continue with single sign-on"
            }
            p.or { "or" }
        }
        form method="post" action=(base.url("/sign-in")) {
            input type="hidden" name="next" value=(next);
            label for="token" { "Invitation link or operator token" }
            input #token type="password" name="token" required autofocus[!has_provider]
                autocomplete="current-password";
            button.wide.primary[!has_provider] { "Sign in" }
        }
        p.hint {
            "If you have neither, ask whoever runs Purser. They make one with " code { "purser user invite TENANT/USER" }
            " or " code { "purser token issue TENANT/USER --for operator" }
        }
    }
}

pub(crate) fn form(
    console: &Console,
    base: &BaseUrl,
    next: &str,
    error: Option<PageError>,
) -> Response {
    let body = form_markup(console, base, next, error.as_ref());
    let status = error.map_or(StatusCode::OK, |error| error.status());
    layout::signed_out(base, Page { status, ..Page::new("Sign in", None, body) })
}

/// Answers a form that was sent after its session had ended.
pub(crate) fn with_unsent_note(
    console: &Console,
    base: &BaseUrl,
    next: &str,
    fields: &Fields,
) -> Response {
    let body = html! {
        (form_markup(console, base, next, Some(&PageError::SessionExpired)))
        (notes::of_failed_form(fields))
    };
    layout::signed_out(base, Page::new("Sign in", None, body))
}

/// Answers a request that has a valid cookie but no browser key, as a link from a chat message does.
/// The script opens the page again with the key that it has stored. Anyone else sees the sign-in form.
pub(crate) fn resume(console: &Console, base: &BaseUrl, next: &str) -> Response {
    let body = html! {
        (form_markup(console, base, next, None))
        p #resume.hint { "A link from outside the console asks for a new sign-in, unless this site may run JavaScript and store data." }
    };
    layout::signed_out(base, Page::new("Sign in", None, body))
}

pub(crate) fn start_session(
    console: &Console,
    base: &BaseUrl,
    next: &str,
    browser_key: Option<BrowserKey>,
    session: Result<purser_engine::Session, PageError>,
) -> Response {
    match session {
        Ok(purser_engine::Session { secret, lasts }) => {
            let cookie = base.set_cookie(COOKIE, &binding::to_cookie(&secret), lasts);
            let mut base = base.clone();
            base.browser_key = browser_key;
            ([cookie], base.redirect(next)).into_response()
        }
        Err(error) => form(console, base, next, Some(error)),
    }
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
) -> Response {
    let lapsed = fields.text("lapsed").map(|_| PageError::SessionExpired);
    form(&console, &base, redirect_path(fields.text("next")), lapsed)
}

pub(crate) async fn with_token(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
    headers: HeaderMap,
) -> Response {
    let pasted = fields.text("token").unwrap_or_default();
    let next = redirect_path(fields.text("next"));
    if let Some(code) = invitation::code_in(pasted) {
        return invitation::redeem(&console, &base, &headers, &code, next).await;
    }
    let browser_key = BrowserKey::for_client(&headers);
    let binding = browser_key.as_ref().map(BrowserKey::digest);
    let session = console.engine.sign_in(&Secret::presented(pasted), binding).await;
    start_session(&console, &base, next, browser_key, session.map_err(PageError::from))
}

/// Signs in with a link from `purser console`. If exactly one request is waiting, this leads to it.
pub(crate) async fn with_link(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
    headers: HeaderMap,
) -> Response {
    let browser_key = BrowserKey::for_client(&headers);
    let binding = browser_key.as_ref().map(BrowserKey::digest);
    let code = fields.text("code").unwrap_or_default();
    let session = console.engine.sign_in_with_link(code, binding).await;
    let next = match &session {
        Ok(session) => only_request(&console, &session.secret).await.unwrap_or_default(),
        Err(_) => String::new(),
    };
    start_session(&console, &base, &next, browser_key, session.map_err(PageError::from))
}

async fn only_request(console: &Console, session: &Secret) -> Option<String> {
    let operator = console.engine.operator(session).await.ok()?;
    let query = RequestQuery { kind: Some(RequestKind::Approval), ..RequestQuery::default() };
    let rows = operator.requests(&query, &Seek::First, 2).await.ok()?.rows;
    let [row] = rows.as_slice() else { return None };
    Some(format!("/approvals/{}", row.approval_id.as_ref()?))
}

pub(crate) async fn sign_out(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Response, PageError> {
    session.operator.sign_out().await?;
    let next = query(&[("next", fields.text("next"))]);
    let to_sign_in = Redirect::to(&session.base.url_without_key(format_args!("/sign-in{next}")));
    Ok(([session.base.clear_cookie(COOKIE)], to_sign_in).into_response())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sign_in_redirects_only_to_a_console_page() {
        for path in ["/approvals/apr_1_1", "/runs?capability=a.b%2Fc"] {
            assert_eq!(super::redirect_path(Some(path)), path);
        }
        for path in [
            "https://else.example",
            "@else.example",
            "/../mcp",
            "/%2e%2e/x",
            "/\\x",
            "/a\r\nb",
            "/a;b",
        ] {
            assert_eq!(super::redirect_path(Some(path)), "", "{path}");
        }
    }
}
