//! Reads a verified JWT's claims about the token itself, and about the person who holds it.

use std::collections::BTreeMap;

use serde_json::Value;

/// The claims that can identify a person. Okta puts the ID token's `sub` in the access token's
/// `uid`, and Entra ID has the same `oid` in both.
const IDENTIFYING: [&str; 6] = ["sub", "uid", "oid", "email", "upn", "preferred_username"];
/// Providers put these in access tokens, and not in ID tokens.
const ACCESS_TOKEN_CLAIMS: [&str; 6] = ["scope", "scp", "client_id", "cid", "azpacr", "appidacr"];
/// These scopes ask for an ID token's claims or a refresh token, so an access token need not list them.
const OPENID_SCOPES: [&str; 4] = ["openid", "profile", "email", "offline_access"];

pub(crate) fn identifiers(claims: &Value) -> BTreeMap<String, String> {
    let identifier = |name: &&str| {
        let value = claims[*name].as_str().filter(|value| !value.is_empty())?;
        Some(((*name).to_owned(), value.to_owned()))
    };
    IDENTIFYING.iter().filter_map(identifier).collect()
}

/// Returns a claim's words, whether it is a list or text with spaces.
fn words(claim: &Value) -> impl Iterator<Item = &str> {
    let items = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    items.iter().filter_map(Value::as_str).flat_map(str::split_whitespace)
}

/// An ID token proves a sign-in to a client, and authorises nothing.
pub(crate) fn is_id_token(claims: &Value, console_client: Option<&str>) -> bool {
    let has = |name: &str| !claims[name].is_null();
    let is_declared = claims["typ"] == "ID" || claims["token_use"] == "id";
    let is_for_console = words(&claims["aud"]).any(|audience| Some(audience) == console_client);
    let may_be_id_token = has("nonce") || is_for_console;
    is_declared
        || has("at_hash")
        || has("c_hash")
        || (may_be_id_token && !ACCESS_TOKEN_CLAIMS.iter().any(|name| has(name)))
}

/// Returns the first of the `required` scopes that an access token lacks.
pub(crate) fn missing_scope<'a>(claims: &Value, required: &'a [String]) -> Option<&'a str> {
    let granted: Vec<&str> = words(&claims["scope"]).chain(words(&claims["scp"])).collect();
    required.iter().map(String::as_str).find(|scope| {
        // Entra ID is asked for `api://APP/NAME`, and lists `NAME`. `.default` names no scope.
        let short = scope.rsplit_once('/').map_or(*scope, |(_, name)| name);
        let is_listed = granted.contains(scope) || granted.contains(&short);
        !is_listed && short != ".default" && !OPENID_SCOPES.contains(scope)
    })
}

/// Returns true if the provider left a claim out for its size, as Entra ID does with over 200 groups.
pub(crate) fn is_left_out(claims: &Value, name: &str) -> bool {
    let is_elsewhere = !claims["_claim_names"][name].is_null();
    claims[name].is_null() && (is_elsewhere || (name == "groups" && claims["hasgroups"] == true))
}
