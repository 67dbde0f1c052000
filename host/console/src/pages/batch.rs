//! The page of a *batch*: one approval request for several calls of a script, with a table in which each call is
//! a *row*. As on the page of one step's request, the agent's own text appears only in its dashed frame.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use purser_core::authority::Right;
use purser_core::boundary::Money;
use purser_core::run::{Channel, RequestState, RowList, count_of_rows};
use purser_engine::{BatchView, Progress, Recheck, Row, RowChoice};

use super::place::Place;
use super::request::{note, state_badge};
use super::{changes, destinations, progress};
use crate::action::describe_action;
use crate::error::PageError;
use crate::fields::Fields;
use crate::layout::{Page, Section};
use crate::notes;
use crate::session::Session;
use crate::widgets::{self, Severity, Text, TimeFormat, notice, time};

/// The name of a row's checkbox is this, followed by the row's number.
const ROW_FIELD: &str = "r-";
/// The hidden field that lists the rows which had a checkbox.
const SHOWN_FIELD: &str = "rows";
/// A longer list of the script's other writes starts folded.
const MAX_UNFOLDED_WRITES: usize = 10;

/// Returns the rows that a batch's form showed and those that were not ticked, or `None` for any other form.
pub(super) fn choice(fields: &Fields) -> Result<Option<RowChoice>, PageError> {
    let Some(RowList(shown)) = fields.parsed::<RowList>(SHOWN_FIELD)? else { return Ok(None) };
    let unticked =
        shown.iter().copied().filter(|row| fields.text(&format!("{ROW_FIELD}{row}")).is_none());
    Ok(Some(RowChoice { except: unticked.collect(), among: Some(shown) }))
}

/// `top` is what goes above the heading.
pub(super) async fn show(
    session: &Session,
    view: &BatchView,
    place: &Place,
    top: Markup,
) -> Result<Page, PageError> {
    let BatchView { script, batch, state, .. } = view;
    let rechecks = session.operator.recheck_rows(view).await;
    let mut so_far = BTreeMap::new();
    for row in &view.rows {
        so_far.insert(row.number, session.operator.progress(&row.call, &row.request).await?);
    }
    // Rows can need different approvers. Each then says so itself.
    let open_progress = Vec::from_iter(view.open.iter().filter_map(|row| so_far.get(row)));
    let shared =
        open_progress.first().filter(|first| open_progress.iter().all(|other| other == *first));
    let is_waiting = *state == RequestState::Waiting;
    let is_own = script.principal == session.operator.authority().principal;
    let may_decide = is_waiting && !is_own && session.may(Right::Approve);
    let count = view.main_rows().count();
    let unchecked =
        RowList(view.open.iter().copied().filter(|row| !rechecks.contains_key(row)).collect());
    let standing = super::standing_offer::controls(session, &view.batch.id, view.state).await;
    let is_left_out = |row: &Row| row.request.state != RequestState::Approved;
    let badge = if *state == RequestState::Approved && view.rows.iter().any(is_left_out) {
        widgets::badge(Severity::Warning, "Partly approved")
    } else {
        state_badge(*state)
    };
    let body = html! {
        (top)
        @if let Some(first) = open_progress.first() { (progress::confirmation(session, first)) }
        header.heading {
            p.tags { (badge) span.tag { "Script" } }
            h1.sentence {
                strong { (script.principal.user) }
                @if is_waiting { " asks to " } @else { " asked to " }
                @match &Vec::from_iter(view.main_rows())[..] {
                    [only] => (describe_row(session, only)),
                    _ => { "make " (widgets::count(count)) " calls" (for_totals(&view.totals())) }
                }
            }
            p.muted {
                "Through an agent, " (time(batch.requested_at, TimeFormat::Relative))
                @if is_waiting { " · expires " (time(batch.expires_at(), TimeFormat::Relative)) }
            }
        }
        form #batch.columns method="post" action=(session.base.url(format_args!("/approvals/{}", batch.id))) {
            div.stack {
                @if view.rows.iter().any(|row| row.request.history.tainted) {
                    p.notice.warning { strong { "The agent had just read text from outside the company" } ", which may have misled it." }
                }
                (other_writes(session, view))
                @if may_decide { a.button.wide.narrow-only href="#decision" { "Go to the decision, below the rows" } }
                div.card.unpadded { table.batch {
                    thead { tr { th { "Row" } th { "Call" } th.money { "Amount" } } }
                    tbody { @for row in &view.rows { (table_row(session, view, row, rechecks.get(&row.number), so_far.get(&row.number), may_decide)) } }
                } }
                @if !unchecked.0.is_empty() {
                    p #unchecked.hint {
                        "These rows show their facts from when the request was made: " (unchecked) ". "
                        "A row that has changed is not sent, and is asked about again."
                    }
                }
            }
            aside #decision.card.decision.decided[!is_waiting] {
                h2 { "Decision" }
                @for decision in &batch.decisions {
                    p {
                        (decision.summary())
                        @if decision.by.channel == Channel::InBand { " in the requester’s own client." }
                        @else { " by " strong { (decision.by.principal.user) } (decision.by.channel.suffix()) "." }
                        (note(decision.note.as_deref()))
                    }
                }
                @if let Some(shared) = shared { (progress::needs(shared)) }
                @if may_decide { (place.field()) (controls(session, view, &rechecks, &standing)) }
                @else if is_waiting && is_own { (notice(Severity::Neutral, "This is your own request, so someone else must decide it.")) }
                @else if is_waiting { (notice(Severity::Neutral, "None of your roles may approve.")) }
                @else { (outcome(session, view)) }
                (place.onwards(session, &batch.id, *state))
                p.hint { a href=(session.base.url(format_args!("/runs/{}", script.id))) { "See the script and all its calls" } }
            }
        }
    };
    // A table that is being decided must not change under the reader's hands.
    let is_live = !is_waiting && view.successor().is_none() && script.finished_at().is_none();
    Ok(Page { is_live, ..Page::new("Request", Some(Section::Inbox), body) })
}

fn describe_row(session: &Session, row: &Row) -> Markup {
    describe_action(session, row.capability(), &row.request.proposal.facts)
}

pub(super) fn for_totals(totals: &[Money]) -> Markup {
    html! {
        @for (index, total) in totals.iter().enumerate() {
            @if index == 0 { " for " } @else { " and " }
            strong.money { (Text(&total.to_string())) }
        }
    }
}

/// Names a currency and its number of decimal places, by which the page's script adds up the ticked rows.
pub(super) fn unit(amount: &Money) -> String {
    format!("{} {}", amount.exponent, amount.currency.to_uppercase())
}

fn table_row(
    session: &Session,
    view: &BatchView,
    row: &Row,
    recheck: Option<&Recheck>,
    so_far: Option<&Progress>,
    may_decide: bool,
) -> Markup {
    let Row { number, call, request } = row;
    let facts = &request.proposal.facts;
    let amount = facts.amount.as_ref();
    let preview = &recheck.and_then(|recheck| recheck.facts.as_ref()).unwrap_or(facts).preview;
    let is_open = view.open.contains(number);
    let field = format!("{ROW_FIELD}{number}");
    let error = session.operator.report(call).steps.pop().and_then(|step| step.error);
    html! {
        tr id={ "row-" (number) } {
            td {
                @if is_open && may_decide {
                    label.check {
                        input id=(field) type="checkbox" name=(field) value="1" checked
                            data-unit=[amount.map(unit)] data-size=[amount.map(|money| money.minor_units.unsigned_abs())];
                        (number)
                    }
                } @else { (number) }
            }
            td {
                p { (describe_row(session, row)) @if !is_open { " " (widgets::status(view.status_of(row))) } }
                p.hint { (Text(&request.reason)) }
                @for destination in &request.new_destinations { p.hint.new-destination { strong { "New destination: " } (destinations::describe(destination)) } }
                @if request.earlier.is_some() { p.notice.warning { "An equal write has been made before." } }
                @if request.history.declined { p.notice.warning { "A request about the same target was declined in the day before this one." } }
                @if let Some(so_far) = so_far { p.hint { (progress::line(&so_far.approved_by, so_far.needs.as_ref())) } }
                (progress::failure(session, &call.id, call.status(), error.as_ref()))
                @if let Some(replacement) = call.replacement_by(request) {
                    p.hint { "Changed since an earlier assessment:" } (changes::list(&replacement.changes()))
                }
                @if let Some(replacement) = call.replacement_of(request) { p.notice.warning { (replacement.explanation()) } }
                @if let Some(recheck) = recheck {
                    @if let Some(problem) = &recheck.refusal { p.notice.error { "This would be refused now. " (Text(&problem.message)) } }
                    @if !recheck.changes.is_empty() { p.notice.warning { "Changed since this request was made:" } (changes::list(&recheck.changes)) }
                }
                // Without a target or an amount, only the arguments say what the call does.
                details id={ "details-" (number) } open[facts.summary().is_none() || view.rows.len() == 1] {
                    summary { "Details" }
                    @if !preview.is_empty() { (widgets::details(preview)) }
                    p.hint { "In the agent’s own words" }
                    (widgets::described_arguments(call.current(), &session.operator.arguments_of(row.capability(), request.proposal.args.as_value())))
                    p.hint { code { (Text(row.capability())) } " " a href=(session.base.url(format_args!("/approvals/{}", request.id))) { "See related writes" } }
                }
            }
            td.money { @if let Some(amount) = amount { (Text(&amount.to_string())) } }
        }
    }
}

fn other_writes(session: &Session, view: &BatchView) -> Markup {
    let count = view.other_writes.len();
    html! {
        section #already-done.card {
            h2 { "What else the script has done" }
            @if count == 0 { p.muted { "It has made no other write." } } @else {
                details #other-writes open[count <= MAX_UNFOLDED_WRITES] {
                    summary { (widgets::count(count)) @if count == 1 { " write" } @else { " writes" } (for_totals(&view.other_totals())) }
                    ul.related { @for call in &view.other_writes { li {
                        @if let Some((proposal, _)) = &call.current().assessed {
                            span { (describe_action(session, &call.current().planned.capability, &proposal.facts)) }
                        }
                        (widgets::status(call.status()))
                    } } }
                }
                p.hint { "Declining this request does not undo them." }
            }
        }
    }
}

fn controls(
    session: &Session,
    view: &BatchView,
    rechecks: &BTreeMap<usize, Recheck>,
    standing: &Markup,
) -> Markup {
    let me = &session.operator.authority().principal;
    let is_mine =
        |row: &Row| row.request.approvals.iter().any(|approval| approval.by.principal == *me);
    let has_approved = view.main_rows().all(is_mine);
    let rememberable =
        BTreeSet::from_iter(view.main_rows().flat_map(|row| row.request.rememberable()));
    let changed = rechecks
        .iter()
        .filter(|(_, recheck)| !recheck.changes.is_empty() || recheck.refusal.is_some());
    let changed = RowList(changed.map(|(row, _)| *row).collect());
    html! {
        (session.csrf())
        input type="hidden" name=(SHOWN_FIELD) value=(RowList(view.open.clone()));
        @if !changed.0.is_empty() {
            p #changed-rows.notice.warning {
                "These rows have changed since the request was made: " (changed) ". "
                "If you approve one, it is either sent or asked about again. Untick those that must not be sent."
            }
        }
        dl #totals.facts role="status" {
            dt #totals-label { "All rows" }
            dd {
                div #ticked { (count_of_rows(view.open.len())) }
                @for total in view.totals() { div { strong.money data-total=(unit(&total)) { (Text(&total.to_string())) } } }
            }
        }
        p #tick-buttons.tags hidden {
            button #tick-all.quiet type="button" { "Tick all" }
            button #tick-none.quiet type="button" { "Tick none" }
        }
        (notes::field(session, view.batch.id.as_str(), "Note", "The agent is told this for each declined row."))
        @if !has_approved { div.remember { (destinations::checkboxes(rememberable)) } (standing) }
        (widgets::ignore_enter())
        div.actions {
            @if !has_approved { button #approve.primary name="do" value="approve" { "Approve ticked rows" } }
            button #decline.danger name="do" value="decline" { "Decline all" }
        }
        @if !has_approved { p.hint { "A row that is not ticked is declined." } }
    }
}

fn outcome(session: &Session, view: &BatchView) -> Markup {
    html! {
        @if view.state == RequestState::Expired { p { "This request has expired, and the rows that still waited were not sent." } }
        @if let Some(user) = view.script.cancelled_by.as_ref().filter(|_| view.state == RequestState::Withdrawn) {
            p #withdrawn { strong { (user) } " withdrew this request, by cancelling the script." }
        }
        p #outcome role="status" { "The script is now " (widgets::status(view.script.status())) }
        @if let Some(next) = view.script.open_batch().filter(|next| next.id != view.batch.id).or(view.successor()) {
            a #successor.button.wide.primary href=(session.base.url(format_args!("/approvals/{}", next.id))) { "Open the script’s next request" }
        }
    }
}
