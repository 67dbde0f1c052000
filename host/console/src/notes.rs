//! The note that a person adds to a decision, and the ways in which it is kept from being lost.
//!
//! A *draft* is a note that the page's script keeps in the tab while it is typed. Its *subject* names what is being
//! decided, such as a request's id.

use maud::{Markup, html};

use crate::error::MAX_NOTE;
use crate::fields::Fields;
use crate::session::Session;
use crate::widgets::Text;

/// This does not say that the note is unrecorded, because a decision can be stored and its answer lost.
const LEAD: &str = "You had typed this note:";

fn draft_key(session: &Session, subject: &str) -> String {
    format!("{} {subject}", session.operator.authority().principal)
}

/// Renders the field for a note, into which the script puts back a draft.
pub(crate) fn field(session: &Session, subject: &str, label: &str, placeholder: &str) -> Markup {
    html! {
        label for="note" { (label) " " span.muted { "(optional)" } }
        textarea #note name="note" rows="3" maxlength=(MAX_NOTE) data-draft=(draft_key(session, subject)) placeholder=(placeholder) {}
    }
}

/// Renders the place where the script shows a draft whose subject can no longer be decided.
pub(crate) fn leftover_draft(session: &Session, subject: &str) -> Markup {
    html! {
        div #unsent-note hidden data-draft=(draft_key(session, subject)) { p.hint { (LEAD) } pre tabindex="0" {} }
    }
}

/// Tells the script to drop a draft, because its decision has been recorded.
pub(crate) fn drop_draft(session: &Session, subject: &str) -> Markup {
    html! { span hidden data-decided=(draft_key(session, subject)) {} }
}

/// Renders the note of a form that failed, if it has one, so that its writer can copy it.
pub(crate) fn of_failed_form(fields: &Fields) -> Markup {
    html! {
        @if let Some(note) = fields.text("note") {
            div #unsent-note { p.hint { (LEAD) } pre tabindex="0" { (Text(note)) } }
        }
    }
}
