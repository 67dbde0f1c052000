//! Chooses the one credential that the host will send.

use std::collections::BTreeMap;

use purser_sdk::bridge::Options;
use serde_json::{Value, json};

use super::document::{Document, entries, items};
use super::error::Unsupported;

pub(crate) enum Security {
    /// The operator has chosen, and knows better than the description.
    Given,
    /// The scheme's name, and its credential.
    Chosen(Option<(String, Value)>),
}

/// Each item is a set of schemes that together let a request in.
fn requirements<'a>(document: &'a Document, operation: &'a Value) -> &'a Value {
    operation.get("security").unwrap_or(&document.root["security"])
}

/// The schemes that each suffice alone.
fn sufficient(requirements: &Value) -> impl Iterator<Item = (&String, &Value)> {
    items(requirements).filter(|it| entries(it).count() == 1).flat_map(entries)
}

impl Security {
    /// The scheme that lets in the most of these operations.
    pub(crate) fn of(document: &Document, options: &Options, operations: &[&Value]) -> Self {
        if options.auth.is_some() {
            return Self::Given;
        }
        let mut uses = BTreeMap::<&String, (usize, Vec<&str>)>::new();
        for (name, scopes) in
            operations.iter().flat_map(|it| sufficient(requirements(document, it)))
        {
            let (count, all_scopes) = uses.entry(name).or_default();
            *count += 1;
            all_scopes.extend(items(scopes).filter_map(Value::as_str));
        }
        let usable = uses.into_iter().rev().filter_map(|(name, (count, mut scopes))| {
            scopes.sort_unstable();
            scopes.dedup();
            let components = document.follow(&document.root["components"]).ok()?;
            let schemes = document.follow(&components["securitySchemes"]).ok()?;
            let scheme = document.follow(&schemes[name]).ok()?;
            Some((count, (name.clone(), credential(scheme, &scopes.join(" "))?)))
        });
        // A query is the last choice among equals, because servers and proxies log it.
        let best =
            usable.max_by_key(|(count, (_, credential))| (*count, credential["kind"] != "query"));
        Self::Chosen(best.map(|(_, chosen)| chosen))
    }

    pub(crate) fn credential<'a>(&'a self, options: &'a Options) -> Option<&'a Value> {
        match self {
            Self::Given => options.auth.as_ref()?.credential.as_ref(),
            Self::Chosen(chosen) => chosen.as_ref().map(|(_, credential)| credential),
        }
    }

    pub(crate) fn admit(&self, document: &Document, operation: &Value) -> Result<(), Unsupported> {
        let (Self::Chosen(chosen), wanted) = (self, requirements(document, operation)) else {
            return Ok(());
        };
        let is_open =
            items(wanted).next().is_none() || items(wanted).any(|it| entries(it).count() == 0);
        if is_open || sufficient(wanted).any(|(name, _)| chosen.iter().any(|(it, _)| it == name)) {
            return Ok(());
        }
        let sets = items(wanted)
            .map(|it| Vec::from_iter(entries(it).map(|(name, _)| &name[..])).join(" and "));
        let has = chosen.as_ref().map_or("none", |(name, _)| name);
        let needs = Vec::from_iter(sets).join(", or ");
        Err(Unsupported::OtherCredential { needs, has: has.into() })
    }
}

fn credential(scheme: &Value, scopes: &str) -> Option<Value> {
    let word = |key: &str| scheme[key].as_str().unwrap_or_default().to_ascii_lowercase();
    let token_url = scheme["flows"]["clientCredentials"]["tokenUrl"].as_str();
    Some(match (&word("type")[..], &word("scheme")[..], &word("in")[..]) {
        ("oauth2", ..) if token_url.is_some() => {
            let scope = Some(scopes).filter(|it| !it.is_empty());
            json!({"kind": "oauth_client_credentials", "token_url": token_url, "scope": scope})
        }
        ("http", "bearer", _) | ("oauth2" | "openidconnect", ..) => {
            json!({"kind": "bearer", "secret": "token"})
        }
        ("http", "basic", _) => json!({"kind": "basic", "secret": "login"}),
        ("apikey", _, "header") => {
            json!({"kind": "header", "header": scheme["name"].as_str()?, "secret": "api_key"})
        }
        ("apikey", _, "query") => {
            json!({"kind": "query", "parameter": scheme["name"].as_str()?, "secret": "api_key"})
        }
        ("apikey", _, "cookie") => {
            json!({"kind": "cookie", "cookie": scheme["name"].as_str()?, "secret": "cookie"})
        }
        _ => return None,
    })
}
