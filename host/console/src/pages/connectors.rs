//! The pages that list a tenant's connectors and show one. They are read-only, because only the
//! owner of Purser's data directory can change a grant (a connector's permissions).

use std::sync::Arc;

use axum::extract::{Extension, Path, State};
use maud::{Markup, html};

use crate::error::PageError;
use crate::fields::{Fields, query};
use crate::inventory::{Connector, HeldVersion, LoadState, Version};
use crate::layout::{Page, Section};
use crate::session::CurrentSession;
use crate::state::Console;
use crate::widgets::{self, Severity, Text, capitalised, count, message_text};

const PAGE_SIZE: usize = 100;

fn state_badge(connector: &Connector) -> Markup {
    match connector.load_state {
        LoadState::Ready if !connector.faults.is_empty() => {
            widgets::badge(Severity::Warning, "Needs attention")
        }
        LoadState::Ready => widgets::badge(Severity::Success, "Ready"),
        LoadState::Loading => widgets::badge(Severity::Info, "Loading"),
        LoadState::Held => widgets::badge(Severity::Warning, "Held"),
        LoadState::Refused => widgets::badge(Severity::Error, "Refused"),
    }
}

fn version(version: &Version) -> Markup {
    html! { (Text(&format!("{:.40}", version.number))) " " code { (format!("{:.12}", version.digest)) } }
}

fn summary(connector: &Connector) -> Option<String> {
    let known_version =
        connector.serving.as_ref().or(connector.held.as_ref().map(|held| &held.version));
    known_version.map(|version| format!("{:.300}", version.summary))
}

/// Returns the version that serves while the file in the folder cannot.
fn earlier_version(connector: &Connector) -> Option<&Version> {
    connector.serving.as_ref().filter(|_| connector.load_state != LoadState::Ready)
}

fn held_card(held: &HeldVersion) -> Markup {
    html! {
        section #held.card.decision {
            h2 { "Version " (version(&held.version)) " is held" }
            @if held.is_bridge {
                p { "This is a bridge. It has no capabilities until it imports them from an OpenAPI document or an MCP server." }
            } @else {
                p { "This version goes beyond what is granted:" }
                ul.bullets { @for ask in &held.asks { li { (Text(&capitalised(ask))) } } }
                @if !held.access.is_empty() {
                    p { "Once it is granted, it has:" }
                    ul.bullets { @for line in &held.access { li { (Text(&capitalised(line))) } } }
                }
            }
            @if !held.writes.is_empty() {
                p { "Its writes are:" }
                ul.capabilities { @for write in held.writes.iter().take(PAGE_SIZE) { li {
                    div.title { strong { (widgets::name(&write.name)) } (widgets::risk(write.risk)) }
                    p.hint { (Text(&capitalised(&write.properties))) "." }
                } } }
                @if held.writes.len() > PAGE_SIZE { p.hint { "These are the riskiest " (PAGE_SIZE) " of " (count(held.writes.len())) "." } }
            }
            p.hint { "To let it serve, whoever runs Purser runs" @if held.commands.len() > 1 { " one of these" } ":" }
            @for command in &held.commands { p { code { (Text(command)) } } }
        }
    }
}

pub(crate) async fn list(
    session: CurrentSession,
    State(console): State<Arc<Console>>,
) -> Result<Page, PageError> {
    let tenant = session.operator.audited_tenant()?;
    let connectors = console.inventory.connectors(tenant).await;
    let misnamed = console.inventory.misnamed_files(tenant);
    let body = html! {
        header.heading { h1 { "Connectors" } p.muted { "The systems that agents can reach, and what each is granted." } }
        @if connectors.is_empty() && misnamed.is_empty() {
            (widgets::empty("No connectors yet", "An administrator installs one with `purser connector add`."))
        } @else {
            ul.card.rows { @for file in &misnamed { li {
                div.row {
                    span.row-main {
                        span.line { strong { (Text(&file.name)) } }
                        span.muted { (Text(&file.fault)) ". Rename the file." }
                    }
                    span.row-side { (widgets::badge(Severity::Error, "Refused")) }
                }
            } } @for connector in &connectors { li {
                a.row href=(session.base.url(format_args!("/connectors/{}", connector.name))) {
                    span.row-main {
                        span.line { strong { (connector.name) } }
                        span.muted {
                            @if let Some(fault) = connector.faults.first() { (message_text(&format!("{fault:.200}"))) }
                            @else if connector.held.is_some() { "A version waits for a grant." }
                            @else { (Text(&summary(connector).unwrap_or_default())) }
                        }
                        @if let Some(serving) = earlier_version(connector) { span.muted { "Version " (version(serving)) " still serves." } }
                    }
                    span.row-side {
                        (state_badge(connector))
                        span.muted { (count(connector.capabilities)) @if connector.capabilities == 1 { " capability" } @else { " capabilities" } }
                    }
                }
            } } }
        }
    };
    Ok(Page { is_live: true, ..Page::new("Connectors", Some(Section::Connectors), body) })
}

pub(crate) async fn show(
    session: CurrentSession,
    State(console): State<Arc<Console>>,
    Path(name): Path<String>,
    Extension(fields): Extension<Fields>,
) -> Result<Page, PageError> {
    let tenant = session.operator.audited_tenant()?;
    let found = console
        .inventory
        .connectors(tenant)
        .await
        .into_iter()
        .find(|connector| connector.name.as_str() == name);
    let connector = found.ok_or(PageError::NotFound("connector"))?;
    let search_text = fields.text("find").unwrap_or_default().to_lowercase();
    let from = fields.parsed("from")?.unwrap_or(0_usize);
    let mut capabilities = console.inventory.capabilities(tenant, &connector.name);
    capabilities.retain(|capability| {
        [&capability.name, &capability.summary]
            .iter()
            .any(|text| text.to_lowercase().contains(&search_text))
    });
    let page_from = |from: usize| {
        let query = query(&[("find", fields.text("find")), ("from", Some(&from.to_string()))]);
        session.base.url(format_args!("/connectors/{name}{query}"))
    };

    let body = html! {
        a.back href=(session.base.url("/connectors")) { "Connectors" }
        header.heading {
            p.tags { (state_badge(&connector)) }
            h1 { (connector.name) }
            @if let Some(summary) = summary(&connector) { p.muted { (Text(&summary)) } }
        }
        div.stack {
            @for fault in &connector.faults { p.notice.error { (message_text(fault)) } }
            @if let Some(serving) = earlier_version(&connector) {
                p #still-serving.notice.info { "Version " (version(serving)) " still serves, so agents can go on using this connector." }
            }
            @if let Some(held) = &connector.held { (held_card(held)) }
            section.card {
                h2 { "Grant" }
                dl.facts {
                    dt { "Serving" }
                    dd { @if let Some(serving) = &connector.serving { (version(serving)) } @else { "No version" } }
                    dt { "It may" }
                    dd { @for line in &connector.access { div { (Text(line)) } } }
                }
            }
            @if connector.capabilities > PAGE_SIZE {
                form.filters {
                    // The browser key is a session's second secret, which must stay in the URL.
                    (session.browser_key())
                    label { "Find a capability" input #capability-search name="find" value=[fields.text("find")]; }
                    button { "Find" }
                }
            }
            @if connector.capabilities > 0 {
                section.card {
                    h2 { "Capabilities " span.muted { (count(capabilities.len())) } }
                    ul.capabilities { @for capability in capabilities.iter().skip(from).take(PAGE_SIZE) { li {
                        div.title {
                            a href=(session.base.url(format_args!("/runs{}", query(&[("capability", Some(&capability.name))])))) { (widgets::name(&capability.name)) }
                            (widgets::risk(capability.risk))
                        }
                        p { (Text(&capability.summary)) }
                        p.hint { (Text(&capitalised(&capability.properties))) "." }
                    } } }
                }
            }
        }
        nav.pager aria-label="Pages" {
            @if from > 0 { a.button rel="prev" href=(page_from(from.saturating_sub(PAGE_SIZE))) { "Previous" } }
            @if capabilities.len().saturating_sub(from) > PAGE_SIZE { a.button rel="next" href=(page_from(from + PAGE_SIZE)) { "Next" } }
        }
    };
    Ok(Page { is_live: true, ..Page::new(name.as_str(), Some(Section::Connectors), body) })
}
