//! `purser user invite`: prints a single-use link that signs a person in to the web console, where they can let
//! an MCP client act for them. It needs access to Purser's files, and no token.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use purser_core::{Principal, parse_duration};
use purser_engine::tokens::Issuer;
use purser_host::config::Config;
use purser_ports::{SystemClock, SystemRandom};
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Args)]
pub(super) struct Invite {
    #[arg(value_name = "TENANT/USER")]
    user: Principal,
    /// How long the link can be used
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
    ttl: Duration,
}

impl Invite {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { user, ttl } = self;
        let config = Config::read(&context.home)?;
        config.require_tenant(&user.tenant)?;
        ensure!(
            config.users().any(|(known, _)| known == user),
            "there is no user {user}; add them first with `purser user set {user} --roles ROLE`"
        );
        let store = &*context.home.open_store().await?;
        let base = purser_host::server_url(&context.home, &config).await?;
        let issuer = Issuer { store, clock: &SystemClock, random: &SystemRandom };
        let (token, code) = issuer.invite(&config.directory(), user.clone(), ttl).await?;
        let link = format!("{base}/console/invitation?code={}", code.reveal());
        eprintln!(
            "This link signs in {user}, once. To withdraw it, run `purser token revoke {}`.",
            token.id
        );
        let result = json!({"url": link, "id": token.id, "expires_at": token.expires_at});
        output::result(context.json, &result, &link)
    }
}
