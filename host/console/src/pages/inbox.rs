//! The inbox page, which lists approval requests and uncertain writes (outcome unknown). It has no
//! buttons, so that a row which moves during a refresh cannot be approved by mistake.

use maud::{Markup, html};
use purser_core::run::{Batch, Run};
use purser_engine::Inbox;
use purser_ports::clock;

use crate::action::describe_action;
use crate::error::PageError;
use crate::layout::{Page, Section};
use crate::session::{CurrentSession, Session};
use crate::widgets::{self, Severity, Text, TimeFormat, time};

const MAX_SHOWN: usize = 100;

pub(crate) async fn show(session: CurrentSession) -> Result<Page, PageError> {
    let Inbox { requests, uncertain, has_more } = session.operator.inbox(MAX_SHOWN).await?;
    let body = html! {
        header.heading { h1 { "Inbox" } p.muted { "What waits for a person, oldest first." } }
        @if requests.is_empty() && uncertain.is_empty() {
            (widgets::empty("Nothing is waiting", "Requests for approval appear here as agents make them, and so do writes whose outcome is unknown."))
        }
        @if !requests.is_empty() {
            h2.group { "Waiting for approval" }
            ul.card.rows { @for run in &requests { li { (request_row(&session, run).or_else(|| Some(batch_row(&session, run, run.open_batch()?))).unwrap_or_default()) } } }
        }
        @if !uncertain.is_empty() {
            h2.group { "May or may not have happened" }
            ul.card.rows { @for run in &uncertain { li { (uncertain_row(&session, run).unwrap_or_default()) } } }
        }
        @if has_more { p.hint { "These are the oldest " (MAX_SHOWN) ". Later ones appear as these are decided, and are all under Runs." } }
    };
    Ok(Page { is_live: true, ..Page::new("Inbox", Some(Section::Inbox), body) })
}

fn request_row(session: &Session, run: &Run) -> Option<Markup> {
    let request = run.open_request()?;
    let principal = &session.operator.authority().principal;
    let facts = &request.proposal.facts;
    Some(html! {
        a.row href=(session.base.url(format_args!("/approvals/{}", request.id))) {
            span.row-main {
                span.line { strong { (run.principal.user) } " asks to " (describe_action(&run.current().planned.capability, facts)) }
                span.muted {
                    @if let Some(first) = facts.preview.first() { bdi { (Text(&format!("{:.80}", first.value))) } " · " }
                    (Text(&request.reason))
                }
            }
            span.row-side {
                @if run.principal == *principal { (widgets::badge(Severity::Neutral, "Your own")) }
                @else if request.approvals.iter().any(|approval| approval.by.principal == *principal) { (widgets::badge(Severity::Success, "You approved")) }
                @else { (widgets::risk(request.proposal.risk)) }
                span.muted { (time(request.requested_at, TimeFormat::Relative)) }
            }
        }
    })
}

/// Renders a script's one request for several calls. The inbox is refreshed often, so this loads none of them.
fn batch_row(session: &Session, run: &Run, batch: &Batch) -> Markup {
    let principal = &session.operator.authority().principal;
    let count = batch.open_rows(clock::now()).len();
    let has_approved = batch
        .decisions
        .iter()
        .any(|decision| decision.by.principal == *principal && !decision.approved.is_empty());
    html! {
        a.row href=(session.base.url(format_args!("/approvals/{}", batch.id))) {
            span.row-main {
                span.line { strong { (run.principal.user) } " asks to make " (widgets::count(count)) @if count == 1 { " call" } @else { " calls" } " in a script" }
                span.muted { (Text(&batch.reason)) }
            }
            span.row-side {
                @if run.principal == *principal { (widgets::badge(Severity::Neutral, "Your own")) }
                @else if has_approved { (widgets::badge(Severity::Success, "You approved")) }
                @else { span.tag { "Script" } }
                span.muted { (time(batch.requested_at, TimeFormat::Relative)) }
            }
        }
    }
}

fn uncertain_row(session: &Session, run: &Run) -> Option<Markup> {
    let step = run.current();
    let dispatch = step.dispatch.as_ref()?;
    Some(html! {
        a.row href=(session.base.url(format_args!("/runs/{}", run.id))) {
            span.row-main {
                span.line { strong { (run.principal.user) } " tried to " (describe_action(&step.planned.capability, &dispatch.intent.proposal.facts)) }
                span.muted { "Check in the external system, and record whether it happened." }
            }
            span.row-side {
                (widgets::status(step.status()))
                span.muted { (time(dispatch.first_sent_at.unwrap_or(run.started_at), TimeFormat::Relative)) }
            }
        }
    })
}
