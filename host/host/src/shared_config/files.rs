//! Converts the settings that replicas share between JSON and the files in a home (one replica's data directory).
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::ops::{Index, IndexMut};

use purser_core::Digest;
use purser_files::parse_toml;
use purser_policy::PolicyFile;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::config::{self, policies};
use crate::disk;
use crate::error::{ConfigError, Result, other};
use crate::home::Home;

/// The tables of purser.toml that say who may do what. The others are each replica's own.
const SHARED_TABLES: [&str; 7] =
    ["approvals", "budgets", "oauth", "oidc", "policy", "roles", "tenants"];

/// The two parts of the settings. Each is published separately, so that an invalid policy file cannot
/// block the removal of a role.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Config,
    Policies,
}

/// The settings that replicas share. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Settings {
    /// The shared tables of purser.toml.
    config: Value,
    /// The text of each policy file, by its name.
    policies: Value,
}

impl Index<Part> for Settings {
    type Output = Value;

    fn index(&self, part: Part) -> &Value {
        match part {
            Part::Config => &self.config,
            Part::Policies => &self.policies,
        }
    }
}

impl IndexMut<Part> for Settings {
    fn index_mut(&mut self, part: Part) -> &mut Value {
        match part {
            Part::Config => &mut self.config,
            Part::Policies => &mut self.policies,
        }
    }
}

impl Settings {
    /// Reads the settings from a home's files. Policies that cannot be read count as none, which permits nothing.
    pub(super) fn read(home: &Home) -> Result<Self> {
        let policies = Part::Policies.load(home).unwrap_or_else(|_| json!({}));
        Ok(Self { config: Part::Config.load(home)?, policies })
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of_json(json!(self))
    }
}

impl Part {
    pub(super) const ALL: [Self; 2] = [Self::Config, Self::Policies];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Config => "purser.toml",
            Self::Policies => "policies",
        }
    }

    /// Reads this part's files, without parsing them.
    pub(super) fn read(self, home: &Home) -> Result<Vec<PolicyFile>> {
        match self {
            Self::Config => {
                let text = config::read_text(home)?;
                Ok(vec![PolicyFile { name: self.name().into(), tenant: None, text }])
            }
            Self::Policies => policies::read(home),
        }
    }

    /// Converts what [`Self::read`] returned to JSON.
    pub(super) fn parse(self, home: &Home, files: &[PolicyFile]) -> Result<Value> {
        let mut value = Map::new();
        for PolicyFile { name, text, .. } in files {
            if self == Self::Config {
                config::parse(home, text)?;
                return Ok(shared_tables(text)?.0);
            }
            value.insert(name.clone(), text.as_str().into());
        }
        Ok(value.into())
    }

    pub(super) fn load(self, home: &Home) -> Result<Value> {
        self.parse(home, &self.read(home)?)
    }

    /// Makes the files hold `wanted`, changing only what differs.
    pub(super) fn write(self, home: &Home, target: &Value) -> Result<()> {
        if self == Self::Config {
            let text = config_text(&config::read_text(home)?, target)?;
            return disk::write_through_links(&home.config_file(), &text);
        }
        let old = policies::read(home)?;
        let new = policy_files(target)?;
        for source in new.iter().filter(|source| !old.contains(source)) {
            disk::write_through_links(&home.root().join(&source.name), &source.text)?;
        }
        for source in old.iter().filter(|source| target.get(source.name.as_str()).is_none()) {
            disk::remove_file(&home.root().join(&source.name))?;
        }
        Ok(())
    }
}

/// Returns the shared tables of a purser.toml that is known to parse, and its whole document.
fn shared_tables(text: &str) -> Result<(Value, DocumentMut)> {
    let (mut tables, document) = parse_toml::<Map<String, Value>>(text).map_err(other)?;
    tables.retain(|name, _| SHARED_TABLES.contains(&name.as_str()));
    Ok((tables.into(), document.into_mut()))
}

pub(super) fn policy_files(policies: &Value) -> Result<Vec<PolicyFile>> {
    let mut sources = Vec::new();
    for (name, text) in policies.as_object().into_iter().flatten() {
        let folder = name.strip_prefix("policies/").and_then(|rest| rest.split_once('/'));
        sources.push(PolicyFile {
            name: name.clone(),
            tenant: folder.map(|(tenant, _)| tenant.parse()).transpose().map_err(other)?,
            text: String::deserialize(text).map_err(other)?,
        });
    }
    sources.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(sources)
}

/// Returns the text of a purser.toml, with `wanted` as its shared tables. Comments stay where they can.
pub(super) fn config_text(own: &str, target: &Value) -> Result<String> {
    let (old, mut document) = shared_tables(own)?;
    if old == *target {
        return Ok(own.to_owned());
    }
    patch(document.as_table_mut(), &old, target, 0)?;
    Ok(document.to_string())
}

/// Changes a table that holds `old` so that it holds `new`.
fn patch(table: &mut dyn TableLike, old: &Value, new: &Value, depth: usize) -> Result<()> {
    for (key, _) in old.as_object().into_iter().flatten() {
        if new.get(key.as_str()).is_none() {
            table.remove(key);
        }
    }
    for (key, value) in new.as_object().into_iter().flatten() {
        let before = &old[key.as_str()];
        if before == value {
            continue;
        }
        // A user, an origin and a capability each take one line.
        let is_table = value.as_object().is_some_and(|entries| {
            before.is_object() || depth < 3 || entries.values().any(Value::is_object)
        });
        if !is_table {
            config::set(table, key, value)?;
            continue;
        }
        if !before.is_object() {
            let mut added = Table::new();
            added.set_implicit(true);
            table.insert(key, Item::Table(added));
        }
        let item = table.get_mut(key).ok_or(ConfigError::NotATable)?;
        let inner = item.as_table_like_mut().ok_or(ConfigError::NotATable)?;
        patch(inner, before, value, depth + 1)?;
        // An empty table is written only if it has a header of its own.
        if inner.is_empty() {
            inner.set_dotted(false);
            item.as_table_mut().into_iter().for_each(|empty| empty.set_implicit(false));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patched_file_has_the_shared_tables_and_keeps_the_rest() {
        let own = "# Ours.\n[limits]\nmemory_mib = 9\n\n[tenants.a.users]\nu = { roles = [\"r\"] }\n\n\
                   [tenants.b.connectors.c]\nstorage = true\n";
        let grant = json!({"storage": true, "capabilities": {"x.y": {"risk": "read"}}});
        let target = json!({
            "roles": {"r": {}},
            "tenants": {
                "a": {"users": {"u": {"roles": []}, "o'b#c": {"roles": ["r"]}}, "connectors": {"c": grant}},
                "b": {},
            },
        });
        let text = config_text(own, &target).unwrap();
        assert_eq!(shared_tables(&text).unwrap().0, target, "{text}");
        assert!(text.contains("# Ours.\n[limits]\nmemory_mib = 9\n"), "{text}");
    }
}
