//! Summarises a large import (the capabilities made from an MCP server's tools or an OpenAPI document's
//! operations) for the operator who is asked to grant it. Counts and examples stand for the capabilities that
//! have the cautious default class. Those with less protection than that are all named.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use purser_connectors::{Description, Skipped};
use purser_core::authority::{Authority, Directory};
use purser_core::catalog::{Capability, CapabilitySet, Catalog, CatalogEntry};
use purser_core::manifest::{Declaration, Risk};
use purser_core::{Principal, RoleName, TenantId};
use purser_ports::Policy as _;

use crate::config::{Config, policies};
use crate::error::{Result, other};
use crate::home::Home;

/// A list of up to this many lines is printed in full.
pub const MAX_LINES: usize = 30;
const EXAMPLES: usize = 3;
const MAX_REASONS: usize = 8;
const WIDTH: usize = 110;

/// Counts the capabilities by risk, and names each one that has less protection than the default.
pub fn classes(description: &Description, capabilities: &[&Arc<Capability>]) -> Vec<String> {
    let names = |test: &dyn Fn(&Declaration) -> bool| {
        let declarations = capabilities.iter().map(|capability| &capability.declared);
        let matching = declarations.filter(|declared| test(declared));
        Vec::from_iter(matching.map(|declared| declared.name.as_str()))
    };
    let mut lines = Vec::new();
    for risk in Risk::ALL {
        let of_risk = names(&|declared| declared.risk == risk);
        if !of_risk.is_empty() {
            lines.push(format!("{:4} {risk}: {}", of_risk.len(), examples(&of_risk)));
        }
    }
    // Purser holds an HTTP operation's read to safe methods, but it cannot see what an MCP tool does.
    let has_document =
        description.recipe.as_ref().is_some_and(|recipe| recipe["options"]["source"].is_string());
    let is_plain_write = |declared: &Declaration| declared.risk == Risk::Write;
    // An HTTP DELETE or PUT is destructive and idempotent by default.
    let repeats_by_default = |declared: &Declaration| {
        has_document && declared.idempotent && declared.risk == Risk::Destructive
    };
    let repeating = names(&repeats_by_default).len();
    if repeating > 0 {
        lines.push(format!("For {repeating} of the destructive ones, an equal call runs again."));
    }
    let less_protected = [
        (
            "Reads, although Purser cannot check that they change nothing",
            names(&|declared| !has_document && !declared.risk.is_write()),
        ),
        (
            "Plain writes with no destination, which untrusted content does not hold up",
            names(&|declared| is_plain_write(declared) && declared.destinations.is_empty()),
        ),
        (
            "Plain writes with a destination or an unknown audience",
            names(&|declared| is_plain_write(declared) && !declared.destinations.is_empty()),
        ),
        (
            "Writes that are sent again if their outcome is unknown",
            names(&|declared| declared.risk.is_write() && declared.keyed.is_some()),
        ),
        (
            "Writes for which an equal call runs again",
            names(&|declared| declared.idempotent && !repeats_by_default(declared)),
        ),
        (
            "Results that are not wholly marked as untrusted",
            names(&|declared| !declared.untrusted.iter().any(String::is_empty)),
        ),
    ];
    lines.extend(less_protected.iter().flat_map(|(heading, names)| every_name(heading, names)));
    lines
}

/// Whether a capability's calls wait for an approver.
#[derive(Clone, Copy)]
pub(crate) enum Asks {
    Always,
    Sometimes,
    Never,
    /// No call is allowed, even with an approval.
    Denied,
}

/// Says how many of the capabilities need an approver under the home's policy. The answer is for a user who
/// has `roles`, or every role if that is empty.
pub fn approvals(
    home: &Home,
    tenant: &TenantId,
    roles: &[RoleName],
    capability_set: &Arc<CapabilitySet>,
) -> Result<Vec<String>> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (_, asks) in which_ask(home, tenant, roles, capability_set)? {
        let answer = match asks {
            Asks::Always => "always",
            Asks::Sometimes => "in some cases",
            Asks::Never => "never",
            Asks::Denied => "denied by the policy",
        };
        *counts.entry(answer).or_default() += 1;
    }
    Ok(counts.into_iter().map(|(answer, count)| format!("{count:4} {answer}")).collect())
}

/// Returns each capability's name, with the answer that [`approvals`] counts.
pub(crate) fn which_ask(
    home: &Home,
    tenant: &TenantId,
    roles: &[RoleName],
    capability_set: &Arc<CapabilitySet>,
) -> Result<Vec<(String, Asks)>> {
    let config = Config::read(home)?;
    let policy = policies::load(&policies::read(home)?, &config)?;
    let rules = policy.for_tenant(tenant);
    let stand_in = format!("{tenant}/#anyone").parse::<Principal>().map_err(other)?;
    let mut directory = Directory::default();
    let held = config.roles.iter().filter(|(role, _)| roles.is_empty() || roles.contains(role));
    directory.add(stand_in.clone(), held);
    let Some(member) = directory.roles_of(&stand_in, None) else { return Ok(Vec::new()) };
    let caller = Authority::hypothetical(stand_in, member);
    // The rules do not read a connector's settings, so any digest will do for them.
    let settings = capability_set.component;
    let entry = CatalogEntry { capability_set: Arc::clone(capability_set), settings };
    let catalog = Catalog::new(vec![entry], Vec::new());

    let denied = rules.always_denied(&caller, &catalog);
    let never_alone = rules.never_unapproved(&caller, &catalog);
    let held_anywhere = rules.held_at_known_destinations(&caller, &catalog);
    let answers = capability_set.capabilities().map(|capability| {
        let Capability { name, declared, .. } = &**capability;
        let may_be_held =
            !declared.destinations.is_empty() || held_anywhere.binary_search(name).is_ok();
        let answer = match rules.reads(name, declared.risk).approval {
            _ if denied.binary_search(name).is_ok() => Asks::Denied,
            _ if never_alone.binary_search(name).is_ok() => Asks::Always,
            true if may_be_held => Asks::Sometimes,
            _ => Asks::Never,
        };
        (declared.name.clone(), answer)
    });
    Ok(answers.collect())
}

/// Groups what was skipped by its reason, with the commonest reasons first.
pub fn skipped(skipped: &[Skipped]) -> Vec<String> {
    let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
    for Skipped { name, reason } in skipped {
        by_reason.entry(reason).or_default().push(name);
    }
    let mut groups = Vec::from_iter(by_reason);
    groups.sort_by_key(|(_, names)| Reverse(names.len()));
    let rest = groups.split_off(groups.len().min(MAX_REASONS));
    let line = |(reason, names): &(&str, Vec<&str>)| {
        format!("{:4} because {reason:.200}: {}", names.len(), examples(names))
    };
    let mut lines = Vec::from_iter(groups.iter().map(line));
    let others = Vec::from_iter(rest.into_iter().flat_map(|(_, names)| names));
    if !others.is_empty() {
        lines.push(format!("{:4} for other reasons: {}", others.len(), examples(&others)));
    }
    lines
}

pub(crate) fn examples(names: &[&str]) -> String {
    let shown = Vec::from_iter(names.iter().take(EXAMPLES).map(|name| format!("{name:.60}")));
    format!("{}{}", shown.join(", "), if names.len() > EXAMPLES { ", ..." } else { "" })
}

/// Lists all of `names` under a heading, several to a line. If there are none, there is no heading.
pub(crate) fn every_name(heading: &str, names: &[&str]) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for name in names {
        match lines.last_mut().filter(|line| line.len() + name.len() < WIDTH) {
            Some(line) => line.extend([" ", *name]),
            None => lines.push(format!("  {name}")),
        }
    }
    if !names.is_empty() {
        lines.insert(0, format!("{heading} ({}):", names.len()));
    }
    lines
}
