//! The frame around every page, and the page that says why there is none.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use purser_core::run::CommandError;
use purser_engine::{Error, Pause};

use crate::assets;
use crate::parts::{Text, remark};
use crate::session::Visitor;
use crate::site::Site;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Inbox,
    Runs,
    Connectors,
    Overview,
}

#[derive(Clone)]
pub(crate) struct Page {
    pub(crate) title: String,
    pub(crate) section: Option<Section>,
    pub(crate) body: Markup,
    pub(crate) status: StatusCode,
    /// The script fetches it again every few seconds.
    pub(crate) is_live: bool,
}

impl Page {
    pub(crate) fn new(title: impl Into<String>, section: Option<Section>, body: Markup) -> Self {
        Self { title: title.into(), section, body, status: StatusCode::OK, is_live: false }
    }
}

/// The session's layer takes it out again, and frames it.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

pub(crate) struct Failure {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// What is another tenant's looks the same.
    pub(crate) fn not_found(what: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            format!("There is no such {what}, or it is not yours to see."),
        )
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::NoSuchRun => return Self::not_found("run"),
            Error::Command(CommandError::NoSuchRequest) => return Self::not_found("request"),
            Error::Unauthenticated(_)
            | Error::Refused(_)
            | Error::Command(CommandError::OwnRequest) => StatusCode::FORBIDDEN,
            Error::Command(_) => StatusCode::CONFLICT,
            Error::OverBudget(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Overloaded(_) | Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Store(_) | Error::Interrupted(_) | Error::Internal(_) => {
                tracing::error!("a console page failed: {error}");
                let why = "Purser cannot use its journal, and its log has the cause. If you have just \
                           made a decision, open the page again to see whether it was recorded.";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, why);
            }
        };
        Self::new(status, format!("{}.", error.to_string().trim_end_matches('.')))
    }
}

impl From<Failure> for Page {
    fn from(Failure { status, message }: Failure) -> Self {
        let title = match status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::CONFLICT => "Nothing was changed",
            _ => "That did not work",
        };
        let body = html! { div.empty { h1 { (title) } p role="alert" { (remark(&message)) } } };
        Self { status, ..Self::new(title, None, body) }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        Page::from(self).into_response()
    }
}

fn document(site: &Site, status: StatusCode, title: &str, body: Markup) -> Response {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { (Text(title)) " · Purser" }
                link rel="icon" href=(assets::url(site, "icon.svg"));
                link rel="stylesheet" href=(assets::url(site, "console.css"));
                // No form is shown before the script can add its key.
                script type="module" blocking="render" src=(assets::url(site, "console.js")) {}
            }
            (body)
        }
    };
    (status, Html(markup.into_string())).into_response()
}

fn brand(site: &Site) -> Markup {
    html! {
        a.brand href=(site.url("")) { img src=(assets::url(site, "icon.svg")) alt="" width="26" height="26"; "Purser" }
    }
}

/// For someone who is not signed in.
pub(crate) fn alone(site: &Site, page: Page) -> Response {
    let body = html! { body.alone { (brand(site)) main.card { (page.body) } } };
    document(site, page.status, &page.title, body)
}

pub(crate) async fn framed(visitor: &Visitor, page: Page) -> Response {
    let Visitor { operator, site, .. } = visitor;
    // Without these the page is still of use, and may be the one that says the store is away.
    let waiting = operator.inbox_size().await.unwrap_or(0);
    let is_paused = operator.pause().await.is_ok_and(|it| it != Pause::Off);
    let sections = [
        (Section::Inbox, "", "Inbox"),
        (Section::Runs, "/runs", "Runs"),
        (Section::Connectors, "/connectors", "Connectors"),
        (Section::Overview, "/overview", "Overview"),
    ];
    let (sections, me) =
        (&sections[..if operator.sees_all() { 4 } else { 2 }], &operator.authority().principal);
    let body = html! {
        body data-refresh[page.is_live] {
            a.skip href="#main" { "Skip to the content" }
            header.bar { div.inner {
                (brand(site))
                nav #sections aria-label="Sections" data-live {
                    @for (section, path, name) in sections {
                        a href=(site.url(path)) aria-current=[(page.section == Some(*section)).then_some("page")] {
                            (name)
                            @if *section == Section::Inbox && waiting > 0 { span.count { (waiting) } }
                        }
                    }
                }
                form.me method="post" action=(site.url("/sign-out")) {
                    span.who title=(me) { strong { (me.user) } " " span.muted { (me.tenant) } }
                    (visitor.csrf())
                    button.quiet { "Sign out" }
                }
            } }
            div #paused data-live role="status" {
                @if is_paused { p.banner { strong { "Writes are paused." } " Nothing leaves until they are resumed, even if it is approved." } }
            }
            p #stale.banner role="status" hidden { "This page is no longer updating. Reload it." }
            main #main data-live { (page.body) }
        }
    };
    let counted = (page.section == Some(Section::Inbox) && page.is_live && waiting > 0)
        .then(|| format!("({waiting}) "));
    document(site, page.status, &format!("{}{}", counted.unwrap_or_default(), page.title), body)
}
