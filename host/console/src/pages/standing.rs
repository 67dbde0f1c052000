//! The page that lists and revokes *standing approvals*. Each is an approver's leave for one user to call one
//! capability (a connector's operation) again without a new approval request.

use axum::extract::Extension;
use axum::response::Redirect;
use maud::{Markup, html};
use purser_core::StandingId;
use purser_engine::{Error, NO_SUCH_STANDING_APPROVAL, StandingStatus, StandingView};

use crate::error::PageError;
use crate::fields::Fields;
use crate::layout::{Page, Section};
use crate::session::{CurrentSession, Session};
use crate::widgets::{self, Severity, Text, TimeFormat, time};

pub(crate) async fn show(session: CurrentSession) -> Result<Page, PageError> {
    let all = session.operator.standing_approvals().await?;
    let (active, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|standing| standing.status == StandingStatus::Active);
    let body = html! {
        header.heading {
            h1 { "Standing approvals" }
            p.muted { "Each lets one user call one capability without asking again, for a time and a number of calls." }
        }
        @if active.is_empty() {
            (widgets::empty("None is in force", "An approver can grant one while approving a request."))
        } @else {
            ul #active.card.rows { @for standing in &active { (row(&session, standing)) } }
            p.hint { "Revoking takes effect at once, and stops the calls that have not been sent yet." }
        }
        @if !others.is_empty() {
            h2.group { "Not in force" }
            ul #inactive.card.rows { @for standing in &others { (row(&session, standing)) } }
        }
    };
    Ok(Page::new("Standing approvals", Some(Section::Standing), body))
}

fn badge(status: StandingStatus) -> Markup {
    let (severity, text) = match status {
        StandingStatus::Active => (Severity::Success, "Active"),
        StandingStatus::UsedUp => (Severity::Neutral, "Used up"),
        StandingStatus::Suspended => (Severity::Warning, "Suspended"),
        StandingStatus::Expired => (Severity::Neutral, "Expired"),
        StandingStatus::Revoked => (Severity::Neutral, "Revoked"),
        StandingStatus::Void => (Severity::Neutral, "Void"),
    };
    widgets::badge(severity, text)
}

fn row(session: &Session, standing: &StandingView) -> Markup {
    html! {
        li.row id=(standing.id) {
            div.row-main {
                span.line {
                    strong { (standing.user) } ": " code { (Text(&standing.capability)) } " on "
                    @match &standing.target {
                        Some(target) => { (Text(&target.entity)) " " bdi { (Text(&target.id)) } }
                        None => { "any target" }
                    }
                    @if let Some(amount) = &standing.max_amount { ", up to " span.money { (Text(&amount.to_string())) } " a call" }
                }
                span.tags {
                    (badge(standing.status))
                    span.tag { "Calls used: " (standing.calls_used) " of " (standing.max_calls) }
                    @if standing.status == StandingStatus::Active { span.muted { "Expires " (time(standing.expires_at, TimeFormat::Relative)) } }
                }
                @if let Some(cause) = &standing.cause { span { (cause) } }
                span.muted {
                    "Granted by " (standing.approver) " " (time(standing.granted_at, TimeFormat::Relative)) ", on "
                    a href=(session.base.url(format_args!("/approvals/{}", standing.approval_id))) { "this request" } "."
                    @if let Some(note) = &standing.note { " " q.note { (Text(note)) } }
                    @if let Some(at) = standing.revoked_at {
                        @if let Some(by) = &standing.revoked_by { " Revoked by " (by) " " } @else { " Revoked with its token or user " }
                        (time(at, TimeFormat::Relative)) "."
                    }
                }
            }
            @if standing.can_revoke {
                form.row-side method="post" action=(session.base.url("/standing")) {
                    (session.csrf())
                    input type="hidden" name="standing" value=(standing.id);
                    button.danger name="do" value="revoke" { "Revoke" }
                }
            }
        }
    }
}

pub(crate) async fn revoke(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Redirect, PageError> {
    let id = fields.parsed::<StandingId>("standing")?.ok_or(PageError::NoAction)?;
    match session.operator.revoke_standing(&id).await {
        Ok(_) => Ok(session.base.redirect("/standing")),
        Err(Error::Refused(problem)) if problem.code == NO_SUCH_STANDING_APPROVAL => {
            Err(PageError::NotFound("standing approval"))
        }
        Err(error) => Err(error.into()),
    }
}
