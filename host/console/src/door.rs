//! What holds for every request and response, whoever sends it.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, HOST, ORIGIN};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;

use crate::Console;
use crate::fields::Fields;
use crate::layout::{self, Failure};
use crate::site::Site;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const MAX_FORM: usize = 64 << 10;

/// Browsers say where a request comes from. A program that says nothing carries no victim's cookie.
fn is_from_elsewhere(headers: &HeaderMap, site: &Site) -> bool {
    let header = |name: &str| headers.get(name).map(|it| it.to_str().unwrap_or_default());
    match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(relation), _) => !matches!(relation, "same-origin" | "none"),
        (None, Some(origin)) => {
            let host = origin.split_once("://").map(|(_, host)| host);
            origin != site.origin && (host.is_none() || host != header(HOST.as_str()))
        }
        (None, None) => false,
    }
}

/// Refuses another site's form. It leaves the [`Site`] and the [`Fields`] in the extensions.
pub(crate) async fn admit(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let (site, (mut head, body)) = (Site::of(&console.engine), request.into_parts());
    let refuse = |status, why: &str| layout::alone(&site, Failure::new(status, why).into());
    let fields = if head.method.is_safe() {
        Fields::parse(head.uri.query().unwrap_or_default().as_bytes())
    } else if is_from_elsewhere(&head.headers, &site) {
        return refuse(
            StatusCode::FORBIDDEN,
            "That form was sent from another site. Nothing was done.",
        );
    } else if let Ok(form) = axum::body::to_bytes(body, MAX_FORM).await {
        Fields::parse(&form)
    } else {
        return refuse(
            StatusCode::PAYLOAD_TOO_LARGE,
            "That form is over 64 KiB. Nothing was done.",
        );
    };
    head.extensions.insert(fields);
    head.extensions.insert(site);
    next.run(Request::from_parts(head, axum::body::Body::empty())).await
}

pub(crate) async fn harden(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        // Under `no-referrer`, the console's own forms would come with `Origin: null`.
        ("referrer-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}
