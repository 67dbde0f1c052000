//! `connector add` and `connector grant`. What is recorded is what was shown: if the file changes
//! meanwhile, the grant holds the new one to it.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result, bail, ensure};
use clap::Args;
use purser_core::text::Plain;
use purser_core::{ConnectorName, RoleName, TenantId, closest};
use purser_sandbox::{Description, Grant, Sandbox};
use serde_json::json;

use super::plain_words::{self, section};
use crate::commands::{Context, secret};
use crate::config::edit::{edit, set_list, table};
use crate::config::{Config, grants};
use crate::{host, output};

#[derive(Args)]
pub(in crate::commands) struct Add {
    /// Its capabilities will be NAME.*
    name: ConnectorName,
    /// A .wasm file, or the name of a connector that Purser carries
    #[arg(value_name = "FILE_OR_BUNDLED")]
    source: String,
    /// May be left out when there is one
    #[arg(long)]
    tenant: Option<TenantId>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
pub(in crate::commands) struct GrantTo {
    name: ConnectorName,
    /// Repeatable [default: the tenants that have granted it before, or else all]
    #[arg(long)]
    tenant: Vec<TenantId>,
    #[command(flatten)]
    terms: Terms,
}

#[derive(Args)]
struct Terms {
    /// Give this role the connector's scopes; repeatable
    #[arg(long)]
    role: Vec<RoleName>,
    /// Set one of its settings, such as base_url; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    set: Vec<(String, String)>,
    /// Let no other build of it serve
    #[arg(long, conflicts_with = "unpin")]
    pin: bool,
    /// Undo --pin
    #[arg(long)]
    unpin: bool,
    /// Let its origins' names lead to private addresses
    #[arg(long)]
    allow_private: bool,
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
struct Proposal {
    description: Arc<Description>,
    tenants: Vec<TenantId>,
    /// The grant that it replaces.
    old: Option<Grant>,
    grant: Grant,
    /// What it asks for that the grant so far does not allow.
    news: Vec<String>,
}

pub(super) async fn describe(
    sandbox: &Sandbox,
    name: &ConnectorName,
    bytes: &[u8],
    origin: &Path,
) -> Result<Arc<Description>> {
    let described = sandbox.describe(name, bytes.into()).await;
    described.map_err(|why| Error::msg(format!("{} is refused: {why}", origin.display())))
}

impl Add {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let ((config, sandbox), source) =
            (host::sandbox_alone(&context.home)?, Path::new(&self.source));
        let tenant = match (self.tenant, &Vec::from_iter(config.tenants.keys())[..]) {
            (Some(tenant), _) => tenant,
            (None, [only]) => (*only).clone(),
            (None, []) => bail!("there is no tenant yet; make one with `purser tenant add NAME`"),
            (None, _) => bail!("there are several tenants; name one with --tenant"),
        };
        let bytes = match purser_bundle::connector(&self.source).filter(|_| !source.is_file()) {
            Some(bundled) => bundled.to_vec(),
            None => fs::read(source).with_context(|| {
                format!("{} is no bundled connector, and cannot be read", self.source)
            })?,
        };
        let description = describe(&sandbox, &self.name, &bytes, source).await?;
        let proposals = [self.terms.propose(&config, tenant.clone(), description)?];
        if !self.terms.confirm(context, &proposals, true)? {
            return Ok(());
        }
        // Among several tenants it goes in this one's folder, and so changes nothing for the others.
        let folders = context.home.folders();
        let file = match config.tenants.len() {
            1 => folders.component_file(&tenant, &self.name),
            _ => folders.connectors.join(format!("{tenant}/{}.wasm", self.name)),
        };
        let put =
            || install(&file, &bytes).with_context(|| format!("cannot write {}", file.display()));
        self.terms.record(context, &sandbox, &proposals, put).await
    }
}

fn install(file: &Path, bytes: &[u8]) -> Result<()> {
    let folder = file.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    let partial = folder.join(format!(".{}.partial", std::process::id()));
    let mut new = fs::File::create(&partial)?;
    new.write_all(bytes)?;
    new.sync_all()?;
    Ok(fs::rename(partial, file)?)
}

impl GrantTo {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let ((config, sandbox), name) = (host::sandbox_alone(&context.home)?, &self.name);
        let file_of = |tenant: &TenantId| context.home.folders().component_file(tenant, name);
        let mut tenants = self.tenant;
        if tenants.is_empty() {
            let has_granted =
                |tenant: &TenantId| config.tenants[tenant].connectors.contains_key(name);
            tenants
                .extend(config.tenants.keys().filter(|tenant| file_of(tenant).exists()).cloned());
            if tenants.iter().any(has_granted) {
                tenants.retain(has_granted);
            }
        }
        ensure!(
            !config.tenants.is_empty(),
            "there is no tenant yet; make one with `purser tenant add NAME`"
        );
        ensure!(
            !tenants.is_empty(),
            "there is no {name}.wasm in {}",
            context.home.connectors().display()
        );

        let mut proposals = Vec::<Proposal>::new();
        for tenant in tenants {
            let file = file_of(&tenant);
            let description = match proposals.iter().find(|it| file_of(&it.tenants[0]) == file) {
                Some(same) => Arc::clone(&same.description),
                None => {
                    let bytes = fs::read(&file)
                        .with_context(|| format!("cannot read {}", file.display()))?;
                    describe(&sandbox, name, &bytes, &file).await?
                }
            };
            let new = self.terms.propose(&config, tenant, description)?;
            let is_alike = |it: &&mut Proposal| {
                Arc::ptr_eq(&it.description, &new.description)
                    && it.grant == new.grant
                    && it.old == new.old
            };
            match proposals.iter_mut().find(is_alike) {
                Some(alike) => alike.tenants.extend(new.tenants),
                None => proposals.push(new),
            }
        }
        // In a script, the command itself is the consent.
        if self.terms.confirm(context, &proposals, io::stdin().is_terminal())? {
            self.terms.record(context, &sandbox, &proposals, || Ok(())).await?;
        }
        Ok(())
    }
}

impl Terms {
    fn propose(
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
                Grant { settings: grant.settings.clone(), ..old.clone() }.objections(&description);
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
        Ok(Proposal { description, tenants: vec![tenant], old, grant, news })
    }

    /// Shows the proposals, and says whether to go ahead.
    fn confirm(&self, context: &Context, proposals: &[Proposal], must_ask: bool) -> Result<bool> {
        let mut lines = Vec::new();
        for Proposal { description, tenants, grant, news, .. } in proposals {
            let tenants = tenants.iter().map(TenantId::as_str).collect::<Vec<_>>().join(", ");
            lines.push(plain_words::heading(description));
            lines.extend(section(&format!("In {tenants}, it may:"), plain_words::access(grant)));
            lines.extend(section(
                "It is held to these declarations:",
                plain_words::capabilities(description),
            ));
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
    async fn record(
        &self,
        context: &Context,
        sandbox: &Sandbox,
        proposals: &[Proposal],
        first: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let granted =
            || proposals.iter().flat_map(|it| it.tenants.iter().map(move |tenant| (tenant, it)));
        let capabilities = proposals.iter().flat_map(|it| it.description.offer.capabilities());
        let scopes: BTreeSet<_> = capabilities.flat_map(|it| &it.scopes).collect();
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
        let entries = granted().map(|(tenant, it)| json!({"name": it.description.offer.connector, "tenant": tenant, "digest": it.description.digest()}));
        if context.json { output::json(&entries.collect::<Vec<_>>()) } else { Ok(()) }
    }
}
