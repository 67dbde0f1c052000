//! Says how far an approval request has got: whose approval it still needs, or what became of it.

use std::collections::BTreeMap;

use maud::{Markup, html};
use purser_core::run::{Needs, RequestState, Status};
use purser_core::{Problem, RunId, UserId};
use purser_engine::{Progress, RequestSummary};

use crate::action::describe_call;
use crate::session::Session;
use crate::widgets::{self, notice};

/// Renders one line for a list. It is empty if nobody has approved and any one approver would do.
pub(super) fn line(approved_by: &[UserId], needs: Option<&Needs>) -> Markup {
    let approvers = Vec::from_iter(approved_by.iter().map(ToString::to_string));
    let needs = needs.filter(|needs| !needs.is_any_one() || !approvers.is_empty());
    html! {
        @if !approvers.is_empty() { "Approved by " (approvers.join(" and ")) ". " }
        @if let Some(needs) = needs { "Needs " (needs) "." }
    }
}

/// Renders, beside the buttons, what a waiting request needs and whether the reader's approval is enough.
pub(super) fn needs(progress: &Progress) -> Markup {
    let needs = progress.needs.as_ref();
    let needs = needs.filter(|needs| !needs.is_any_one() || !progress.approved_by.is_empty());
    html! {
        @if let Some(needs) = needs {
            p #needs.notice.warning {
                "This request needs " (needs) "."
                @if let Some(rest) = &progress.needs_after_yours {
                    " " strong { "Yours would not be enough." } " It would then need " (rest) "."
                } @else if progress.awaits_you { " Yours would be enough." }
            }
        }
    }
}

/// Confirms the reader's own approval of a request that still waits. It goes first on the page, where a phone shows it.
pub(super) fn confirmation(session: &Session, progress: &Progress) -> Markup {
    let me = &session.operator.authority().principal.user;
    html! {
        @if let Some(needs) = progress.needs.as_ref().filter(|_| progress.approved_by.contains(me)) {
            p #recorded.notice.success role="status" {
                strong { "Your approval is recorded." } " Nothing is sent until the request has " (needs) "."
            }
        }
    }
}

/// Renders why a step did not succeed, and the way to settle it if its outcome is unknown.
pub(super) fn failure(
    session: &Session,
    run: &RunId,
    status: Status,
    error: Option<&Problem>,
) -> Markup {
    html! {
        @if let Some(error) = error.filter(|_| status != Status::Declined) { (notice(status.into(), &error.message)) }
        @if status == Status::Uncertain {
            a.settle.button.primary href=(session.base.url(format_args!("/runs/{run}"))) { "Check whether it happened" }
        }
    }
}

/// Renders what a request is about, as words that can follow "asks to".
pub(super) fn action(request: &RequestSummary) -> Markup {
    html! {
        @if let [call] = &request.calls[..] {
            (describe_call(&call.capability, call.purpose.as_deref(), call.target.as_ref(), call.amount.as_ref()))
        } @else {
            "make " (widgets::count(request.calls.len())) " calls in a script" (super::batch::for_totals(&request.totals))
        }
    }
}

/// Renders a request that has been decided, with what the journal says has become of it.
pub(super) fn outcome(session: &Session, request: &RequestSummary) -> Markup {
    let mut statuses = BTreeMap::<String, (Status, usize)>::new();
    for call in &request.calls {
        statuses.entry(call.status.to_string()).or_insert((call.status, 0)).1 += 1;
    }
    let troubled =
        request.calls.iter().find(|call| call.error.is_some() && call.status != Status::Declined);
    html! {
        p {
            a href=(session.base.url(format_args!("/approvals/{}", request.id))) { (request.user) " asked to " (action(request)) }
        }
        @if let Some(next) = &request.superseded_by {
            p.notice.warning {
                "Something changed, so approval was asked for again. "
                a href=(session.base.url(format_args!("/approvals/{next}"))) { "Open the new request" }
            }
        } @else {
            p.tags {
                @for (status, count) in statuses.values() {
                    (widgets::status(*status)) @if request.calls.len() > 1 { span.muted { "× " (count) } }
                }
                @if let Some(call) = request.calls.first().filter(|_| request.status == RequestState::Waiting) {
                    span.muted { (line(&call.progress.approved_by, call.progress.needs.as_ref())) }
                }
            }
            @if let Some(call) = troubled { (failure(session, &call.run_id, call.status, call.error.as_ref())) }
        }
    }
}
