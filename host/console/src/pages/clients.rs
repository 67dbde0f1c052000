//! The page that lists the MCP clients which people have allowed to act for them, and revokes them. Each such
//! consent is a *connection*.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::response::Redirect;
use maud::{Markup, html};
use purser_core::TokenId;
use purser_core::authority::Right;
use purser_core::token::ConnectedClient;
use purser_engine::Error;
use purser_engine::oauth::Connection;

use crate::error::PageError;
use crate::fields::Fields;
use crate::layout::{Page, Section};
use crate::session::{CurrentSession, Session};
use crate::state::Console;
use crate::widgets::{self, Text, TimeFormat, time};

/// Renders a client's name in quotation marks, because the client chose it.
pub(super) fn client_name(client: &ConnectedClient) -> Markup {
    html! {
        @match &client.name {
            Some(name) => { "“" bdi { (Text(name)) } "”" }
            None => { "a client with no name" }
        }
    }
}

pub(crate) async fn show(
    State(console): State<Arc<Console>>,
    session: CurrentSession,
) -> Result<Page, PageError> {
    let agent = console.engine.rules().agent_of(&session.operator.authority().principal);
    let connections = session.operator.connections().await?;
    let (own, others): (Vec<_>, Vec<_>) =
        connections.iter().partition(|connection| connection.user == agent.user);
    let body = html! {
        header.heading {
            h1 { "Connected clients" }
            p.muted {
                "To connect an MCP client, give it the URL "
                code #mcp-url { (console.engine.public_url().unwrap_or_default()) "/mcp" }
            }
        }
        @if own.is_empty() {
            (widgets::empty("No client acts for you", "A client appears here once you have allowed it."))
        } @else {
            ul #own.card.rows { @for connection in &own { (row(&session, connection)) } }
        }
        @if session.may(Right::Operate) && !others.is_empty() {
            h2.group { "Other people's clients" }
            ul #others.card.rows { @for connection in &others { (row(&session, connection)) } }
        }
        @if !connections.is_empty() { p.hint { "Revoking a client takes effect at once, and stops its calls that have not been sent yet." } }
    };
    Ok(Page::new("Connected clients", Some(Section::Clients), body))
}

fn row(session: &Session, connection: &Connection) -> Markup {
    let client = &connection.client;
    html! {
        li.row {
            div.row-main {
                span.line { strong { (client_name(client)) } " acts for " (connection.user) }
                span.muted {
                    "Access went to " (Text(&client.redirect_host)) ". "
                    @match &client.document_host {
                        Some(host) => { "Its name is published by " (Text(host)) "." }
                        None => { "Nobody has checked its name." }
                    }
                }
                span.tags {
                    @match &connection.scopes {
                        Some(scopes) => { @for scope in &scopes.0 { span.tag { (scope) } } }
                        None => { span.tag { "All of the user's scopes" } }
                    }
                }
                span.muted {
                    "Connected " (time(connection.connected_at, TimeFormat::Relative))
                    @if let Some(at) = connection.last_used_at { " · Last used " (time(at, TimeFormat::Relative)) }
                }
            }
            form.row-side method="post" action=(session.base.url("/clients")) {
                (session.csrf())
                input type="hidden" name="connection" value=(connection.id);
                button.danger name="do" value="revoke" { "Revoke" }
            }
        }
    }
}

pub(crate) async fn revoke(
    session: CurrentSession,
    Extension(fields): Extension<Fields>,
) -> Result<Redirect, PageError> {
    let id = fields.parsed::<TokenId>("connection")?.ok_or(PageError::NoAction)?;
    match session.operator.revoke_connection(&id).await {
        Ok(()) => Ok(session.base.redirect("/clients")),
        Err(Error::Refused(_)) => Err(PageError::NotFound("connected client")),
        Err(error) => Err(error.into()),
    }
}
