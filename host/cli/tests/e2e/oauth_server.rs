//! Purser as an OAuth authorisation server, driven over plain HTTP. A connection is one person's consent to
//! one client.

use std::collections::BTreeMap;
use std::sync::Mutex;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use purser_core::{Digest, Timestamp, TokenId};
use purser_harness::{Response, Server};
use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use crate::console::session::{Session, between, sign_in};
use crate::demo_home::{
    Agent, Demo, REFUND, RUNTIME, array, assert_refused, outcome, text, wait_for_log, wait_until,
};
use crate::mock::parse_form;
use crate::raw_http::{body, get, post, probe_mcp};

const CALLBACK: &str = "https://client.example/callback";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// Encodes `usual`, overridden by `changes`.
fn form(usual: Pairs, changes: Pairs) -> String {
    let pairs: BTreeMap<&str, &str> = usual.iter().chain(changes).copied().collect();
    Serializer::new(String::new()).extend_pairs(pairs).finish()
}

#[track_caller]
fn assert_error(response: &Response, status: u16, error: &str) {
    assert_eq!((response.status, text(&body(response)["error"])), (status, error));
}

#[track_caller]
fn tokens_of(response: &Response) -> Value {
    assert_eq!(response.status, 200, "{}", response.text());
    assert_eq!(response.header("cache-control"), "no-store");
    body(response)
}

struct Client(Value);

impl Client {
    fn register(server: &Server, auth_method: &str) -> Self {
        let metadata = json!({
            "client_name": "Example",
            "redirect_uris": ["http://client.example/plain", CALLBACK],
            "token_endpoint_auth_method": auth_method,
        });
        let response = post(server, "/oauth/register", &[], metadata.to_string());
        assert_eq!(response.status, 201, "{}", response.text());
        Self(body(&response))
    }

    fn id(&self) -> &str {
        text(&self.0["client_id"])
    }

    fn query(&self, changes: Pairs) -> String {
        let usual = [
            ("response_type", "code"),
            ("client_id", self.id()),
            ("redirect_uri", CALLBACK),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("scope", "openid offline_access user.read"),
        ];
        form(&usual, changes)
    }

    /// Has the person allow the request as it is shown, and returns the code.
    fn code(&self, person: &Session, changes: Pairs) -> String {
        let path = format!("/authorize?{}", self.query(changes));
        let page = person.page(&path);
        let mut answer = format!("do=allow&boxes={}", page.matches(r#"name="scope."#).count());
        for (index, input) in page.split(r#"name="scope."#).skip(1).enumerate() {
            answer += &format!("&scope.{index}={}", between(input, "value=\"", "\""));
        }
        let response = person.submit(&path, &answer);
        assert_eq!(response.status, 303, "{}", response.text());
        let (uri, query) = response.header("location").split_once('?').unwrap();
        assert_eq!(uri, CALLBACK);
        parse_form(query).remove("code").unwrap()
    }

    fn send(&self, server: &Server, path: &str, usual: Pairs, changes: Pairs) -> Response {
        let usual = [&[("client_id", self.id())], usual].concat();
        let headers = [("content-type", "application/x-www-form-urlencoded")];
        post(server, path, &headers, form(&usual, changes))
    }

    fn redeem(&self, server: &Server, code: &str, changes: Pairs) -> Response {
        let usual = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", CALLBACK),
        ];
        self.send(server, "/oauth/token", &usual, changes)
    }

    fn refresh(&self, server: &Server, tokens: &Value, changes: Pairs) -> Response {
        let usual =
            [("grant_type", "refresh_token"), ("refresh_token", text(&tokens["refresh_token"]))];
        self.send(server, "/oauth/token", &usual, changes)
    }
}

fn access(tokens: &Value) -> &str {
    text(&tokens["access_token"])
}

/// Connects a new client for a person, and returns its access token.
pub(crate) fn connect_client(server: &Server, person: &Session) -> String {
    let client = Client::register(server, "none");
    access(&tokens_of(&client.redeem(server, &client.code(person, &[]), &[]))).to_owned()
}

#[test]
fn a_code_works_once_and_only_with_its_client_redirect_verifier_and_resource() {
    let (demo, server) = Demo::served(&[]);
    let person = Session::new(&demo, &server, "acme/admin");
    let client = Client::register(&server, "none");
    let other = Client::register(&server, "none");
    assert_eq!(client.0["redirect_uris"], json!([CALLBACK]));

    let elsewhere = ("redirect_uri", "https://other.example/callback");
    let other_resource = ("resource", "https://other.example/mcp");
    let forged = format!("{}A", client.id());
    for change in [elsewhere, ("client_id", forged.as_str())] {
        let page = person.get(&format!("/authorize?{}", client.query(&[change])));
        assert_eq!(page.status, 400, "{change:?}");
        assert!(!page.headers.contains_key("location"));
    }
    for (change, error) in [
        (("code_challenge", ""), "invalid_request"),
        (("code_challenge_method", "plain"), "invalid_request"),
        (other_resource, "invalid_target"),
    ] {
        let page = person.get(&format!("/authorize?{}", client.query(&[change])));
        let shown = format!("{:?}{}", page.headers.get("location"), page.text());
        assert!(shown.contains(&format!("error={error}")), "{shown}");
    }

    let code = client.code(&person, &[]);
    let wrong_verifier = "x".repeat(43);
    for (change, error) in [
        (("code_verifier", ""), "invalid_grant"),
        (("code_verifier", wrong_verifier.as_str()), "invalid_grant"),
        (elsewhere, "invalid_grant"),
        (("client_id", other.id()), "invalid_grant"),
        (other_resource, "invalid_target"),
        (("grant_type", "password"), "unsupported_grant_type"),
    ] {
        assert_error(&client.redeem(&server, &code, &[change]), 400, error);
    }
    let resource = format!("{}/", server.url());
    let tokens = tokens_of(&client.redeem(&server, &code, &[("resource", resource.as_str())]));
    assert_eq!(tokens["expires_in"], 3_600);
    assert_eq!(probe_mcp(&server, access(&tokens)).0, 200);

    // The user may approve, and nothing that their client holds can.
    let listing = demo.run(Some(access(&tokens)), &["approvals", "list"]).unwrap();
    assert_refused(&listing, "takes an operator token");
    for held in [access(&tokens), text(&tokens["refresh_token"]), code.as_str()] {
        assert_ne!(sign_in(&server, held).status, 303);
    }
    assert_eq!(probe_mcp(&server, text(&tokens["refresh_token"])).0, 401);
    let listed = demo.purser_json(&["token", "list", "--json"]);
    let connection = array(&listed).iter().find(|token| token["client"].is_string()).unwrap();
    assert_eq!(connection["client"], "Example (client.example)");
    demo.assert_refuses(&["token", "rotate", text(&connection["id"])], "no secret to rotate");

    assert_error(&client.redeem(&server, &code, &[]), 400, "invalid_grant");
    assert_eq!(probe_mcp(&server, access(&tokens)), (401, "token_revoked".into()));
    assert_error(&client.refresh(&server, &tokens, &[]), 400, "invalid_grant");
}

#[test]
fn a_refresh_token_that_is_reused_on_another_replica_ends_its_family_and_their_unsent_work() {
    let one = Demo::new();
    let _postgres = one.move_to_postgres();
    let two: Demo = one.replica().unwrap().into();
    let [first, second] = [&one, &two].map(|demo| demo.serve(&[]).unwrap());
    let client = Client::register(&first, "none");
    let person = Session::new(&one, &second, "acme/finance");
    let code = client.code(&person, &[("scope", "billing.*")]);
    let old = tokens_of(&client.redeem(&first, &code, &[]));
    let waiting = Agent::new(&first, access(&old)).run(REFUND, &one.refund_args(600_000));
    assert_eq!(waiting["status"], "awaiting_approval");

    assert_error(&client.refresh(&second, &old, &[("scope", "crm.read")]), 400, "invalid_scope");
    let new = tokens_of(&client.refresh(&second, &old, &[("scope", "billing.read")]));
    assert_eq!(new["scope"], "billing.read");
    let denied = ("denied", "missing_scope");
    Agent::new(&first, access(&new)).assert_outcome(REFUND, &one.refund_args(1), denied);

    assert_error(&client.refresh(&first, &old, &[]), 400, "invalid_grant");
    assert_error(&client.refresh(&second, &new, &[]), 400, "invalid_grant");
    assert_eq!([&old, &new].map(|tokens| probe_mcp(&second, access(tokens)).0), [401, 401]);
    assert_eq!(outcome(&one.approve(&waiting)), ("denied", "token_revoked"));
    assert!(one.refunds().is_empty() && two.refunds().is_empty());

    // Calls that each refresh after their 401, with whatever token was saved last, get their 401s in turn.
    let refused = tokens_of(&client.redeem(&second, &client.code(&person, &[]), &[]));
    client.send(&first, "/oauth/revoke", &[("token", access(&refused))], &[]);
    let saved = Mutex::new(refused.clone());
    let call = |server: &Server| {
        assert_eq!(probe_mcp(server, access(&refused)).0, 401);
        let current = saved.lock().unwrap().clone();
        let next = tokens_of(&client.refresh(server, &current, &[]));
        *saved.lock().unwrap() = next;
    };
    std::thread::scope(|scope| {
        for server in [&first, &second, &first, &second] {
            scope.spawn(move || call(server));
        }
    });
    let raced = saved.into_inner().unwrap();
    assert_eq!(probe_mcp(&first, access(&raced)).0, 200);

    let statuses = std::thread::scope(|scope| {
        let racer = scope.spawn(|| client.refresh(&first, &raced, &[]).status);
        [client.refresh(&second, &raced, &[]).status, racer.join().unwrap()]
    });
    assert!(statuses.contains(&400), "{statuses:?}");
    assert_eq!(probe_mcp(&first, access(&raced)).0, 401);
}

#[test]
fn a_run_outlives_its_access_token_and_a_client_with_a_secret_can_revoke_its_connection() {
    let (demo, server) = Demo::served_with_config("[oauth]\naccess_token_lifetime = \"3s\"");
    let client = Client::register(&server, "client_secret_basic");
    let secret = text(&client.0["client_secret"]);
    let with_secret = [("client_secret", secret)];
    let code = client.code(&Session::new(&demo, &server, "acme/finance"), &[]);
    assert_error(&client.redeem(&server, &code, &[]), 401, "invalid_client");
    let refund = demo.refund_args(600_000);
    let tokens = tokens_of(&client.redeem(&server, &code, &with_secret));
    let waiting = Agent::new(&server, access(&tokens)).run(REFUND, &refund);
    wait_until("the token has expired", || {
        probe_mcp(&server, access(&tokens)).1 == "token_expired"
    });
    assert_eq!(demo.approve(&waiting)["status"], "done");
    assert_eq!(demo.refunds(), [600_000]);

    let basic = format!("Basic {}", BASE64.encode(format!("{}:{secret}", client.id()).as_bytes()));
    let refresh =
        [("grant_type", "refresh_token"), ("refresh_token", text(&tokens["refresh_token"]))];
    let headers = [("authorization", basic.as_str())];
    let tokens = tokens_of(&post(&server, "/oauth/token", &headers, form(&refresh, &[])));
    let revocation = [("token", text(&tokens["refresh_token"]))];
    assert_eq!(client.send(&server, "/oauth/revoke", &revocation, &with_secret).status, 200);
    assert_eq!(probe_mcp(&server, access(&tokens)), (401, "token_revoked".into()));
}

#[test]
fn an_idle_connection_ends_and_an_old_registration_lasts_only_while_it_is_connected() {
    let (demo, server) = Demo::served(&[]);
    let store = demo.store();
    let person = Session::new(&demo, &server, "acme/finance");
    let client = Client::register(&server, "none");
    let tokens = tokens_of(&client.redeem(&server, &client.code(&person, &[]), &[]));

    // This is the same registration, as if it had been made long ago.
    let content = BASE64URL_NOPAD.decode(between(client.id(), "client_", ".").as_bytes());
    let mut content: Value = serde_json::from_slice(&content.unwrap()).unwrap();
    content["e"] = json!(Timestamp::from_millis(0));
    let message = format!("client_{}", BASE64URL_NOPAD.encode(content.to_string().as_bytes()));
    let signature = BASE64URL_NOPAD.encode(&store.sign(&message).0);
    let old = Client(json!({"client_id": format!("{message}.{signature}")}));
    let ask = || person.get(&format!("/authorize?{}", old.query(&[]))).status;
    assert_eq!(ask(), 400);

    let stored = RUNTIME.block_on(store.tokens()).unwrap();
    let mut earlier = stored.into_iter().find(|token| token.client.is_some()).unwrap();
    earlier.id = TokenId::new([7; 10]);
    earlier.client.as_mut().unwrap().id_digest = Digest::of_bytes(old.id().as_bytes());
    RUNTIME.block_on(store.add_token(Digest([7; 32]), earlier.clone())).unwrap();
    let renewed = tokens_of(&old.redeem(&server, &old.code(&person, &[]), &[]));
    demo.purser(&["token", "revoke", earlier.id.as_str()]);
    assert_eq!(ask(), 200);
    old.send(&server, "/oauth/revoke", &[("token", text(&renewed["refresh_token"]))], &[]);
    assert_eq!(ask(), 400);
    assert_error(&old.refresh(&server, &renewed, &[]), 401, "invalid_client");

    demo.configure("[oauth]\nidle_lifetime = \"1s\"");
    wait_for_log(&server, "is in force");
    let last = tokens_of(&client.refresh(&server, &tokens, &[]));
    wait_until("the connection is idle", || probe_mcp(&server, access(&last)).1 == "token_expired");
    assert_error(&client.refresh(&server, &last, &[]), 400, "invalid_grant");
}

#[test]
fn a_personal_homes_owner_connects_a_client_as_the_agent_and_revokes_it() {
    let personal = "[personal]\ntenant = 'acme'\nagent = 'finance'\nowner = 'approver'";
    let (demo, server) = Demo::served_with_config(personal);
    let owner = Session::new(&demo, &server, "acme/approver");
    let client = Client::register(&server, "none");
    let code = client.code(&owner, &[("scope", "billing.*")]);
    let tokens = tokens_of(&client.redeem(&server, &code, &[]));
    Agent::new(&server, access(&tokens)).assert_status(REFUND, &demo.refund_args(100), "done");

    let page = owner.page("/clients");
    let own = between(&page, r#"id="own""#, "</ul>");
    assert!(own.contains("acts for finance"), "{own}");
    let id = between(own, r#"name="connection" value=""#, "\"");
    assert_eq!(owner.submit("/clients", &format!("do=revoke&connection={id}")).status, 303);
    assert_eq!(probe_mcp(&server, access(&tokens)), (401, "token_revoked".into()));
}

#[test]
fn a_home_names_itself_as_its_authorisation_server_also_under_a_path() {
    let issuer = "https://example.com/purser";
    let (_demo, server) = Demo::served_with_config(&format!("[server]\npublic_url = {issuer:?}"));
    let challenge = post(&server, "/mcp", &[], String::new());
    assert_eq!(
        challenge.header("www-authenticate"),
        format!(r#"Bearer resource_metadata="{issuer}/.well-known/oauth-protected-resource/mcp""#)
    );
    let read = |path: &str| body(&get(&server, &format!("/.well-known/{path}"), &[]));
    for path in ["oauth-protected-resource/mcp", "oauth-protected-resource/purser/mcp"] {
        assert_eq!(read(path)["authorization_servers"], json!([issuer]));
    }
    for typed in ["/mcp", "/mcp/"] {
        let challenge = post(&server, typed, &[], String::new());
        let link = between(challenge.header("www-authenticate"), "/.well-known/", "\"");
        assert_eq!(read(link)["resource"], format!("{issuer}{typed}"));
    }
    for path in ["oauth-authorization-server", "oauth-authorization-server/purser"] {
        assert_eq!(read(path)["issuer"], issuer);
        assert_eq!(read(path)["token_endpoint"], format!("{issuer}/oauth/token"));
    }
    assert_eq!(server.status_of("/.well-known/oauth-authorization-server/other").unwrap(), 404);

    // This is what Purser tells the upstreams that it signs in to.
    let document = body(&get(&server, "/client-metadata.json", &[]));
    assert_eq!(document["client_id"], format!("{issuer}/client-metadata.json"));
    assert_eq!(document["redirect_uris"][0], format!("{issuer}/console/connect/callback"));
}
