//! The part of a run's page that only a script (an agent's JavaScript program) has: its source with line numbers,
//! and beside it one page of the calls that it made.

use maud::{Markup, html};
use purser_core::media;
use purser_core::run::{Run, Script};
use purser_engine::{CallEntry, CallPage};

use crate::error::PageError;
use crate::fields::Fields;
use crate::session::Session;
use crate::widgets::{self, Text, notice};

const PAGE_SIZE: usize = 50;
const MAX_ARGS_CHARS: usize = 300;

pub(super) async fn source_and_calls(
    session: &Session,
    run: &Run,
    script: &Script,
    fields: &Fields,
) -> Result<Markup, PageError> {
    let after = fields.parsed::<u32>("after")?.unwrap_or(0);
    let CallPage { calls, next_after } = session.operator.calls(run, after, PAGE_SIZE).await?;
    let page = |after: u32| session.base.url(format_args!("/runs/{}?after={after}#calls", run.id));
    Ok(html! {
        div.columns.script {
            section #source.card {
                h2 { "Source" }
                p.hint { "In the agent’s own words" }
                ol.agent.source tabindex="0" {
                    @for (line, number) in script.program.source.lines().zip(1_u32..) { li id={ "line-" (number) } { (Text(line)) } }
                }
            }
            section #calls.card {
                h2 { "Calls" }
                @if calls.is_empty() { p.muted { "There are none to show." } }
                ul.calls { @for call in &calls { li { (call_entry(session, call)) } } }
                nav.pager aria-label="Pages of calls" {
                    @if after > 0 { a #earlier-calls.button href=(page(after.saturating_sub(PAGE_SIZE as u32))) { "Earlier" } }
                    @if let Some(next) = next_after { a #later-calls.button href=(page(next)) { "Later" } }
                }
            }
        }
    })
}

fn call_entry(session: &Session, call: &CallEntry) -> Markup {
    let name = html! { "Call " (call.call) };
    let args = call.args.as_ref().map(|args| media::abridged(args).to_string());
    html! {
        p.tags {
            @if call.is_visible { a href=(session.base.url(format_args!("/runs/{}", call.run_id))) { (name) } } @else { span { (name) } }
            code { (Text(widgets::capability(call.capability.as_deref()))) }
            (widgets::status(call.status))
            @if let Some(line) = call.line { a.hint href={ "#line-" (line) } { "line " (line) } }
        }
        @if let Some(about) = &call.about { p.money { (Text(about)) } }
        @if let Some(args) = &args {
            blockquote.agent { bdi { (Text(&format!("{args:.MAX_ARGS_CHARS$}"))) } @if args.chars().nth(MAX_ARGS_CHARS).is_some() { "…" } }
        } @else { p.hint { "Its arguments are withheld, since they may hold data for which you lack the scope." } }
        @if let Some(error) = &call.error { (notice(call.status.into(), &error.message)) }
    }
}
