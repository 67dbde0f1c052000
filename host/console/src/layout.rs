//! The layout that surrounds every page, and the error page.
//!
//! The browser key is a session's second secret, which the console's links and forms carry.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use purser_engine::Pause;

use crate::assets;
use crate::base_url::BaseUrl;
use crate::binding::BrowserKey;
use crate::error::PageError;
use crate::session::Session;
use crate::widgets::{Text, TimeFormat, message_text, time};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Inbox,
    Runs,
    Effects,
    Standing,
    Clients,
    Accounts,
    Connectors,
    Overview,
}

#[derive(Clone)]
pub(crate) struct Page {
    pub(crate) title: String,
    pub(crate) section: Option<Section>,
    pub(crate) body: Markup,
    pub(crate) status: StatusCode,
    /// True if the script refreshes the page every few seconds.
    pub(crate) is_live: bool,
}

impl Page {
    pub(crate) fn new(title: impl Into<String>, section: Option<Section>, body: Markup) -> Self {
        Self { title: title.into(), section, body, status: StatusCode::OK, is_live: false }
    }
}

/// The page travels as a response extension, to which the session middleware adds the layout.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

impl From<PageError> for Page {
    fn from(error: PageError) -> Self {
        let status = error.status();
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::CONFLICT => "Nothing was changed",
            _ => "That did not work",
        };
        let body = html! { div.empty { h1 { (title) } p role="alert" { (message_text(&error.to_string())) } } };
        Self { status, ..Self::new(title, None, body) }
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        Page::from(self).into_response()
    }
}

fn document(base: &BaseUrl, status: StatusCode, title: &str, body: Markup) -> Response {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (Text(title)) " · Purser" }
                link rel="icon" href=(assets::url(base, "icon.svg"));
                link rel="stylesheet" href=(assets::url(base, "console.css"));
                // Rendering waits for the script, so that a signed-in browser is not shown the sign-in form.
                script type="module" blocking="render" src=(assets::url(base, "console.js")) {}
            }
            (body)
        }
    };
    (status, Html(markup.into_string())).into_response()
}

fn brand(base: &BaseUrl) -> Markup {
    html! {
        a.brand href=(base.url("")) { img src=(assets::url(base, "icon.svg")) alt="" width="26" height="26"; "Purser" }
    }
}

/// Renders a page for someone who is not signed in.
pub(crate) fn signed_out(base: &BaseUrl, page: Page) -> Response {
    let body = html! { body.signed-out { (brand(base)) main.card { (page.body) } } };
    document(base, page.status, &page.title, body)
}

/// Renders a page as one card, for someone who is signed in and is asked a single question.
pub(crate) fn dialog(base: &BaseUrl, page: Page) -> Response {
    let body = html! {
        body.signed-out.dialog data-browser-key=[base.browser_key.as_ref().map(BrowserKey::reveal)] {
            (brand(base))
            main.card { (page.body) }
        }
    };
    document(base, page.status, &page.title, body)
}

/// Renders a page with the navigation bar and the kill switch's banner.
pub(crate) async fn signed_in(session: &Session, page: Page) -> Response {
    let Session { operator, base, .. } = session;
    // Errors are ignored here, because the page may be the one that reports an unavailable store.
    let waiting = operator.inbox_size().await.unwrap_or(0);
    let is_paused = operator.pause().await.is_ok_and(|pause| pause != Pause::Off);
    let pause_origin = if is_paused { operator.pause_origin().await.ok().flatten() } else { None };
    let sections = [
        (Section::Inbox, "", "Inbox"),
        (Section::Runs, "/runs", "Runs"),
        (Section::Effects, "/effects", "Effects"),
        (Section::Standing, "/standing", "Standing"),
        (Section::Clients, "/clients", "Clients"),
        (Section::Accounts, "/accounts", "Accounts"),
        (Section::Connectors, "/connectors", "Connectors"),
        (Section::Overview, "/overview", "Overview"),
    ];
    let sections = Vec::from_iter(sections.iter().filter(|(section, ..)| match section {
        Section::Accounts => operator.has_per_user_connector(),
        Section::Connectors | Section::Overview => operator.sees_all(),
        _ => true,
    }));
    let principal = &operator.authority().principal;
    let body = html! {
        body data-refresh[page.is_live] data-browser-key=[base.browser_key.as_ref().map(BrowserKey::reveal)] {
            a.skip href="#main" { "Skip to the content" }
            header.bar { div.inner {
                (brand(base))
                nav #sections aria-label="Sections" data-live {
                    @for (section, path, name) in sections {
                        a href=(base.url(path)) aria-current=[(page.section == Some(*section)).then_some("page")] {
                            (name)
                            @if *section == Section::Inbox && waiting > 0 { span.count { (waiting) } }
                        }
                    }
                }
                form.account method="post" action=(base.url("/sign-out")) {
                    span.user-name title=(principal) { strong { (principal.user) } " " span.muted { (principal.tenant) } }
                    (session.csrf())
                    button.quiet { "Sign out" }
                }
            } }
            div #paused data-live role="status" {
                @if is_paused { p.banner { strong { "Writes are paused." } " No write is sent until they are resumed, even if it is approved."
                    @if let Some(origin) = &pause_origin { " Paused by " (origin.by.to_string()) ", " (time(origin.at, TimeFormat::Exact)) "." }
                } }
            }
            p #stale.banner role="status" hidden { "This page is no longer updating. Reload it." }
            p #ended.banner role="alert" data-check=(base.url("/session")) hidden {
                "Your sign-in has ended. " a href="" { "Sign in again" } " to go on."
            }
            main #main data-live { (page.body) }
        }
    };
    let counted = (page.section == Some(Section::Inbox) && page.is_live && waiting > 0)
        .then(|| format!("({waiting}) "));
    document(base, page.status, &format!("{}{}", counted.unwrap_or_default(), page.title), body)
}
