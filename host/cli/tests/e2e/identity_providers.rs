//! The recipes of docs/reference/identity-providers.md. Each is loaded from that page, and used with a mock
//! issuer that gives tokens of the vendor's shape.

use std::time::Duration;

use purser_core::token::Audience;
use purser_harness::Server;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use crate::console::browser::{Browser, console_url};
use crate::demo_home::{Agent, Demo, REFUND, RUNTIME, array, text, wait_for_log, wait_until};
use crate::mock::{Mock, parse_form};
use crate::oidc::Issuer;
use crate::raw_http::{body, get, post, probe_mcp};

const PAGE: &str = include_str!("../../../../docs/reference/identity-providers.md");
/// The example of RFC 7636, appendix B.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

/// What a provider issues for one person.
struct Tokens {
    /// The name that the recipe gives them.
    user: String,
    id: Value,
    /// The access token of a sign-in: a JWT's claims, or opaque text.
    access: Value,
    /// The claims of an access token that a program gets for Purser.
    for_purser: Value,
}

/// A change to the tokens of a sign-in, and the reason that is shown for refusing them.
type Refusal = (fn(&mut Tokens), &'static str);

struct Recipe {
    heading: &'static str,
    /// Returns the tokens of someone who has both of the recipe's roles.
    person: fn(&str) -> Tokens,
    refusals: &'static [Refusal],
}

const NO_ROLE: &str = "has a role here";

const ENTRA: Recipe = Recipe {
    heading: "Entra ID",
    person: |name| {
        let oid = format!("00000000-{name}");
        let roles = ["Purser.Finance", "Purser.Approver"];
        Tokens {
            id: json!({"aud": "APPLICATION_ID", "ver": "2.0", "sub": format!("web-{name}"), "oid": oid,
                "tid": "DIRECTORY_ID", "preferred_username": format!("{name}@example.com"), "roles": roles}),
            access: json!({"aud": "00000003-0000-0000-c000-000000000000", "sub": format!("graph-{name}")}),
            for_purser: json!({"aud": "APPLICATION_ID", "ver": "2.0", "sub": format!("api-{name}"), "oid": oid,
                "azp": "program", "azpacr": "0", "scp": "mcp", "roles": roles}),
            user: oid,
        }
    },
    refusals: &[
        (|tokens| tokens.id["roles"] = Value::Null, NO_ROLE),
        (
            |tokens| {
                tokens.id["roles"] = Value::Null;
                tokens.id["_claim_names"] = json!({"roles": "src1"});
            },
            "too long",
        ),
    ],
};

const OKTA: Recipe = Recipe {
    heading: "Okta",
    person: |name| {
        let login = format!("{name}.o'brien@example.com");
        let uid = format!("00u{name}");
        let groups = ["Purser Finance", "Purser Approvers"];
        Tokens {
            id: json!({"aud": "CLIENT_ID", "ver": 1, "sub": uid, "preferred_username": login, "email": login,
                "at_hash": "h", "groups": groups}),
            access: json!({"aud": "https://example.okta.com", "sub": login, "uid": uid, "cid": "CLIENT_ID"}),
            for_purser: json!({"aud": "api://default", "sub": login, "uid": uid, "cid": "program",
                "scp": ["openid"], "preferred_username": login, "groups": groups}),
            user: login,
        }
    },
    refusals: &[(|tokens| tokens.id["groups"] = json!(["Everyone"]), NO_ROLE)],
};

const GOOGLE: Recipe = Recipe {
    heading: "Google",
    person: |name| {
        let client = "CLIENT_ID.apps.googleusercontent.com";
        let user = format!("{name}@example.com");
        Tokens {
            id: json!({"aud": client, "azp": client, "sub": format!("1076{name}"), "hd": "example.com",
                "email": user, "email_verified": true, "at_hash": "h"}),
            access: json!("ya29.opaque"),
            for_purser: Value::Null,
            user,
        }
    },
    refusals: &[
        (|tokens| tokens.id["hd"] = Value::Null, "no usable claim hd"),
        (|tokens| tokens.id["hd"] = json!("other.example"), "not in [oidc.tenants]"),
        (|tokens| tokens.id["email_verified"] = json!(false), "is verified"),
        (|tokens| tokens.id["email"] = json!("unlisted@example.com"), NO_ROLE),
    ],
};

const KEYCLOAK: Recipe = Recipe {
    heading: "Keycloak",
    person: |name| {
        let subject = format!("f47ac10b-{name}");
        let access = |audience: Value, client: &str| {
            json!({"aud": audience, "azp": client, "typ": "Bearer", "sub": subject,
                "scope": "openid profile email", "preferred_username": name,
                "realm_access": {"roles": ["offline_access", "purser-finance", "purser-approver"]}})
        };
        Tokens {
            id: json!({"aud": "purser", "azp": "purser", "typ": "ID", "sub": subject, "at_hash": "h",
                "preferred_username": name}),
            access: access(json!("account"), "purser"),
            for_purser: access(json!(["https://purser.example.com/mcp", "account"]), "program"),
            user: name.to_owned(),
        }
    },
    refusals: &[
        (|tokens| tokens.access["sub"] = json!("another"), NO_ROLE),
        (|tokens| tokens.access["azp"] = json!("another"), NO_ROLE),
    ],
};

/// Returns the TOML blocks under a heading of the page.
fn toml_blocks(heading: &str) -> Vec<&'static str> {
    let title = format!("{heading}\n");
    let section = PAGE.split("\n## ").find(|section| section.starts_with(&title)).unwrap();
    section.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// Connects a new MCP client in the browser, signing in at the provider, and returns its access token.
fn connect_client(server: &Server, browser: &mut Browser) -> String {
    let metadata = body(&get(server, "/.well-known/oauth-authorization-server", &[]));
    let endpoint = |name: &str| Url::parse(text(&metadata[name])).unwrap();
    let client = Mock::start(|_| axum::response::Html("<h1>Connected</h1>"));
    let redirect_uri = format!("{}/callback", client.url);
    let registration =
        json!({"redirect_uris": [redirect_uri], "token_endpoint_auth_method": "none"});
    let registered = body(&post(
        server,
        endpoint("registration_endpoint").path(),
        &[],
        registration.to_string(),
    ));
    let resource = server.url();
    let shared = [
        ("client_id", text(&registered["client_id"])),
        ("redirect_uri", redirect_uri.as_str()),
        ("resource", resource.as_str()),
    ];

    let mut authorize = endpoint("authorization_endpoint");
    authorize.query_pairs_mut().extend_pairs(shared).extend_pairs([
        ("response_type", "code"),
        ("code_challenge", CHALLENGE),
        ("code_challenge_method", "S256"),
    ]);
    browser.open(authorize.as_str());
    browser.click("#provider");
    browser.click("button:has-text('Allow')");
    browser.see("h1", "Connected");
    let answer = parse_form(client.next().uri.query().unwrap());

    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(shared)
        .append_pair("grant_type", "authorization_code")
        .append_pair("code", &answer["code"])
        .append_pair("code_verifier", VERIFIER)
        .finish();
    let headers = [("content-type", "application/x-www-form-urlencoded")];
    let tokens = body(&post(server, endpoint("token_endpoint").path(), &headers, form));

    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(shared)
        .append_pair("grant_type", "refresh_token")
        .append_pair("refresh_token", text(&tokens["refresh_token"]))
        .finish();
    let tokens = body(&post(server, endpoint("token_endpoint").path(), &headers, form));
    assert!(tokens["expires_in"].as_u64().unwrap() <= 600, "a refresh passed provider_lifetime");
    text(&tokens["access_token"]).to_owned()
}

fn follow(recipe: &Recipe, issuer: &mut Issuer, browser: &mut Browser) {
    let blocks = toml_blocks(recipe.heading);
    let real_issuer = blocks[0].lines().find(|line| line.starts_with("issuer = ")).unwrap();
    let settings: toml_edit::DocumentMut = blocks[0].parse().unwrap();
    let demo = Demo::new();
    demo.configure("[oauth]\nprovider_lifetime = \"10m\"");
    demo.configure(
        &blocks[0]
            .replace(real_issuer, &format!("issuer = {:?}", issuer.url))
            .replace(r#"{ env = "PURSER_OIDC_SECRET" }"#, r#""s3cret""#),
    );
    let [pat, sam] = ["pat", "sam"].map(recipe.person);
    if settings["oidc"].get("roles_from_users").is_some() {
        for person in [&pat, &sam] {
            let user = format!("acme/{}", person.user);
            demo.purser(&["user", "set", &user, "--roles", "finance,approver"]);
        }
    }
    let server = demo.serve(&[]).unwrap();
    let single_sign_on = console_url(&server, "/sign-in/provider");

    for (spoil, reason) in recipe.refusals {
        let mut tokens = (recipe.person)("pat");
        spoil(&mut tokens);
        issuer.sign_in_as(&tokens.id, &tokens.access);
        browser.command(json!(["open", single_sign_on]));
        browser.see("[role=alert]", reason);
    }

    issuer.sign_in_as(&pat.id, &pat.access);
    let token = connect_client(&server, browser);
    let stored = RUNTIME.block_on(demo.store().tokens()).unwrap();
    let mut federated = stored.iter().filter(|token| token.groups.is_some());
    let session = federated.find(|token| token.audience == Audience::Operator).unwrap();
    assert_eq!(session.expires_at, Some(session.issued_at + Duration::from_mins(10)));
    let asked = Agent::new(&server, &token).run(REFUND, &demo.refund_args(600_000));
    browser.open(text(&asked["approval"]["url"]));
    browser.see("body", "This is your own request");
    assert!(demo.refunds().is_empty());

    // The provider's tokens are refused until the recipe's second block gives an audience.
    let id_token = issuer.token_with_only(&pat.id);
    assert_eq!(probe_mcp(&server, &id_token), (401, "invalid_token".into()));
    assert_eq!(blocks.len() > 1, pat.for_purser.is_object());
    if let Some(audience) = blocks.get(1) {
        let access_token = issuer.token_with_only(&pat.for_purser);
        assert_eq!(probe_mcp(&server, &access_token), (401, "invalid_token".into()));
        demo.edit("purser.toml", "\n[oidc]\n", &format!("\n[oidc]\n{audience}"));
        wait_for_log(&server, "is in force");
        assert_eq!(Agent::new(&server, &access_token).inspect(&asked)["status"], asked["status"]);
        assert_eq!(probe_mcp(&server, &id_token), (401, "invalid_token".into()));

        let metadata = || body(&get(&server, "/.well-known/oauth-protected-resource", &[]));
        let is_provider_first = || metadata()["authorization_servers"][0] == issuer.url;
        assert!(!is_provider_first());
        demo.edit("purser.toml", "\n[oauth]\n", "\n[oauth]\nprefer_provider = true\n");
        wait_until("clients are sent to the provider", is_provider_first);
    }
    let listed: Value = serde_json::from_str(&demo.purser(&["token", "list", "--json"])).unwrap();
    let from_provider = array(&listed).iter().filter(|token| token["groups"].is_array());
    let mut users: Vec<_> = from_provider.map(|token| text(&token["user"])).collect();
    users.dedup();
    assert_eq!(users, [pat.user.as_str()]);

    issuer.sign_in_as(&sam.id, &sam.access);
    browser.open(&single_sign_on);
    browser.see("h1", "Inbox");
    browser.open(text(&asked["approval"]["url"]));
    browser.click("#approve");
    browser.see("#outcome", "Done");
    assert_eq!(demo.refunds(), [600_000]);

    // An address that passes to another person takes no client along.
    assert_eq!(probe_mcp(&server, &token).0, 200);
    if recipe.heading == GOOGLE.heading {
        let mut newcomer = (recipe.person)("pat");
        newcomer.id["sub"] = json!("another");
        issuer.sign_in_as(&newcomer.id, &newcomer.access);
        browser.open(&single_sign_on);
        browser.see("h1", "Inbox");
        assert_eq!(probe_mcp(&server, &token), (401, "token_revoked".into()));
    }
}

#[test]
fn under_each_recipe_a_person_is_one_user_to_their_agent_and_to_the_console() {
    let mut issuer = Issuer::start();
    let mut browser = Browser::start(true);
    for recipe in [ENTRA, OKTA, GOOGLE, KEYCLOAK] {
        println!("{}", recipe.heading);
        follow(&recipe, &mut issuer, &mut browser);
    }
}
