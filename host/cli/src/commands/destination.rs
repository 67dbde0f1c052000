//! `purser destination`: lists and changes a tenant's known destinations, which are the addresses, hosts and
//! ids to which an agent may send even after it has read untrusted content.

use anyhow::Result;
use clap::{Args, Subcommand};
use purser_core::TenantId;
use purser_core::destination::{self, KnownDestinations, ListError, Listing};
use purser_engine::maintenance::{change_destinations, known_destinations};
use purser_host::config::Config;
use purser_ports::{Store, clock};
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(super) enum Destination {
    /// Make destinations known
    Add(Entries),
    /// List the known destinations
    List {
        /// Only this tenant [default: every tenant]
        tenant: Option<TenantId>,
    },
    /// Forget destinations
    Remove(Entries),
}

#[derive(Args)]
pub(super) struct Entries {
    tenant: TenantId,
    /// An email address, a host or URL, or an id such as a channel; or a glob, such as '*@example.com'
    #[arg(required = true, value_name = "VALUE")]
    values: Vec<String>,
}

impl Destination {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let config = Config::read(&context.home)?;
        let store = context.home.open_store().await?;
        let is_adding = matches!(self, Self::Add(_));
        let Entries { tenant, values } = match self {
            Self::List { tenant } => return list(context, &config, &*store, tenant).await,
            Self::Add(entries) | Self::Remove(entries) => entries,
        };
        config.require_tenant(&tenant)?;
        let mut entries = Vec::<destination::Destination>::new();
        for value in &values {
            entries.extend(KnownDestinations::parse_entries(value)?);
        }
        entries.sort();
        entries.dedup();
        let listing = Listing { added_at: clock::now(), approver: None, approval: None };
        let change = |known: &mut KnownDestinations| {
            entries.iter().try_for_each(|entry| match is_adding {
                true => known.add(entry.clone(), listing.clone()),
                false => known
                    .0
                    .remove(entry)
                    .map(drop)
                    .ok_or_else(|| ListError::NotListed(entry.clone())),
            })
        };
        change_destinations(&*store, &tenant, change).await??;
        if context.json {
            return output::json(&json!({"tenant": tenant, "destinations": entries}));
        }
        let state = if is_adding { "is known" } else { "is no longer listed" };
        entries
            .iter()
            .try_for_each(|entry| output::line(format_args!("{entry} {state} in {tenant}.")))
    }
}

async fn list(
    context: &Context,
    config: &Config,
    store: &dyn Store,
    only: Option<TenantId>,
) -> Result<()> {
    only.iter().try_for_each(|tenant| config.require_tenant(tenant).map(drop))?;
    let mut rows = Vec::new();
    for tenant in
        config.tenants.keys().filter(|tenant| only.as_ref().is_none_or(|only| only == *tenant))
    {
        for (entry, Listing { added_at, approver, approval }) in
            known_destinations(store, tenant).await?.0
        {
            rows.push(json!({"tenant": tenant, "destination": entry, "added_at": added_at,
                "approver": approver, "approval": approval}));
        }
    }
    output::listing(context.json, &rows, &["tenant", "destination", "added_at", "approver"])
}
