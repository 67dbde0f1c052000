//! The parts of an approval request's page that show how its facts have changed, and link to the
//! request that it replaces or was replaced by.

use maud::{Markup, html};
use purser_core::run::{ApprovalRequest, Change, Replacement};
use purser_engine::Recheck;

use crate::base_url::BaseUrl;
use crate::widgets::Text;

pub(super) fn list(changes: &[Change]) -> Markup {
    html! {
        ul.bullets { @for change in changes { li.change {
            @if let Some((before, after)) = change.values() {
                bdi { (Text(&change.label)) } ": was " del { bdi { (Text(before)) } } ", now " ins { bdi { (Text(after)) } }
            } @else {
                (Text(&change.label))
            }
        } } }
    }
}

fn url(base: &BaseUrl, request: &ApprovalRequest) -> String {
    base.url(format_args!("/approvals/{}", request.id))
}

/// Renders what a recheck of an open approval request found. The markup is empty if nothing has changed.
pub(super) fn since_request(recheck: &Recheck) -> Markup {
    html! {
        @if let Some(why) = &recheck.unavailable {
            p #unchecked.notice.warning {
                strong { "The current facts could not be checked." }
                " This page shows them as they were when the request was made. " (Text(why))
            }
        }
        @if let Some(problem) = &recheck.refusal {
            p #refusal.notice.error {
                strong { "This step would be refused now, even with an approval." } " " (Text(&problem.message))
            }
        }
        @if !recheck.changes.is_empty() {
            section #changed.card {
                h2 { "Changed since this request was made" }
                (list(&recheck.changes))
            }
        }
    }
}

/// Renders the warning beside the approver's buttons, if the approval request is out of date.
pub(super) fn before_deciding(recheck: &Recheck) -> Markup {
    html! {
        @if recheck.refusal.is_some() {
            p.notice.error { "The step would be refused now, so approving would send nothing." }
        } @else if !recheck.changes.is_empty() {
            p.notice.warning {
                "This request is out of date, and an approval covers it only as it was made. If you approve, "
                "and the step still needs a person, Purser sends nothing and asks again with the current facts."
            }
        }
    }
}

/// Renders the outcome of an approval request that was replaced, with a link to the new one.
pub(super) fn superseded(base: &BaseUrl, replacement: Replacement<'_>) -> Markup {
    html! {
        p #outcome role="status" { (replacement.explanation()) }
        a #successor.button.wide.primary href=(url(base, replacement.new)) { "Open the new request" }
    }
}

/// Renders, on the page of a replaced approval request, the changes that caused the replacement.
pub(super) fn after_request(replacement: Replacement<'_>) -> Markup {
    let changes = replacement.changes();
    html! {
        @if !changes.is_empty() {
            section #changed.card { h2 { "Changed after this request was made" } (list(&changes)) }
        }
    }
}

/// Renders, on the page of a new approval request, which one it replaces and what has changed.
pub(super) fn asked_again(base: &BaseUrl, replacement: Replacement<'_>) -> Markup {
    html! {
        section #asked-again.card {
            h2 { "Approval is needed again" }
            p {
                "It replaces " a href=(url(base, replacement.old)) { "an earlier request" } ", on which nothing was done."
            }
            (list(&replacement.changes()))
        }
    }
}
