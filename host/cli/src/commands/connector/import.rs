//! Has a bridge import its capabilities, and carries over what the operator has said of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result, bail, ensure};
use clap::Args;
use purser_connectors::{AccessError, ConnectorHost, Description, Grant, Import, Pin};
use purser_core::manifest::{Credential, TOKEN_URL, TokenEndpoint};
use purser_core::{ConnectorName, TenantId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::changes;
use super::install::describe;
use super::source::{Source, is_url};
use super::terms::{GrantArgs, Proposal};
use crate::commands::Context;
use crate::config::Config;
use crate::plain_words;

#[derive(Args)]
#[command(next_help_heading = "Importing")]
pub(super) struct ImportFlags {
    /// Class the tools or operations whose names match as reads; repeatable
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    read: Vec<String>,
    /// Class each by what the upstream says of it
    #[arg(long)]
    trust_hints: bool,
    /// Import only the tools or operations whose names match, and those under --tag; repeatable
    #[arg(long, visible_alias = "tool", value_name = "GLOB", value_delimiter = ',')]
    operation: Vec<String>,
    /// Import only the operations with this tag, and those under --operation; repeatable
    #[arg(long)]
    tag: Vec<String>,
    /// Let the description refer to files anywhere below this folder [default: its own folder]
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
        let (detail, secret) = ((!detail.is_empty()).then(|| detail.to_owned()), "api_key".into());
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

/// How to import again. It is kept in the installed file, so it is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Recipe {
    /// Absent for a bridge that came as a file.
    bundled: Option<String>,
    options: Options,
    /// The folder below which the document may refer to files, if it is not the document's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ref_root: Option<PathBuf>,
    /// The capabilities whose lines the operator has removed, whether or not the upstream has them now.
    #[serde(default)]
    left_out: BTreeSet<String>,
}

/// What `import-manifest` is given.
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
        terms: &GrantArgs,
    ) -> Result<Self> {
        let ImportFlags { read, trust_hints, operation, tag, ref_root, mut auth, client_in_body } =
            flags;
        if let Some(Credential::OauthClientCredentials(it) | Credential::OauthRefresh(it)) =
            auth.as_mut().and_then(|auth| auth.credential.as_mut())
        {
            let given = terms.set.iter().rfind(|(key, _)| key == TOKEN_URL);
            let (_, url) = given.context("OAuth needs --set token_url=URL")?;
            (it.token_url, it.client_in_body) = (url.clone(), client_in_body);
        }
        let source = match document {
            Some(file) if !is_url(&file) => Some(std::path::absolute(file)?.display().to_string()),
            other => other,
        };
        // A name may be given as agents will see it.
        let prefix = format!("{name}.");
        let [read, only] = [read, operation].map(|globs| {
            globs.iter().map(|it| it.strip_prefix(&prefix).unwrap_or(it).to_owned()).collect()
        });
        Ok(Self {
            bundled,
            options: Options { source, read, trust_hints, only, tags: tag, auth },
            ref_root: ref_root.map(std::path::absolute).transpose()?,
            left_out: BTreeSet::new(),
        })
    }
}

/// One name in one tenant, about to be imported.
pub(super) struct Importing<'a> {
    config: &'a Config,
    sandbox: &'a ConnectorHost,
    tenant: &'a TenantId,
    name: &'a ConnectorName,
    grant: Grant,
    /// The file that is installed there, if it is an import.
    earlier: Option<(Vec<u8>, Arc<Description>)>,
}

impl<'a> Importing<'a> {
    pub(super) async fn begin(
        context: &Context,
        config: &'a Config,
        sandbox: &'a ConnectorHost,
        tenant: &'a TenantId,
        name: &'a ConnectorName,
    ) -> Result<Self> {
        let (grant, mut earlier) = (config.require_tenant(tenant)?.connectors.get(name), None);
        let file = context.home.folders().component_file(tenant, name);
        if let (Some(_), Ok(bytes)) = (grant, std::fs::read(&file)) {
            let installed = describe(sandbox, name, &bytes, &file).await.ok();
            earlier = installed.filter(|it| it.recipe.is_some()).map(|it| (bytes, it));
        }
        Ok(Self {
            config,
            sandbox,
            tenant,
            name,
            grant: grant.cloned().unwrap_or_default(),
            earlier,
        })
    }

    /// The recipe of the earlier import, and its bridge: this Purser's, if it is a bundled one.
    pub(super) fn as_before(&self) -> Result<(Recipe, Vec<u8>)> {
        let (name, tenant) = (self.name, self.tenant);
        let (bytes, description) = self.earlier.as_ref().with_context(|| {
            format!("{tenant} has no sound import named {name}; use `purser connector add`")
        })?;
        let recipe: Recipe = serde_json::from_value(json!(description.recipe))
            .context("its recipe cannot be read; use `purser connector add`")?;
        let bundled = recipe.bundled.as_deref().and_then(purser_bundle::connector);
        Ok((recipe, bundled.unwrap_or(bytes).to_vec()))
    }

    /// `component` is the bridge, and becomes the file to install.
    pub(super) async fn propose(
        &self,
        component: &mut Vec<u8>,
        mut recipe: Recipe,
        terms: &GrantArgs,
    ) -> Result<Proposal> {
        let Self { config, sandbox, tenant, name, .. } = *self;
        recipe.left_out = self.left_out();
        let failed = |why: &dyn Display| Error::msg(format!("{name} cannot be imported: {why}"));
        let bridge =
            sandbox.describe_bridge(name, component).await.map_err(|error| failed(&error))?;
        let source = Source {
            location: recipe.options.source.as_deref(),
            ref_root: recipe.ref_root.as_deref(),
        };
        let import = Import {
            tenant,
            name,
            bridge: component,
            grant: self.grant_meanwhile(&bridge, &recipe, terms).map_err(|error| failed(&error))?,
            document: source.document().await?,
            files: &source,
            options: json!(recipe.options),
            recipe: json!(recipe),
        };
        let imported = sandbox.import(import).await.map_err(|error| failed(&error))?;
        *component = imported.component;
        let description =
            sandbox.describe(name, component[..].into()).await.map_err(|error| failed(&error))?;
        ensure!(
            description.offer.capabilities().len() > 0,
            "{name} would have no capability. {}",
            plain_words::skipped(&imported.skipped).join("\n")
        );

        let wanted = description.declarations().filter(|it| !recipe.left_out.contains(&it.name));
        let classes =
            wanted.map(|it| (it.name.clone(), Pin::of(it))).chain(self.own_lines()).collect();
        let mut proposal = terms.propose(config, tenant.clone(), description)?;
        proposal.grant.capabilities = classes;
        proposal.skipped = imported.skipped;
        proposal.changes = self.earlier.as_ref().map(|(_, earlier)| {
            let now = proposal.grant.classify(&proposal.description);
            [changes::between(&self.grant.classify(earlier).offer, &now.offer), now.errors].concat()
        });
        Ok(proposal)
    }

    /// The lines that are not as they were imported. They stay, even if their tools go or no longer fit.
    fn own_lines(&self) -> BTreeMap<String, Pin> {
        let Some((_, earlier)) = &self.earlier else { return BTreeMap::new() };
        let mut lines = self.grant.capabilities.clone();
        lines.retain(|name, class| {
            earlier.offer.get(name).is_none_or(|it| Pin::of(&it.declared) != *class)
        });
        lines
    }

    fn left_out(&self) -> BTreeSet<String> {
        let before = self.as_before().map(|(recipe, _)| recipe.left_out).unwrap_or_default();
        let imported =
            self.earlier.iter().flat_map(|(_, it)| it.declarations()).map(|it| it.name.clone());
        imported.chain(before).filter(|name| !self.grant.capabilities.contains_key(name)).collect()
    }

    /// The operator has agreed to nothing yet, so the bridge reaches only a URL that they have set.
    fn grant_meanwhile(
        &self,
        bridge: &Description,
        recipe: &Recipe,
        terms: &GrantArgs,
    ) -> Result<Grant, AccessError> {
        let (mut bridge, mut grant) = (bridge.clone(), self.grant.clone());
        bridge.access.storage = false;
        bridge.access.origins.iter_mut().for_each(|origin| origin.url = None);
        let chosen = recipe.options.auth.as_ref().and_then(|auth| auth.credential.clone());
        for (place, origin) in bridge.access.origins.iter_mut().enumerate() {
            origin.credential = chosen.clone().filter(|_| place == 0);
        }
        grant.settings.extend(terms.set.iter().cloned());
        let mut grant = grant.fitted_to(&bridge)?;
        grant.origins.values_mut().for_each(|origin| origin.private |= terms.allow_private);
        Ok(grant)
    }
}
