//! Helpers that several benchmarks use to set up or inspect a home (Purser's data directory).

use std::fs;

use anyhow::{Result, ensure};
use purser_harness::Home;
use serde_json::{Value, json};

pub(crate) const ADMIN: &str = "acme/admin";
pub(crate) const DEMO_CAPABILITIES: u32 = 33;

/// Pads a demo home's catalogue to this size with near misses: generated capabilities that resemble
/// the demo's, but that no task needs. Returns the names of the added connectors.
pub(crate) fn add_near_misses(home: &Home, capabilities: u32) -> Result<Vec<&'static str>> {
    let capabilities = capabilities.max(DEMO_CAPABILITIES);
    let systems = purser_catalogue::near_misses((capabilities - DEMO_CAPABILITIES) as usize);
    for (system, declared) in &systems {
        let component = purser_catalogue::component(declared, &json!({"items": [], "total": 0}))?;
        fs::write(home.root().join(format!("connectors/{system}.wasm")), component)?;
    }
    let serving =
        list_connectors(home)?.into_iter().filter(|entry| entry["serving"]["acme"].is_string());
    let served: u64 = serving.filter_map(|entry| entry["capabilities"].as_u64()).sum();
    ensure!(
        served == u64::from(capabilities),
        "{served} capabilities are served, not {capabilities}"
    );
    Ok(systems.into_keys().collect())
}

/// `admin` is the user to create, as `TENANT/USER`.
pub(crate) fn add_tenant_with_admin(home: &Home, tenant: &str, admin: &str) -> Result<()> {
    home.purser(&["tenant", "add", tenant])?;
    home.purser(&["user", "set", admin, "--roles", "admin"]).map(drop)
}

pub(crate) fn disable_rate_limit(home: &Home) -> Result<()> {
    home.configure("[budgets]\nrequests_per_minute = \"off\"")
}

pub(crate) fn list_connectors(home: &Home) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&home.purser(&["connector", "list", "--json"])?)?)
}

/// Returns every run that matches `filter`, which holds flags of `purser runs list`.
pub(crate) fn list_runs(home: &Home, operator_token: &str, filter: &[&str]) -> Result<Vec<Value>> {
    let args = [&["runs", "list", "--json", "--limit", "1000000"], filter].concat();
    Ok(serde_json::from_str(&home.run(Some(operator_token), &args)?.success()?)?)
}
