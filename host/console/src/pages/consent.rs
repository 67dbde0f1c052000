//! The OAuth authorisation endpoint: the page on which a person lets an MCP client act for them, or refuses.
//!
//! The client's request stays in the URL's query, and is checked again when the form is sent. A scope is a
//! permission to call certain operations.

use std::sync::Arc;

use axum::extract::{Extension, Request, State};
use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::{Markup, html};
use purser_core::authority::Scopes;
use purser_engine::oauth::{Authorization, AuthorizeError};
use url::Url;

use super::clients::client_name;
use crate::base_url::BaseUrl;
use crate::error::PageError;
use crate::fields::Fields;
use crate::layout::{self, Page};
use crate::session::{CurrentSession, Session};
use crate::sign_in::MAX_PATH_BYTES;
use crate::state::Console;
use crate::widgets::{self, Text, message_text};
use crate::{binding, invitation};

/// Returns the path below the console and the query, without the session's secret browser key.
fn own_path(uri: &Uri) -> String {
    binding::without_key(uri).replacen("/console", "", 1)
}

/// Refuses a faulty request before anyone is asked to sign in for it. It also makes an invitation, if this
/// browser opens one next, lead back to the request.
pub(crate) async fn check_request(
    State(console): State<Arc<Console>>,
    Extension(base): Extension<BaseUrl>,
    request: Request,
    next: Next,
) -> Response {
    let path = own_path(request.uri());
    if path.len() > MAX_PATH_BYTES {
        let cause = format!("The client's request is longer than {MAX_PATH_BYTES} bytes.");
        return error_page(&base, &cause, None);
    }
    let query = request.uri().query().unwrap_or_default().to_owned();
    let checked = console.engine.authorization_server().check_request(&query).await;
    if let Err(error) = checked {
        return refuse(&base, error);
    }
    let cookies = invitation::remember_page(&base, request.headers(), &path);
    let response = next.run(request).await;
    let sign_in = base.url_without_key("/sign-in");
    let location = response.headers().get(LOCATION);
    if location.is_some_and(|location| location.as_bytes().starts_with(sign_in.as_bytes())) {
        return (AppendHeaders(cookies), response).into_response();
    }
    response
}

fn refuse(base: &BaseUrl, error: AuthorizeError) -> Response {
    match error {
        AuthorizeError::Untrusted(error) => error_page(base, &error.description, None),
        // Anyone can register a website, so an automatic redirect to one would lend it Purser's address.
        // Only a loopback redirect URI has the scheme `http`.
        AuthorizeError::Invalid { redirect_url, .. } if redirect_url.starts_with("http:") => {
            Redirect::to(&redirect_url).into_response()
        }
        AuthorizeError::Invalid { error, redirect_url } => {
            error_page(base, &error.description, Url::parse(&redirect_url).ok())
        }
        AuthorizeError::Failed(error) => layout::signed_out(base, PageError::from(error).into()),
    }
}

fn error_page(base: &BaseUrl, cause: &str, way_back: Option<Url>) -> Response {
    let body = html! {
        h1 { "This client cannot connect" }
        div role="alert" { p.notice.error { (message_text(cause)) } }
        p.muted { "It has been given nothing." }
        @if let Some(url) = way_back {
            p { a #way-back href=(url) { "Report this to " (url.scheme()) "://" (url.host_str().unwrap_or_default()) } }
        }
    };
    let page = Page::new("This client cannot connect", None, body);
    layout::signed_out(base, Page { status: StatusCode::BAD_REQUEST, ..page })
}

pub(crate) async fn show(session: CurrentSession, uri: Uri, headers: HeaderMap) -> Response {
    match session.operator.authorization(uri.query().unwrap_or_default()).await {
        Ok(authorization) => {
            let cleared = AppendHeaders(invitation::forget_page(&session.base, &headers));
            (cleared, page(&session, &uri, &authorization, None)).into_response()
        }
        Err(error) => refuse(&session.base, error),
    }
}

pub(crate) async fn answer(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
    uri: Uri,
) -> Result<Response, PageError> {
    let is_allowed = fields.choice(&[("allow", true), ("deny", false)])?;
    let authorization = match session.operator.authorization(uri.query().unwrap_or_default()).await
    {
        Ok(authorization) => authorization,
        Err(error) => return Ok(refuse(&session.base, error)),
    };
    if !is_allowed {
        return Ok(Redirect::to(&authorization.deny()).into_response());
    }
    let kept = fields.starting_with("scope.").filter_map(|scope| scope.parse().ok());
    let kept = Scopes(kept.collect());
    // The count of boxes shows that one was cleared, even if its scope has since left the catalogue.
    let keeps_all = fields.parsed::<usize>("boxes")? == Some(kept.0.len())
        && authorization.scopes.iter().all(|scope| kept.0.contains(scope));
    let granted = session.operator.grant(&authorization, (!keeps_all).then(|| kept.clone())).await;
    Ok(match granted {
        Ok(url) => Redirect::to(&url).into_response(),
        Err(error) => page(&session, &uri, &authorization, Some((error.into(), kept))),
    })
}

/// Renders the question. After a failed answer, `failure` has the error and the scopes that were kept.
fn page(
    session: &Session,
    uri: &Uri,
    authorization: &Authorization,
    failure: Option<(PageError, Scopes)>,
) -> Response {
    let Authorization { client, redirect, .. } = authorization;
    let base = &session.base;
    let principal = &session.operator.authority().principal;
    let path = own_path(uri);
    let (error, kept) = failure.unzip();
    let body = html! {
        h1 data-next=(base.url_without_key(&path)) { "Let " (client_name(client)) " act for you?" }
        @if let Some(error) = &error { div role="alert" { p.notice.error { (message_text(&error.to_string())) } } }
        dl.facts {
            dt { "You are" }
            dd #who { strong { (principal.user) } " of " (principal.tenant) }
            dt { "Client's name" }
            dd #vouched {
                @match &client.document_host {
                    Some(host) => { "Published by " strong { (Text(host)) } }
                    None => { "Chosen by the client. Nobody has checked it." }
                }
            }
            dt { "Access goes to" }
            dd #destination {
                strong { (Text(&client.redirect_host)) }
                @if redirect.is_local() { ", a program on this computer" }
            }
        }
        p.notice.warning { "Allow this only if you have just asked that client to connect. If someone sent you this link, deny it." }
        form #consent method="post" action=(base.url(&path)) {
            (session.csrf())
            (scope_boxes(authorization, kept.as_ref()))
            p.hint { "Policy still applies to each call, and the client cannot use the console. You can revoke it under Clients." }
            (widgets::ignore_enter())
            div.actions {
                button #deny name="do" value="deny" { "Deny" }
                button #allow.primary name="do" value="allow" { "Allow" }
            }
            @if redirect.has_own_scheme() {
                div role="status" {
                    p #answered.notice.info hidden { "Your browser may ask to open the client. Once the client has your answer, you can close this tab." }
                }
            }
        }
        form method="post" action=(base.url("/sign-out")) {
            (session.csrf())
            input type="hidden" name="next" value=(path);
            button #switch-user.quiet.wide { "Not you? Sign out" }
        }
    };
    let status = error.map_or(StatusCode::OK, |error| error.status());
    layout::dialog(base, Page { status, ..Page::new("Connect a client", None, body) })
}

fn scope_boxes(authorization: &Authorization, kept: Option<&Scopes>) -> Markup {
    let scopes = &authorization.scopes;
    html! {
        input type="hidden" name="boxes" value=(scopes.len());
        fieldset {
            legend { "It may use these scopes" }
            @if scopes.is_empty() { p.muted { "You have none to give it yet. Ask whoever runs Purser for a role." } }
            @for (index, scope) in scopes.iter().enumerate() {
                label.check {
                    input type="checkbox" name={ "scope." (index) } value=(scope)
                        checked[kept.is_none_or(|kept| kept.0.contains(scope))];
                    code { (scope) }
                }
            }
        }
        @if authorization.asks_for_everything() {
            p.hint { "It asks for all that you may do. Unless you clear a box, it also gets the scopes that you are given later." }
        }
    }
}
