//! `purser policy explain`: prints what the live policy would decide about one call, and by which rules.

use anyhow::{Context as _, Result};
use purser_core::Principal;
use purser_engine::{Decision, Explanation};
use serde_json::json;

use crate::context::Context;
use crate::output;

pub(super) async fn run(
    context: &Context,
    user: Principal,
    capability: &str,
    args: Option<String>,
) -> Result<()> {
    let host = context.open_host().await?;
    host.load().await?;
    let args = args.map(|text| serde_json::from_str(&text)).transpose();
    let explanation =
        host.engine.explain(user, capability, args.context("the arguments are not JSON")?).await?;
    if context.json { output::json(&explanation) } else { show(&explanation) }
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
