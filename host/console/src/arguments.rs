//! Shows a call's arguments, in the dashed frame that marks what an agent wrote.

use maud::{Markup, html};
use purser_core::Digest;
use purser_core::args::{ReadableArgument, one_line};

use crate::widgets::{Text, count};

/// How much of a folded value is shown.
const START_CHARS: usize = 100;

/// Renders every argument. A long value is folded.
pub(crate) fn list(arguments: &[ReadableArgument]) -> Markup {
    html! {
        blockquote.agent { dl.facts {
            @if arguments.is_empty() { dt { "No arguments" } dd {} }
            @for argument in arguments {
                dt { (Text(&argument.name)) }
                dd {
                    @if argument.is_long { (folded(argument)) } @else { bdi { (Text(&argument.text)) } }
                }
                @if let Some(description) = &argument.description {
                    dd.description title="The connector’s description of this argument" { (Text(description)) }
                }
            }
        } }
    }
}

/// The id keeps the value open when the page refreshes itself.
fn folded(argument: &ReadableArgument) -> Markup {
    let ReadableArgument { name, text, .. } = argument;
    let id = format!("long-{:.12}", Digest::of_bytes(format!("{name}\n{text}").as_bytes()));
    html! {
        details.long id=(id) {
            summary {
                (count(text.chars().count())) " characters"
                span.start { ": " bdi { (Text(&one_line(text, START_CHARS))) } }
            }
            bdi { (Text(text)) }
        }
    }
}

/// Renders the start of the arguments on one line.
pub(crate) fn brief(text: &str) -> Markup {
    html! { span.agent.brief title="In the agent’s own words" { bdi { (Text(text)) } } }
}
