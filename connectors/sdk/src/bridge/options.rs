//! The options of `purser connector add`, for a connector that imports an upstream's operations.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

/// The operator's options for an import. [`Imported`](super::Imported) applies the filters and
/// `--read`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Options {
    /// The document's URL or path.
    pub source: Option<String>,
    /// True if capabilities may take their risk class from the upstream's own hints.
    pub trust_hints: bool,
    /// The operator's choice of credential. If it is absent, the bridge chooses.
    pub auth: Option<Auth>,
    /// The names of the fixed headers, which Purser adds to every request.
    pub headers: Vec<String>,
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
    /// The file's contents.
    Text(String),
    /// Why Purser did not read it.
    Error(String),
}

/// The operator's choice of a credential.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Auth {
    /// The credential in the manifest's format, or `None` to send no credential.
    pub credential: Option<Value>,
    /// The credentials to send as well as `credential`.
    #[serde(default)]
    pub extra_credentials: Vec<Value>,
}

impl Options {
    /// Returns true if the filters select the operation that has this upstream name and these tags.
    pub fn chooses(&self, name: &str, tags: &[&str]) -> bool {
        (self.only.is_empty() && self.tags.is_empty())
            || self.only.iter().any(|glob| matches(glob, &sanitise_name(name)))
            || self
                .tags
                .iter()
                .any(|wanted| tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted)))
    }

    /// Returns true if Purser sets this header, so that an agent need not supply it.
    pub fn fixes_header(&self, name: &str) -> bool {
        self.headers.iter().any(|fixed| fixed.eq_ignore_ascii_case(name))
    }

    /// Returns true if `--read` marks this capability as a read.
    pub fn is_read(&self, name: &str) -> bool {
        self.read.iter().any(|glob| matches(glob, name))
    }
}

/// Makes an upstream name valid as a capability's name. A non-ASCII character becomes its code
/// point, so that names in other scripts stay distinct.
pub(super) fn sanitise_name(upstream_name: &str) -> String {
    let escaped = upstream_name.chars().map(|c| match c {
        _ if c.is_ascii_alphanumeric() || "_-./".contains(c) => c.to_string(),
        _ if c.is_ascii() => "_".into(),
        _ => format!("u{:04x}", u32::from(c)),
    });
    escaped.collect()
}

/// Returns true if `text` matches `glob`, in which `*` is any text and `?` is one character.
pub fn matches(glob: &str, text: &str) -> bool {
    WildMatch::new(glob).matches(text)
}
