//! Proposes a grant (a connector's permissions in a tenant), shows it, and writes it to purser.toml. What is written
//! is what was shown: if the .wasm file changes meanwhile, the new component is still limited to that grant.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use purser_connectors::{ConnectorHost, Description, Grant, Skipped};
use purser_core::text::Escaped;
use purser_core::{RoleName, TenantId};
use purser_host::config::{Config, ConfigEdit};
use purser_host::install::fit_grant;
use purser_host::summary;
use serde_json::json;

use crate::commands::secret;
use crate::context::Context;
use crate::output::{self, section};

#[derive(Args)]
pub(super) struct GrantArgs {
    /// Give this role the connector's scopes; repeatable
    #[arg(long)]
    pub(super) role: Vec<RoleName>,
    /// Set a connector setting, such as base_url; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub(super) set: Vec<(String, String)>,
    /// Refuse every other build of the connector
    #[arg(long, conflicts_with = "unpin")]
    pin: bool,
    /// Undo --pin
    #[arg(long)]
    unpin: bool,
    /// Allow the connector's host names to resolve to private addresses
    #[arg(long)]
    pub(super) allow_private: bool,
    /// Go ahead without asking
    #[arg(long)]
    yes: bool,
    /// Only show what would be granted
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

pub(super) fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().to_owned(), value.to_owned()))
        .ok_or("write KEY=VALUE")
}

/// One component, and the grant that it would have in some tenants.
pub(super) struct Proposal {
    pub(super) description: Arc<Description>,
    pub(super) tenants: Vec<TenantId>,
    /// The grant that is being replaced.
    pub(super) old: Option<Grant>,
    pub(super) grant: Grant,
    /// The permissions that the component needs and the old grant does not allow.
    additions: Vec<String>,
    /// How its capabilities differ from those of an earlier import.
    pub(super) changes: Option<Vec<String>>,
    pub(super) skipped: Vec<Skipped>,
}

impl GrantArgs {
    pub(super) fn propose(
        &self,
        config: &Config,
        tenant: TenantId,
        description: Arc<Description>,
    ) -> Result<Proposal> {
        let old =
            config.require_tenant(&tenant)?.connectors.get(&description.capability_set.connector);
        let mut grant = fit_grant(old.cloned().unwrap_or_default(), &self.set, &description)?;
        grant.digest =
            grant.digest.or(self.pin.then(|| description.digest())).filter(|_| !self.unpin);
        grant.origins.values_mut().for_each(|origin| origin.private |= self.allow_private);
        let additions = old.map(|old| {
            let mut additions =
                Grant { settings: grant.settings.clone(), ..old.clone() }.violations(&description);
            let changed = grant.origins.iter().filter(|(origin, new)| {
                let old = old.origins.get(origin).and_then(|granted| granted.credential.as_ref());
                old.is_some_and(|old| Some(old) != new.credential.as_ref())
            });
            additions.extend(
                changed.map(|(origin, _)| format!("it changes the credential for {origin}")),
            );
            additions
        });
        let old = old.cloned();
        let additions = additions.unwrap_or_default();
        Ok(Proposal {
            description,
            tenants: vec![tenant],
            old,
            grant,
            additions,
            changes: None,
            skipped: Vec::new(),
        })
    }

    /// Shows the proposals, and prompts for confirmation if `must_ask`. Returns false for a dry run, and
    /// fails if the answer is no.
    pub(super) fn confirm(
        &self,
        context: &Context,
        proposals: &[Proposal],
        must_ask: bool,
    ) -> Result<bool> {
        let mut lines = Vec::new();
        for Proposal { description, tenants, grant, additions, changes, skipped, .. } in proposals {
            let tenants = tenants.iter().map(TenantId::as_str).collect::<Vec<_>>().join(", ");
            lines.push(summary::heading(description));
            lines.extend(section(&format!("In {tenants}, it may:"), summary::access(grant)));
            let classes = || summary::capabilities(&grant.classify(description).capability_set);
            lines.extend(match (changes, &description.recipe) {
                (Some(changes), _) => section("Since it was last imported:", changes.clone()),
                (None, Some(_)) => section(
                    "Its capabilities are classified as follows, until you change them:",
                    classes(),
                ),
                (None, None) => section("It is held to these declarations:", classes()),
            });
            lines.extend(section("These cannot be supported:", summary::skipped(skipped)));
            lines.extend(section("Beyond its current grant:", additions.clone()));
            lines.extend(
                grant.digest.map(|_| "No other build of the connector will be served.".to_owned()),
            );
        }
        lines.extend(
            self.role.iter().map(|role| {
                format!("The role {role} gets the connector's scopes, in every tenant.")
            }),
        );
        for line in lines {
            if context.json { eprintln!("{}", Escaped(&line)) } else { output::line(line)? }
        }
        if must_ask && !self.yes && !self.dry_run {
            eprint!("Go ahead? [y/N] ");
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            ensure!(
                matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
                "nothing was changed; answer y, or pass --yes"
            );
        }
        Ok(!self.dry_run)
    }

    /// Writes the grants and roles to purser.toml. `before_commit` runs once no grant is found to have
    /// changed meanwhile, and before the file is written.
    pub(super) async fn record(
        &self,
        context: &Context,
        connectors: &ConnectorHost,
        proposals: &[Proposal],
        before_commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let granted = || {
            proposals
                .iter()
                .flat_map(|proposal| proposal.tenants.iter().map(move |tenant| (tenant, proposal)))
        };
        let capability_sets: Vec<_> = proposals
            .iter()
            .map(|proposal| proposal.grant.classify(&proposal.description).capability_set)
            .collect();
        let scopes: BTreeSet<_> = capability_sets
            .iter()
            .flat_map(|capability_set| capability_set.capabilities())
            .flat_map(|capability| &capability.scopes)
            .collect();
        let (mut edit, config) = ConfigEdit::begin(&context.home)?;
        for (tenant, proposal) in granted() {
            let name = &proposal.description.capability_set.connector;
            ensure!(
                config.require_tenant(tenant)?.connectors.get(name) == proposal.old.as_ref(),
                "the grant of {name} in {tenant} changed meanwhile, and was not overwritten; run this again"
            );
            edit.set_grant(tenant, name, &proposal.grant)?;
        }
        for role in &self.role {
            let held =
                config.roles.get(role).map(|role| role.scopes.clone()).unwrap_or_else(|| {
                    eprintln!("{role} is a new role. Give it to a user with `purser user set`.");
                    Default::default()
                });
            let added = scopes.iter().filter(|scope| !held.covers(scope)).map(ToString::to_string);
            let all: Vec<_> = held.0.iter().map(ToString::to_string).chain(added).collect();
            edit.set(&["roles", role.as_str()], "scopes", all)?;
        }
        before_commit()?;
        edit.commit()?;

        eprintln!("Granted.");
        for secret in secret::entries(&Config::read(&context.home)?, connectors.vault()).await? {
            let [tenant, connector, name, source] = ["tenant", "connector", "name", "source"]
                .map(|field| secret[field].as_str().unwrap_or_default());
            if source == "missing"
                && granted().any(|(granting, proposal)| {
                    granting.as_str() == tenant
                        && proposal.description.capability_set.connector.as_str() == connector
                })
            {
                eprintln!(
                    "The connector needs a secret: purser secret set {tenant}/{connector}/{name}"
                );
            }
        }
        let entries = granted().map(|(tenant, proposal)| {
            let Proposal { description, grant, changes, skipped, .. } = proposal;
            json!({
                "name": description.capability_set.connector, "tenant": tenant, "digest": description.digest(),
                "capabilities": grant.capabilities, "changes": changes, "skipped": skipped,
            })
        });
        if context.json { output::json(&entries.collect::<Vec<_>>()) } else { Ok(()) }
    }
}
