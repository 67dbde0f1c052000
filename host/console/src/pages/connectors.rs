//! The tenant's connectors. Nothing is granted from here: that takes the home's owner.

use std::sync::Arc;

use axum::extract::{Extension, Path, State};
use maud::{Markup, html};

use crate::fields::{Fields, query};
use crate::layout::{Failure, Page, Section};
use crate::parts::{self, Text, Tone, capitalised, count, remark};
use crate::session::Visit;
use crate::{Connector, Console, LoadState, Version};

const PAGE: usize = 100;

fn standing(connector: &Connector) -> Markup {
    match connector.standing {
        LoadState::Ready if !connector.faults.is_empty() => {
            parts::badge(Tone::Wary, "Needs attention")
        }
        LoadState::Ready => parts::badge(Tone::Good, "Ready"),
        LoadState::Loading => parts::badge(Tone::Busy, "Loading"),
        LoadState::Held => parts::badge(Tone::Wary, "Held"),
        LoadState::Refused => parts::badge(Tone::Bad, "Refused"),
    }
}

fn version(version: &Version) -> Markup {
    html! { (Text(&format!("{:.40}", version.number))) " " code { (format!("{:.12}", version.digest)) } }
}

fn summary(connector: &Connector) -> Option<String> {
    let described = connector.serving.as_ref().or(connector.held.as_ref().map(|(it, _)| it));
    described.map(|it| format!("{:.300}", it.summary))
}

pub(crate) async fn list(
    visitor: Visit,
    State(console): State<Arc<Console>>,
) -> Result<Page, Failure> {
    let connectors = console.inventory.connectors(visitor.operator.audited_tenant()?).await;
    let body = html! {
        header.heading { h1 { "Connectors" } p.muted { "The systems that agents can reach, and what each is granted." } }
        @if connectors.is_empty() {
            (parts::empty("No connectors yet", "Whoever runs Purser installs one with `purser connector add`."))
        } @else {
            ul.card.rows { @for connector in &connectors { li {
                a.row href=(visitor.site.url(format_args!("/connectors/{}", connector.name))) {
                    span.what {
                        span.line { strong { (connector.name) } }
                        span.muted {
                            @if let Some(fault) = connector.faults.first() { (remark(&format!("{fault:.200}"))) }
                            @else if connector.held.is_some() { "A version waits for a grant." }
                            @else { (Text(&summary(connector).unwrap_or_default())) }
                        }
                    }
                    span.side {
                        (standing(connector))
                        span.muted { (count(connector.capabilities)) @if connector.capabilities == 1 { " capability" } @else { " capabilities" } }
                    }
                }
            } } }
        }
    };
    Ok(Page { is_live: true, ..Page::new("Connectors", Some(Section::Connectors), body) })
}

pub(crate) async fn show(
    visitor: Visit,
    State(console): State<Arc<Console>>,
    Path(name): Path<String>,
    Extension(fields): Extension<Fields>,
) -> Result<Page, Failure> {
    let tenant = visitor.operator.audited_tenant()?;
    let found =
        console.inventory.connectors(tenant).await.into_iter().find(|it| it.name.as_str() == name);
    let connector = found.ok_or_else(|| Failure::not_found("connector"))?;
    let (wanted, from) = (
        fields.text("find").unwrap_or_default().to_lowercase(),
        fields.parsed("from")?.unwrap_or(0_usize),
    );
    let mut abilities = console.inventory.abilities(tenant, &connector.name);
    abilities.retain(|it| {
        [&it.name, &it.summary].iter().any(|text| text.to_lowercase().contains(&wanted))
    });
    let page_from = |from: usize| {
        let query = query(&[("find", fields.text("find")), ("from", Some(&from.to_string()))]);
        visitor.site.url(format_args!("/connectors/{name}{query}"))
    };

    let body = html! {
        a.back href=(visitor.site.url("/connectors")) { "Connectors" }
        header.heading {
            p.tags { (standing(&connector)) }
            h1 { (connector.name) }
            @if let Some(summary) = summary(&connector) { p.muted { (Text(&summary)) } }
        }
        div.stack {
            @for fault in &connector.faults { p.notice.bad { (remark(fault)) } }
            @if let Some((held, asks)) = &connector.held {
                section.card.decision {
                    h2 { "Version " (version(held)) " is held" }
                    p { "It goes beyond what is granted:" }
                    ul.points { @for ask in asks { li { (Text(&capitalised(ask))) } } }
                    p.hint { "To allow that, whoever runs Purser runs " code { "purser connector grant " (name) " --tenant " (tenant) } }
                }
            }
            section.card {
                h2 { "Grant" }
                dl.facts {
                    dt { "Serving" }
                    dd { @if let Some(serving) = &connector.serving { (version(serving)) } @else { "No version" } }
                    dt { "It may" }
                    dd { @for line in &connector.access { div { (Text(line)) } } }
                }
            }
            @if connector.capabilities > PAGE {
                form.filters {
                    label { "Find a capability" input name="find" value=[fields.text("find")]; }
                    button { "Find" }
                }
            }
            @if connector.capabilities > 0 {
                section.card {
                    h2 { "Capabilities " span.muted { (count(abilities.len())) } }
                    ul.abilities { @for ability in abilities.iter().skip(from).take(PAGE) { li {
                        div.title {
                            a href=(visitor.site.url(format_args!("/runs{}", query(&[("capability", Some(&ability.name))])))) { (Text(&ability.name)) }
                            (parts::risk(ability.risk))
                        }
                        p { (Text(&ability.summary)) }
                        p.hint { (Text(&capitalised(&ability.terms))) "." }
                    } } }
                }
            }
        }
        nav.pager aria-label="Pages" {
            @if from > 0 { a.button rel="prev" href=(page_from(from.saturating_sub(PAGE))) { "Previous" } }
            @if abilities.len().saturating_sub(from) > PAGE { a.button rel="next" href=(page_from(from + PAGE)) { "Next" } }
        }
    };
    Ok(Page::new(name.as_str(), Some(Section::Connectors), body))
}
