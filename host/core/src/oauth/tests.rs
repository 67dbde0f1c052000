//! Tests of the authorisation server's rules.

use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use super::*;

const BASE: &str = "https://purser.example";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

fn parameters(pairs: &[(&str, &str)]) -> Parameters {
    Parameters::parse(Serializer::new(String::new()).extend_pairs(pairs).finish().as_bytes())
}

fn register(metadata: Value) -> Result<ClientMetadata, OAuthError> {
    ClientMetadata::from_registration(metadata.to_string().as_bytes())
}

#[test]
fn a_registration_keeps_its_acceptable_redirect_uris_and_drops_the_rest() {
    let good = ["https://client.example/cb", "http://[::1]/cb", "editor://app/cb", "a.b:/cb"];
    let bad = [
        "http://client.example/cb",
        "http://localhost.client.example/cb",
        "https://client.example/cb#x",
        "https://a@client.example/cb",
        "JavaScript://x/%0aalert(1)",
        "data:text/html,x",
        "/cb",
    ];
    let all = [&bad[..], &good[..]].concat();
    let client = register(json!({"redirect_uris": all, "client_name": "A\u{202e}\nB"})).unwrap();
    assert_eq!(client.redirect_uris, good);
    assert_eq!(client.name.as_deref(), Some("AB"));
    for refused in [json!(bad), json!(vec![good[0]; 17]), json!(null)] {
        let error = register(json!({"redirect_uris": refused})).unwrap_err();
        assert_eq!(error.code, ErrorCode::InvalidRedirectUri);
    }
}

#[test]
fn a_redirect_uri_matches_exactly_except_for_its_port_on_loopback() {
    let uris = ["https://client.example/cb", "http://localhost/cb"];
    let client = register(json!({"redirect_uris": uris})).unwrap();
    for (given, is_allowed) in [
        ("https://client.example/cb", true),
        ("http://localhost:4321/cb", true),
        ("https://client.example:8443/cb", false),
        ("https://client.example/cb/x", false),
        ("https://client.example/cb?x=1", false),
        ("https://client.example.other.example/cb", false),
        ("http://localhost:4321/other", false),
        ("", false),
    ] {
        let chosen = Redirect::choose(&client, &parameters(&[("redirect_uri", given)]), BASE);
        assert_eq!(chosen.is_ok(), is_allowed, "{given}");
    }
}

#[test]
fn a_response_keeps_the_query_and_carries_the_state_and_the_issuer() {
    let client = register(json!({"redirect_uris": ["editor://app/cb?w=1"]})).unwrap();
    let redirect = Redirect::choose(&client, &parameters(&[("state", "a&b")]), BASE).unwrap();
    let expected = "editor://app/cb?w=1&code=c&state=a%26b&iss=https%3A%2F%2Fpurser.example";
    assert_eq!(redirect.with_code("c"), expected);
    assert_eq!(redirect.host(), "editor://app");
}

#[test]
fn a_code_needs_an_s256_challenge_and_its_verifier() {
    let parse = |challenge: &str, method: &str| {
        let pairs = [
            ("response_type", "code"),
            ("code_challenge", challenge),
            ("code_challenge_method", method),
            ("scope", "openid offline_access shop.read"),
        ];
        CodeRequest::parse(&parameters(&pairs), BASE)
    };
    assert_eq!(json!(parse(CHALLENGE, "S256").unwrap().scopes), json!(["shop.read"]));
    for (challenge, method) in
        [("", "S256"), ("short", "S256"), (CHALLENGE, "plain"), (CHALLENGE, "")]
    {
        assert_eq!(parse(challenge, method).unwrap_err().code, ErrorCode::InvalidRequest);
    }
    assert!(verifies_challenge(VERIFIER, CHALLENGE));
    assert!(!verifies_challenge(CHALLENGE, CHALLENGE));
}

#[test]
fn the_only_resource_is_pursers_own_mcp_endpoint() {
    let local = "http://127.0.0.1:8765";
    for (base, given, is_own) in [
        (BASE, "https://purser.example/mcp", true),
        (BASE, "https://PURSER.example:443/mcp/", true),
        (BASE, "http://purser.example/mcp", false),
        (BASE, "https://purser.example/other", false),
        (BASE, "https://localhost/mcp", false),
        (local, "http://localhost:8765/mcp", true),
        (local, "http://localhost:8766/mcp", false),
    ] {
        let checked = require_own_resource(&parameters(&[("resource", given)]), base);
        assert_eq!(checked.is_ok(), is_own, "{given}");
    }
    assert_eq!(base_url_as_typed(local, "localhost:8765"), "http://localhost:8765");
    assert_eq!(base_url_as_typed(local, "other.example:8765"), local);
    assert_eq!(base_url_as_typed(BASE, "localhost"), BASE);
}

#[test]
fn a_metadata_document_names_its_own_url_and_needs_no_key() {
    let id = "https://client.example/client.json";
    let read = |key: &str, value: Value| {
        let mut document = json!({"client_id": id, "redirect_uris": ["https://client.example/cb"]});
        document[key] = value;
        ClientMetadata::from_document(id, document.to_string().as_bytes()).is_ok()
    };
    assert!(read("token_endpoint_auth_methods_supported", json!(["private_key_jwt", "none"])));
    assert!(!read("token_endpoint_auth_method", json!("private_key_jwt")));
    assert!(!read("client_id", json!("https://other.example/client.json")));
    assert!(document_url(id).is_some());
    for id in
        ["http://client.example/c", "https://client.example/", "https://client.example/a/../c"]
    {
        assert_eq!(document_url(id), None);
    }
}
