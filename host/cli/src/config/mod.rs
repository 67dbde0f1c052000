//! A home's configuration and policies, read and checked as one.

pub(crate) mod edit;
mod file;
pub(crate) mod grants;
pub(crate) mod policies;
mod rules;

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use purser_connectors::{Concurrency, Limits, Setup};
use purser_core::text::fault_at;
use purser_core::{Digest, Principal, RoleName, TenantId, closest};
use serde::Deserialize;
use serde_json::{Map, Value};
use toml_edit::{Document, Item};

pub(crate) use self::file::{Config, parse_retention};
use crate::home::Home;

/// Reads a file as people save it: with or without a byte-order mark, with either line ending.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The text of purser.toml.
pub(crate) fn read_config_text(home: &Home) -> Result<String> {
    if let Some(in_force) = &home.in_force {
        return Ok(in_force.config_text.clone());
    }
    home.require()?;
    read_text(&home.config_file())
}

/// An error starts with the file and line.
pub(crate) fn parse(path: &Path, text: &str) -> Result<Config> {
    let fault = |span: Option<std::ops::Range<usize>>, message: &str| {
        let (line, message) = fault_at(text, span.map_or(0, |it| it.start), message);
        anyhow!("{}:{line}: {message}", path.display())
    };
    let document =
        Document::parse(text.to_owned()).map_err(|error| fault(error.span(), error.message()))?;
    let mut config: Config = toml_edit::de::from_document(document.clone())
        .map_err(|error| fault(error.span(), error.message()))?;
    if let Some(host) = config.server.allowed_hosts.iter().find(|it| it.contains('/')) {
        let message = format!("{host:?} is no host; write its name alone, as purser.example");
        return Err(fault(document["server"]["allowed_hosts"].span(), &message));
    }

    let require_roles = |holder: String, roles: &[RoleName], item: Option<&Item>| {
        let Some(role) = roles.iter().find(|role| !config.roles.contains_key(*role)) else {
            return Ok(());
        };
        let remedy = match closest(role.as_str(), config.roles.keys().map(|role| role.as_str())) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("define it with `purser role set {role} --scopes ...`"),
        };
        Err(fault(
            item.and_then(Item::span),
            &format!("{holder} has the role {role}, which does not exist; {remedy}"),
        ))
    };
    for (principal, roles) in config.users() {
        let user =
            &document["tenants"][principal.tenant.as_str()]["users"][principal.user.as_str()];
        require_roles(principal.to_string(), roles, user.get("roles"))?;
    }
    if let Some(oidc) = config.oidc.as_ref().map(|oidc| &oidc.settings) {
        for (group, roles) in &oidc.roles {
            require_roles(
                format!("the group {group:?}"),
                roles,
                document["oidc"]["roles"].get(group),
            )?;
        }
        let mut tenants = oidc.tenant.iter().chain(oidc.tenants.values());
        if let Some(tenant) = tenants.find(|it| !config.tenants.contains_key(*it)) {
            return Err(fault(
                document["oidc"].span(),
                &format!("[oidc] names the tenant {tenant}, which does not exist"),
            ));
        }
    }
    config.digest = shared_digest(document);
    Ok(config)
}

fn shared_digest(document: Document<String>) -> Option<Digest> {
    let mut shared: Map<String, Value> = toml_edit::de::from_document(document).ok()?;
    shared.remove("database");
    shared.entry("server").or_insert(Map::new().into()).as_object_mut()?.remove("listen");
    Some(Digest::of_json(shared.into()))
}

/// What a file that does not parse says of the database.
fn database_lines(text: &str) -> String {
    let mut table = None;
    let is_wanted = |line: &&str| {
        let bare = line.replace([' ', '\t', '"', '\''], "");
        if let Some(header) = bare.strip_prefix('[') {
            table = Some(header.starts_with("database]"));
        }
        table.unwrap_or_else(|| bare.starts_with("database.") || bare.starts_with("database="))
    };
    Vec::from_iter(text.lines().filter(is_wanted)).join("\n")
}

/// `[database]` alone, so that a fault elsewhere in the file keeps nobody from the kill switch.
pub(crate) fn read_database(home: &Home) -> Result<file::Database> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Part {
        database: file::Database,
    }
    home.require()?;
    let text = read_text(&home.config_file()).unwrap_or_default();
    let document =
        Document::parse(text.clone()).or_else(|_| Document::parse(database_lines(&text)));
    let document = document.or_else(|error| {
        parse(&home.config_file(), &text).and(Err(anyhow!("{}", error.message())))
    })?;
    match toml_edit::de::from_document::<Part>(document) {
        Ok(part) => Ok(part.database),
        // The whole file's error has the line.
        Err(error) => parse(&home.config_file(), &text).and(Err(anyhow!("{}", error.message()))),
    }
}

impl Config {
    pub(crate) fn read(home: &Home) -> Result<Self> {
        parse(&home.config_file(), &read_config_text(home)?)
    }

    pub(crate) fn require_tenant(&self, tenant: &TenantId) -> Result<&file::Tenant> {
        self.tenants.get(tenant).with_context(|| {
            format!("there is no tenant {tenant}; `purser tenant list` shows them, and `purser tenant add` makes one")
        })
    }

    pub(crate) fn retention(&self) -> Option<Duration> {
        self.journal.retention.map(|period| period.0)
    }

    pub(crate) fn users(&self) -> impl Iterator<Item = (Principal, &[RoleName])> {
        self.tenants.iter().flat_map(|(tenant, section)| {
            section.users.iter().map(|(user, entry)| {
                (Principal { tenant: tenant.clone(), user: user.clone() }, entry.roles.as_slice())
            })
        })
    }

    pub(crate) fn setup(&self) -> Setup {
        let grants = self
            .tenants
            .iter()
            .map(|(tenant, section)| (tenant.clone(), section.connectors.clone()));
        let limits = Limits {
            time: self.limits.call_time.0,
            memory_bytes: usize::from(self.limits.memory_mib.get()) << 20,
            result_bytes: usize::from(self.limits.result_kib.get()) << 10,
        };
        let concurrency = Concurrency {
            per_tenant_connector: self.limits.concurrent_calls.get().into(),
            per_tenant: self.limits.concurrent_calls_per_tenant.get().into(),
            per_connector: self.limits.concurrent_calls_per_connector.get().into(),
        };
        Setup { grants: grants.collect(), limits, concurrency }
    }
}
