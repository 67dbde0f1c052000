//! One run: its steps, its timeline, and what a person can do about it. Results come only from the
//! report, which withholds what the reader may not see.

use axum::extract::{Extension, Path};
use axum::response::Redirect;
use maud::{Markup, html};
use purser_core::RunId;
use purser_core::authority::Right;
use purser_core::catalog::connector_of;
use purser_core::run::{Run, Status, Step, StepReport};

use super::timeline;
use crate::fields::{Fields, MAX_NOTE};
use crate::layout::{Failure, Page, Section};
use crate::parts::{self, Text, Tone, When, notice, time};
use crate::sentence::deed;
use crate::session::{Visit, Visitor};

const MAX_RESULT: usize = 20_000;

fn id_of(text: &str) -> Result<RunId, Failure> {
    text.parse().map_err(|_| Failure::not_found("run"))
}

pub(crate) async fn act(
    visitor: Visit,
    Path(id): Path<String>,
    Extension(fields): Extension<Fields>,
) -> Result<Redirect, Failure> {
    let (id, operator) = (id_of(&id)?, &visitor.operator);
    match fields.choice(&[
        ("happened", Some(true)),
        ("did-not-happen", Some(false)),
        ("cancel", None),
    ])? {
        Some(happened) => {
            let step = fields
                .parsed("step")?
                .ok_or_else(|| Failure::invalid("That form names no step."))?;
            operator.settle(&id, step, happened, fields.note()?).await?
        }
        None => operator.cancel(&id).await?,
    };
    Ok(visitor.site.go_to(format_args!("/runs/{id}")))
}

pub(crate) async fn show(visitor: Visit, Path(id): Path<String>) -> Result<Page, Failure> {
    let (run, entries) = visitor.operator.run(&id_of(&id)?).await?;
    let (report, site) = (visitor.operator.report(&run), &visitor.site);
    let summary = run.summary();
    let is_own = run.principal == visitor.operator.authority().principal;
    let may_cancel = (is_own || visitor.may(Right::Operate))
        && !run.status().is_final()
        && run.status() != Status::Uncertain;
    let body = html! {
        a.back href=(site.url("/runs")) { "Runs" }
        header.heading {
            p #status.tags role="status" { (parts::status(report.status)) }
            h1 { (parts::capability(Some(&summary.capability))) }
            p.muted {
                "For " (run.principal.user) ", " (time(run.started_at, When::Exact)) " · " span.id { (run.id) }
            }
            @for write in summary.other_writes() {
                p.tags.write {
                    span.muted { "And step " (write.step) ", " } code { (Text(&write.capability)) } (parts::status(write.status))
                }
            }
        }
        div.columns.even {
            div.stack {
                @if let Some(approval) = &report.approval {
                    p.notice.wary {
                        "It waits for a person. "
                        a href=(site.url(format_args!("/approvals/{}", approval.id))) { "See the request" }
                    }
                }
                @if run.current().awaits_settling() { (settling(&visitor, &run).unwrap_or_default()) }
                @for (step, reported) in run.steps().iter().zip(&report.steps) { (of_step(&visitor, &run, step, reported)) }
                @if may_cancel {
                    form.card method="post" action=(site.url(format_args!("/runs/{}", run.id))) {
                        (visitor.csrf())
                        p.muted { "Cancelling stops what has not left. A write that has is seen to its end." }
                        button #cancel.danger name="do" value="cancel" { "Cancel the run" }
                    }
                }
            }
            section.card { h2 { "Timeline" } (timeline::draw(site, &run, &entries)) }
        }
    };
    Ok(Page { is_live: run.finished_at().is_none(), ..Page::new("Run", Some(Section::Runs), body) })
}

fn settling(visitor: &Visitor, run: &Run) -> Option<Markup> {
    let (step, capability) = (run.current(), &run.current().planned.capability);
    let dispatch = step.dispatch.as_ref()?;
    let facts = &dispatch.intent.proposal.facts;
    Some(html! {
        section.card.decision {
            h2 { "Did this happen?" }
            p {
                strong { (run.principal.user) } " tried to " (deed(capability, facts)) ", and no answer says whether it worked. Look in "
                (connector_of(capability)) " itself before you answer."
            }
            @if !facts.preview.is_empty() { (parts::details(&facts.preview)) }
            p.hint {
                "It was sent " (time(dispatch.first_sent_at.unwrap_or(run.started_at), When::Exact)) " as " code { (dispatch.intent.operation_id) }
            }
            @if visitor.may(Right::Settle) {
                form method="post" action=(visitor.site.url(format_args!("/runs/{}", run.id))) {
                    (visitor.csrf())
                    input type="hidden" name="step" value=(step.number);
                    label for="note" { "What you found " span.muted { "(optional)" } }
                    textarea #note name="note" rows="2" maxlength=(MAX_NOTE) {}
                    div.actions {
                        button #happened name="do" value="happened" { "It happened" }
                        button #did-not-happen name="do" value="did-not-happen" { "It did not happen" }
                    }
                    p.hint { "If it happened, the run goes on. If not, it fails, and the same write can be sent again." }
                }
            } @else { (notice(Tone::Plain, "None of your roles may settle this.")) }
        }
    })
}

fn of_step(visitor: &Visitor, run: &Run, step: &Step, reported: &StepReport) -> Markup {
    let proposal = step.assessed.as_ref().map(|(proposal, _)| proposal);
    let result = reported.result.as_ref().map(|it| format!("{it:#}"));
    html! {
        section.card {
            div.title {
                h2 { "Step " (step.number) " " code { (parts::capability(step.planned.known_name())) } }
                (parts::status(reported.status))
            }
            @if let Some(about) = proposal.and_then(|it| it.facts.about()) { p.money { (Text(&about)) } }
            p.hint { "In the agent’s own words" }
            (parts::arguments(step, visitor.operator.args_of(run, step)))
            @if let Some(error) = &reported.error {
                p.hint { "The agent was told " code { (Text(&error.code)) } }
                (notice(reported.status.into(), &error.message))
            }
            @if let Some(earlier) = &reported.duplicate_of {
                p { a href=(visitor.site.url(format_args!("/runs/{earlier}"))) { "See the run that did it" } }
            }
            @if reported.withheld { p.hint { "Its result is withheld, since you lack its scope." } }
            @if let Some(result) = result {
                details id=(format!("result-{}", step.number)) {
                    summary { "Result" @if !reported.untrusted.is_empty() { span.muted { ", with text from outside the company" } } }
                    pre tabindex="0" { (Text(&format!("{result:.MAX_RESULT$}"))) }
                    @if result.chars().nth(MAX_RESULT).is_some() {
                        p.hint { "It is cut here. " code { "purser runs show --json" } " has all of it." }
                    }
                }
            }
        }
    }
}
