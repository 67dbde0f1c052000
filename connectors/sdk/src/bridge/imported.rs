//! Collects the operations found in an OpenAPI document or an MCP server, and applies the
//! operator's filters. They become capabilities in the manifest (the connector's declaration).
//!
//! A bridge is a connector that imports its operations, as from an OpenAPI document.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::capability::{Capability, Class};
use super::options::{Options, matches, sanitise_name};
use crate::{Error, Result};

/// The result of a bridge's import.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Imported {
    /// A description of the upstream, for the operator.
    pub summary: String,
    /// The version that the upstream reports.
    pub version: String,
    /// The origin to call, in the manifest's format, if it differs from the one that the import
    /// used.
    pub origin: Option<Value>,
    /// Files that the document refers to and [`Options::files`] lacks, as URLs or as paths from the
    /// document's folder. If there are any, the rest is ignored, and the import runs again with them.
    pub needs: BTreeSet<String>,
    capabilities: Vec<Value>,
    skipped: Vec<Value>,
    /// Maps each capability name to its upstream name, including those that the filters exclude.
    names: BTreeMap<String, String>,
    /// Every upstream tag that was seen, in lower case.
    tags: BTreeSet<String>,
}

impl Imported {
    /// Adds one of the upstream's tools or operations, if the operator's filters select it. `make`
    /// receives the capability's name, and returns the capability or the reason why it is
    /// unsupported.
    pub fn offer(
        &mut self,
        options: &Options,
        upstream_name: &str,
        tags: &[&str],
        make: impl FnOnce(&str) -> std::result::Result<Capability, String>,
    ) {
        // Two upstream names can sanitise to the same name, so later ones get a number.
        let sanitised = sanitise_name(upstream_name);
        let numbered = (2_u32..).map(|number| format!("{sanitised}_{number}"));
        let mut candidates = std::iter::once(sanitised.clone()).chain(numbered);
        let is_free =
            |name: &String| self.names.get(name).is_none_or(|taken_by| taken_by == upstream_name);
        let name = candidates.find(is_free).unwrap_or_default();
        match options.chooses(upstream_name, tags).then(|| make(&name)) {
            Some(Ok(mut capability)) => {
                if options.is_read(&name) {
                    capability.class = Class::Read;
                }
                self.capabilities.push(capability.declare(&name));
            }
            Some(Err(reason)) => self.skip(upstream_name, &reason),
            None => {}
        }
        self.names.insert(name, upstream_name.to_owned());
        self.tags.extend(tags.iter().map(|tag| tag.to_ascii_lowercase()));
    }

    /// Records that something is left out of the import, with a reason for the operator.
    pub fn skip(&mut self, name: &str, reason: &str) {
        self.skipped.push(json!({"name": name, "reason": reason}));
    }

    /// Merges the import into the bridge's own `manifest`.
    pub(crate) fn into_manifest(self, mut manifest: Value, options: &Options) -> Result<Value> {
        if !self.needs.is_empty() {
            return Ok(json!({"needs": self.needs}));
        }
        self.check_filters(options)?;

        if let Some(origin) = self.origin {
            manifest["access"]["origins"] = json!([origin]);
        }
        if let (Some(auth), Some(origin)) =
            (&options.auth, manifest["access"]["origins"].get_mut(0))
        {
            let chosen = json!(auth.credential);
            // For a sign-in, the bridge may have completed the operator's choice with the upstream's URLs.
            if chosen["kind"] != "oauth_code" || origin["credential"]["kind"] != "oauth_code" {
                origin["credential"] = chosen;
            }
            if !auth.extra_credentials.is_empty() {
                origin["extra_credentials"] = json!(auth.extra_credentials);
            }
        }
        manifest["summary"] = self.summary.into();
        manifest["version"] = self.version.into();
        manifest["capabilities"] = self.capabilities.into();
        manifest["skipped"] = self.skipped.into();
        Ok(manifest)
    }

    /// Fails if a filter matches nothing, because it is probably misspelt.
    fn check_filters(&self, options: &Options) -> Result<()> {
        let no_match = |kind: &str, wanted: &String, known: &BTreeSet<String>| {
            let known = Vec::from_iter(known.iter().map(String::as_str)).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            Err(Error::invalid(format!("no {kind} matches {wanted:?}; there are {known:.1500}")))
        };
        let is_unmatched = |glob: &&String| !self.names.keys().any(|name| matches(glob, name));
        if let Some(glob) = options.read.iter().chain(&options.only).find(is_unmatched) {
            return no_match("name", glob, &self.names.keys().cloned().collect());
        }
        let unknown_tag =
            options.tags.iter().find(|tag| !self.tags.contains(&tag.to_ascii_lowercase()));
        unknown_tag.map_or(Ok(()), |tag| no_match("tag", tag, &self.tags))
    }
}
