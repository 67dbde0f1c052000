//! Signing in to the console through OpenID Connect, with oauth2-mock-server as the identity provider.

use serde_json::json;

use super::browser::{Browser, console_url};
use super::session::between;
use crate::demo_home::{Agent, Demo, REFUND, text};
use crate::mock::parse_form;
use crate::oidc::{Issuer, serve_with_oidc};
use crate::raw_http::get;

#[test]
fn an_approvals_url_leads_through_the_provider_to_that_request() {
    let (demo, mut issuer) = (Demo::new(), Issuer::start());
    let oidc = r#"
        audience = "purser"
        tenant = "acme"
        roles_claim = "access.groups"
        roles = { Treasury = ["approver"] }
        console = { client_id = "console", client_secret = { file = "oidc.secret" } }"#;
    demo.configure(&format!("[oidc]\nissuer = {:?}{oidc}", issuer.url));
    demo.write("oidc.secret", "s3cret\n");
    let server = demo.serve(&[]).unwrap();
    let asked = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    let mut browser = Browser::start(true);
    let mut sign_in_with = |browser: &mut Browser, name: &str, value| {
        let mut claims = json!({"aud": "console", "access": {"groups": ["Treasury"]}});
        claims[name] = value;
        issuer.token(&claims);
        browser.open(text(&asked["approval"]["url"]));
        browser.click("#provider");
    };
    for (claim, value, cause) in [
        ("nonce", json!("stale"), "from another sign-in"),
        ("azp", json!("other"), "from another sign-in"),
        ("aud", json!("purser"), "for another audience"),
        ("access", json!({"groups": ["admin"]}), "none of your groups has a role"),
    ] {
        sign_in_with(&mut browser, claim, value);
        browser.see("[role=alert]", cause);
    }
    sign_in_with(&mut browser, "sub", json!("idp|9"));
    browser.click("#approve");
    browser.see("#outcome", "Done");
    browser.see("aside", "Approved by idp|9");
    assert_eq!(demo.refunds(), [600_000]);

    // The callback of someone else's sign-in is refused, whether or not this browser has begun one of its own.
    let [theirs, own] = [(); 2].map(|()| get(&server, "/console/sign-in/provider", &[]));
    let sent = parse_form(theirs.header("location").split_once('?').unwrap().1);
    assert_eq!(
        (&*sent["code_challenge_method"], &sent["redirect_uri"]),
        ("S256", &console_url(&server, "/sign-in/callback"))
    );
    for cookie in ["", between(own.header("set-cookie"), "", ";")] {
        let path = format!("/console/sign-in/callback?code=c&state={}", sent["state"]);
        let refused = get(&server, &path, &[("cookie", cookie)]);
        assert!(refused.status == 403 && refused.text().contains("not begun in this browser"));
    }
}

#[test]
fn nobody_approves_their_own_request_under_another_subject() {
    let oidc = r#"
        audience = "purser"
        tenant = "acme"
        roles_claim = "access.groups"
        roles = { "Finance Team" = ["finance", "approver"] }
        console = { client_id = "console" }"#;
    let (demo, server, mut issuer) = serve_with_oidc(oidc);
    let okta = (json!({"sub": "pat@acme.example", "uid": "00u1"}), json!({"sub": "00u1"}));
    let entra = (json!({"sub": "api-1", "oid": "o-1"}), json!({"sub": "web-1", "oid": "o-1"}));
    let without_profile = (json!({"sub": "api-2", "oid": "o-2"}), json!({"sub": "web-2"}));
    let colleague = (json!({"sub": "api-3", "oid": "o-3"}), json!({"sub": "web-4", "oid": "o-4"}));
    let cases = [
        (okta, "the user who made it"),
        (entra, "the user who made it"),
        (without_profile, "someone other than the requester"),
        (colleague, "Approved by web-4"),
    ];
    let mut browser = Browser::start(true);
    for (((access, mut id), said), cents) in cases.into_iter().zip(600_000..) {
        assert!(demo.refunds().is_empty());
        let asked =
            Agent::new(&server, &issuer.token(&access)).run(REFUND, &demo.refund_args(cents));
        id["aud"] = json!("console");
        issuer.token(&id);
        browser.open(&console_url(&server, "/sign-in/provider"));
        browser.see("h1", "Inbox");
        browser.open(text(&asked["approval"]["url"]));
        browser.click("#approve");
        browser.see("body", said);
    }
}
