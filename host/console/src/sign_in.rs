//! Signing in, with an operator token or at the identity provider, and signing out.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use purser_core::Digest;
use purser_core::token::Secret;
use purser_engine::Session;
use purser_ports::SignInAttempt;

use crate::fields::{Fields, query};
use crate::layout::{self, Failure, Page};
use crate::parts::remark;
use crate::session::{self, COOKIE, Visit};
use crate::site::Site;
use crate::{Console, binding};

/// Holds a seed from which an attempt's secrets follow, and where to go afterwards. So no process need
/// remember an attempt.
const ATTEMPT_COOKIE: &str = "purser_sign_in";
const ATTEMPT_LASTS: Duration = Duration::from_mins(10);

/// A path below the console, and never another site.
pub(crate) fn destination(given: Option<&str>) -> &str {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/_-?=&%+.*".contains(c);
    let is_below = |path: &&str| {
        let dots = path.split('?').next().is_some_and(|it| it.contains(['.', '%']));
        path.starts_with('/') && path.len() <= 1_024 && path.chars().all(is_plain) && !dots
    };
    given.filter(is_below).unwrap_or_default()
}

pub(crate) fn form(
    console: &Console,
    site: &Site,
    next: &str,
    failure: Option<Failure>,
) -> Response {
    let has_provider =
        console.engine.rules().identity_provider.as_ref().is_some_and(|it| it.signs_in());
    let at_provider = query(&[("next", Some(next).filter(|it| !it.is_empty()))]);
    let body = html! {
        h1 { "Sign in" }
        p.muted {
            @if next.starts_with("/approvals/") { "Sign in to see the request." }
            @else { "See and decide what agents do." }
        }
        @if let Some(failure) = &failure { div role="alert" { p.notice.bad { (remark(&failure.message)) } } }
        @if has_provider {
            a #provider.button.primary.wide href=(site.url(format_args!("/sign-in/provider{at_provider}"))) {
                "Continue with single sign-on"
            }
            p.or { "or" }
        }
        form method="post" action=(site.url("/sign-in")) {
            input type="hidden" name="next" value=(next);
            label for="token" { "Operator token" }
            input #token type="password" name="token" required autofocus[!has_provider]
                autocomplete="current-password" placeholder="purser_operator_…";
            button.wide.primary[!has_provider] { "Sign in" }
        }
        p.hint { "Whoever runs Purser makes one with " code { "purser token issue TENANT/USER --for operator" } }
    };
    let status = failure.map_or(StatusCode::OK, |it| it.status);
    layout::alone(site, Page { status, ..Page::new("Sign in", None, body) })
}

fn enter(
    console: &Console,
    site: &Site,
    next: &str,
    session: Result<Session, Failure>,
) -> Response {
    match session {
        Ok(Session { secret, lasts }) => {
            let cookie = site.set_cookie(COOKIE, &binding::to_cookie(&secret), lasts);
            ([cookie], site.go_to(next)).into_response()
        }
        Err(failure) => form(console, site, next, Some(failure)),
    }
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    Extension(site): Extension<Site>,
    Extension(fields): Extension<Fields>,
) -> Response {
    let why = "Your sign-in had ended, so nothing was done. Sign in, and do it again.";
    let lapsed = fields.text("lapsed").map(|_| Failure::new(StatusCode::OK, why));
    form(&console, &site, destination(fields.text("next")), lapsed)
}

pub(crate) async fn with_token(
    State(console): State<Arc<Console>>,
    Extension(site): Extension<Site>,
    Extension(fields): Extension<Fields>,
) -> Response {
    let token = Secret::presented(fields.text("token").unwrap_or_default());
    let session = console.engine.sign_in(&token, binding::of_form(&fields)).await;
    enter(&console, &site, destination(fields.text("next")), session.map_err(Failure::from))
}

fn attempt(site: &Site, seed: &str) -> SignInAttempt {
    SignInAttempt {
        redirect_uri: format!("{}{}", site.origin, site.url("/sign-in/callback")),
        state: session::derive(seed, "state"),
        nonce: session::derive(seed, "nonce"),
        verifier: session::derive(seed, "verifier"),
    }
}

pub(crate) async fn begin(
    State(console): State<Arc<Console>>,
    Extension(site): Extension<Site>,
    Extension(fields): Extension<Fields>,
) -> Response {
    let (seed, next) = (Digest(rand::random()).to_string(), destination(fields.text("next")));
    let Some(provider) = console.engine.rules().identity_provider.clone() else {
        return form(&console, &site, next, Some(Failure::not_found("identity provider")));
    };
    match provider.sign_in_url(&attempt(&site, &seed)).await {
        Ok(url) => {
            let cookie = site.set_cookie(ATTEMPT_COOKIE, &format!("{seed}:{next}"), ATTEMPT_LASTS);
            ([cookie], Redirect::to(&url)).into_response()
        }
        Err(error) => form(&console, &site, next, Some(purser_engine::Error::from(error).into())),
    }
}

/// Has the browser post the provider's code, with the script's key. The binding is not taken when
/// the attempt begins, since another server on the host can begin one and set its cookie.
fn repost(site: &Site, state: &str, code: &str) -> Response {
    let body = html! {
        h1 { "Signing in" }
        form #repost method="post" action=(site.url("/sign-in/callback")) {
            input type="hidden" name="state" value=(state);
            input type="hidden" name="code" value=(code);
            button.wide.primary { "Continue" }
        }
    };
    layout::alone(site, Page::new("Signing in", None, body))
}

pub(crate) async fn finish(
    State(console): State<Arc<Console>>,
    Extension(site): Extension<Site>,
    Extension(fields): Extension<Fields>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let refusal = |why: String| Failure::new(StatusCode::FORBIDDEN, why);
    let cookie = site.cookie(&headers, ATTEMPT_COOKIE).unwrap_or_default();
    let begun =
        cookie.split_once(':').map(|(seed, next)| (attempt(&site, seed), destination(Some(next))));
    let Some((attempt, next)) =
        begun.filter(|(it, _)| session::is_same(fields.text("state"), &it.state))
    else {
        let why = format!(
            "That sign-in was not begun in this browser at {}, or took too long.",
            site.origin
        );
        return form(&console, &site, "", Some(refusal(why)));
    };
    let session = match fields.text("code") {
        Some(code) if method.is_safe() && binding::is_browser(&headers) => {
            return repost(&site, &attempt.state, code);
        }
        Some(code) => {
            let binding = binding::of_form(&fields);
            console.engine.sign_in_with_code(&attempt, code, binding).await.map_err(Failure::from)
        }
        None => {
            let error = fields.text("error").unwrap_or("no code");
            Err(refusal(format!("The identity provider did not sign you in ({error:.64}).")))
        }
    };
    let cleared = axum::response::AppendHeaders([site.clear_cookie(ATTEMPT_COOKIE)]);
    (cleared, enter(&console, &site, next, session)).into_response()
}

pub(crate) async fn sign_out(visitor: Visit) -> Result<Response, Failure> {
    visitor.operator.sign_out().await?;
    Ok(([visitor.site.clear_cookie(COOKIE)], visitor.site.go_to("/sign-in")).into_response())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sign_in_leads_nowhere_but_into_the_console() {
        for path in ["/approvals/apr_1_1", "/runs?capability=a.b%2Fc"] {
            assert_eq!(super::destination(Some(path)), path);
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
            assert_eq!(super::destination(Some(path)), "", "{path}");
        }
    }
}
