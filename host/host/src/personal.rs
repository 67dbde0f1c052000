//! A personal home: a home (Purser's data directory) in which one person approves what their own agent asks.
//! It has one tenant and two users. The agent has every scope and no right, and the owner has every right.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use purser_core::token::{Audience, Secret, Token};
use purser_core::{ConnectorName, Digest, Principal, TenantId, UserId};
use purser_egress::Vault;
use purser_engine::Operator;
use purser_engine::tokens::{Issuer, NARROW_LIFETIME, Narrowing};
use purser_ports::{SystemClock, SystemRandom, clock};
use serde::{Deserialize, Serialize};

use crate::config::{Config, ConfigEdit};
use crate::error::{Refusal, Result, cannot, other, require};
use crate::home::Home;
use crate::host::Host;
use crate::open::URL_VARIABLE;
use crate::{disk, init};

const TENANT: &str = "personal";
/// Each of these names a user and that user's role.
const AGENT: &str = "agent";
const OWNER: &str = "owner";
/// The context under which the agent's token is encrypted.
const SAVED_TOKEN: &str = "the agent's token";

/// The `[personal]` table of purser.toml.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Personal {
    pub tenant: TenantId,
    agent: UserId,
    owner: UserId,
    /// The connectors that `purser setup` made. It changes and removes no others.
    #[serde(default)]
    pub(crate) servers: Records,
}

pub(crate) type Records = BTreeMap<ConnectorName, Record>;

/// Where a connector came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    pub(crate) from: Vec<Source>,
    /// A keyed digest of the server's command or URL, and of its secrets.
    pub(crate) fingerprint: Digest,
}

/// An entry in an MCP client's file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Source {
    /// Elsewhere in purser.toml, the key `file` names a secret's file, which local servers are kept from.
    #[serde(rename = "client_file")]
    pub(crate) file: PathBuf,
    /// The Claude Code project under which the file lists the entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) project: Option<String>,
    pub(crate) name: String,
    /// True if `purser setup --write` took the entry out of the file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) moved: bool,
}

impl Source {
    pub(crate) fn is_same_entry(&self, other: &Self) -> bool {
        self.file == other.file && self.project == other.project && self.name == other.name
    }
}

impl Personal {
    pub fn agent(&self) -> Principal {
        Principal { tenant: self.tenant.clone(), user: self.agent.clone() }
    }

    pub fn owner(&self) -> Principal {
        Principal { tenant: self.tenant.clone(), user: self.owner.clone() }
    }

    /// Returns the MCP clients' files from which the home's connectors came.
    pub(crate) fn client_files(&self) -> BTreeSet<PathBuf> {
        let sources = self.servers.values().flat_map(|record| &record.from);
        sources.map(|source| source.file.clone()).collect()
    }

    /// Returns a token for the agent: the first of `offered` that works, or else the one that was last
    /// issued here, or else a new one.
    pub async fn agent_token(&self, home: &Home, offered: Vec<Secret>) -> Result<Secret> {
        let store = home.open_store().await?;
        let vault = Vault::new(store.clone(), home.secrets_key());
        let file = home.data().join("agent.token");
        let saved = disk::read_text(&file).ok();
        let saved = saved.and_then(|encrypted| vault.decrypt(SAVED_TOKEN, &encrypted).ok());
        let works = |token: Token| {
            token.principal == self.agent()
                && token.audience == Audience::Mcp
                && token.revoked_at.is_none()
                && token.parent.is_none()
                && !token.is_replaced
                && !token.has_expired(clock::now())
        };
        for secret in offered.into_iter().chain(saved.as_deref().map(Secret::presented)) {
            if store.token_by_digest(secret.digest()).await?.is_some_and(works) {
                return Ok(secret);
            }
        }
        let directory = Config::read(home)?.directory();
        let issuer = Issuer { store: &*store, clock: &SystemClock, random: &SystemRandom };
        let (_, secret) =
            issuer.issue(&directory, self.agent(), Audience::Mcp, Narrowing::default()).await?;
        let encrypted = vault.encrypt(SAVED_TOKEN, secret.reveal()).map_err(other)?;
        purser_files::write_atomically(&file, encrypted.as_bytes())
            .map_err(cannot("write", &file))?;
        Ok(secret)
    }
}

/// Returns the home's configuration, or `None` if there is no home yet. Fails if the home is a team's.
pub(crate) fn read_unless_shared(home: &Home) -> Result<Option<Config>> {
    let has_database = std::env::var_os(URL_VARIABLE).is_some_and(|url| !url.is_empty());
    require!(!has_database, Refusal::PersonalOnPostgres);
    if !home.exists() {
        return Ok(None);
    }
    let config = Config::read(home)?;
    let is_unused = config.tenants.is_empty()
        && config.oidc.is_none()
        && !config.roles.contains_key(AGENT)
        && !config.roles.contains_key(OWNER)
        && home.database()?.is_none();
    require!(config.personal.is_some() || is_unused, Refusal::TeamHome(home.root().into()));
    Ok(Some(config))
}

/// Makes a personal home, unless `home` is one. A home that has no tenant yet becomes one.
pub async fn ensure(home: &Home) -> Result<Personal> {
    if read_unless_shared(home)?.is_none() {
        init::create(home).await?;
    }
    let (mut edit, config) = ConfigEdit::begin(home)?;
    if let Some(personal) = config.personal {
        return Ok(personal);
    }
    let personal = Personal {
        tenant: TENANT.parse().map_err(other)?,
        agent: AGENT.parse().map_err(other)?,
        owner: OWNER.parse().map_err(other)?,
        servers: Records::new(),
    };
    edit.set(&["roles", AGENT], "scopes", ["*"].as_slice())?;
    edit.set(&["roles", OWNER], "rights", ["approve", "settle", "audit", "operate"].as_slice())?;
    for (key, name) in [("tenant", TENANT), ("agent", AGENT), ("owner", OWNER)] {
        edit.set(&["personal"], key, name)?;
    }
    edit.set_user(&personal.agent(), &[AGENT])?;
    edit.set_user(&personal.owner(), &[OWNER])?;
    edit.commit()?;
    Ok(personal)
}

/// Changes `[personal.servers]` in purser.toml.
pub(crate) fn update_records(home: &Home, change: impl FnOnce(&mut Records)) -> Result<()> {
    const TABLE: [&str; 2] = ["personal", "servers"];
    let (mut edit, config) = ConfigEdit::begin(home)?;
    let old = config.personal.map(|personal| personal.servers).unwrap_or_default();
    let mut new = old.clone();
    change(&mut new);
    if new == old {
        return Ok(());
    }
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        edit.remove(&TABLE, name.as_str())?;
    }
    for (name, record) in &new {
        edit.set(&TABLE, name.as_str(), record)?;
    }
    edit.commit()
}

impl Host {
    /// Returns the handle with which the owner of a personal home approves and manages runs, or `None` for
    /// any other home. It takes no token, because whoever can open the home's files could issue one.
    pub async fn owner(&self) -> Result<Option<Operator>> {
        let Some(personal) = &self.config.personal else { return Ok(None) };
        let directory = &self.engine.rules().directory;
        let narrowing = Narrowing { lifetime: Some(NARROW_LIFETIME), ..Narrowing::default() };
        let issuer = self.engine.issuer();
        let (_, secret) =
            issuer.issue(directory, personal.owner(), Audience::Operator, narrowing).await?;
        self.operator(&secret).await.map(Some)
    }
}
