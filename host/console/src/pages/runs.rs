//! The page that lists runs, newest first. It uses keyset pagination on the run's id, so a late
//! page costs no more than the first.

use axum::extract::Extension;
use maud::html;
use purser_core::run::Status;
use purser_ports::RunQuery;

use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::layout::{Page, Section};
use crate::session::CurrentSession;
use crate::widgets::{self, Text, TimeFormat, time};

const PAGE_SIZE: usize = 50;

pub(crate) async fn show(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Page, PageError> {
    let asked = RunQuery {
        status: fields.parsed("status")?,
        user: fields.parsed("user")?,
        capability: fields.parsed("capability")?,
        before: fields.parsed("before")?,
        limit: PAGE_SIZE + 1,
        ..RunQuery::default()
    };
    let mut runs = session.operator.runs(asked.clone()).await?;
    let has_older = runs.len() > PAGE_SIZE;
    runs.truncate(PAGE_SIZE);
    let filters = ["status", "user", "capability"].map(|name| (name, fields.text(name)));
    let is_filtered = filters.iter().any(|(_, value)| value.is_some());
    let from = |before: Option<&str>| {
        session
            .base
            .url(format_args!("/runs{}", query(&[&filters[..], &[("before", before)]].concat())))
    };

    let body = html! {
        header.heading {
            h1 { "Runs" }
            p.muted {
                @if session.operator.sees_all() { "Everything that agents have asked for, newest first." }
                @else { "The runs that your roles let you see, newest first." }
            }
        }
        form.filters action=(session.base.url("/runs")) {
            label { "Status"
                select name="status" {
                    option value="" { "Any" }
                    @for status in Status::all() {
                        option value=(status) selected[asked.status == Some(status)] { (widgets::label(status)) }
                    }
                }
            }
            label { "User" input name="user" value=[fields.text("user")] placeholder="Anyone" autocapitalize="none"; }
            label { "Capability" input name="capability" value=[fields.text("capability")] placeholder="Its full name" autocapitalize="none"; }
            // The browser key is a session's second secret, which must stay in the URL.
            (session.browser_key())
            button { "Filter" }
            @if is_filtered { a.button.quiet href=(session.base.url("/runs")) { "Clear" } }
        }
        @if runs.is_empty() && (is_filtered || asked.before.is_some()) {
            (widgets::empty("No run matches", "A user or a capability must be spelt in full. A status and a capability must match the same step."))
        } @else if runs.is_empty() {
            (widgets::empty("No runs yet", "Each call that an agent makes becomes a run."))
        } @else {
            div.card.unpadded { table.runs {
                thead { tr { th { "Capability" } th { "Status" } th { "User" } th { "Started" } th.desktop-only { "Run" } } }
                tbody { @for run in &runs {
                    tr {
                        td { a href=(session.base.url(format_args!("/runs/{}", run.run_id))) {
                            (widgets::capability(Some(&run.capability)))
                        } }
                        td { (widgets::status(run.status)) }
                        td { (run.user) }
                        td.muted { (time(run.started_at, TimeFormat::Exact)) }
                        td.desktop-only.muted.id { (run.run_id) }
                    }
                    // Each write has a table row, so that wrapping cannot put it beside another step's status.
                    @for write in run.other_writes() { tr.write {
                        td { span.muted { "and step " (write.step) ", " } (Text(&write.capability)) }
                        td { (widgets::status(write.status)) }
                        td colspan="3" {}
                    } }
                } }
            } }
        }
        nav.pager aria-label="Pages" {
            @if asked.before.is_some() { a.button href=(from(None)) { "Newest" } }
            @if let Some(last) = runs.last().filter(|_| has_older) {
                a #older.button rel="next" href=(from(Some(last.run_id.as_str()))) { "Older" }
            }
        }
    };
    Ok(Page::new("Runs", Some(Section::Runs), body))
}
