//! Shows an approver where a write would send something for the first time, and lets them remember those
//! destinations.

use std::collections::BTreeSet;

use maud::{Markup, html};
use purser_core::destination::Destination;
use purser_core::run::{Approval, ApprovalRequest};

use crate::fields::Fields;
use crate::widgets::Text;

/// The name of each checkbox is this, followed by a number.
const FIELD: &str = "remember-";

pub(super) fn card(request: &ApprovalRequest) -> Markup {
    html! {
        @if !request.new_destinations.is_empty() {
            section #destinations.card {
                h2 { "New destinations" }
                ul.bullets { @for destination in &request.new_destinations { li { (describe(destination)) } } }
                p.hint { "No operator had listed these, and no approver had remembered them, when the request was made." }
            }
        }
    }
}

pub(super) fn describe(destination: &Destination) -> Markup {
    html! {
        @if destination.is_unknown_audience() { "Nobody has said whom this capability reaches, so it could be anyone." }
        @else { (name(destination)) }
        @if destination.may_be_look_alike() { " " strong { "It has letters that may look like others." } }
    }
}

pub(super) fn checkboxes<'a>(destinations: impl IntoIterator<Item = &'a Destination>) -> Markup {
    html! {
        @for (number, destination) in destinations.into_iter().enumerate() {
            label.check {
                input id={ (FIELD) (number) } type="checkbox" name={ (FIELD) (number) } value=(destination);
                span { "Remember " (name(destination)) " as a known destination" }
            }
        }
    }
}

/// Returns the destinations whose boxes were ticked.
pub(super) fn chosen(fields: &Fields) -> BTreeSet<Destination> {
    fields.starting_with(FIELD).map(Destination::from).collect()
}

pub(super) fn chosen_in(approval: &Approval) -> Markup {
    html! { @for destination in &approval.remember { " They chose to remember " (name(destination)) "." } }
}

fn name(destination: &Destination) -> Markup {
    html! { code { bdi { (Text(destination.as_str())) } } }
}
