//! Access to `/mcp` with an identity provider's tokens, which oauth2-mock-server issues.

use data_encoding::BASE64URL_NOPAD;
use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{
    Agent, Demo, REFUND, approval_id, assert_refused, outcome, text, wait_for_log,
};
use crate::external::{JsonProcess, installed, script};
use crate::raw_http::{mint, post, probe_mcp};

pub(crate) struct Issuer {
    process: JsonProcess,
    pub(crate) url: String,
}

impl Issuer {
    pub(crate) fn start() -> Self {
        let mut process = JsonProcess::start(installed("bin/node").arg(script("issuer.mjs")));
        Self { url: text(&process.read()).to_owned(), process }
    }

    /// Signs the claims of a user in acme's finance team, overridden by `changes`. A null removes a claim.
    fn sign(&mut self, algorithm: &str, key: &str, changes: &Value) -> String {
        let mut claims = json!({"aud": "purser", "sub": "idp|7", "scp": "use", "org": "org_a", "access": {"groups": ["Finance Team"]}});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        text(&self.process.ask(&json!({"algorithm": algorithm, "key": key, "claims": claims})))
            .to_owned()
    }

    pub(crate) fn token(&mut self, changes: &Value) -> String {
        self.sign("ES256", "first", changes)
    }

    /// Signs these claims and no others, besides the issuer and the times.
    pub(crate) fn token_with_only(&mut self, claims: &Value) -> String {
        let question = json!({"algorithm": "RS256", "key": "rsa", "claims": claims});
        text(&self.process.ask(&question)).to_owned()
    }

    /// Sets the tokens of the sign-ins that follow. `access` is a JWT's claims, or an opaque token.
    pub(crate) fn sign_in_as(&mut self, id: &Value, access: &Value) {
        self.process
            .ask(&json!({"algorithm": "RS256", "key": "rsa", "claims": id, "access": access}));
    }
}

fn served() -> (Demo, Server, Issuer) {
    let oidc = r#"
        audience = "purser"
        scopes = ["api://purser/use"]
        tenant_claim = "org"
        tenants = { org_a = "acme", org_g = "globex" }
        roles_claim = "access.groups"
        roles = { "Finance Team" = ["finance"] }"#;
    serve_with_oidc(oidc)
}

/// Serves a demo home that trusts a new issuer. `settings` is the rest of its `[oidc]` table.
pub(crate) fn serve_with_oidc(settings: &str) -> (Demo, Server, Issuer) {
    let issuer = Issuer::start();
    let (demo, server) =
        Demo::served_with_config(&format!("[oidc]\nissuer = {:?}{settings}", issuer.url));
    (demo, server, issuer)
}

#[test]
fn claims_give_the_tenant_and_the_roles_and_a_run_outlives_its_request() {
    let (demo, server, mut issuer) = served();
    let token = issuer.token(&json!({}));
    let waiting = Agent::new(&server, &token).run(REFUND, &demo.refund_args(600_000));
    assert_eq!(demo.operate_json("acme/approver", &["approvals", "list"])[0]["user"], "idp|7");
    demo.purser(&["user", "set", "acme/idp|7", "--roles", "approver"]);
    let own = demo.operate("acme/idp|7", &["approvals", "approve", approval_id(&waiting)]);
    assert_refused(&own, "the user who made it");
    assert_eq!(demo.approve(&waiting)["status"], "done");
    assert!(demo.purser(&["replay", text(&waiting["run_id"])]).contains("identically"));

    let mut agent = |changes| Agent::new(&server, &issuer.token(&changes));
    assert_eq!(agent(json!({"jti": "another"})).inspect(&waiting)["status"], "done");
    assert_eq!(outcome(&agent(json!({"org": "org_g"})).inspect(&waiting)).1, "run_not_found");
    // A subject named like a configured user gets no rights, and nor does a group named like a role.
    let mut unmapped = agent(json!({"sub": "admin", "access": {"groups": ["admin", "finance"]}}));
    unmapped.assert_outcome(REFUND, &demo.refund_args(1), ("denied", "missing_scope"));

    assert_refused(
        &demo.run(Some(&token), &["approvals", "list"]).unwrap(),
        "takes an operator token",
    );
    let written = demo.purser(&["audit", "export"])
        + &server.log()
        + &demo.purser(&["token", "list", "--json"]);
    assert!(token.split('.').all(|part| !written.contains(part)));
}

#[test]
fn a_token_that_is_wrong_in_any_way_gets_401() {
    let (_demo, server, mut issuer) = served();
    let good = issuer.token(&json!({}));
    assert_eq!(probe_mcp(&server, &good).0, 200);
    for (changes, code) in [
        (json!({"aud": "another"}), "invalid_token"),
        (json!({"aud": null}), "invalid_token"),
        (json!({"iss": "https://another.example"}), "invalid_token"),
        (json!({"exp": 1_000}), "token_expired"),
        (json!({"exp": 1_000.5}), "token_expired"),
        (json!({"exp": null}), "invalid_token"),
        (json!({"nbf": 99_999_999_999_u64}), "invalid_token"),
        (json!({"org": "acme"}), "invalid_token"),
        (json!({"sub": "../x"}), "invalid_token"),
        (json!({"scp": ["other"]}), "insufficient_scope"),
        (json!({"scp": null}), "insufficient_scope"),
        (json!({"scp": null, "nonce": "n"}), "invalid_token"),
        (json!({"typ": "ID"}), "invalid_token"),
        (json!({"at_hash": "h"}), "invalid_token"),
    ] {
        assert_eq!(probe_mcp(&server, &issuer.token(&changes)), (401, code.into()), "{changes}");
    }
    let parts: Vec<_> = good.split('.').collect();
    let header = |algorithm| {
        BASE64URL_NOPAD.encode(json!({"alg": algorithm, "kid": "first"}).to_string().as_bytes())
    };
    let other = issuer.token(&json!({"sub": "boss"}));
    for forged in [
        format!("{}.{}.", parts[0], parts[1]),
        format!("{}.{}.", header("none"), parts[1]),
        format!("{}.{}.{}", header("HS256"), parts[1], parts[2]),
        format!("{}.{}", other.rsplit_once('.').unwrap().0, parts[2]),
        Issuer::start().token(&json!({"iss": issuer.url})),
    ] {
        assert_eq!(probe_mcp(&server, &forged), (401, "invalid_token".into()), "{forged}");
    }
}

#[test]
fn a_new_key_works_at_once_and_known_keys_work_during_an_outage() {
    let (demo, server, mut issuer) = served();
    let tokens = ["RS256", "PS384", "ES384", "EdDSA"].map(|algorithm| {
        let token = issuer.sign(algorithm, algorithm, &json!({}));
        assert_eq!(probe_mcp(&server, &token).0, 200, "{algorithm}");
        token
    });
    let unseen = issuer.token(&json!({}));
    drop(issuer);
    demo.purser(&["role", "set", "other", "--scopes", "crm.read"]);
    wait_for_log(&server, "is in force");
    assert_eq!(probe_mcp(&server, &unseen), (503, "identity_provider_unavailable".into()));
    assert_eq!(probe_mcp(&server, &tokens[0]).0, 200);
}

#[test]
fn revoking_a_token_or_unmapping_its_group_stops_its_runs() {
    let (demo, server, mut issuer) = served();
    let tokens = ["a", "b"].map(|id| issuer.token(&json!({ "jti": id })));
    let child = text(&mint(&server, &tokens[0], &json!({})).1["token"]).to_owned();
    let refunds = demo.refund_args_each(600_000, 2);
    let first = Agent::new(&server, &child).run(REFUND, &refunds[0]);
    let second = Agent::new(&server, &tokens[1]).run(REFUND, &refunds[1]);

    demo.purser(&["token", "revoke", &tokens[0]]);
    assert_eq!(probe_mcp(&server, &tokens[0]), (401, "token_revoked".into()));
    assert_eq!(outcome(&demo.approve(&first)), ("denied", "token_revoked"));
    demo.edit("purser.toml", r#""Finance Team" = ["finance"]"#, r#""Finance Team" = ["sales"]"#);
    wait_for_log(&server, "is in force");
    assert_eq!(outcome(&demo.approve(&second)), ("denied", "missing_scope"));
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_401_points_to_metadata_that_names_the_issuer() {
    let (_demo, server, issuer) = served();
    let path = "/.well-known/oauth-protected-resource";
    let challenge = post(&server, "/mcp", &[], String::new()).headers["www-authenticate"].clone();
    assert_eq!(
        challenge,
        format!(
            r#"Bearer resource_metadata="http://{}{path}/mcp", scope="api://purser/use""#,
            server.address
        )
    );
    for path in [path, &format!("{path}/mcp")] {
        let metadata: Value = serde_json::from_str(&server.get(path).unwrap().1).unwrap();
        assert_eq!(
            (text(&metadata["resource"]), &metadata["authorization_servers"]),
            (&*server.url(), &json!([issuer.url, format!("http://{}", server.address)]))
        );
    }
}

#[test]
fn settings_that_would_be_unsafe_or_useless_are_refused() {
    for (issuer, rest, cause) in [
        ("http://login.example", "tenant = \"acme\"\nroles = {}", "not an https URL"),
        ("https://login.example", "roles = {}", "give either tenant"),
        ("https://login.example", "tenant = \"acne\"\nroles = {}", "the tenant acne"),
        (
            "https://login.example",
            "tenant = \"acme\"\nroles = { a = [\"finanse\"] }",
            "did you mean finance?",
        ),
    ] {
        let demo = Demo::new();
        demo.configure(&format!("[oidc]\nissuer = {issuer:?}\naudience = \"purser\"\n{rest}"));
        demo.assert_refuses(&["user", "list"], cause);
    }
    let demo = Demo::new();
    demo.configure("[oidc]\nissuer = \"https://login.example\"\ntenant = \"acme\"");
    demo.assert_refuses(&["user", "list"], "add [oidc.console]");
}

#[test]
fn an_email_address_names_a_user_or_gives_a_role_only_if_it_is_verified() {
    let (demo, server, mut issuer) = served();
    demo.configure("user_claim = \"email\"");
    wait_for_log(&server, "is in force");
    let settings = "\naudience = \"purser\"\ntenant = \"acme\"\nroles_claim = \"email\"";
    let (_other, by_role) =
        Demo::served_with_config(&format!("[oidc]\nissuer = {:?}{settings}", issuer.url));
    for (verified, status) in [(json!(true), 200), (json!(false), 401), (Value::Null, 401)] {
        let token = issuer.token(&json!({"email": "a@acme.example", "email_verified": verified}));
        assert_eq!(probe_mcp(&server, &token).0, status, "{verified}");
        assert_eq!(probe_mcp(&by_role, &token).0, status, "{verified}");
    }
}

#[test]
fn a_name_may_have_an_apostrophe_or_a_number_sign() {
    let (_demo, server, mut issuer) = served();
    for name in ["o'brien@acme.example", "pat_other.example#EXT#@acme.example"] {
        assert_eq!(probe_mcp(&server, &issuer.token(&json!({ "sub": name }))).0, 200, "{name}");
    }
}

#[test]
fn an_id_token_is_refused_where_the_console_has_the_same_audience_and_doctor_says_so() {
    let oidc = r#"
        audience = "purser"
        tenant = "acme"
        roles = { a = ["finance"] }
        console = { client_id = "purser" }"#;
    let (demo, server, mut issuer) = serve_with_oidc(oidc);
    assert_eq!(probe_mcp(&server, &issuer.token(&json!({}))).0, 200);
    let id_token = issuer.token(&json!({"scp": null}));
    assert_eq!(probe_mcp(&server, &id_token), (401, "invalid_token".into()));
    assert!(demo.purser(&["doctor"]).contains("add a scope to oidc.scopes"));
}
