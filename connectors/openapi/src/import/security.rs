//! Chooses, from the OpenAPI document's security schemes, the one credential that Purser will add
//! to requests. The choice goes in the manifest (the connector's declaration of what it needs).

use std::collections::BTreeMap;

use purser_sdk::bridge::Options;
use serde_json::{Value, json};

use super::document::{Document, entries, items};
use super::error::Unsupported;

pub(crate) enum Security {
    /// The operator chose with `--auth`, which overrides the document.
    FromOperator,
    /// The chosen scheme's name and its credential, or `None` if no scheme is usable.
    FromDocument(Option<(String, Value)>),
}

/// Returns an operation's security requirements. Each item is a set of schemes that together
/// authorise a request.
fn requirements<'a>(document: &'a Document, operation: &'a Value) -> &'a Value {
    operation.get("security").unwrap_or(&document.root["security"])
}

/// Returns the schemes that authorise a request on their own, with their scopes.
fn standalone_schemes(requirements: &Value) -> impl Iterator<Item = (&String, &Value)> {
    items(requirements).filter(|requirement| entries(requirement).count() == 1).flat_map(entries)
}

impl Security {
    /// Chooses the scheme that authorises the most of these operations.
    pub(crate) fn choose(document: &Document, options: &Options, operations: &[&Value]) -> Self {
        if options.auth.is_some() {
            return Self::FromOperator;
        }
        let mut uses = BTreeMap::<&String, (usize, Vec<&str>)>::new();
        for (name, scopes) in operations
            .iter()
            .flat_map(|operation| standalone_schemes(requirements(document, operation)))
        {
            let (count, all_scopes) = uses.entry(name).or_default();
            *count += 1;
            all_scopes.extend(items(scopes).filter_map(Value::as_str));
        }
        let usable = uses.into_iter().rev().filter_map(|(name, (count, mut scopes))| {
            scopes.sort_unstable();
            scopes.dedup();
            let components = document.dereference(&document.root["components"]).ok()?;
            let schemes = document.dereference(&components["securitySchemes"]).ok()?;
            let scheme = document.dereference(&schemes[name]).ok()?;
            Some((count, (name.clone(), credential(scheme, &scopes.join(" "))?)))
        });
        // In a tie, avoid an API key that is sent in the URL, since servers and proxies log URLs.
        let best =
            usable.max_by_key(|(count, (_, credential))| (*count, credential["kind"] != "query"));
        Self::FromDocument(best.map(|(_, chosen)| chosen))
    }

    pub(crate) fn credential<'a>(&'a self, options: &'a Options) -> Option<&'a Value> {
        match self {
            Self::FromOperator => options.auth.as_ref()?.credential.as_ref(),
            Self::FromDocument(chosen) => chosen.as_ref().map(|(_, credential)| credential),
        }
    }

    /// Fails if the operation needs a credential other than the chosen one.
    pub(crate) fn check_supported(
        &self,
        document: &Document,
        operation: &Value,
    ) -> Result<(), Unsupported> {
        let Self::FromDocument(chosen) = self else { return Ok(()) };
        let accepted = requirements(document, operation);
        let allows_anonymous = items(accepted).next().is_none()
            || items(accepted).any(|requirement| entries(requirement).count() == 0);
        if allows_anonymous
            || standalone_schemes(accepted)
                .any(|(name, _)| chosen.iter().any(|(scheme, _)| scheme == name))
        {
            return Ok(());
        }
        let sets = items(accepted).map(|requirement| {
            Vec::from_iter(entries(requirement).map(|(name, _)| &name[..])).join(" and ")
        });
        let has = chosen.as_ref().map_or("none", |(name, _)| name);
        let needs = Vec::from_iter(sets).join(", or ");
        Err(Unsupported::OtherCredential { needs, has: has.into() })
    }
}

/// Returns a security scheme in the manifest's format, or `None` if the scheme is unsupported. Each
/// `secret` is the name under which the operator stores the value, not the value itself.
fn credential(scheme: &Value, scopes: &str) -> Option<Value> {
    let lowercase = |key: &str| scheme[key].as_str().unwrap_or_default().to_ascii_lowercase();
    let token_url = scheme["flows"]["clientCredentials"]["tokenUrl"].as_str();
    Some(match (&lowercase("type")[..], &lowercase("scheme")[..], &lowercase("in")[..]) {
        ("oauth2", ..) if token_url.is_some() => {
            let scope = Some(scopes).filter(|scopes| !scopes.is_empty());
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
