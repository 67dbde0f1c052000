//! Chooses, from the OpenAPI document's security schemes, the credentials that Purser will add
//! to requests. The choice goes in the manifest (the connector's declaration of what it needs).

use std::collections::{BTreeMap, BTreeSet};

use purser_sdk::bridge::Options;
use serde_json::{Value, json};

use super::document::{Document, entries, items};
use super::error::Unsupported;

pub(crate) struct Security {
    credentials: Vec<Value>,
    /// The names of the schemes that each request satisfies. It is `None` if the operator chose with
    /// `--auth`, which overrides the document.
    satisfied: Option<BTreeSet<String>>,
}

/// Returns an operation's security requirements. Each item is a set of schemes that together
/// authorise a request.
fn requirements<'a>(document: &'a Document, operation: &'a Value) -> &'a Value {
    operation.get("security").unwrap_or(&document.root["security"])
}

/// Returns the document's security schemes, by name.
fn schemes(document: &Document) -> BTreeMap<&String, &Value> {
    let components = document.dereference(&document.root["components"]).ok();
    let declared =
        components.and_then(|components| document.dereference(&components["securitySchemes"]).ok());
    let declared = declared.into_iter().flat_map(entries);
    declared.filter_map(|(name, scheme)| Some((name, document.dereference(scheme).ok()?))).collect()
}

/// Returns the header that a scheme's credential is sent in, if it is sent in one.
fn header_of(scheme: &Value) -> Option<&str> {
    let has = |key: &str, value: &str| {
        scheme[key].as_str().is_some_and(|text| text.eq_ignore_ascii_case(value))
    };
    if has("type", "apiKey") {
        return scheme["name"].as_str().filter(|_| has("in", "header"));
    }
    (!has("type", "mutualTLS")).then_some("authorization")
}

impl Security {
    /// Chooses the set of schemes that the most of these operations ask for. A scheme that a fixed header
    /// supplies needs no credential.
    pub(crate) fn choose(document: &Document, options: &Options, operations: &[&Value]) -> Self {
        if let Some(auth) = &options.auth {
            let credentials = auth.credential.iter().chain(&auth.extra_credentials);
            let credentials = credentials.map(|chosen| completed(chosen, document, operations));
            return Self { credentials: credentials.collect(), satisfied: None };
        }
        let schemes = schemes(document);
        let supplied = schemes
            .iter()
            .filter(|(_, scheme)| header_of(scheme).is_some_and(|name| options.fixes_header(name)));
        let mut satisfied = BTreeSet::from_iter(supplied.map(|(name, _)| name.to_string()));

        let mut uses = BTreeMap::<BTreeSet<&String>, (usize, BTreeSet<&str>)>::new();
        for operation in operations {
            let accepted = items(requirements(document, operation));
            let unmet = accepted.filter(|requirement| entries(requirement).count() > 0).map(
                |requirement| {
                    Vec::from_iter(
                        entries(requirement).filter(|(name, _)| !satisfied.contains(*name)),
                    )
                },
            );
            let unmet = Vec::from_iter(unmet);
            if unmet.iter().any(Vec::is_empty) {
                continue;
            }
            for set in unmet {
                let (count, scopes) =
                    uses.entry(set.iter().map(|(name, _)| *name).collect()).or_default();
                *count += 1;
                scopes.extend(
                    set.into_iter().flat_map(|(_, asked)| items(asked)).filter_map(Value::as_str),
                );
            }
        }
        let usable = uses.into_iter().rev().filter_map(|(names, (count, scopes))| {
            let set: Option<Vec<&Value>> =
                names.iter().map(|name| schemes.get(name).copied()).collect();
            Some((count, names, credentials(&set?, &Vec::from_iter(scopes).join(" "))?))
        });
        // In a tie, avoid an API key that is sent in the URL, since servers and proxies log URLs.
        let best = usable.max_by_key(|(count, names, credentials)| {
            let avoids_url = credentials.iter().all(|credential| credential["kind"] != "query");
            (*count, names.len() == 1, avoids_url)
        });
        let (_, names, credentials) = best.unwrap_or_default();
        satisfied.extend(names.into_iter().cloned());
        Self { credentials, satisfied: Some(satisfied) }
    }

    pub(crate) fn credentials(&self) -> &[Value] {
        &self.credentials
    }

    /// Fails if the operation needs a credential other than the chosen ones.
    pub(crate) fn check_supported(
        &self,
        document: &Document,
        operation: &Value,
    ) -> Result<(), Unsupported> {
        let Some(satisfied) = &self.satisfied else { return Ok(()) };
        let accepted = requirements(document, operation);
        let is_met =
            |requirement: &Value| entries(requirement).all(|(name, _)| satisfied.contains(name));
        if items(accepted).next().is_none() || items(accepted).any(is_met) {
            return Ok(());
        }
        let sets = items(accepted).map(|requirement| {
            Vec::from_iter(entries(requirement).map(|(name, _)| &name[..])).join(" and ")
        });
        let has = Vec::from_iter(satisfied.iter().map(String::as_str)).join(" and ");
        let has = if has.is_empty() { "none".into() } else { has };
        let needs = Vec::from_iter(sets).join(", or ");
        Err(Unsupported::OtherCredential { needs, has })
    }
}

/// Returns the credential for a scheme's authorisation code flow, if it has one with usable URLs.
fn sign_in(scheme: &Value, scopes: &str) -> Option<Value> {
    let url = |key: &str| {
        scheme["flows"]["authorizationCode"][key].as_str().filter(|url| {
            ["https://", "http://", "/"].iter().any(|start| url.starts_with(start))
                && !url.contains(['{', '<', '[', '*', '@', ' '])
        })
    };
    let authorize_url = url("authorizationUrl")?;
    let token_url = url("tokenUrl")?;
    let scope = Some(scopes).filter(|scopes| !scopes.is_empty());
    Some(
        json!({"kind": "oauth_code", "authorize_url": authorize_url, "token_url": token_url, "scope": scope}),
    )
}

/// If the operator has chosen a sign-in, adds the document's URLs, and the scopes that the operations ask for.
fn completed(chosen: &Value, document: &Document, operations: &[&Value]) -> Value {
    let declared = schemes(document).into_iter().find_map(|(name, scheme)| {
        let accepted =
            operations.iter().flat_map(|operation| items(requirements(document, operation)));
        let asked = accepted.flat_map(|requirement| items(&requirement[name.as_str()]));
        let scopes = BTreeSet::from_iter(asked.filter_map(Value::as_str));
        sign_in(scheme, &Vec::from_iter(scopes).join(" "))
    });
    let Some(mut declared) = declared.filter(|_| chosen["kind"] == "oauth_code") else {
        return chosen.clone();
    };
    for (key, value) in entries(chosen) {
        declared[key.as_str()] = value.clone();
    }
    declared
}

/// Returns the credentials for schemes that are used together, or `None` if one is unsupported or two need
/// the same header. If there are several, an API key takes a secret that is named after it, as with `--auth`.
fn credentials(set: &[&Value], scopes: &str) -> Option<Vec<Value>> {
    let mut headers = BTreeSet::new();
    if !set.iter().copied().filter_map(header_of).all(|name| headers.insert(name.to_lowercase())) {
        return None;
    }
    let all: Option<Vec<Value>> = set.iter().map(|scheme| credential(scheme, scopes)).collect();
    let mut all = all?;
    if all.len() == 1 {
        return Some(all);
    }
    let name_of = |credential: &Value| {
        let name =
            ["header", "parameter", "cookie"].iter().find_map(|key| credential[*key].as_str())?;
        let words =
            name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        Some(format!("{:.36}", Vec::from_iter(words).join("_").to_ascii_lowercase()))
    };
    let unnamed = all.iter().filter(|credential| name_of(credential).is_none());
    let mut taken = BTreeSet::from_iter(
        unnamed.filter_map(|credential| credential["secret"].as_str()).map(str::to_owned),
    );
    for credential in &mut all {
        let Some(mut secret) = name_of(credential) else { continue };
        while !taken.insert(secret.clone()) {
            secret.push_str("_2");
        }
        credential["secret"] = secret.into();
    }
    Some(all)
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
            sign_in(scheme, scopes).unwrap_or_else(|| json!({"kind": "bearer", "secret": "token"}))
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
