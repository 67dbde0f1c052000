//! `connector`.

use anyhow::Result;
use clap::Subcommand;
use purser_sandbox::Listing;
use serde_json::{Value, json};

use super::Context;
use crate::config::Config;
use crate::{host, output};

#[derive(Subcommand)]
pub(super) enum Connector {
    /// List connectors, and say why any is not ready
    List,
}

impl Connector {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let config = Config::read(&context.home)?;
        let sandbox = host::open_sandbox(&context.home, &config, &[])?;
        sandbox.sync(None).await;
        let entries: Vec<_> =
            sandbox.listings().await.into_iter().map(|it| entry(it, &config)).collect();
        let columns = ["name", "status", "version", "digest", "capabilities", "tenants", "note"];
        output::listing(context.json, &entries, &columns)
    }
}

fn entry(listing: Listing, config: &Config) -> Value {
    let Listing { name, only_for, standing, version, offer, tenants, mut remarks } = listing;
    if let Some(offer) = &offer {
        let is_usable = config.roles.values().any(|role| {
            offer.capabilities().any(|it| it.scopes.iter().all(|scope| role.scopes.covers(scope)))
        });
        if !is_usable {
            remarks.push(format!("no role can use it: give one a scope such as {name}.*"));
        }
    }
    let folder = only_for.map(|tenant| format!("{tenant}/")).unwrap_or_default();
    json!({
        "name": name,
        "status": standing,
        "digest": offer.as_ref().map(|offer| offer.component),
        "version": version,
        "capabilities": offer.as_ref().map_or(0, |offer| offer.capabilities().len()),
        "tenants": tenants,
        "file": format!("connectors/{folder}{name}.wasm"),
        "note": (!remarks.is_empty()).then(|| remarks.join("; ")),
    })
}
