//! All that happened in a run, in order.

use maud::{Markup, html};
use purser_core::boundary::{Finding, Outcome};
use purser_core::run::{Entry, Event, Move, Ruling, Run};

use crate::parts::{Text, Tone, When, capitalised, time};
use crate::site::Site;

fn tone(event: &Event) -> Tone {
    match event {
        Event::Ended { status, .. } => (*status).into(),
        Event::Started(start) if start.plan_error.is_some() => Tone::Bad,
        Event::Assessed { verdict, .. } => match verdict.ruling {
            Ruling::Allow | Ruling::Ask { satisfied: true, .. } => Tone::Plain,
            Ruling::Ask { .. } => Tone::Wary,
            Ruling::Deny(_) => Tone::Bad,
        },
        Event::Approved(_)
        | Event::Answered { outcome: Outcome::Done(_), .. }
        | Event::Reconciled { finding: Finding::Found(_) } => Tone::Good,
        Event::Declined { .. }
        | Event::Barred { .. }
        | Event::Answered { outcome: Outcome::Rejected(_), .. } => Tone::Bad,
        Event::Answered { .. }
        | Event::Reconciled { .. }
        | Event::Lost { .. }
        | Event::Postponed { .. }
        | Event::Held
        | Event::Queued { .. }
        | Event::ApprovalRequested { .. }
        | Event::BecameUncertain { .. } => Tone::Wary,
        Event::Sent { .. }
        | Event::Settled { .. }
        | Event::Followed { .. }
        | Event::Duplicated { .. } => Tone::Busy,
        _ => Tone::Plain,
    }
}

pub(super) fn draw(site: &Site, run: &Run, entries: &[Entry]) -> Markup {
    let events =
        entries.iter().flat_map(|entry| entry.events.iter().map(move |event| (entry, event)));
    html! {
        ol.timeline { @for (entry, event) in events {
            li class=(tone(event)) {
                span.event {
                    @match event {
                        Event::ApprovalRequested { id, .. } => a href=(site.url(format_args!("/approvals/{id}"))) { "Asked for approval" },
                        Event::Scheduled { next, at } => {
                            @if *next == Move::Send { "To be sent again, " } @else { "To be looked for, " }
                            (time(*at, When::Exact))
                        }
                        // It begins with a user's name, whose case matters.
                        Event::Settled { .. } | Event::CancelRequested { .. } => (Text(&event.describe())),
                        _ => (Text(&capitalised(&event.describe()))),
                    }
                }
                span.muted {
                    @if run.steps().len() > 1 && entry.step > 0 { "Step " (entry.step) " · " }
                    (time(entry.at, When::Exact))
                }
            }
        } }
    }
}
