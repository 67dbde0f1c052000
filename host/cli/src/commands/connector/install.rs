//! `connector add`, `connector refresh` and `connector grant`.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result, bail, ensure};
use clap::{ArgGroup, Args};
use purser_connectors::{ConnectorHost, Description};
use purser_core::{ConnectorName, TenantId};

use super::import::{ImportFlags, Importing, Recipe};
use super::terms::{GrantArgs, Proposal};
use crate::commands::Context;
use crate::config::Config;
use crate::host;

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)))]
pub(in crate::commands) struct Add {
    /// Its capabilities will be NAME.*
    name: ConnectorName,
    /// A .wasm file, or the name of a connector that Purser carries
    #[arg(value_name = "FILE_OR_BUNDLED", group = "what")]
    source: Option<String>,
    /// Import the tools of the MCP server at this URL
    #[arg(long, value_name = "URL", group = "what")]
    mcp: Option<String>,
    /// Import the operations of this OpenAPI description: a file or a URL
    #[arg(long, value_name = "SPEC", group = "what")]
    openapi: Option<String>,
    /// For a bridge of your own: the file or URL to import
    #[arg(long, value_name = "SPEC", conflicts_with_all = ["mcp", "openapi"])]
    document: Option<String>,
    /// May be left out when there is one
    #[arg(long)]
    tenant: Option<TenantId>,
    #[command(flatten)]
    terms: GrantArgs,
    #[command(flatten)]
    flags: ImportFlags,
}

#[derive(Args)]
pub(in crate::commands) struct Refresh {
    name: ConnectorName,
    /// May be left out when only one has it
    #[arg(long)]
    tenant: Option<TenantId>,
    #[command(flatten)]
    terms: GrantArgs,
}

#[derive(Args)]
pub(in crate::commands) struct GrantTo {
    name: ConnectorName,
    /// Repeatable [default: the tenants that have granted it before, or else all]
    #[arg(long)]
    tenant: Vec<TenantId>,
    #[command(flatten)]
    terms: GrantArgs,
}

pub(super) async fn describe(
    sandbox: &ConnectorHost,
    name: &ConnectorName,
    bytes: &[u8],
    origin: &Path,
) -> Result<Arc<Description>> {
    let described = sandbox.describe(name, bytes.into()).await;
    described.map_err(|why| Error::msg(format!("{} is refused: {why}", origin.display())))
}

/// The file at `source` if there is one, and else the bundled connector of that name.
pub(super) fn read_component(source: &Path) -> Result<Vec<u8>> {
    match source.to_str().and_then(purser_bundle::connector).filter(|_| !source.is_file()) {
        Some(bundled) => Ok(bundled.to_vec()),
        None => fs::read(source).with_context(|| {
            let bundled = purser_bundle::CONNECTORS.map(|(name, _)| name).join(", ");
            format!("{} is no bundled connector ({bundled}), and cannot be read", source.display())
        }),
    }
}

fn sole_tenant<'a>(
    given: Option<TenantId>,
    mut candidates: impl Iterator<Item = &'a TenantId>,
    if_none: String,
) -> Result<TenantId> {
    match (given, candidates.next(), candidates.next()) {
        (Some(tenant), ..) => Ok(tenant),
        (None, Some(only), None) => Ok(only.clone()),
        (None, None, _) => bail!(if_none),
        (None, ..) => bail!("there are several tenants; name one with --tenant"),
    }
}

impl Add {
    pub(super) async fn run(mut self, context: &Context) -> Result<()> {
        let ((config, sandbox), name) = (host::sandbox_alone(&context.home).await?, &self.name);
        let if_none = "there is no tenant yet; make one with `purser tenant add NAME`".into();
        let tenant = sole_tenant(self.tenant, config.tenants.keys(), if_none)?;
        let (source, is_bundled) = match self.source {
            Some(source) => (source.clone(), !Path::new(&source).is_file()),
            None => (if self.mcp.is_some() { "mcp" } else { "openapi" }.to_owned(), true),
        };
        let mut bytes = match purser_bundle::connector(&source).filter(|_| is_bundled) {
            Some(bundled) => bundled.to_vec(),
            None => read_component(source.as_ref())?,
        };
        self.terms.set.extend(self.mcp.map(|url| ("base_url".into(), url)));

        let description = describe(&sandbox, name, &bytes, source.as_ref()).await?;
        let rules = purser_bundle::rules(&source, name.as_str()).filter(|_| is_bundled);
        let document = self.openapi.or(self.document);
        let proposal = if description.is_bridge {
            let bundled = is_bundled.then_some(source);
            let recipe = Recipe::new(name, bundled, document, self.flags, &self.terms)?;
            let importing = Importing::begin(context, &config, &sandbox, &tenant, name).await?;
            importing.propose(&mut bytes, recipe, &self.terms).await?
        } else {
            ensure!(
                document.is_none() && self.flags.is_empty(),
                "{source} declares its own capabilities; the flags for importing go with --mcp or --openapi"
            );
            self.terms.propose(&config, tenant, description)?
        };
        offer(context, &config, &sandbox, &self.terms, proposal, (&bytes, rules)).await
    }
}

impl Refresh {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let ((config, sandbox), name) = (host::sandbox_alone(&context.home).await?, &self.name);
        let granting = config.tenants.iter().filter(|(_, it)| it.connectors.contains_key(name));
        let if_none = format!("no tenant has {name}; `purser connector list` shows the connectors");
        let tenant = sole_tenant(self.tenant, granting.map(|(tenant, _)| tenant), if_none)?;
        let importing = Importing::begin(context, &config, &sandbox, &tenant, name).await?;
        let (recipe, mut bytes) = importing.as_before()?;
        let proposal = importing.propose(&mut bytes, recipe, &self.terms).await?;
        offer(context, &config, &sandbox, &self.terms, proposal, (&bytes, None)).await
    }
}

/// Shows the proposal, and installs the component and any rules of its own if the operator agrees.
async fn offer(
    context: &Context,
    config: &Config,
    sandbox: &ConnectorHost,
    terms: &GrantArgs,
    proposal: Proposal,
    (bytes, rules): (&[u8], Option<String>),
) -> Result<()> {
    let (folders, proposals) = (context.home.folders(), std::slice::from_ref(&proposal));
    let (tenant, name) = (&proposal.tenants[0], &proposal.description.offer.connector);
    // In the tenant's own folder, it changes nothing for any other.
    let file = match (config.tenants.len(), &proposal.description.recipe) {
        (1, None) => folders.component_file(tenant, name),
        _ => folders.connectors.join(format!("{tenant}/{name}.wasm")),
    };
    let is_unchanged = proposal.changes.is_some()
        && proposal.old.as_ref() == Some(&proposal.grant)
        && !terms.gives_roles()
        && fs::read(&file).is_ok_and(|installed| installed == bytes);
    if is_unchanged {
        eprintln!("Nothing has changed.");
        return if context.json { crate::output::json(&[(); 0]) } else { Ok(()) };
    }
    if terms.confirm(context, proposals, true)? {
        let put =
            || install(&file, bytes).with_context(|| format!("cannot write {}", file.display()));
        terms.record(context, sandbox, proposals, put).await?;
        // After the grant, since a rule may name only what exists.
        let file = context.home.rules_of(tenant, name);
        if let Some(rules) = rules.filter(|_| !file.exists()) {
            install(&file, rules.as_bytes())
                .with_context(|| format!("cannot write {}", file.display()))?;
            eprintln!("It comes with a rule, which is in {}.", file.display());
        }
    }
    Ok(())
}

fn install(file: &Path, bytes: &[u8]) -> Result<()> {
    let folder = file.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    // With the usual permissions, and a name that a server passes over.
    let mut new = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    new.write_all(bytes)?;
    new.as_file().sync_all()?;
    Ok(new.persist(file).map(drop)?)
}

impl GrantTo {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let ((config, sandbox), name) = (host::sandbox_alone(&context.home).await?, &self.name);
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
