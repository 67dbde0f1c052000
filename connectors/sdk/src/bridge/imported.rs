//! Gathers what an import finds, under the operator's filters.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::capability::{Capability, Class};
use super::options::{Options, matches, usable_name};
use crate::{Error, Result};

/// What an import gives.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Imported {
    /// What the upstream is, for the operator.
    pub summary: String,
    /// The upstream's own.
    pub version: String,
    /// The origin as a manifest has it, if it is not the one that the import itself used.
    pub origin: Option<Value>,
    /// Files that the document refers to and [`Options::files`] lacks, as URLs or as paths from the
    /// document's folder. If there are any, the rest is ignored, and the import runs again with them.
    pub needs: BTreeSet<String>,
    capabilities: Vec<Value>,
    skipped: Vec<Value>,
    /// The upstream's names of all that was offered, chosen or not, by their names here.
    names: BTreeMap<String, String>,
    tags: BTreeSet<String>,
}

impl Imported {
    /// Offers one of the upstream's tools or operations. If the filters choose it, `make` gets the
    /// name that it will have, and gives it or the reason why it cannot be supported.
    pub fn offer(
        &mut self,
        options: &Options,
        upstream_name: &str,
        tags: &[&str],
        make: impl FnOnce(&str) -> std::result::Result<Capability, String>,
    ) {
        // Two of the upstream's names may differ only in what a capability's name cannot have.
        let usable = usable_name(upstream_name);
        let numbered = (2_u32..).map(|number| format!("{usable}_{number}"));
        let mut candidates = std::iter::once(usable.clone()).chain(numbered);
        let is_free = |name: &String| self.names.get(name).is_none_or(|it| it == upstream_name);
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

    /// Tells the operator of something that is left out.
    pub fn skip(&mut self, name: &str, reason: &str) {
        self.skipped.push(json!({"name": name, "reason": reason}));
    }

    /// Adds what was found to the bridge's own `manifest`.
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
            origin["credential"] = json!(auth.credential);
        }
        (manifest["summary"], manifest["version"]) = (self.summary.into(), self.version.into());
        (manifest["capabilities"], manifest["skipped"]) =
            (self.capabilities.into(), self.skipped.into());
        Ok(manifest)
    }

    /// One that matches nothing is most likely misspelt.
    fn check_filters(&self, options: &Options) -> Result<()> {
        let none = |kind: &str, wanted: &String, known: &BTreeSet<String>| {
            let known = Vec::from_iter(known.iter().map(String::as_str)).join(", ");
            let known = if known.is_empty() { "none" } else { &known };
            Err(Error::invalid(format!("no {kind} matches {wanted:?}; there are {known:.1500}")))
        };
        let is_idle = |glob: &&String| !self.names.keys().any(|name| matches(glob, name));
        if let Some(glob) = options.read.iter().chain(&options.only).find(is_idle) {
            return none("name", glob, &self.names.keys().cloned().collect());
        }
        let stray = options.tags.iter().find(|tag| !self.tags.contains(&tag.to_ascii_lowercase()));
        stray.map_or(Ok(()), |tag| none("tag", tag, &self.tags))
    }
}
