//! `pause` and `resume`: the kill switch.

use anyhow::{Result, ensure};
use clap::Args;
use purser_core::TenantId;
use purser_core::run::Switch;
use purser_engine::maintenance;

use super::Context;
use crate::config::Config;
use crate::output;

#[derive(Args)]
pub(super) struct Scope {
    /// Only this tenant [default: every tenant]
    tenant: Option<TenantId>,
}

impl Scope {
    pub(super) async fn set(self, context: &Context, paused: bool) -> Result<()> {
        let in_force = crate::shared_config::in_force(&context.home).await;
        let home = in_force.as_ref().unwrap_or(&context.home);
        // A misspelt name must not look like a pause, and a broken file must not prevent one.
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
        let switch = maintenance::set_paused(&*store, self.tenant.as_ref(), paused).await?;
        if context.json { output::json(&switch) } else { output::line(describe(&switch)) }
    }
}

pub(super) fn describe(switch: &Switch) -> String {
    if let Some(rollback) = switch.rollback {
        return format!("Writes are paused for every tenant. {rollback}");
    }
    let others = switch.except.iter().map(TenantId::as_str).collect::<Vec<_>>().join(", ");
    match (switch.all, others.is_empty()) {
        (true, true) => "Writes are paused for every tenant.".into(),
        (true, false) => format!("Writes are paused for every tenant but {others}."),
        (false, false) => format!("Writes are paused for {others}."),
        (false, true) => "No writes are paused.".into(),
    }
}
