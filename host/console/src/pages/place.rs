//! Keeps an approver's place in the inbox. A link from the inbox carries the list's filters, order and page, so that
//! a request's page can lead back to the same list, or on to its next request.

use axum::extract::{Extension, Path};
use axum::response::Redirect;
use maud::{Markup, html};
use purser_core::authority::Right;
use purser_core::run::RequestState;
use purser_core::{ApprovalId, RunId};

use super::{inbox_filters, progress};
use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::notes;
use crate::session::{CurrentSession, Session};

/// The parameter that holds the inbox's query string.
const LIST: &str = "list";
/// The parameter that names the request which has just been decided.
const DECIDED: &str = "decided";

/// The inbox's query string without its `?`. There is none if the reader came by a link from elsewhere.
pub(super) struct Place(Option<String>);

impl Place {
    /// The place that a request's page or form was given.
    pub(super) fn of(fields: &Fields) -> Self {
        fields.text(LIST).map_or(Self(None), |list| Self::in_inbox(&Fields::parse(list.as_bytes())))
    }

    /// The place of the inbox's page that `fields` ask for.
    pub(super) fn in_inbox(fields: &Fields) -> Self {
        Self(Some(inbox_filters::encode_page(fields).trim_start_matches('?').to_owned()))
    }

    pub(super) fn is_in_list(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn pair(&self) -> (&'static str, Option<&str>) {
        (LIST, self.0.as_deref())
    }

    /// Renders the hidden field by which a form keeps the place.
    pub(super) fn field(&self) -> Markup {
        html! { @if let Some(list) = &self.0 { input type="hidden" name=(LIST) value=(list); } }
    }

    /// Returns the list's path, scrolled to the row of `at`.
    pub(super) fn inbox_path(&self, at: Option<&ApprovalId>) -> String {
        let Some(list) = &self.0 else { return String::new() };
        format!("/?{list}{}", at.map(|id| format!("#{id}")).unwrap_or_default())
    }

    pub(super) fn request_path(&self, id: &ApprovalId, decided: Option<&ApprovalId>) -> String {
        let query = query(&[self.pair(), (DECIDED, decided.map(ApprovalId::as_str))]);
        format!("/approvals/{id}{query}")
    }

    /// Returns the path of a run's page, whose link back leads to this place.
    pub(super) fn run_path(&self, id: &RunId) -> String {
        format!("/runs/{id}{}", query(&[("back", Some(self.inbox_path(None).as_str()))]))
    }

    pub(super) async fn next(
        &self,
        session: &Session,
        current: &ApprovalId,
    ) -> Result<Option<ApprovalId>, PageError> {
        let list = Fields::parse(self.0.as_deref().unwrap_or_default().as_bytes());
        Ok(session.operator.next_request(&inbox_filters::parse(&list)?, current).await?)
    }

    pub(super) fn back_link(&self, session: &Session, at: Option<&ApprovalId>) -> Markup {
        html! { a.back href=(session.base.url(self.inbox_path(at))) { "Inbox" } }
    }

    pub(super) fn next_link(&self, session: &Session, id: &ApprovalId, text: &str) -> Markup {
        let path = format!("/approvals/{id}/next{}", query(&[self.pair()]));
        html! { @if session.may(Right::Approve) { a #next.button href=(session.base.url(path)) { (text) } } }
    }

    /// Renders the top of a request's page: the way back, and what became of the request that was decided before it.
    pub(super) async fn top(
        &self,
        session: &Session,
        id: &ApprovalId,
        fields: &Fields,
    ) -> Result<Markup, PageError> {
        let decided: Option<ApprovalId> = fields.parsed(DECIDED)?;
        let previous = match &decided {
            Some(other) if other != id => Some(session.operator.request_summary(other).await?),
            _ => None,
        };
        Ok(html! {
            (self.back_link(session, Some(id)))
            @if let Some(decided) = &decided { (notes::drop_draft(session, decided.as_str())) }
            @if let Some(previous) = &previous {
                section #previous.card role="status" { h2.muted { "The previous request" } (progress::outcome(session, previous)) }
            }
        })
    }

    /// Renders the ways on from a request's page. If the request is over, the script shows an unsent note here.
    pub(super) fn onwards(
        &self,
        session: &Session,
        id: &ApprovalId,
        state: RequestState,
    ) -> Markup {
        html! {
            @if state != RequestState::Waiting {
                (notes::leftover_draft(session, id.as_str()))
                div.actions {
                    (self.next_link(session, id, "Next request"))
                    a #back-to-inbox.button href=(session.base.url(self.inbox_path(None))) { "Back to the inbox" }
                }
            } @else if self.is_in_list() {
                div.actions { (self.next_link(session, id, "Skip to the next request")) }
            }
        }
    }
}

/// Opens the request that comes after this one, or the inbox if there is none.
pub(crate) async fn open_next(
    session: CurrentSession,
    Path(id): Path<String>,
    Extension(fields): Extension<Fields>,
) -> Result<Redirect, PageError> {
    let id: ApprovalId = id.parse().map_err(|_| PageError::NotFound("request"))?;
    let place = Place::in_inbox(&Fields::parse(fields.text(LIST).unwrap_or_default().as_bytes()));
    let path = match place.next(&session, &id).await? {
        Some(next) => place.request_path(&next, None),
        None => place.inbox_path(None),
    };
    Ok(session.base.redirect(path))
}
