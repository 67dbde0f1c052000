//! Proposes a grant, shows it, and records it. What is recorded is what was shown: if the file changes
//! meanwhile, the grant holds the new one to it.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use anyhow::{Error, Result, bail, ensure};
use clap::Args;
use purser_connectors::{ConnectorHost, Description, Grant, Skipped};
use purser_core::text::Plain;
use purser_core::{RoleName, TenantId, closest};
use serde_json::json;

use crate::commands::{Context, secret};
use crate::config::edit::{edit, set_list, table};
use crate::config::{Config, grants};
use crate::output;
use crate::plain_words::{self, section};

#[derive(Args)]
pub(super) struct GrantArgs {
    /// Give this role the connector's scopes; repeatable
    #[arg(long)]
    role: Vec<RoleName>,
    /// Set one of its settings, such as base_url; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub(super) set: Vec<(String, String)>,
    /// Let no other build of it serve
    #[arg(long, conflicts_with = "unpin")]
    pin: bool,
    /// Undo --pin
    #[arg(long)]
    unpin: bool,
    /// Let its origins' names lead to private addresses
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

/// `grant` with these settings, fitted to what a component asks for.
pub(super) fn fit(
    mut grant: Grant,
    settings: &[(String, String)],
    description: &Description,
) -> Result<Grant> {
    let (name, known) =
        (&description.offer.connector, Vec::from_iter(description.access.setting_names()));
    for (key, value) in settings {
        // A connector that declares no settings may still read some.
        if !known.is_empty() && !known.contains(&key.as_str()) {
            let hint =
                closest(key, known.iter().copied()).map(|meant| format!("; did you mean {meant}?"));
            bail!(
                "{name} has no setting {key}, only {}{}",
                known.join(", "),
                hint.unwrap_or_default()
            );
        }
        grant.settings.insert(key.clone(), value.clone());
    }
    grant
        .fitted_to(description)
        .map_err(|why| Error::msg(format!("{name} cannot be granted: {why}")))
}

/// One component, and the grant that it would have in some tenants.
pub(super) struct Proposal {
    pub(super) description: Arc<Description>,
    pub(super) tenants: Vec<TenantId>,
    /// The grant that it replaces.
    pub(super) old: Option<Grant>,
    pub(super) grant: Grant,
    /// What it asks for that the grant so far does not allow.
    news: Vec<String>,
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
        let old = config.require_tenant(&tenant)?.connectors.get(&description.offer.connector);
        let mut grant = fit(old.cloned().unwrap_or_default(), &self.set, &description)?;
        grant.digest =
            grant.digest.or(self.pin.then(|| description.digest())).filter(|_| !self.unpin);
        grant.origins.values_mut().for_each(|origin| origin.private |= self.allow_private);
        let news = old.map(|old| {
            let mut news =
                Grant { settings: grant.settings.clone(), ..old.clone() }.violations(&description);
            let changed = grant.origins.iter().filter(|(origin, new)| {
                let old = old.origins.get(origin).and_then(|it| it.credential.as_ref());
                old.is_some_and(|old| Some(old) != new.credential.as_ref())
            });
            news.extend(
                changed.map(|(origin, _)| format!("it changes the credential for {origin}")),
            );
            news
        });
        let (old, news) = (old.cloned(), news.unwrap_or_default());
        Ok(Proposal {
            description,
            tenants: vec![tenant],
            old,
            grant,
            news,
            changes: None,
            skipped: Vec::new(),
        })
    }

    pub(super) fn gives_roles(&self) -> bool {
        !self.role.is_empty()
    }

    /// Shows the proposals, and says whether to go ahead.
    pub(super) fn confirm(
        &self,
        context: &Context,
        proposals: &[Proposal],
        must_ask: bool,
    ) -> Result<bool> {
        let mut lines = Vec::new();
        for Proposal { description, tenants, grant, news, changes, skipped, .. } in proposals {
            let tenants = tenants.iter().map(TenantId::as_str).collect::<Vec<_>>().join(", ");
            lines.push(plain_words::heading(description));
            lines.extend(section(&format!("In {tenants}, it may:"), plain_words::access(grant)));
            let classes = || plain_words::capabilities(&grant.classify(description).offer);
            lines.extend(match (changes, &description.recipe) {
                (Some(changes), _) => section("Since it was last imported:", changes.clone()),
                (None, Some(_)) => section("It is classed so, until you say otherwise:", classes()),
                (None, None) => section("It is held to these declarations:", classes()),
            });
            lines.extend(section("These cannot be supported:", plain_words::skipped(skipped)));
            lines.extend(section("Beyond its grant so far:", news.clone()));
            lines.extend(grant.digest.map(|_| "No other build of it will be served.".to_owned()));
        }
        lines.extend(
            self.role
                .iter()
                .map(|role| format!("The role {role} gets its scopes, in every tenant.")),
        );
        for line in lines {
            if context.json { eprintln!("{}", Plain(&line)) } else { output::line(line)? }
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

    /// `first` runs once the change is sure to apply, and before it is written.
    pub(super) async fn record(
        &self,
        context: &Context,
        sandbox: &ConnectorHost,
        proposals: &[Proposal],
        first: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let granted =
            || proposals.iter().flat_map(|it| it.tenants.iter().map(move |tenant| (tenant, it)));
        let offers: Vec<_> =
            proposals.iter().map(|it| it.grant.classify(&it.description).offer).collect();
        let scopes: BTreeSet<_> =
            offers.iter().flat_map(|it| it.capabilities()).flat_map(|it| &it.scopes).collect();
        edit(&context.home, |config, document| {
            for (tenant, it) in granted() {
                let name = &it.description.offer.connector;
                ensure!(
                    config.require_tenant(tenant)?.connectors.get(name) == it.old.as_ref(),
                    "the grant of {name} in {tenant} changed meanwhile, and is left so; run this again"
                );
                grants::record(document, tenant, name, &it.grant)?;
            }
            for role in &self.role {
                let held =
                    config.roles.get(role).map(|it| it.scopes.clone()).unwrap_or_else(|| {
                        eprintln!(
                            "{role} is a new role. Give it to a user with `purser user set`."
                        );
                        Default::default()
                    });
                let added =
                    scopes.iter().filter(|scope| !held.covers(scope)).map(ToString::to_string);
                let all: Vec<_> = held.0.iter().map(ToString::to_string).chain(added).collect();
                set_list(table(document, &["roles", role.as_str()])?, "scopes", &all);
            }
            first()
        })?;

        eprintln!("Granted.");
        for secret in secret::entries(&Config::read(&context.home)?, sandbox.vault()).await? {
            let [tenant, connector, name, source] = ["tenant", "connector", "name", "source"]
                .map(|it| secret[it].as_str().unwrap_or_default());
            if source == "missing"
                && granted().any(|(it, proposal)| {
                    it.as_str() == tenant
                        && proposal.description.offer.connector.as_str() == connector
                })
            {
                eprintln!("It needs a secret: purser secret set {tenant}/{connector}/{name}");
            }
        }
        let entries = granted().map(|(tenant, it)| {
            let Proposal { description, grant, changes, skipped, .. } = it;
            json!({
                "name": description.offer.connector, "tenant": tenant, "digest": description.digest(),
                "capabilities": grant.capabilities, "changes": changes, "skipped": skipped,
            })
        });
        if context.json { output::json(&entries.collect::<Vec<_>>()) } else { Ok(()) }
    }
}
