//! `purser policy`: validates the Cedar rules, and explains what they would decide about a call.

use anyhow::{Context as _, Result};
use clap::Subcommand;
use purser_core::Principal;
use purser_engine::{Decision, Explanation};
use purser_host::Host;
use purser_ports::{Connectors, Policy as _};
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(super) enum Policy {
    /// Check every rule against the roles, the tenants and the connectors' arguments
    Check,
    /// Say what would be decided about a call now, and by which rule; nothing is run
    Explain {
        #[arg(value_name = "TENANT/USER")]
        user: Principal,
        capability: String,
        /// The arguments, as a JSON object [default: the capability's example]
        #[arg(value_name = "JSON")]
        args: Option<String>,
    },
}

impl Policy {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let host = context.open_host().await?;
        host.load().await?;
        let Self::Explain { user, capability, args } = self else {
            return summarise(context, &host);
        };
        let args = args.map(|text| serde_json::from_str(&text)).transpose();
        let explanation = host
            .engine
            .explain(user, &capability, args.context("the arguments are not JSON")?)
            .await?;
        if context.json { output::json(&explanation) } else { show(&explanation) }
    }
}

fn summarise(context: &Context, host: &Host) -> Result<()> {
    let mut entries = Vec::new();
    for (name, tenant) in &host.config.tenants {
        let set = host.policy.for_tenant(name);
        let catalog = host.connectors.catalog(name);
        for absent in
            tenant.connectors.keys().filter(|connector| catalog.component(connector).is_none())
        {
            eprintln!("{absent} has not loaded for {name}, so rules about it are not checked.");
        }
        entries.push(json!({"tenant": name, "rules": set.count(), "digest": set.digest()}));
    }
    eprintln!("No errors were found in the policy.");
    output::listing(context.json, &entries, &["tenant", "rules", "digest"])
}

fn show(explanation: &Explanation) -> Result<()> {
    let Explanation {
        decision,
        rules,
        reason,
        in_band,
        args,
        history,
        new_destinations,
        policy,
        note,
    } = explanation;
    let decision = match decision {
        Decision::Allow => "allow",
        Decision::Ask if *in_band => {
            "ask: it needs approval, which the requester's client may give"
        }
        Decision::Ask => "ask: it needs approval",
        Decision::Deny => "deny",
    };
    output::field("Decision", decision)?;
    for rule in rules {
        output::field(
            "Rule",
            format_args!("{} ({})", rule.id, rule.place.as_deref().unwrap_or("Purser")),
        )?;
    }
    reason.iter().try_for_each(|reason| output::field("Reason", reason))?;
    output::field("Arguments", args)?;
    output::field("History", json!(history))?;
    for destination in new_destinations {
        output::field("New destination", destination.describe())?;
    }
    output::field("Policy", format_args!("{policy:.12}"))?;
    note.iter().try_for_each(|note| output::field("Note", note))
}
