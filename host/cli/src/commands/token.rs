//! `purser token`: issues, lists, rotates and revokes bearer tokens. It needs access to Purser's files, and no token.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Subcommand;
use purser_core::authority::{ScopePattern, Scopes};
use purser_core::run::{Counter, StandingApproval};
use purser_core::token::{self, Audience, ConnectedClient, Secret};
use purser_core::{BadDuration, Principal, TokenId, parse_duration};
use purser_engine::maintenance::revoke_standing_approvals;
use purser_engine::tokens::{self, Issuer, NARROW_LIFETIME, Narrowing};
use purser_host::config::Config;
use purser_ports::{Store, SystemClock, SystemRandom, TokenChange, clock};
use serde_json::{Value, json};

use crate::context::Context;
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
        /// Limit the token to these of the user's scopes
        #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',')]
        scopes: Vec<ScopePattern>,
        /// How long the token lasts, or `never` [default: 15m with --scope or --max-calls, else never]
        #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
        ttl: Option<Lifetime>,
        /// How many steps the token, and tokens derived from it, may run in total
        #[arg(long, value_name = "N")]
        max_calls: Option<NonZeroU32>,
    },
    /// List tokens, without their secrets
    List,
    /// Revoke a token at once, which also stops the steps of its runs that are not sent yet
    Revoke {
        #[arg(value_name = "ID_OR_TOKEN")]
        token: String,
    },
    /// Print a token that replaces another
    Rotate {
        #[arg(value_name = "ID")]
        token: String,
        /// How long the old token stays valid
        #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1h")]
        overlap: Duration,
    },
}

/// The value of `--ttl`. It is `None` for a token that lasts until it is revoked.
#[derive(Clone, Copy)]
pub(super) struct Lifetime(Option<Duration>);

fn parse_lifetime(text: &str) -> Result<Lifetime, BadDuration> {
    (text != "never").then(|| parse_duration(text)).transpose().map(Lifetime)
}

impl Token {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let store = &*context.home.open_store().await?;
        let issuer = Issuer { store, clock: &SystemClock, random: &SystemRandom };
        let directory = || Config::read(&context.home).map(|config| config.directory());
        let (token, secret) = match self {
            Self::Issue { user, audience, scopes, ttl, max_calls } => {
                let scopes = Some(Scopes(scopes.into_iter().collect()))
                    .filter(|scopes| !scopes.0.is_empty());
                let default = (scopes.is_some() || max_calls.is_some()).then_some(NARROW_LIFETIME);
                let narrowing =
                    Narrowing { scopes, lifetime: ttl.map_or(default, |ttl| ttl.0), max_calls };
                let issued = issuer.issue(&directory()?, user, audience, narrowing).await?;
                if ttl.is_none() && default.is_some() {
                    eprintln!("The token expires in 15 minutes. For longer, pass --ttl.");
                }
                issued
            }
            Self::Rotate { token, overlap } => {
                issuer.rotate(&directory()?, find(store, &token).await?, overlap).await?
            }
            Self::List => {
                let mut entries = Vec::new();
                for mut token in store.tokens().await? {
                    tokens::inherit_end(store, &mut token).await?;
                    entries.push(entry(issuer, &token).await?);
                }
                let mut columns = vec![
                    "id",
                    "tenant",
                    "user",
                    "audience",
                    "status",
                    "scopes",
                    "calls_left",
                    "expires_at",
                    "last_used_at",
                ];
                if entries.iter().any(|entry| !entry["client"].is_null()) {
                    columns.push("client");
                }
                return output::listing(context.json, &entries, &columns);
            }
            // Revoking reads no configuration, so that a broken purser.toml cannot prevent it.
            Self::Revoke { token } => {
                let token = find(store, &token).await?;
                store.change_token(&token.id, TokenChange::Revoke(clock::now())).await?;
                eprintln!("Revoked {} of {}.", token.id, token.principal);
                let is_its_grant =
                    |standing: &StandingApproval| standing.grant.tokens.contains(&token.id);
                let tenant = &token.principal.tenant;
                for id in
                    revoke_standing_approvals(store, tenant, clock::now(), is_its_grant).await?
                {
                    eprintln!("Revoked the standing approval {id}, which was granted with it.");
                }
                return Ok(());
            }
        };
        if context.json {
            let mut entry = entry(issuer, &token).await?;
            entry["token"] = secret.reveal().into();
            return output::json(&entry);
        }
        output::line(secret.reveal())
    }
}

async fn find(store: &dyn Store, given: &str) -> Result<token::Token> {
    let found = match given.parse::<TokenId>() {
        Ok(id) => store.token(&id).await?,
        Err(_) => store.token_by_digest(Secret::presented(given).digest()).await?,
    };
    found.context("there is no such token; `purser token list` shows their ids")
}

fn describe_client(client: &ConnectedClient) -> String {
    format!("{} ({})", client.name.as_deref().unwrap_or("unnamed"), client.redirect_host)
}

async fn entry(issuer: Issuer<'_>, token: &token::Token) -> Result<Value> {
    let now = clock::now();
    let mut left = Vec::new();
    for allowance in &token.allowances {
        left.push(
            i64::from(allowance.calls)
                - issuer.store.total(Counter::Calls(&allowance.budget).key(), now).await?,
        );
    }
    let is_used_link = token.is_replaced && issuer.is_from_link(token).await?;
    let status = match token.revoked_at {
        Some(_) => "revoked",
        None if is_used_link => "used",
        None if token.has_expired(now) => "expired",
        None => "active",
    };
    Ok(json!({
        "id": token.id,
        "tenant": token.principal.tenant,
        "user": token.principal.user,
        "audience": token.audience,
        "status": status,
        "scopes": token.scopes,
        "parent": token.parent,
        "groups": token.groups,
        "client": token.client.as_ref().map(describe_client),
        "max_calls": token.max_calls(),
        "calls_left": left.iter().min(),
        "issued_at": token.issued_at,
        "expires_at": token.expires_at,
        "revoked_at": token.revoked_at,
        "last_used_at": token.last_used_at,
    }))
}
