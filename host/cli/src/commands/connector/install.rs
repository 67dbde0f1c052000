//! `purser connector add`, `refresh` and `grant`: install a connector, and record its grant (its permissions).
//! A bridge is a connector that imports its operations from an MCP server or an OpenAPI document.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use clap::{ArgGroup, Args};
use purser_connectors::ConnectorHost;
use purser_core::{ConnectorName, TenantId};
use purser_host::config::Config;
use purser_host::disk;
use purser_host::install::describe;

use super::grant::{GrantArgs, Proposal};
use super::import::{ImportFlags, Importer, Recipe};
use crate::context::Context;

const NO_TENANT: &str = "there is no tenant yet; make one with `purser tenant add NAME`";

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true)))]
pub(in crate::commands) struct Add {
    /// The connector's name; its capabilities will be NAME.*
    name: ConnectorName,
    /// A .wasm file, or the name of a connector that is bundled with Purser
    #[arg(value_name = "FILE_OR_BUNDLED", group = "what")]
    source: Option<String>,
    /// Import the tools of the MCP server at this URL
    #[arg(long, value_name = "URL", group = "what")]
    mcp: Option<String>,
    /// Import the operations of this OpenAPI document: a file or a URL
    #[arg(long, value_name = "SPEC", group = "what")]
    openapi: Option<String>,
    /// For a bridge of your own: the file or URL to import
    #[arg(long, value_name = "SPEC", conflicts_with_all = ["mcp", "openapi"])]
    document: Option<String>,
    /// May be left out when there is only one tenant
    #[arg(long)]
    tenant: Option<TenantId>,
    #[command(flatten)]
    grant_args: GrantArgs,
    #[command(flatten)]
    flags: ImportFlags,
}

#[derive(Args)]
pub(in crate::commands) struct Refresh {
    name: ConnectorName,
    /// May be left out when only one tenant has the connector
    #[arg(long)]
    tenant: Option<TenantId>,
    #[command(flatten)]
    grant_args: GrantArgs,
}

#[derive(Args)]
pub(in crate::commands) struct GrantTo {
    name: ConnectorName,
    /// Repeatable [default: the tenants that have granted it before, or else all]
    #[arg(long)]
    tenant: Vec<TenantId>,
    #[command(flatten)]
    grant_args: GrantArgs,
}

/// Reads the file at `source` if there is one, and else the bundled connector of that name.
pub(super) fn read_component(source: &Path) -> Result<Vec<u8>> {
    match source.to_str().and_then(purser_bundle::connector).filter(|_| !source.is_file()) {
        Some(bundled) => Ok(bundled.to_vec()),
        None => fs::read(source).with_context(|| {
            let bundled = purser_bundle::CONNECTORS.map(|(name, _)| name).join(", ");
            format!(
                "{} is not a bundled connector ({bundled}), and cannot be read",
                source.display()
            )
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
        (None, ..) => bail!("there are several tenants; choose one with --tenant"),
    }
}

impl Add {
    pub(super) async fn run(mut self, context: &Context) -> Result<()> {
        let (config, connectors) = context.home.open_connectors().await?;
        let name = &self.name;
        let tenant = sole_tenant(self.tenant, config.tenants.keys(), NO_TENANT.into())?;
        let (source, is_bundled) = match self.source {
            Some(source) => (source.clone(), !Path::new(&source).is_file()),
            None => (if self.mcp.is_some() { "mcp" } else { "openapi" }.to_owned(), true),
        };
        let mut bytes = match purser_bundle::connector(&source).filter(|_| is_bundled) {
            Some(bundled) => bundled.to_vec(),
            None => read_component(source.as_ref())?,
        };
        self.grant_args.set.extend(self.mcp.map(|url| ("base_url".into(), url)));

        let description = describe(&connectors, name, &bytes, source.as_ref()).await?;
        let rules = purser_bundle::rules(&source, name.as_str()).filter(|_| is_bundled);
        let document = self.openapi.or(self.document);
        let proposal = if description.is_bridge {
            let bundled = is_bundled.then_some(source);
            let recipe = Recipe::new(name, bundled, document, self.flags, &self.grant_args)?;
            let importer = Importer::begin(context, &config, &connectors, &tenant, name).await?;
            importer.propose(&mut bytes, recipe, &self.grant_args).await?
        } else {
            ensure!(
                document.is_none() && self.flags.is_empty(),
                "{source} declares its own capabilities; the flags for importing go with --mcp or --openapi"
            );
            self.grant_args.propose(&config, tenant, description)?
        };
        let grant_args = &self.grant_args;
        confirm_and_install(context, &config, &connectors, grant_args, proposal, (&bytes, rules))
            .await
    }
}

impl Refresh {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (config, connectors) = context.home.open_connectors().await?;
        let name = &self.name;
        let granting =
            config.tenants.iter().filter(|(_, section)| section.connectors.contains_key(name));
        let if_none = format!("no tenant has {name}; `purser connector list` shows the connectors");
        let tenant = sole_tenant(self.tenant, granting.map(|(tenant, _)| tenant), if_none)?;
        let importer = Importer::begin(context, &config, &connectors, &tenant, name).await?;
        let (recipe, mut bytes) = importer.earlier_recipe()?;
        let proposal = importer.propose(&mut bytes, recipe, &self.grant_args).await?;
        let grant_args = &self.grant_args;
        confirm_and_install(context, &config, &connectors, grant_args, proposal, (&bytes, None))
            .await
    }
}

/// Shows the proposal, and installs the component and any rules of its own if the operator agrees.
async fn confirm_and_install(
    context: &Context,
    config: &Config,
    connectors: &ConnectorHost,
    grant_args: &GrantArgs,
    proposal: Proposal,
    (bytes, rules): (&[u8], Option<String>),
) -> Result<()> {
    let folders = context.home.folders();
    let proposals = std::slice::from_ref(&proposal);
    let tenant = &proposal.tenants[0];
    let name = &proposal.description.capability_set.connector;
    // A file in the tenant's own folder does not affect other tenants.
    let file = match (config.tenants.len(), &proposal.description.recipe) {
        (1, None) => folders.component_file(tenant, name),
        _ => folders.connectors.join(format!("{tenant}/{name}.wasm")),
    };
    let is_unchanged = proposal.changes.is_some()
        && proposal.old.as_ref() == Some(&proposal.grant)
        && grant_args.role.is_empty()
        && fs::read(&file).is_ok_and(|installed| installed == bytes);
    if is_unchanged {
        eprintln!("Nothing has changed.");
        return if context.json { crate::output::json(&[(); 0]) } else { Ok(()) };
    }
    if grant_args.confirm(context, proposals, true)? {
        grant_args
            .record(context, connectors, proposals, || Ok(disk::write(&file, bytes)?))
            .await?;
        // The rules are written after the grant, since a rule may name only what exists.
        let file = context.home.bundled_rules_file(tenant, name);
        if let Some(rules) = rules.filter(|_| !file.exists()) {
            disk::write(&file, rules)?;
            eprintln!("The connector comes with a rule, which is in {}.", file.display());
        }
    }
    Ok(())
}

impl GrantTo {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (config, connectors) = context.home.open_connectors().await?;
        let name = &self.name;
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
        ensure!(!config.tenants.is_empty(), NO_TENANT);
        ensure!(
            !tenants.is_empty(),
            "there is no {name}.wasm in {}",
            context.home.connectors().display()
        );

        let mut proposals = Vec::<Proposal>::new();
        for tenant in tenants {
            let file = file_of(&tenant);
            let description =
                match proposals.iter().find(|proposal| file_of(&proposal.tenants[0]) == file) {
                    Some(same) => Arc::clone(&same.description),
                    None => {
                        let bytes = fs::read(&file)
                            .with_context(|| format!("cannot read {}", file.display()))?;
                        describe(&connectors, name, &bytes, &file).await?
                    }
                };
            let new = self.grant_args.propose(&config, tenant, description)?;
            let is_alike = |proposal: &&mut Proposal| {
                Arc::ptr_eq(&proposal.description, &new.description)
                    && proposal.grant == new.grant
                    && proposal.old == new.old
            };
            match proposals.iter_mut().find(is_alike) {
                Some(alike) => alike.tenants.extend(new.tenants),
                None => proposals.push(new),
            }
        }
        // In a script, the command itself is the consent.
        if self.grant_args.confirm(context, &proposals, io::stdin().is_terminal())? {
            self.grant_args.record(context, &connectors, &proposals, || Ok(())).await?;
        }
        Ok(())
    }
}
