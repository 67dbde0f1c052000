//! Who is at the browser. The cookie's token is checked anew on every request.

use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use purser_core::Digest;
use purser_core::authority::Right;
use purser_engine::{Error, Operator};
use serde_json::json;

use crate::fields::{Fields, query};
use crate::layout::{self, Failure, Page};
use crate::site::Site;
use crate::{Console, binding};

pub(crate) const COOKIE: &str = "purser_session";

pub(crate) struct Visitor {
    pub(crate) operator: Operator,
    pub(crate) site: Site,
    csrf: String,
}

pub(crate) type Visit = Extension<Arc<Visitor>>;

impl Visitor {
    pub(crate) fn may(&self, right: Right) -> bool {
        self.operator.authority().has_right(right)
    }

    /// Every form has it.
    pub(crate) fn csrf(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(self.csrf); }
    }
}

/// A value for one purpose that only the holder of `secret` can know, and that does not give it away.
pub(crate) fn derive(secret: &str, purpose: &str) -> String {
    Digest::of_json(json!([purpose, secret])).to_string()
}

/// By their digests, so that the time taken tells nothing of either.
pub(crate) fn is_same(given: Option<&str>, expected: &str) -> bool {
    given.is_some_and(|it| Digest::of_bytes(it.as_bytes()) == Digest::of_bytes(expected.as_bytes()))
}

/// Leads anyone else through sign-in, checks a form's origin key and CSRF token, and puts a [`Page`]
/// in its frame.
pub(crate) async fn require(
    State(console): State<Arc<Console>>,
    Extension(site): Extension<Site>,
    Extension(fields): Extension<Fields>,
    mut request: Request,
    next: Next,
) -> Response {
    let is_form = !request.method().is_safe();
    let here = request.uri().path_and_query().and_then(|it| it.as_str().strip_prefix("/console"));
    let here = here.filter(|it| !matches!(*it, "" | "/" | "/sign-out"));
    let lapsed = (is_form && here.is_some()).then_some("1");
    let sign_in =
        site.go_to(format_args!("/sign-in{}", query(&[("next", here), ("lapsed", lapsed)])));
    let next_path = crate::sign_in::destination(here).to_owned();

    let Some(cookie) = site.cookie(request.headers(), COOKIE) else {
        return sign_in.into_response();
    };
    let secret = binding::from_cookie(&cookie);
    let operator = match console.engine.operator(&secret).await {
        Ok(operator) => operator,
        Err(Error::Unauthenticated(_)) => {
            return ([site.clear_cookie(COOKIE)], sign_in).into_response();
        }
        Err(error) => return layout::alone(&site, Failure::from(error).into()),
    };
    if is_form && !binding::is_proven(&secret, &fields) {
        let why = "That form lacks the key of the browser that signed in, so nothing was done. \
                   Allow this site to store data, sign in, and do it again.";
        let failure = Failure::new(StatusCode::FORBIDDEN, why);
        let page = crate::sign_in::form(&console, &site, &next_path, Some(failure));
        return ([site.clear_cookie(COOKIE)], page).into_response();
    }
    let visitor = Arc::new(Visitor { operator, site, csrf: derive(&cookie, "csrf") });
    if is_form && !is_same(fields.text("csrf"), &visitor.csrf) {
        let why = "That form is not from this sign-in. Nothing was done. Open the page again.";
        return layout::framed(&visitor, Failure::new(StatusCode::FORBIDDEN, why).into()).await;
    }
    request.extensions_mut().insert(Arc::clone(&visitor));
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<Page>() {
        Some(page) => layout::framed(&visitor, page).await,
        None => response,
    }
}
