//! The pages for deciding several approval requests together: the review, which shows them with their total, and the
//! list of what became of each.

use axum::extract::Extension;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use purser_core::ApprovalId;
use purser_core::args::brief_arguments;
use purser_core::catalog::connector_of;
use purser_core::text::pluralised;
use purser_engine::{
    CallSummary, JointDecision, LeftOut, MAX_TOGETHER, RequestSummary, Review, Reviewed,
};

use super::place::Place;
use super::{batch, destinations, progress};
use crate::action::describe_call;
use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::layout::{Page, Section};
use crate::session::{CurrentSession, Session};
use crate::widgets::{self, Text, message_text};
use crate::{arguments, notes};

/// The name of a request's checkbox in the inbox is this, followed by a suffix. Its value is the request's id.
pub(super) const CHOICE_FIELD: &str = "pick-";
/// The review has a field of this name and a number for each request. Its value is `ID:DIGEST`.
const SEEN_FIELD: &str = "seen-";
const NOTE_SUBJECT: &str = "several";
const DECISIONS: [(&str, JointDecision); 2] =
    [("approve", JointDecision::Approve), ("decline", JointDecision::Decline)];

fn parse_ids<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<ApprovalId>, PageError> {
    texts.map(|text| text.parse().map_err(|_| PageError::NotFound("request"))).collect()
}

fn parse_reviewed(text: &str) -> Result<Reviewed, PageError> {
    let parsed = text.split_once(':').and_then(|(id, seen)| id.parse().ok().zip(seen.parse().ok()));
    parsed.map(|(id, seen)| Reviewed { id, seen }).ok_or(PageError::NotFound("request"))
}

pub(crate) async fn review(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Page, PageError> {
    let decision = fields.choice(&DECISIONS)?;
    let place = Place::of(&fields);
    let ids = parse_ids(fields.starting_with(CHOICE_FIELD))?;
    if ids.is_empty() {
        let body = html! {
            (place.back_link(&session, None))
            (widgets::empty("No request is chosen", "Tick the requests that you want to decide together."))
        };
        return Ok(Page::new("Several requests", Some(Section::Inbox), body));
    }
    let review = session.operator.review(&ids, decision).await?;
    let verb = if decision == JointDecision::Approve { "Approve" } else { "Decline" };
    let count = pluralised(review.included.len(), "request");
    let body = html! {
        (place.back_link(&session, None))
        header.heading {
            h1.sentence {
                @if review.included.is_empty() { "None of these requests can be included" }
                @else { (verb) " " strong { (count) } (batch::for_totals(&review.totals)) "?" }
            }
            p.muted { "Nothing has been decided yet. Each decision is recorded singly, and covers only what this page shows." }
        }
        div.columns {
            div.stack {
                (left_out(&session, "Left out", &review.left_out))
                @for request in &review.included { (card(&session, request, review.unchecked.contains(&request.id))) }
            }
            @if !review.included.is_empty() { (form(&session, &place, &review, verb)) }
        }
    };
    Ok(Page::new("Several requests", Some(Section::Inbox), body))
}

fn form(session: &Session, place: &Place, review: &Review, verb: &str) -> Markup {
    let action = verb.to_lowercase();
    let hint =
        if action == "approve" { "Kept in the journal." } else { "The agents are told this." };
    html! {
        aside.card.decision {
            h2 { "Decision" }
            dl #totals.facts {
                dt { "Total" }
                dd {
                    div { (pluralised(review.included.len(), "request")) }
                    @for total in &review.totals { div { strong.money { (Text(&total.to_string())) } } }
                }
            }
            form method="post" action=(session.base.url("/several")) {
                (session.csrf())
                (place.field())
                @for (number, request) in review.included.iter().enumerate() {
                    input type="hidden" name=(format!("{SEEN_FIELD}{number:03}")) value=(format!("{}:{}", request.id, request.seen));
                }
                (notes::field(session, NOTE_SUBJECT, "Note for each", hint))
                div.actions {
                    button id=(action) class=(if action == "approve" { "primary" } else { "danger" }) name="do" value=(action) {
                        (verb) " " (pluralised(review.included.len(), "request"))
                    }
                }
            }
        }
    }
}

fn card(session: &Session, request: &RequestSummary, is_unchecked: bool) -> Markup {
    html! {
        section.card.chosen {
            p.line { strong { (request.user) } " asks to " (progress::action(request)) }
            p.hint {
                (Text(&request.reason)) " "
                a href=(session.base.url(format_args!("/approvals/{}", request.id))) { "Open this request" }
            }
            @if is_unchecked { p.notice.warning.unchecked { (Review::UNCHECKED_NOTICE) } }
            @for (index, call) in request.calls.iter().enumerate() {
                @if request.calls.len() > 1 {
                    p { (describe_call(&call.capability, call.purpose.as_deref(), call.target.as_ref(), call.amount.as_ref())) }
                }
                (warnings(call))
                // Without an amount, it is the arguments that say what the call does.
                details id=(format!("call-{}-{index}", request.id)) open[call.amount.is_none()] {
                    summary { "Details" @if call.amount.is_some() { " " (arguments::brief(&brief_arguments(&call.arguments))) } }
                    p.tags { span.tag { (Text(connector_of(&call.capability))) } (widgets::risk(call.risk)) }
                    @if !call.preview.is_empty() { (widgets::details(&call.preview)) }
                    p.hint { "In the agent’s own words" }
                    (arguments::list(&call.arguments))
                }
            }
        }
    }
}

/// Renders every warning that the request's own page would show.
fn warnings(call: &CallSummary) -> Markup {
    html! {
        @if call.done_before { p.notice.warning { "An equal write has been made before. Approving sends it again." } }
        @if call.declined_before { p.notice.warning { "A request about the same target was declined in the day before this one." } }
        @if call.tainted { p.notice.warning { "The agent had just read text from outside the company, which may have misled it." } }
        @for destination in &call.new_destinations { p.notice.warning { strong { "New destination: " } (destinations::describe(destination)) } }
        @if let Some(rest) = &call.progress.needs_after_yours { p.hint { "After your approval, it would need " (rest) "." } }
        @if call.later_steps > 0 { p.hint { "Its plan then goes on with " (pluralised(call.later_steps, "more step")) "." } }
    }
}

fn left_out(session: &Session, heading: &str, requests: &[LeftOut]) -> Markup {
    html! {
        @if !requests.is_empty() {
            section #left-out.card {
                h2 { (heading) ": " (pluralised(requests.len(), "request")) }
                ul.bullets { @for LeftOut { id, why } in requests { li {
                    (message_text(&why.message)) " "
                    a href=(session.base.url(format_args!("/approvals/{id}"))) { "Open this request" }
                } } }
            }
        }
    }
}

pub(crate) async fn decide(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Response, PageError> {
    let decision = fields.choice(&DECISIONS)?;
    let reviewed: Vec<Reviewed> =
        fields.starting_with(SEEN_FIELD).map(parse_reviewed).collect::<Result<_, _>>()?;
    let outcome = session.operator.decide_several(&reviewed, decision, fields.note()?).await?;
    let place = Place::of(&fields);
    let ids = Vec::from_iter(outcome.decided.iter().map(ApprovalId::as_str)).join(",");
    let path = format!("/several{}", query(&[("ids", Some(ids.as_str())), place.pair()]));
    if outcome.left_out.is_empty() {
        return Ok(session.base.redirect(path).into_response());
    }
    // The journal does not say why a request was left out, so this page cannot be reached by a redirect.
    let body = html! {
        (place.back_link(&session, None))
        header.heading { h1 { "Not every request was decided" } }
        div.stack {
            (left_out(&session, "Not decided", &outcome.left_out))
            @if outcome.decided.is_empty() { (notes::of_failed_form(&fields)) } @else {
                (notes::drop_draft(&session, NOTE_SUBJECT))
                section.card {
                    h2 { "Decided: " (pluralised(outcome.decided.len(), "request")) }
                    p { a #outcomes href=(session.base.url(&path)) { "See what has become of each" } }
                }
            }
        }
    };
    Ok(Page::new("Several requests", Some(Section::Inbox), body).into_response())
}

pub(crate) async fn outcomes(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Response, PageError> {
    let place = Place::of(&fields);
    let Some(ids) = fields.text("ids") else {
        return Ok(session.base.redirect(place.inbox_path(None)).into_response());
    };
    let ids = parse_ids(ids.split(',').take(MAX_TOGETHER))?;
    let mut requests = Vec::new();
    for id in &ids {
        requests.push(session.operator.request_summary(id).await?);
    }
    let is_live =
        requests.iter().flat_map(|request| &request.calls).any(|call| !call.status.is_final());
    let body = html! {
        (place.back_link(&session, None))
        (notes::drop_draft(&session, NOTE_SUBJECT))
        header.heading { h1 { "What became of " (pluralised(requests.len(), "request")) } }
        ul #outcomes.card.rows.outcomes { @for request in &requests { li { (progress::outcome(&session, request)) } } }
        p.pager { a #back-to-inbox.button href=(session.base.url(place.inbox_path(None))) { "Back to the inbox" } }
    };
    let page = Page { is_live, ..Page::new("Several requests", Some(Section::Inbox), body) };
    Ok(page.into_response())
}
