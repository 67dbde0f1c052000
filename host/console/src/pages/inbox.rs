//! What waits for a person. It has links and no buttons, so a row that moves cannot be approved by mistake.

use maud::{Markup, html};
use purser_core::run::Run;
use purser_engine::Inbox;

use crate::layout::{Failure, Page, Section};
use crate::parts::{self, Text, Tone, When, time};
use crate::sentence::deed;
use crate::session::{Visit, Visitor};

const MAX_SHOWN: usize = 100;

pub(crate) async fn show(visitor: Visit) -> Result<Page, Failure> {
    let Inbox { requests, uncertain, has_more } = visitor.operator.inbox(MAX_SHOWN).await?;
    let body = html! {
        header.heading { h1 { "Inbox" } p.muted { "What waits for a person, oldest first." } }
        @if requests.is_empty() && uncertain.is_empty() {
            (parts::empty("Nothing is waiting", "Requests for approval appear here as agents make them, and so do writes whose outcome is unknown."))
        }
        @if !requests.is_empty() {
            h2.group { "Waiting for approval" }
            ul.card.rows { @for run in &requests { li { (request(&visitor, run).unwrap_or_default()) } } }
        }
        @if !uncertain.is_empty() {
            h2.group { "May or may not have happened" }
            ul.card.rows { @for run in &uncertain { li { (doubt(&visitor, run).unwrap_or_default()) } } }
        }
        @if has_more { p.hint { "These are the oldest " (MAX_SHOWN) ". Later ones appear as these are decided, and are all under Runs." } }
    };
    Ok(Page { is_live: true, ..Page::new("Inbox", Some(Section::Inbox), body) })
}

fn request(visitor: &Visitor, run: &Run) -> Option<Markup> {
    let (request, me) = (run.open_request()?, &visitor.operator.authority().principal);
    let facts = &request.proposal.facts;
    Some(html! {
        a.row href=(visitor.site.url(format_args!("/approvals/{}", request.id))) {
            span.what {
                span.line { strong { (run.principal.user) } " asks to " (deed(&run.current().planned.capability, facts)) }
                span.muted {
                    @if let Some(first) = facts.preview.first() { bdi { (Text(&format!("{:.80}", first.value))) } " · " }
                    (Text(&request.reason))
                }
            }
            span.side {
                @if run.principal == *me { (parts::badge(Tone::Plain, "Your own")) }
                @else if request.grants.iter().any(|it| it.by.principal == *me) { (parts::badge(Tone::Good, "You approved")) }
                @else { (parts::risk(request.proposal.risk)) }
                span.muted { (time(request.requested_at, When::Relative)) }
            }
        }
    })
}

fn doubt(visitor: &Visitor, run: &Run) -> Option<Markup> {
    let step = run.current();
    let dispatch = step.dispatch.as_ref()?;
    Some(html! {
        a.row href=(visitor.site.url(format_args!("/runs/{}", run.id))) {
            span.what {
                span.line { strong { (run.principal.user) } " tried to " (deed(&step.planned.capability, &dispatch.intent.proposal.facts)) }
                span.muted { "Check in the system itself, and say which it was." }
            }
            span.side {
                (parts::status(step.status()))
                span.muted { (time(dispatch.first_sent_at.unwrap_or(run.started_at), When::Relative)) }
            }
        }
    })
}
