//! `connector list` and `connector logs`.

use std::io::ErrorKind;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use purser_connectors::Listing;
use purser_core::{ConnectorName, TenantId};
use serde_json::{Value, json};

use crate::commands::{Context, secret};
use crate::config::Config;
use crate::{host, output};

pub(super) async fn list(context: &Context) -> Result<()> {
    let (config, sandbox) = host::sandbox_alone(&context.home).await?;
    sandbox.load_own().await;
    let secrets = secret::entries(&config, sandbox.vault()).await?;
    let entries: Vec<_> =
        sandbox.listings().into_iter().map(|it| entry(it, &config, &secrets)).collect();
    output::listing(
        context.json,
        &entries,
        &["name", "status", "version", "digest", "capabilities", "tenants", "note"],
    )
}

/// The remark on a connector that no role has the scopes for.
pub(in crate::commands) fn unusable(listing: &Listing, config: &Config) -> Option<String> {
    let (offer, name) = (&listing.description.as_ref()?.offer, &listing.name);
    let is_usable = config.roles.values().any(|role| {
        offer.capabilities().any(|it| it.scopes.iter().all(|scope| role.scopes.covers(scope)))
    });
    (!is_usable)
        .then(|| format!("no role can use it; run `purser connector grant {name} --role ROLE`"))
}

fn entry(listing: Listing, config: &Config, secrets: &[Value]) -> Value {
    let unusable = unusable(&listing, config);
    let Listing { name, only_for, state: standing, description, serving, mut remarks } = listing;
    let offer = description.as_ref().map(|it| &it.offer);
    remarks.extend(unusable);
    for secret in secrets.iter().filter(|it| it["source"] == "missing" && it["connector"] == name) {
        let [tenant, secret] =
            ["tenant", "name"].map(|field| secret[field].as_str().unwrap_or_default());
        if serving.contains_key(tenant) {
            remarks.push(format!(
                "it lacks a secret; run `purser secret set {tenant}/{name}/{secret}`"
            ));
        }
    }
    let folder = only_for.map(|tenant| format!("{tenant}/")).unwrap_or_default();
    json!({
        "name": name,
        "status": standing,
        "digest": offer.map(|offer| offer.component),
        "version": description.as_ref().map(|it| &it.version),
        "capabilities": offer.map_or(0, |offer| offer.capabilities().len()),
        "tenants": Vec::from_iter(serving.keys()),
        "serving": serving,
        "file": format!("connectors/{folder}{name}.wasm"),
        "note": (!remarks.is_empty()).then(|| remarks.join("; ")),
    })
}

#[derive(Args)]
pub(in crate::commands) struct Logs {
    name: ConnectorName,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<TenantId>,
    /// How many of the latest lines
    #[arg(long, value_name = "N", default_value_t = 200)]
    lines: usize,
}

impl Logs {
    pub(super) fn run(self, context: &Context) -> Result<()> {
        let (config, folders, name) =
            (Config::read(&context.home)?, context.home.folders(), &self.name);
        self.tenant.as_ref().map(|tenant| config.require_tenant(tenant)).transpose()?;
        let (mut lines, mut is_known) = (Vec::new(), false);
        for tenant in
            config.tenants.keys().filter(|it| self.tenant.as_ref().is_none_or(|only| only == *it))
        {
            is_known |= folders.component_file(tenant, name).exists();
            let latest = folders.log(tenant, name);
            for path in [latest.with_extension("log.1"), latest] {
                let text = match std::fs::read(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    read => read.with_context(|| format!("cannot read {}", path.display()))?,
                };
                lines.extend(String::from_utf8_lossy(&text).lines().filter_map(|line| {
                    let [at, source, text] =
                        line.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
                    Some([at, tenant.as_str(), source, text].map(str::to_owned))
                }));
            }
        }
        ensure!(
            is_known || !lines.is_empty(),
            "there is no connector {name}; `purser connector list` shows them"
        );
        lines.sort_by(|a, b| a[0].cmp(&b[0]));
        let latest = lines.iter().skip(lines.len().saturating_sub(self.lines));
        if context.json {
            let entries = latest.map(|[at, tenant, source, text]| json!({"at": at, "tenant": tenant, "source": source, "text": text}));
            return output::json(&entries.collect::<Vec<_>>());
        }
        if lines.is_empty() {
            eprintln!("{name} has printed nothing.");
        }
        latest.into_iter().try_for_each(|parts| output::line(parts.join(" ")))
    }
}
