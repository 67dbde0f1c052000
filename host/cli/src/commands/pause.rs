//! `purser pause` and `purser resume`: set and clear the kill switch, which holds agents' writes before they are sent.

use anyhow::{Result, ensure};
use clap::Args;
use purser_core::TenantId;
use purser_core::run::{PauseOrigin, PausedBy};
use purser_engine::maintenance;
use purser_host::config::Config;
use purser_host::{shared_config, summary};

use crate::context::Context;
use crate::output;

#[derive(Args)]
pub(super) struct Scope {
    /// Only this tenant [default: every tenant]
    tenant: Option<TenantId>,
}

impl Scope {
    pub(super) async fn set(self, context: &Context, paused: bool) -> Result<()> {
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
