//! The overview page: a tenant's activity, budget use and kill switch (which pauses its writes).

use std::time::Duration;

use axum::extract::Extension;
use axum::response::Redirect;
use maud::{Markup, html};
use purser_core::authority::Right;
use purser_core::run::{PauseOrigin, Status};
use purser_core::text::pluralised;
use purser_engine::{Activity, BudgetUse, HeldWrites, Pause, Period};

use crate::chart::Chart;
use crate::error::PageError;
use crate::fields::Fields;
use crate::layout::{Page, Section};
use crate::session::{CurrentSession, Session};
use crate::widgets::{self, Severity, Text, TimeFormat, count, time};

const MAX_BUDGETS: usize = 20;
const MAX_HELD_WRITES: usize = 20;

/// A span of time that the charts can show: its key in the URL, its name, the minutes in one bar,
/// the number of bars, and the format of the axis.
const RANGES: [(&str, &str, u64, u32, TimeFormat); 4] = [
    ("2h", "2 hours", 5, 24, TimeFormat::Clock),
    ("24h", "24 hours", 60, 24, TimeFormat::Clock),
    ("7d", "7 days", 6 * 60, 28, TimeFormat::Day),
    ("30d", "30 days", 24 * 60, 30, TimeFormat::Day),
];

pub(crate) async fn set_paused(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Redirect, PageError> {
    session.operator.set_paused(fields.choice(&[("pause", true), ("resume", false)])?).await?;
    Ok(session.base.redirect("/overview"))
}

pub(crate) async fn show(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Page, PageError> {
    let chosen = fields.text("range").unwrap_or("24h");
    let range = RANGES.into_iter().find(|(key, ..)| *key == chosen);
    let (_, _, minutes, bars, axis_format) = range.ok_or(PageError::UnknownRange)?;
    let operator = &session.operator;
    let Activity { periods, whole: total } =
        operator.activity(Duration::from_mins(minutes), bars).await?;
    let budgets = operator.budget_use().await?;
    let pause = operator.pause().await?;
    let origin = operator.pause_origin().await?;
    let held = if pause == Pause::Off { None } else { Some(operator.held_writes().await?) };
    let unfinished = operator.unfinished_runs().await?;
    let body = html! {
        header.heading.title {
            div { h1 { "Overview" } p.muted { "What agents have done in " (operator.audited_tenant()?) "." } }
            nav.tabs aria-label="Range" {
                @for (key, name, ..) in RANGES {
                    a href=(session.base.url(format_args!("/overview?range={key}"))) aria-current=[(key == chosen).then_some("true")] { (name) }
                }
            }
        }
        div.stack {
            (kill_switch(&session, pause, origin.as_ref()))
            @if let Some(held) = &held { (held_writes(&session, held)) }
            (unfinished_runs(&session, &unfinished))
            div.charts { @for chart in charts(&total) { (chart.draw(&periods, axis_format)) } }
            (budget_use(&budgets))
        }
    };
    Ok(Page { is_live: true, ..Page::new("Overview", Some(Section::Overview), body) })
}

fn latency(ms: u64) -> String {
    match ms {
        0 => "none".into(),
        1..1_000 => format!("{ms} ms"),
        _ => format!("{} s", ms / 1_000),
    }
}

/// Returns the upper bound of a latency percentile. The unbounded last bucket is drawn as a minute.
fn percentile_ms(period: &Period, percent: u64) -> Option<u64> {
    period.within_ms(percent).map(|ms| u64::from(ms).min(60_000))
}

fn charts(total: &Period) -> [Chart<'static>; 4] {
    let counting = |title, caption, severity, value: fn(&Period) -> u64| Chart {
        title,
        headline: count(value(total)),
        caption,
        severity,
        value,
        format: count,
    };
    let ended = Status::all().filter(|status| total.with(*status) > 0);
    let parts =
        Vec::from_iter(ended.map(|status| format!("{} {status}", count(total.with(status)))));
    let breakdown = if parts.is_empty() { "None has ended".to_owned() } else { parts.join(", ") };
    let bound = |percent| match total.within_ms(percent) {
        None => "–".to_owned(),
        Some(u32::MAX) => "over 60 s".to_owned(),
        Some(ms) => format!("≤ {}", latency(ms.into())),
    };
    [
        counting("Calls", breakdown, Severity::Info, Period::steps),
        counting("Denials", "By scope, policy or budget".into(), Severity::Error, |period| {
            period.with(Status::Denied)
        }),
        counting(
            "Duplicates stopped",
            "Steps that repeated an earlier write".into(),
            Severity::Success,
            |period| period.with(Status::Duplicate),
        ),
        Chart {
            title: "Latency",
            headline: bound(95),
            caption: match total.within_ms(50) {
                Some(_) => {
                    format!("95th percentile. The median is {}", bound(50))
                }
                None => "No connector has been called".into(),
            },
            severity: Severity::Neutral,
            value: |period| percentile_ms(period, 95).unwrap_or(0),
            format: latency,
        },
    ]
}

fn kill_switch(session: &Session, pause: Pause, origin: Option<&PauseOrigin>) -> Markup {
    html! {
        form.card.title method="post" action=(session.base.url("/overview")) {
            div {
                h2 { "Kill switch " @if pause == Pause::Off { (widgets::badge(Severity::Success, "Writes go on")) } @else { (widgets::badge(Severity::Error, "Paused")) } }
                @if let Some(origin) = origin {
                    p #paused-by { "Paused by " strong { (origin.by.to_string()) } ", " (time(origin.at, TimeFormat::Exact)) "." }
                }
                p.muted { @match pause {
                    Pause::Off => "Pausing holds every write of this tenant before it is sent. Reads continue.",
                    Pause::Own => "The writes that are held are sent as soon as you resume.",
                    Pause::Everyone => { "Writes are paused for every tenant. Only " code { "purser resume" } " lifts that." }
                    Pause::RolledBack(rollback) => { (rollback.to_string()) " Writes are paused for every tenant until " code { "purser resume" } "." }
                } }
            }
            @if session.may(Right::Operate) {
                (session.csrf())
                @match pause {
                    Pause::Off => button #pause.danger name="do" value="pause" { "Pause writes" },
                    Pause::Own => button #resume-writes.primary name="do" value="resume" { "Resume writes" },
                    Pause::Everyone | Pause::RolledBack(_) => {}
                }
            }
        }
    }
}

fn held_writes(session: &Session, held: &HeldWrites) -> Markup {
    let totals = Vec::from_iter(held.totals.iter().map(ToString::to_string)).join(" and ");
    html! {
        section #held.card {
            h2 { "What resuming will release" }
            @if held.writes.is_empty() { p.muted { "No write is held." } } @else {
                p {
                    (pluralised(held.writes.len(), "write"))
                    @if !totals.is_empty() { ", for " strong.money { (Text(&totals)) } }
                    ". Each is checked against policy and for duplicates before it is sent. To stop one, cancel its run."
                }
                ul.related { @for write in held.writes.iter().take(MAX_HELD_WRITES) { li {
                    a href=(session.base.url(format_args!("/runs/{}", write.run_id))) { (widgets::name(widgets::capability(Some(&write.capability)))) }
                    @if let Some(target) = &write.target { span { (Text(&target.entity)) " " bdi { (Text(&target.id)) } } }
                    @if let Some(amount) = &write.amount { span.money { (Text(&amount.to_string())) } }
                    span.muted {
                        "for " (write.user)
                        @if write.later_steps > 0 { ", and then " (pluralised(write.later_steps, "more step")) }
                    }
                } } }
                @if held.writes.len() > MAX_HELD_WRITES { p.hint { "These are the oldest " (MAX_HELD_WRITES) "." } }
            }
            @if held.unexamined > 0 {
                p.notice.warning {
                    "The figures leave out " (pluralised(held.unexamined, "newer run")) ", which may be held too. "
                    a href=(session.base.url("/runs?status=pending")) { "See the pending runs" }
                }
            }
        }
    }
}

fn unfinished_runs(session: &Session, counts: &[(Status, u64)]) -> Markup {
    let statuses = [Status::AwaitingApproval, Status::Uncertain, Status::Pending, Status::Running];
    let runs = |wanted: Status| {
        counts.iter().find(|(status, _)| *status == wanted).map_or(0, |(_, runs)| *runs)
    };
    html! {
        section #unfinished.card {
            h2 { "Unfinished runs" }
            ul.figures { @for status in statuses { li {
                p.headline { (count(runs(status))) }
                a href=(session.base.url(format_args!("/runs?status={status}"))) { (widgets::label(status)) }
            } } }
        }
    }
}

fn budget_use(budgets: &[BudgetUse]) -> Markup {
    html! {
        section.card {
            h2 { "Budget use" }
            @if budgets.is_empty() { p.muted { "No budget is in use." } }
            @else {
                ul.budgets { @for usage in budgets.iter().take(MAX_BUDGETS) { li {
                    span { strong { (usage.user) } " " span.muted {
                        @if let Some(token) = &usage.token { "Calls of " span.id { (token) } } @else { (widgets::label(usage.budget)) }
                    } }
                    progress.error[usage.used * 10 >= i64::from(usage.limit) * 9] value=(usage.used) max=(usage.limit) aria-label=(format!("{} of {}", widgets::label(usage.budget), usage.user)) {}
                    span.money { (count(usage.used)) " of " (count(usage.limit)) }
                } } }
            }
            @if budgets.len() > MAX_BUDGETS { p.hint { "These are the fullest " (MAX_BUDGETS) " of " (count(budgets.len())) "." } }
        }
    }
}
