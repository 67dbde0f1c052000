//! Imports capabilities (operations) through a bridge, which is a connector to an MCP server or an OpenAPI service.
//! A second import keeps the operator's edits to each capability's classification (its risk and scopes, a [`Pin`])
//! in the grant, which is the connector's permissions in purser.toml.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result, bail, ensure};
use clap::Args;
use purser_connectors::{ConnectorHost, Description, Grant, Import, Pin};
use purser_core::manifest::{Credential, TOKEN_URL, TokenEndpoint};
use purser_core::{ConnectorName, TenantId};
use purser_host::config::Config;
use purser_host::install::describe;
use purser_host::summary;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::changes;
use super::grant::{GrantArgs, Proposal};
use super::source::{Source, is_url};
use crate::context::Context;

#[derive(Args)]
#[command(next_help_heading = "Importing")]
pub(super) struct ImportFlags {
    /// Classify the tools or operations whose names match as reads; repeatable
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    read: Vec<String>,
    /// Classify each tool or operation by the upstream's hints
    #[arg(long)]
    trust_hints: bool,
    /// Import only the tools or operations whose names match, and those under --tag; repeatable
    #[arg(long, visible_alias = "tool", value_name = "GLOB", value_delimiter = ',')]
    operation: Vec<String>,
    /// Import only the operations with this tag, and those under --operation; repeatable
    #[arg(long)]
    tag: Vec<String>,
    /// Let the OpenAPI document refer to files anywhere below this folder [default: its own folder]
    #[arg(long, value_name = "DIR")]
    ref_root: Option<PathBuf>,
    /// none, bearer, basic, header:NAME, query:NAME, cookie:NAME, oauth-client[:SCOPE] or oauth-refresh[:SCOPE]
    #[arg(long, value_name = "KIND")]
    auth: Option<Auth>,
    /// Send the OAuth client's id and secret in the form, and not in a Basic header
    #[arg(long, requires = "auth")]
    client_in_body: bool,
}

impl ImportFlags {
    pub(super) fn is_empty(&self) -> bool {
        [&self.read, &self.operation, &self.tag].iter().all(|list| list.is_empty())
            && !self.trust_hints
            && self.ref_root.is_none()
            && self.auth.is_none()
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Auth {
    credential: Option<Credential>,
}

impl FromStr for Auth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, detail) = text.split_once(':').unwrap_or((text, ""));
        let detail = (!detail.is_empty()).then(|| detail.to_owned());
        let secret = "api_key".into();
        let endpoint =
            |scope| TokenEndpoint { token_url: String::new(), scope, client_in_body: false };
        let credential = match (kind, detail) {
            ("none", None) => None,
            ("bearer", None) => Some(Credential::Bearer { secret: "token".into() }),
            ("basic", None) => Some(Credential::Basic { secret: "login".into() }),
            ("header", Some(header)) => Some(Credential::Header { header, secret }),
            ("query", Some(parameter)) => Some(Credential::Query { parameter, secret }),
            ("cookie", Some(cookie)) => {
                Some(Credential::Cookie { cookie, secret: "cookie".into() })
            }
            ("oauth-client", scope) => Some(Credential::OauthClientCredentials(endpoint(scope))),
            ("oauth-refresh", scope) => Some(Credential::OauthRefresh(endpoint(scope))),
            _ => bail!(
                "see --help for the kinds; the secret itself goes in with `purser secret set`"
            ),
        };
        Ok(Self { credential })
    }
}

/// The options with which `connector refresh` repeats an import. They are kept in the installed file, so
/// this is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Recipe {
    /// The name of the bundled bridge. It is absent for a bridge that came as a file.
    bundled: Option<String>,
    options: Options,
    /// The folder below which the document may refer to files, if it is not the document's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ref_root: Option<PathBuf>,
    /// The capabilities that the operator has removed from the grant, whether or not the upstream has them now.
    #[serde(default)]
    left_out: BTreeSet<String>,
}

/// The options that are passed to the bridge's `import-manifest` export.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Options {
    /// The document's URL or absolute path.
    source: Option<String>,
    read: Vec<String>,
    trust_hints: bool,
    only: Vec<String>,
    tags: Vec<String>,
    auth: Option<Auth>,
}

impl Recipe {
    pub(super) fn new(
        name: &ConnectorName,
        bundled: Option<String>,
        document: Option<String>,
        flags: ImportFlags,
        grant_args: &GrantArgs,
    ) -> Result<Self> {
        let ImportFlags { read, trust_hints, operation, tag, ref_root, mut auth, client_in_body } =
            flags;
        if let Some(Credential::OauthClientCredentials(oauth) | Credential::OauthRefresh(oauth)) =
            auth.as_mut().and_then(|auth| auth.credential.as_mut())
        {
            let given = grant_args.set.iter().rfind(|(key, _)| key == TOKEN_URL);
            let (_, url) = given.context("OAuth needs --set token_url=URL")?;
            oauth.token_url = url.clone();
            oauth.client_in_body = client_in_body;
        }
        let source = match document {
            Some(file) if !is_url(&file) => Some(std::path::absolute(file)?.display().to_string()),
            other => other,
        };
        // A name may be given as agents will see it.
        let prefix = format!("{name}.");
        let [read, only] = [read, operation].map(|globs| {
            globs.iter().map(|glob| glob.strip_prefix(&prefix).unwrap_or(glob).to_owned()).collect()
        });
        Ok(Self {
            bundled,
            options: Options { source, read, trust_hints, only, tags: tag, auth },
            ref_root: ref_root.map(std::path::absolute).transpose()?,
            left_out: BTreeSet::new(),
        })
    }
}

fn cannot_import(name: &ConnectorName, why: impl std::fmt::Display) -> Error {
    Error::msg(format!("{name} cannot be imported: {why}"))
}

/// Imports one connector for one tenant.
pub(super) struct Importer<'a> {
    config: &'a Config,
    connectors: &'a ConnectorHost,
    tenant: &'a TenantId,
    name: &'a ConnectorName,
    grant: Grant,
    /// The file that is installed under this name, if an earlier import made it.
    earlier: Option<(Vec<u8>, Arc<Description>)>,
}

impl<'a> Importer<'a> {
    pub(super) async fn begin(
        context: &Context,
        config: &'a Config,
        connectors: &'a ConnectorHost,
        tenant: &'a TenantId,
        name: &'a ConnectorName,
    ) -> Result<Self> {
        let grant = config.require_tenant(tenant)?.connectors.get(name);
        let mut earlier = None;
        let file = context.home.folders().component_file(tenant, name);
        if let (Some(_), Ok(bytes)) = (grant, std::fs::read(&file)) {
            let installed = describe(connectors, name, &bytes, &file).await.ok();
            earlier = installed
                .filter(|description| description.recipe.is_some())
                .map(|description| (bytes, description));
        }
        Ok(Self {
            config,
            connectors,
            tenant,
            name,
            grant: grant.cloned().unwrap_or_default(),
            earlier,
        })
    }

    /// Returns the earlier import's recipe and bridge. A bundled bridge is replaced by this version's copy.
    pub(super) fn earlier_recipe(&self) -> Result<(Recipe, Vec<u8>)> {
        let name = self.name;
        let tenant = self.tenant;
        let (bytes, description) = self.earlier.as_ref().with_context(|| {
            format!("{tenant} has no valid import named {name}; use `purser connector add`")
        })?;
        let recipe: Recipe = serde_json::from_value(json!(description.recipe)).context(
            "the options of the earlier import cannot be read; use `purser connector add`",
        )?;
        let bundled = recipe.bundled.as_deref().and_then(purser_bundle::connector);
        Ok((recipe, bundled.unwrap_or(bytes).to_vec()))
    }

    /// Runs the import, and proposes a grant. `component` holds the bridge, and is replaced by the file to
    /// install.
    pub(super) async fn propose(
        &self,
        component: &mut Vec<u8>,
        mut recipe: Recipe,
        grant_args: &GrantArgs,
    ) -> Result<Proposal> {
        let Self { config, connectors, tenant, name, .. } = *self;
        recipe.left_out = self.left_out();
        let bridge = connectors
            .describe_bridge(name, component)
            .await
            .map_err(|why| cannot_import(name, why))?;
        let source = Source {
            location: recipe.options.source.as_deref(),
            ref_root: recipe.ref_root.as_deref(),
        };
        let import = Import {
            tenant,
            name,
            bridge: component,
            grant: self.grant_during_import(&bridge, &recipe, grant_args)?,
            document: source.document().await?,
            files: &source,
            options: json!(recipe.options),
            recipe: json!(recipe),
        };
        let imported = connectors.import(import).await.map_err(|why| cannot_import(name, why))?;
        *component = imported.component;
        let description = connectors
            .describe(name, component[..].into())
            .await
            .map_err(|why| cannot_import(name, why))?;
        ensure!(
            description.capability_set.capabilities().len() > 0,
            "{name} would have no capability. {}",
            summary::skipped(&imported.skipped).join("\n")
        );

        let included =
            description.declarations().filter(|declared| !recipe.left_out.contains(&declared.name));
        let classes = included
            .map(|declared| (declared.name.clone(), Pin::of(declared)))
            .chain(self.edited_classifications())
            .collect();
        let mut proposal = grant_args.propose(config, tenant.clone(), description)?;
        proposal.grant.capabilities = classes;
        proposal.skipped = imported.skipped;
        proposal.changes = self.earlier.as_ref().map(|(_, earlier)| {
            let now = proposal.grant.classify(&proposal.description);
            [
                changes::diff_lines(
                    &self.grant.classify(earlier).capability_set,
                    &now.capability_set,
                ),
                now.errors,
            ]
            .concat()
        });
        Ok(proposal)
    }

    /// Returns the classifications that the operator has edited since the last import. They are kept, even
    /// if their tools have gone or have changed.
    fn edited_classifications(&self) -> BTreeMap<String, Pin> {
        let Some((_, earlier)) = &self.earlier else { return BTreeMap::new() };
        let mut lines = self.grant.capabilities.clone();
        lines.retain(|name, class| {
            earlier
                .capability_set
                .get(name)
                .is_none_or(|imported| Pin::of(&imported.declared) != *class)
        });
        lines
    }

    /// Returns the capabilities that were imported before, and that the operator has removed from the grant.
    fn left_out(&self) -> BTreeSet<String> {
        let before = self.earlier_recipe().map(|(recipe, _)| recipe.left_out).unwrap_or_default();
        let imported = self
            .earlier
            .iter()
            .flat_map(|(_, description)| description.declarations())
            .map(|declared| declared.name.clone());
        imported.chain(before).filter(|name| !self.grant.capabilities.contains_key(name)).collect()
    }

    /// Returns the bridge's permissions for the import. Nothing is approved yet, so it reaches only a URL that the operator set.
    fn grant_during_import(
        &self,
        bridge: &Description,
        recipe: &Recipe,
        grant_args: &GrantArgs,
    ) -> Result<Grant> {
        let mut bridge = bridge.clone();
        let mut grant = self.grant.clone();
        bridge.access.storage = false;
        bridge.access.origins.iter_mut().for_each(|origin| origin.url = None);
        let chosen = recipe.options.auth.as_ref().and_then(|auth| auth.credential.clone());
        for (index, origin) in bridge.access.origins.iter_mut().enumerate() {
            origin.credential = chosen.clone().filter(|_| index == 0);
        }
        grant.settings.extend(grant_args.set.iter().cloned());
        let mut grant = grant.fitted_to(&bridge).map_err(|why| cannot_import(self.name, why))?;
        grant.origins.values_mut().for_each(|origin| origin.private |= grant_args.allow_private);
        Ok(grant)
    }
}
