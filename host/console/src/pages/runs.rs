//! The page that lists runs, newest first. It uses keyset pagination on the run's id, so a late
//! page costs no more than the first.

use axum::extract::Extension;
use maud::{Markup, html};
use purser_core::run::Status;
use purser_engine::{RunRow, RunSearch};

use crate::error::PageError;
use crate::fields::Fields;
use crate::filtered_list::{self, FilteredList};
use crate::layout::{Page, Section};
use crate::session::CurrentSession;
use crate::widgets::{self, Text, TimeFormat, time};

const PAGE_SIZE: usize = 50;
const FILTERS: &[&str] = &["status", "user", "capability", "since", "until"];

pub(crate) async fn show(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Page, PageError> {
    let (since, until) = filtered_list::period(&fields)?;
    let search = RunSearch {
        status: fields.parsed("status")?,
        user: fields.parsed("user")?,
        capability: fields.parsed("capability")?,
        since,
        until,
        before: fields.parsed("before")?,
        after: fields.parsed("after")?,
    };
    let page = session.operator.search_runs(&search, PAGE_SIZE).await?;
    let list =
        FilteredList { base: &session.base, path: "/runs", filters: FILTERS, fields: &fields };
    let newer = ("after", page.newer.as_ref().map(|id| id.as_str()));
    let older = ("before", page.older.as_ref().map(|id| id.as_str()));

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
                        option value=(status) selected[search.status == Some(status)] { (widgets::label(status)) }
                    }
                }
            }
            (list.text_field("User", "user", "Anyone"))
            (list.text_field("Capability", "capability", "A name or a word"))
            (list.period_fields())
            // The browser key is a session's second secret, which must stay in the URL.
            (session.browser_key())
            button { "Filter" }
            @if list.is_filtered() { a.button.quiet href=(session.base.url("/runs")) { "Clear" } }
        }
        @if page.rows.is_empty() && (list.is_filtered() || !list.is_first_page()) {
            (widgets::empty("No run matches", "A user's name must be spelt in full. A status and a capability must match the same step."))
        } @else if page.rows.is_empty() {
            (widgets::empty("No runs yet", "Each call that an agent makes becomes a run."))
        } @else {
            div.card.unpadded { table.runs {
                thead { tr {
                    th { "Capability" } th { "Status" } th { "User" } th { "Started" }
                    th { "Target" } th.amount { "Amount" } th { "Approved by" }
                } }
                tbody { @for row in &page.rows { (table_rows(&list, row)) } }
            } }
        }
        (list.pager(newer, older))
    };
    Ok(Page::new("Runs", Some(Section::Runs), body))
}

fn table_rows(list: &FilteredList<'_>, row: &RunRow) -> Markup {
    let run = &row.summary;
    let approvers = row.approver_labels().join(", ");
    html! {
        tr {
            td { a href=(list.run_url(&run.run_id)) { (widgets::name(widgets::capability(Some(&run.capability)))) } }
            td { (widgets::status(run.status)) }
            td { (run.user) }
            td.muted { (time(run.started_at, TimeFormat::Exact)) }
            td.target { @for target in &row.targets { (filtered_list::target(target)) } }
            td.amount.money { @for amount in &row.amounts { div { (Text(&amount.to_string())) } } }
            td.allowed { @if !approvers.is_empty() { span.narrow-only.muted { "Approved by " } (approvers) } }
        }
        // Each write has a table row, so that wrapping cannot put it beside another step's status.
        @for write in run.other_writes() { tr.write {
            td { span.muted { "and step " (write.step) ", " } (widgets::name(&write.capability)) }
            td { (widgets::status(write.status)) }
            td colspan="5" {}
        } }
    }
}
