//! The checks that an HTTP request passes before it reaches a page, and the headers of every response.
//!
//! The browser key is a session's second secret, which travels in URLs and never in a cookie. Its digest, the
//! binding, ties the session to one browser.

use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::http::header::{CACHE_CONTROL, HOST, ORIGIN};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;
use purser_engine::Error;

use crate::base_url::BaseUrl;
use crate::binding::{self, BrowserKey};
use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::layout::{self, Page};
use crate::session::{self, COOKIE, Session};
use crate::state::Console;
use crate::{notes, sign_in};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
/// Browsers apply `form-action` to every redirect after a form, and a client may redirect anywhere from its
/// callback. So the pages that lead to a client go without it.
const CLIENT_FLOW_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; frame-ancestors 'none'";
const MAX_FORM_BYTES: usize = 64 << 10;

/// Returns true if the browser says that another site sent the request. A request with neither
/// header is not from a browser, so it cannot carry a victim's cookie.
fn is_cross_site(headers: &HeaderMap, base: &BaseUrl) -> bool {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(relation), _) => !matches!(relation, "same-origin" | "none"),
        (None, Some(origin)) => {
            let host = origin.split_once("://").map(|(_, host)| host);
            origin != base.origin && (host.is_none() || host != header(HOST.as_str()))
        }
        (None, None) => false,
    }
}

/// Refuses a cross-site form, and adds the [`BaseUrl`] and [`Fields`] to the request's extensions.
pub(crate) async fn check_origin(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let base = BaseUrl::new(&console.engine);
    let (mut head, body) = request.into_parts();
    let refuse = |error: PageError| layout::signed_out(&base, error.into());
    let fields = if head.method.is_safe() {
        Fields::parse(head.uri.query().unwrap_or_default().as_bytes())
    } else if is_cross_site(&head.headers, &base) {
        return refuse(PageError::CrossSiteForm);
    } else if let Ok(form) = axum::body::to_bytes(body, MAX_FORM_BYTES).await {
        Fields::parse(&form)
    } else {
        return refuse(PageError::FormTooLarge);
    };
    let is_client_flow = leads_to_client(head.uri.path(), &fields);
    head.extensions.insert(fields);
    head.extensions.insert(base);
    let mut response = next.run(Request::from_parts(head, axum::body::Body::empty())).await;
    if is_client_flow {
        let headers = response.headers_mut();
        headers.insert("content-security-policy", HeaderValue::from_static(CLIENT_FLOW_POLICY));
        // A web client opens these pages in a pop-up, whose last page reports back to its opener.
        headers.insert("cross-origin-opener-policy", HeaderValue::from_static("unsafe-none"));
    }
    response
}

/// Returns true for a request that may be on the way from an MCP client's authorisation request back to the client.
fn leads_to_client(path: &str, fields: &Fields) -> bool {
    match path {
        "/console/authorize" | "/console/sign-in/callback" | "/console/invitation" => true,
        "/console/sign-in" | "/console/sign-in/provider" | "/console/sign-out" => {
            fields.text("next").is_some_and(|next| next.starts_with("/authorize?"))
        }
        _ => false,
    }
}

pub(crate) async fn security_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    for (name, value) in [
        ("content-security-policy", CONTENT_SECURITY_POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        // Under `no-referrer`, the console's own forms would come with `Origin: null`.
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
    ] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Checks the cookie's token on every HTTP request, and redirects to sign-in if it is not valid. It also
/// checks the browser key and a form's CSRF token, and adds the layout to the handler's [`Page`]. The
/// page of a form that fails also shows the form's note.
pub(crate) async fn require_session(
    State(console): State<Arc<Console>>,
    Extension(mut base): Extension<BaseUrl>,
    Extension(fields): Extension<Fields>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_form = !request.method().is_safe();
    let requested = binding::without_key(request.uri());
    let path = requested.strip_prefix("/console");
    let path = path.filter(|path| !matches!(*path, "" | "/" | "/sign-out"));
    let lapsed = (is_form && path.is_some()).then_some("1");
    // A redirect would lose a note that was typed into the form.
    let to_sign_in = if is_form && fields.text("note").is_some() {
        sign_in::with_unsent_note(&console, &base, sign_in::redirect_path(path), &fields)
    } else {
        let query = query(&[("next", path), ("lapsed", lapsed)]);
        base.redirect(format_args!("/sign-in{query}")).into_response()
    };
    let keep_note = |page: Page| {
        if !is_form || page.status.is_success() {
            return page;
        }
        Page { body: html! { (page.body) (notes::of_failed_form(&fields)) }, ..page }
    };

    let Some(cookie) = base.cookie(request.headers(), COOKIE) else {
        return to_sign_in;
    };
    let secret = binding::from_cookie(&cookie);
    let operator = match console.engine.operator(&secret).await {
        Ok(operator) => operator,
        Err(Error::Unauthenticated(_)) => {
            return ([base.clear_cookie(COOKIE)], to_sign_in).into_response();
        }
        Err(error) => return layout::signed_out(&base, keep_note(PageError::from(error).into())),
    };
    if let Some(binding) = secret.binding() {
        base.browser_key = BrowserKey::find(request.uri(), binding);
        match base.browser_key {
            Some(_) => {}
            None if is_form => {
                return layout::signed_out(&base, keep_note(PageError::WrongCsrfToken.into()));
            }
            None => return sign_in::resume(&console, &base, sign_in::redirect_path(path)),
        }
    }
    let session = Arc::new(Session { operator, base, csrf: session::derive(&cookie, "csrf") });
    if is_form && !session::secrets_match(fields.text("csrf"), &session.csrf) {
        return layout::signed_in(&session, keep_note(PageError::WrongCsrfToken.into())).await;
    }
    request.extensions_mut().insert(Arc::clone(&session));
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<Page>() {
        Some(page) => layout::signed_in(&session, keep_note(page)).await,
        None => response,
    }
}
