//! `token`. Whoever can write the home may do all of this, so it takes no token itself.

use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Subcommand;
use purser_core::authority::{ScopePattern, Scopes};
use purser_core::token::{self, Audience, Secret};
use purser_core::{Principal, TokenId};
use purser_engine::clock;
use purser_engine::ports::{Store, TokenChange};
use purser_engine::tokens::{self, TokenRequest};
use serde_json::{Value, json};

use super::Context;
use crate::config::{Config, parse_duration};
use crate::output;

#[derive(Subcommand)]
pub(super) enum Token {
    /// Print a new token, once
    Issue {
        #[arg(value_name = "TENANT/USER")]
        user: Principal,
        /// mcp, for an agent; or operator, for approvals and runs
        #[arg(long = "for", value_name = "AUDIENCE", default_value = "mcp")]
        audience: Audience,
        /// Narrow it to these of the user's scopes
        #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',')]
        scopes: Vec<ScopePattern>,
        /// How long it lasts, such as 15m [default: until revoked]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// List tokens, without their secrets
    List,
    /// End a token at once, and with it the steps of its runs that have not left
    Revoke {
        #[arg(value_name = "ID_OR_TOKEN")]
        token: String,
    },
    /// Print a token that replaces another
    Rotate {
        #[arg(value_name = "ID")]
        token: String,
        /// How long the old one goes on working
        #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
        overlap: Duration,
    },
}

impl Token {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let store = context.home.open_store()?;
        let directory = || Config::read(&context.home).map(|config| config.directory());
        let (token, secret) = match self {
            Self::Issue { user, audience, scopes, ttl } => {
                let scopes =
                    Some(Scopes(scopes.into_iter().collect())).filter(|it| !it.0.is_empty());
                let request = TokenRequest { principal: user, audience, scopes, lifetime: ttl };
                tokens::issue(&store, &directory()?, request).await?
            }
            Self::Rotate { token, overlap } => {
                tokens::rotate(&store, &directory()?, find(&store, &token).await?, overlap).await?
            }
            Self::List => {
                let entries: Vec<_> = store.tokens().await?.iter().map(entry).collect();
                let columns =
                    ["id", "tenant", "user", "audience", "status", "scopes", "expires_at"];
                return output::listing(context.json, &entries, &columns);
            }
            // It reads no configuration, so that a broken one cannot stand in its way.
            Self::Revoke { token } => {
                let token = find(&store, &token).await?;
                store.change_token(&token.id, TokenChange::Revoke(clock::now())).await?;
                eprintln!("Revoked {} of {}.", token.id, token.principal);
                return Ok(());
            }
        };
        if context.json {
            let mut entry = entry(&token);
            entry["token"] = secret.reveal().into();
            return output::json(&entry);
        }
        output::line(secret.reveal())
    }
}

async fn find(store: &impl Store, given: &str) -> Result<token::Token> {
    let found = match given.parse::<TokenId>() {
        Ok(id) => store.token(&id).await?,
        Err(_) => store.token_by_digest(Secret::presented(given).digest()).await?,
    };
    found.context("there is no such token; `purser token list` shows their ids")
}

fn entry(token: &token::Token) -> Value {
    let mut entry = json!(token);
    entry["status"] = json!(match token.revoked_at {
        Some(_) => "revoked",
        None if token.has_expired(clock::now()) => "expired",
        None => "active",
    });
    entry
}
