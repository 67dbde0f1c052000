//! One tenant's list of known destinations: those to which an agent may send without a person's approval,
//! even after it has read untrusted content. The list is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use wildmatch::WildMatch;

use super::UNKNOWN_AUDIENCE;
use super::canonical::{
    Destination, MAX_BYTES, address, host, is_internet_host, without_web_scheme,
};
use crate::run::Key;
use crate::{ApprovalId, Digest, TenantId, Timestamp, UserId};

/// The list is read for each write that has a destination, so its size is limited.
const MAX_ENTRIES: usize = 10_000;
/// How many of a write's new destinations are recorded and shown.
const MAX_NEW: usize = 200;

/// Each key is a destination in canonical form, or a glob.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KnownDestinations(pub BTreeMap<Destination, Listing>);

/// When and how an entry came to be on the list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub added_at: Timestamp,
    /// The approver who chose to remember it, and the request. Both are absent if an operator listed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approver: Option<UserId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<ApprovalId>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ListError {
    #[error("a destination cannot be blank")]
    Blank,
    #[error("a destination has at most {MAX_BYTES} bytes, and {0:.40}… has more")]
    TooLong(String),
    #[error(
        "{0:?} could match someone else's host; in a host name, * may stand only for the subdomains \
         of a domain, as in *.example.com or *@example.com"
    )]
    LooseGlob(String),
    #[error(
        "{0:?} has a glob in its path, but a URL is compared by its host alone; give only the host"
    )]
    GlobInPath(String),
    #[error("a tenant has at most {MAX_ENTRIES} known destinations; replace some with a glob")]
    Full,
    #[error("{0} is not on the list; `purser destination list` shows what is")]
    NotListed(Destination),
}

impl KnownDestinations {
    pub fn key(tenant: &TenantId) -> Key {
        Digest::of_json(json!(["destinations", tenant]))
    }

    /// Returns the entries that an operator's text stands for: destinations, or globs with `*`.
    pub fn parse_entries(text: &str) -> Result<Vec<Destination>, ListError> {
        let entries = Destination::parse_list(text);
        if entries.is_empty() {
            return Err(ListError::Blank);
        }
        let entries = entries.into_iter().map(|entry| match entry.0.contains('*') {
            true => glob(&entry.0).map(Destination),
            false => Ok(entry),
        });
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        let kept_stars: usize = entries.iter().map(|entry| entry.0.matches('*').count()).sum();
        let whole_paths = text.split_inclusive("/*").filter(|part| is_whole_site(part)).count();
        if kept_stars + whole_paths < text.matches('*').count() {
            return Err(ListError::GlobInPath(text.into()));
        }
        Ok(entries)
    }

    /// Lists an entry, unless it is listed already.
    pub fn add(&mut self, entry: Destination, listing: Listing) -> Result<(), ListError> {
        if entry.0.len() > MAX_BYTES {
            return Err(ListError::TooLong(entry.0));
        }
        if self.0.len() >= MAX_ENTRIES && !self.0.contains_key(&entry) {
            return Err(ListError::Full);
        }
        self.0.entry(entry).or_insert(listing);
        Ok(())
    }

    /// Returns those of `destinations` that no entry matches. If there are many, one item counts the rest.
    pub fn unknown_among(&self, mut destinations: BTreeSet<Destination>) -> BTreeSet<Destination> {
        destinations.retain(|destination| {
            !destination.can_be_remembered() || !self.0.contains_key(destination)
        });
        for glob in self.0.keys().map(Destination::as_str).filter(|entry| entry.contains('*')) {
            let pattern = WildMatch::new(glob);
            destinations.retain(|Destination(value)| {
                !(pattern.matches(value) && (glob == UNKNOWN_AUDIENCE || is_same_kind(glob, value)))
            });
        }
        if let Some(first_left_out) = destinations.iter().nth(MAX_NEW).cloned() {
            let count = destinations.split_off(&first_left_out).len();
            destinations.insert(Destination(format!("* ({count} more, which are not shown)")));
        }
        destinations
    }
}

/// Returns true if a URL ends in `/*` right after its host, which means the same as the host.
fn is_whole_site(url: &str) -> bool {
    let site = without_web_scheme(url).unwrap_or(url).strip_suffix("/*");
    site.is_some_and(|site| !site.contains('/'))
}

/// Checks a glob, and puts its host in canonical form.
fn glob(text: &str) -> Result<String, ListError> {
    let loose = || ListError::LooseGlob(text.into());
    let domain = |domain: &str| {
        let parent = domain.strip_prefix("*.");
        let name = host(parent.unwrap_or(domain)).ok_or_else(loose)?;
        Ok(if parent.is_some() { format!("*.{name}") } else { name })
    };
    let after_scheme = without_web_scheme(text);
    match text.split_once('@') {
        Some((local, name)) if !local.is_empty() => Ok(format!("{local}@{}", domain(name)?)),
        _ if after_scheme.is_some()
            || text.split('/').next().is_some_and(|start| start.contains('.')) =>
        {
            domain(after_scheme.unwrap_or(text).trim_end_matches("/*").trim_end_matches('/'))
        }
        _ => Ok(text.into()),
    }
}

/// A glob for addresses matches only a plain address, one for hosts only a host, and any other only a
/// single id. So `*` cannot hide a second destination.
fn is_same_kind(glob: &str, value: &str) -> bool {
    let is_host = host(value).is_some_and(|name| name == value);
    if glob.split_once('@').is_some_and(|(local, _)| !local.is_empty()) {
        address(value).is_some()
    } else if glob.starts_with("*.") {
        is_host
    } else {
        let id = value.strip_prefix('@').unwrap_or(value);
        let is_single = id.chars().all(|c| c.is_alphanumeric() || "#+-_./:".contains(c));
        let leads_elsewhere = id.contains("..") || id.contains("//");
        let is_url = is_host && is_internet_host(value);
        is_single && !leads_elsewhere && !is_url
    }
}
