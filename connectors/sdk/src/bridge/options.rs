//! What the operator asked of an import.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

/// What the operator said. [`Imported`](super::Imported) applies the filters and `--read`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Options {
    /// The document's URL or path.
    pub source: Option<String>,
    /// Capabilities may be classed by what the upstream says of them.
    pub trust_hints: bool,
    /// Absent if the credential is the bridge's to choose.
    pub auth: Option<Auth>,
    /// The other files that were asked for with [`Imported::needs`](super::Imported::needs), by name.
    pub files: BTreeMap<String, File>,
    pub(super) read: Vec<String>,
    pub(super) only: Vec<String>,
    pub(super) tags: Vec<String>,
}

/// A file that the document refers to.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum File {
    /// What it holds.
    Text(String),
    /// Why the host did not read it.
    Error(String),
}

/// The operator's choice of a credential.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Auth {
    /// As in a manifest, or absent for none.
    pub credential: Option<Value>,
}

impl Options {
    /// Whether the filters let in what has this name and these tags upstream.
    pub fn chooses(&self, name: &str, tags: &[&str]) -> bool {
        (self.only.is_empty() && self.tags.is_empty())
            || self.only.iter().any(|glob| matches(glob, &usable_name(name)))
            || self.tags.iter().any(|it| tags.iter().any(|tag| tag.eq_ignore_ascii_case(it)))
    }

    /// Whether `--read` names it.
    pub fn is_read(&self, name: &str) -> bool {
        self.read.iter().any(|glob| matches(glob, name))
    }
}

/// Letters of other scripts are spelt by number, so that names made of those stay apart.
pub(super) fn usable_name(upstream_name: &str) -> String {
    let spelt = upstream_name.chars().map(|c| match c {
        _ if c.is_ascii_alphanumeric() || "_-./".contains(c) => c.to_string(),
        _ if c.is_ascii() => "_".into(),
        _ => format!("u{:04x}", u32::from(c)),
    });
    spelt.collect()
}

/// In a glob, `*` stands for any text and `?` for one character.
pub fn matches(glob: &str, text: &str) -> bool {
    WildMatch::new(glob).matches(text)
}
