//! A home's configuration and policies, read and checked as one.

pub(crate) mod edit;
mod file;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use purser_core::authority::Directory;
use purser_core::{Principal, closest};
use purser_engine::Rules;
use purser_policy::{Policies, Source};
use purser_sandbox::{Limits, Setup};
use toml_edit::Document;

pub(crate) use self::file::{Config, parse_duration};
use crate::home::Home;

/// Reads a file as people save it: with or without a byte-order mark, with either line ending.
fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The text of purser.toml.
pub(crate) fn read_config_text(home: &Home) -> Result<String> {
    home.require()?;
    read_text(&home.config_file())
}

/// The policy files, in the order of their names.
pub(crate) fn read_policies(home: &Home) -> Result<Vec<Source>> {
    let (folder, mut sources) = (home.policies(), Vec::new());
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(sources),
        listed => listed.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    for entry in entries {
        let path = entry?.path();
        let name = format!("policies/{}", path.file_name().unwrap_or_default().display());
        let lower = name.to_lowercase();
        if name.starts_with("policies/.") {
            continue;
        }
        // Rules that were meant to apply must never be passed over in silence.
        if path.is_dir() || lower.ends_with(".cedar.txt") {
            bail!("{name} would not be read; rules belong in policies/NAME.cedar");
        }
        if lower.ends_with(".cedar") {
            sources.push(Source { name, text: read_text(&path)? });
        }
    }
    sources.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sources)
}

/// An error starts with the file and line.
pub(crate) fn parse(path: &Path, text: &str) -> Result<Config> {
    let at = |span: Option<std::ops::Range<usize>>| {
        let line = span
            .and_then(|span| text.get(..span.start))
            .map(|before| before.matches('\n').count() + 1);
        format!("{}:{}", path.display(), line.unwrap_or(1))
    };
    let document = Document::parse(text.to_owned())
        .map_err(|error| anyhow!("{}: {}", at(error.span()), error.message()))?;
    let config: Config = toml_edit::de::from_document(document.clone())
        .map_err(|error| anyhow!("{}: {}", at(error.span()), error.message()))?;

    for (principal, roles) in config.users() {
        if let Some(role) = roles.iter().find(|role| !config.roles.contains_key(*role)) {
            let user =
                &document["tenants"][principal.tenant.as_str()]["users"][principal.user.as_str()];
            let remedy = match closest(role.as_str(), config.roles.keys().map(|role| role.as_str()))
            {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("define it with `purser role set {role} --scopes ...`"),
            };
            let place = at(user.get("roles").and_then(toml_edit::Item::span));
            bail!("{place}: {principal} has the role {role}, which does not exist; {remedy}");
        }
    }
    Ok(config)
}

impl Config {
    pub(crate) fn read(home: &Home) -> Result<Self> {
        parse(&home.config_file(), &read_config_text(home)?)
    }

    pub(crate) fn rules(&self, policies: &[Source]) -> Result<Rules> {
        let policies =
            Policies::load(policies, self.roles.keys().cloned().collect()).map_err(|faults| {
                anyhow!(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
            })?;
        Ok(Rules {
            directory: self.directory(),
            policies,
            approval_lifetime: self.approvals.lifetime.0,
            retention: self.retention(),
        })
    }

    pub(crate) fn retention(&self) -> Option<Duration> {
        self.journal.retention.map(|period| period.0)
    }

    pub(crate) fn users(&self) -> impl Iterator<Item = (Principal, &[purser_core::RoleName])> {
        self.tenants.iter().flat_map(|(tenant, section)| {
            section.users.iter().map(|(user, entry)| {
                (Principal { tenant: tenant.clone(), user: user.clone() }, entry.roles.as_slice())
            })
        })
    }

    pub(crate) fn directory(&self) -> Directory {
        let mut directory = Directory::default();
        for (principal, roles) in self.users() {
            directory
                .add(principal, roles.iter().filter_map(|role| self.roles.get_key_value(role)));
        }
        directory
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
        Setup { grants: grants.collect(), limits }
    }
}
