//! The tenant as a whole: activity, budgets and the kill switch.

use std::time::Duration;

use axum::extract::Extension;
use axum::response::Redirect;
use maud::{Markup, html};
use purser_core::authority::Right;
use purser_core::run::Status;
use purser_engine::{Activity, BudgetUse, Pause, Period};

use crate::chart::Chart;
use crate::fields::Fields;
use crate::layout::{Failure, Page, Section};
use crate::parts::{self, Tone, When, count};
use crate::session::{Visit, Visitor};

const MAX_BUDGETS: usize = 20;

struct Range {
    key: &'static str,
    name: &'static str,
    period: Duration,
    periods: u32,
    when: When,
}

const RANGES: [Range; 4] = [
    Range {
        key: "2h",
        name: "2 hours",
        period: Duration::from_mins(5),
        periods: 24,
        when: When::Clock,
    },
    Range {
        key: "24h",
        name: "24 hours",
        period: Duration::from_hours(1),
        periods: 24,
        when: When::Clock,
    },
    Range {
        key: "7d",
        name: "7 days",
        period: Duration::from_hours(6),
        periods: 28,
        when: When::Day,
    },
    Range {
        key: "30d",
        name: "30 days",
        period: Duration::from_hours(24),
        periods: 30,
        when: When::Day,
    },
];

pub(crate) async fn switch(
    visitor: Visit,
    Extension(fields): Extension<Fields>,
) -> Result<Redirect, Failure> {
    visitor.operator.set_paused(fields.choice(&[("pause", true), ("resume", false)])?).await?;
    Ok(visitor.site.go_to("/overview"))
}

pub(crate) async fn show(
    visitor: Visit,
    Extension(fields): Extension<Fields>,
) -> Result<Page, Failure> {
    let range = RANGES.iter().find(|it| it.key == fields.text("range").unwrap_or("24h"));
    let range =
        range.ok_or_else(|| Failure::invalid("The range is one of 2h, 24h, 7d and 30d."))?;
    let operator = &visitor.operator;
    let Activity { periods, whole } = operator.activity(range.period, range.periods).await?;
    let (budgets, pause) = (operator.budget_use().await?, operator.pause().await?);
    let body = html! {
        header.heading.title {
            div { h1 { "Overview" } p.muted { "What agents have done in " (operator.audited_tenant()?) "." } }
            nav.tabs aria-label="Range" {
                @for each in &RANGES {
                    a href=(visitor.site.url(format_args!("/overview?range={}", each.key))) aria-current=[(each.key == range.key).then_some("true")] { (each.name) }
                }
            }
        }
        div.stack {
            (kill_switch(&visitor, pause))
            div.charts { @for chart in charts(&whole) { (chart.draw(&periods, range.when)) } }
            (budget_use(&budgets))
        }
    };
    Ok(Page::new("Overview", Some(Section::Overview), body))
}

fn latency(ms: u64) -> String {
    match ms {
        0 => "none".into(),
        1..1_000 => format!("{ms} ms"),
        _ => format!("{} s", ms / 1_000),
    }
}

/// The last class has no upper end, and is drawn as a minute.
fn within(period: &Period, percent: u64) -> Option<u64> {
    period.within_ms(percent).map(|ms| u64::from(ms).min(60_000))
}

fn charts(whole: &Period) -> [Chart<'static>; 4] {
    let counting = |title, caption, tone, value: fn(&Period) -> u64| Chart {
        title,
        headline: count(value(whole)),
        caption,
        tone,
        value,
        show: count,
    };
    let [done, failed, declined] =
        [Status::Done, Status::Failed, Status::Declined].map(|it| count(whole.with(it)));
    let bound = |percent| match whole.within_ms(percent) {
        None => "–".to_owned(),
        Some(u32::MAX) => "over 60 s".to_owned(),
        Some(ms) => format!("≤ {}", latency(ms.into())),
    };
    [
        counting("Calls", format!("{done} done, {failed} failed"), Tone::Busy, Period::steps),
        counting(
            "Denials",
            format!("By scope, policy or budget; {declined} declined"),
            Tone::Bad,
            |it| it.with(Status::Denied),
        ),
        counting(
            "Duplicates stopped",
            "Steps that repeated an earlier write".into(),
            Tone::Good,
            |it| it.with(Status::Duplicate),
        ),
        Chart {
            title: "Latency",
            headline: bound(95),
            caption: match whole.within_ms(50) {
                Some(_) => {
                    format!("95th percentile. The median is {}", bound(50))
                }
                None => "No connector has been called".into(),
            },
            tone: Tone::Plain,
            value: |it| within(it, 95).unwrap_or(0),
            show: latency,
        },
    ]
}

fn kill_switch(visitor: &Visitor, pause: Pause) -> Markup {
    html! {
        form.card.title method="post" action=(visitor.site.url("/overview")) {
            div {
                h2 { "Kill switch " @if pause == Pause::Off { (parts::badge(Tone::Good, "Writes go on")) } @else { (parts::badge(Tone::Bad, "Paused")) } }
                p.muted { @match pause {
                    Pause::Off => "Pausing holds every write of this tenant before it leaves. Reads go on.",
                    Pause::Own => "The writes that are held leave as soon as you resume.",
                    Pause::Everyone => { "Writes are paused for every tenant. Only " code { "purser resume" } " lifts that." }
                    Pause::RolledBack(rollback) => { (rollback.to_string()) " Writes are paused for every tenant until " code { "purser resume" } "." }
                } }
            }
            @if visitor.may(Right::Operate) {
                (visitor.csrf())
                @match pause {
                    Pause::Off => button #pause.danger name="do" value="pause" { "Pause writes" },
                    Pause::Own => button #resume.primary name="do" value="resume" { "Resume writes" },
                    Pause::Everyone | Pause::RolledBack(_) => {}
                }
            }
        }
    }
}

fn budget_use(budgets: &[BudgetUse]) -> Markup {
    html! {
        section.card {
            h2 { "Budget use" }
            @if budgets.is_empty() { p.muted { "No budget is being drawn on." } }
            @else {
                ul.budgets { @for it in budgets.iter().take(MAX_BUDGETS) { li {
                    span { strong { (it.user) } " " span.muted {
                        @if let Some(token) = &it.token { "Calls of " span.id { (token) } } @else { (parts::label(it.budget)) }
                    } }
                    progress.bad[it.used * 10 >= i64::from(it.limit) * 9] value=(it.used) max=(it.limit) aria-label=(format!("{} of {}", parts::label(it.budget), it.user)) {}
                    span.money { (count(it.used)) " of " (count(it.limit)) }
                } } }
            }
            @if budgets.len() > MAX_BUDGETS { p.hint { "These are the fullest " (MAX_BUDGETS) " of " (count(budgets.len())) "." } }
        }
    }
}
