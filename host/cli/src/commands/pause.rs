//! `purser pause` and `purser resume`: set and clear the kill switch, which holds agents' writes before they are sent.

use anyhow::{Result, ensure};
use clap::Args;
use purser_api::tenant::{GetCaller, PauseWrites, ResumeWrites};
use purser_core::TenantId;
use purser_core::run::{PauseOrigin, PausedBy};
use purser_engine::maintenance;
use purser_host::config::Config;
use purser_host::{shared_config, summary};

use crate::context::Context;
use crate::output;
use crate::remote::Remote;
use crate::session::Session;

#[derive(Args)]
pub(super) struct Scope {
    /// Only this tenant [default: every tenant, or with PURSER_URL the token's]
    tenant: Option<TenantId>,
}

impl Scope {
    /// A token can pause and resume only its own tenant.
    async fn set_on_server(self, context: &Context, session: &Session, paused: bool) -> Result<()> {
        if let Some(tenant) = self.tenant {
            let own = session.run(GetCaller {}).await?.body.tenant;
            ensure!(
                tenant == own,
                "PURSER_TOKEN is for {own}, and not for {tenant}; nothing was changed"
            );
        }
        let switch = if paused {
            session.run(PauseWrites {}).await?
        } else {
            session.run(ResumeWrites {}).await?
        };
        switch.print(context, |state| {
            let word = if state.paused { "paused" } else { "not paused" };
            output::line(format_args!("Writes are {word} for {}.", state.tenant))
        })
    }

    pub(super) async fn set(self, context: &Context, paused: bool) -> Result<()> {
        if let Some(remote) = Remote::from_env("operator")? {
            return self.set_on_server(context, &Session::Remote(Box::new(remote)), paused).await;
        }
        let effective = shared_config::effective(&context.home).await;
        let home = effective.as_ref().unwrap_or(&context.home);
        // A misspelt name must not look like a pause, and a broken purser.toml must not prevent a pause.
        if let (Some(tenant), Ok(config)) = (&self.tenant, Config::read(home)) {
            ensure!(
                config.tenants.contains_key(tenant),
                "there is no tenant {tenant}; nothing was changed"
            );
        }
        let store = context.home.open_store().await?;
        if !paused && let Some(rollback) = maintenance::switch(&*store).await?.rollback {
            eprintln!("{rollback} Resuming acknowledges that.");
        }
        let switch = if paused {
            let origin = PauseOrigin { by: PausedBy::Command, at: purser_ports::clock::now() };
            maintenance::pause(&*store, self.tenant.as_ref(), origin).await?
        } else {
            maintenance::resume(&*store, self.tenant.as_ref()).await?
        };
        if context.json {
            output::json(&switch)
        } else {
            output::line(summary::kill_switch(&switch))
        }
    }
}
