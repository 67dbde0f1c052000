//! The part of a request's form with which an approver also grants a *standing approval*: leave for the same user to
//! call the same capability again without a new request.

use maud::{Markup, html};
use purser_core::ApprovalId;
use purser_core::run::{RequestState, Run};
use purser_engine::{StandingOffer, StandingTerms, describe_seconds};

use crate::error::PageError;
use crate::fields::Fields;
use crate::session::Session;
use crate::widgets::{Text, message_text};

const SECONDS: [u64; 5] = [900, 3_600, 8 * 3_600, 86_400, 7 * 86_400];
const DEFAULT_SECONDS: u64 = 3_600;
const CALLS: [u64; 6] = [1, 5, 10, 25, 100, 1_000];
const DEFAULT_CALLS: u64 = 10;

/// Returns the terms that the form asks for, or `None` if the approval is for this request alone.
pub(super) fn chosen(fields: &Fields) -> Result<Option<StandingTerms>, PageError> {
    let invalid = |name, cause: &str| PageError::InvalidField { name, cause: cause.to_owned() };
    let any_target = match fields.text("standing") {
        None | Some("no") => return Ok(None),
        Some("target") => false,
        Some("any") => true,
        Some(_) => return Err(invalid("standing", "it is one of no, target and any")),
    };
    let seconds = fields.parsed("seconds")?.ok_or_else(|| invalid("seconds", "it is missing"))?;
    let calls = fields.parsed("calls")?.ok_or_else(|| invalid("calls", "it is missing"))?;
    Ok(Some(StandingTerms { seconds, calls, any_target }))
}

/// Renders the controls, or the reason why there are none. An error is left out, since the request can be decided
/// without them.
pub(super) async fn controls(session: &Session, id: &ApprovalId, state: RequestState) -> Markup {
    if state != RequestState::Waiting {
        return html! {};
    }
    let Ok(offer) = session.operator.standing_offer(id).await else { return html! {} };
    let is_stopped_by_taint =
        matches!(Box::pin(session.operator.taint_stops_standing(id)).await, Ok(true));
    html! {
        @if is_stopped_by_taint {
            p.hint {
                "This user’s standing approval does not cover this call, because the agent has read text from outside the company since the request that it was granted on. "
                "The result of an imported capability counts as such text."
            }
        }
        details #standing.standing {
            summary { "Allow more calls like this" }
            @match &offer {
                Ok(offer) => { (terms(offer)) }
                Err(reason) => { p.hint { (message_text(reason)) } }
            }
        }
    }
}

/// Says who has granted a standing approval on a request.
pub(super) fn granted(session: &Session, run: &Run, id: &ApprovalId) -> Markup {
    let latest = run.standing_approvals().iter().rfind(|standing| standing.grant.request == *id);
    html! {
        @if let Some(standing) = latest {
            p #granted {
                strong { (standing.grant.by.principal.user) } " granted a "
                a href=(session.base.url("/standing")) { "standing approval" } " on this request."
                @if standing.revoked.is_some() { " It has been revoked." }
            }
        }
    }
}

/// Returns the usual values that are below `max`, and then `max`.
fn up_to(usual: &[u64], max: u64) -> Vec<u64> {
    usual.iter().copied().filter(|value| *value < max).chain([max]).collect()
}

fn terms(offer: &StandingOffer) -> Markup {
    let max_calls = u64::from(offer.max_calls);
    html! {
        label.check { input #standing-no type="radio" name="standing" value="no" checked; span { "No, ask every time" } }
        @if let Some(target) = &offer.target {
            label.check {
                input #standing-target type="radio" name="standing" value="target";
                span { "On " (Text(&target.entity)) " " bdi { (Text(&target.id)) } }
            }
        }
        label.check { input #standing-any type="radio" name="standing" value="any"; span { "On any target" } }
        div.pair {
            label { "For"
                select #standing-seconds name="seconds" {
                    @for seconds in up_to(&SECONDS, offer.max_seconds) {
                        option value=(seconds) selected[seconds == DEFAULT_SECONDS.min(offer.max_seconds)] { (describe_seconds(seconds)) }
                    }
                }
            }
            label { "Calls"
                select #standing-calls name="calls" {
                    @for calls in up_to(&CALLS, max_calls) {
                        option value=(calls) selected[calls == DEFAULT_CALLS.min(max_calls)] { (calls) }
                    }
                }
            }
        }
        p.hint {
            "If you approve, this user can call this capability again with other arguments, and nobody sees them first."
            @if let Some(amount) = &offer.max_amount { " Each call is for " (Text(&amount.to_string())) " at most." }
            " Purser still asks about a repeat"
            @if !offer.covers_new_destinations { ", and about a new destination" }
            @if !offer.covers_tainted { ", and once the agent has read text from outside the company" }
            "."
        }
    }
}
