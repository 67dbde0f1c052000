//! Connecting an MCP client by OAuth: invitations, the consent page and the list of connected clients.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use purser_core::token::{Audience, Secret, Token};
use purser_core::{Digest, TokenId};
use purser_harness::Server;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;
use url::form_urlencoded::Serializer;
use url::{Position, Url};

use super::browser::{Browser, console_url};
use super::session::{Session, between};
use crate::demo_home::{Demo, REFUND, RUNTIME, outcome, reply_of, text, wait_until};
use crate::external::{JsonProcess, installed, script};
use crate::mock::Mock;
use crate::oidc::serve_with_oidc;
use crate::raw_http::{body, get, post, probe_mcp};

/// The example of RFC 7636.
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

/// Serves a client ID metadata document over HTTPS on loopback. Returns its origin and its certificate.
fn serve_document() -> (String, String) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let chain = vec![identity.cert.der().clone()];
    let config = config.with_no_client_auth().with_single_cert(chain, key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let origin = format!("https://{}", listener.local_addr().unwrap());
    let document = json!({
        "client_id": format!("{origin}/client.json"),
        "client_name": "Published client",
        "redirect_uris": ["http://127.0.0.1/callback"],
    })
    .to_string();
    let response = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{document}",
        document.len()
    );
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await
                && stream.read(&mut [0; 4_096]).await.is_ok()
            {
                stream.write_all(response.as_bytes()).await.ok();
                stream.shutdown().await.ok();
            }
        }
    });
    (origin, identity.cert.pem())
}

fn invite(demo: &Demo, user: &str) -> String {
    demo.purser(&["user", "invite", user]).trim().to_owned()
}

/// Registers a client, and returns the path below the console of its authorisation request.
fn request_path(server: &Server, redirect_uri: &str, state: &str) -> String {
    let metadata = body(&get(server, "/.well-known/oauth-authorization-server", &[]));
    let endpoint = Url::parse(text(&metadata["registration_endpoint"])).unwrap();
    let client = json!({"client_name": "<b>Notes</b>", "redirect_uris": [redirect_uri]});
    let registered = body(&post(server, endpoint.path(), &[], client.to_string()));
    let pairs = [
        ("response_type", "code"),
        ("client_id", text(&registered["client_id"])),
        ("redirect_uri", redirect_uri),
        ("code_challenge", CHALLENGE),
        ("code_challenge_method", "S256"),
        ("state", state),
    ];
    format!("/authorize?{}", Serializer::new(String::new()).extend_pairs(pairs).finish())
}

fn execute(client: &mut JsonProcess, capability: &str, args: &Value) -> (Value, Value) {
    let plan = json!({"steps": [{"capability": capability, "args": args}]});
    let mut said = client.ask(&json!(["execute", plan]));
    (reply_of(said["result"].take()), said)
}

#[test]
fn the_official_clients_sign_in_with_only_the_url_and_refresh_and_call() {
    let demo = Demo::new();
    let (origin, certificate) = serve_document();
    demo.configure(&format!("[oauth]\nprivate_client_origins = [{origin:?}]"));
    let roots = demo.scratch_path("roots.pem");
    std::fs::write(&roots, certificate).unwrap();
    let server = demo.serve_with_env(&[("SSL_CERT_FILE", roots.to_str().unwrap())], &[]).unwrap();
    let document = format!("{origin}/client.json");
    let mut browser = Browser::start(true);
    let python = ("venv/bin/python", "oauth_client.py");
    let typescript = ("bin/node", "oauth_client.mjs");
    let cases = [
        (python, None, "Python client"),
        (typescript, None, "TypeScript client"),
        (python, Some(&document), "Published client"),
        (typescript, Some(&document), "Published client"),
    ];
    let mut access_tokens = Vec::new();
    for (index, ((program, file), document, name)) in cases.into_iter().enumerate() {
        let mut command = installed(program);
        command.env_clear().arg(script(file)).arg(server.url()).args(document);
        let mut client = JsonProcess::start(&mut command);
        browser.open(text(&client.read()["open"]));
        // Each way to use an invitation leads on to the waiting request. The last client finds a session.
        match index {
            0 => browser.sign_in(&invite(&demo, "acme/finance")),
            1 | 2 => {
                browser.click("#switch-user");
                browser.see("h1", "Sign in");
                let link = invite(&demo, "acme/finance");
                browser.command(json!(["clickInNewTab", link, "#accept"]));
            }
            _ => {}
        }
        browser.see("h1", name);
        browser.see("#who", "finance");
        browser.see("#destination", "127.0.0.1");
        browser.see("#vouched", if document.is_some() { "127.0.0.1" } else { "Nobody" });
        browser.click("[value='crm.read']");
        browser.click("#allow");
        assert_eq!(client.read(), json!({"tools": ["discover", "execute", "inspect"]}));
        browser.see("body", "You can close this tab");

        let (narrowed, before) = execute(&mut client, "crm.deals.list", &json!({}));
        assert_eq!(outcome(&narrowed), ("denied", "missing_scope"));
        // The client gets 401, and refreshes without the browser.
        demo.purser(&["token", "revoke", text(&before["access_token"])]);
        let cents = 100 + i64::try_from(index).unwrap();
        let (refunded, after) = execute(&mut client, REFUND, &demo.refund_args(cents));
        assert_eq!(refunded["status"], "done");
        assert_ne!(before["refresh_token"], after["refresh_token"]);
        access_tokens.push(text(&after["access_token"]).to_owned());
    }
    assert_eq!(demo.refunds(), [100, 101, 102, 103]);

    browser.open(&console_url(&server, "/clients"));
    browser.click("li:has-text('Python client') button");
    browser.see("#own:not(:has-text('Python client'))", "TypeScript client");
    let statuses = Vec::from_iter(access_tokens.iter().map(|token| probe_mcp(&server, token).0));
    assert_eq!(statuses, [401, 200, 200, 200]);

    // No ticked box is scrolled out of sight, and a page that an application's scheme leaves open says so.
    browser.open(&console_url(&server, &request_path(&server, "notes://app/back", "s")));
    browser.click("#switch-user");
    browser.sign_in(&invite(&demo, "acme/admin"));
    browser.see("#who", "admin");
    let shows_all =
        "(list => list.scrollHeight <= list.clientHeight)(document.querySelector('fieldset'))";
    assert_eq!(browser.command(json!(["evaluate", shows_all])), true);
    // Enter on a checkbox answers nothing.
    browser.command(json!(["reach", "[name='scope.0']"]));
    browser.see("#consent:has(#answered[hidden])", "Allow");
    browser.click("#allow");
    browser.see("#answered:visible", "close this tab");
    browser.assert_no_problems();
}

#[test]
fn an_invitation_works_once_and_a_consent_only_from_the_consoles_own_form() {
    let (demo, server) = Demo::served(&[]);
    demo.assert_refuses(&["user", "invite", "acme/nobody"], "purser user set acme/nobody");
    let link = invite(&demo, "acme/finance");
    let code = link.strip_prefix(&console_url(&server, "/invitation?code=")).unwrap();
    let open = || get(&server, &format!("/console/invitation?code={code}"), &[]);
    let accept = |code: &str| post(&server, "/console/invitation", &[], format!("code={code}"));
    assert_eq!([open().status, open().status, probe_mcp(&server, code).0], [200, 200, 401]);
    assert_eq!(get(&server, &format!("/console/sign-in/link?code={code}"), &[]).status, 403);
    let accepted = accept(code);
    assert_eq!([accepted.status, accept(code).status, open().status], [303, 403, 403]);
    assert_eq!(demo.purser(&["token", "list", "--json"]).matches("\"used\"").count(), 1);
    let withdrawn = demo.purser_json(&["user", "invite", "acme/finance", "--json"]);
    demo.purser(&["token", "revoke", text(&withdrawn["id"])]);
    assert_eq!(accept(text(&withdrawn["url"]).split_once("code=").unwrap().1).status, 403);

    let cookie = between(accepted.header("set-cookie"), "", ";");
    let person = Session::with_cookie(&server, cookie.into());
    let path = request_path(&server, "https://client.example/back", "s");
    let shown = person.get(&path);
    assert!(shown.text().contains("&lt;b&gt;Notes") && !shown.text().contains("support.reply"));
    assert!(shown.header("content-security-policy").contains("frame-ancestors 'none'"));

    // Neither a wrong redirect URI nor a fault in a website's request sends the browser anywhere.
    for faulty in [path.replace("client.example", "other.example"), path.replace("S256", "plain")] {
        let signed_out = get(&server, &format!("/console{faulty}"), &[]);
        for refused in [signed_out, person.get(&faulty), person.submit(&faulty, "do=allow")] {
            assert_eq!((refused.status, refused.header("location")), (400, ""));
        }
    }
    let allow = "do=allow&scope.0=crm.read&scope.1=support.reply";
    let form = format!("csrf={}&{allow}", person.csrf);
    for header in [("origin", "https://client.example"), ("sec-fetch-site", "cross-site")] {
        assert_eq!(person.post(&path, &[header], &form).status, 403);
    }
    assert_eq!(person.post(&path, &[], allow).status, 403);
    assert!(person.submit(&path, "do=allow").text().contains("Choose at least one"));
    assert!(person.submit(&path, "do=deny").header("location").contains("error=access_denied"));
    assert!(person.page("/clients").contains("No client acts for you"));

    let allowed = person.submit(&path, allow);
    assert!(allowed.header("location").starts_with("https://client.example/back?code="));
    let listed = person.page("/clients");
    assert!(listed.contains("crm.read") && !listed.contains("support.reply"));
    let revoke = format!("connection={}", between(&listed, r#"name="connection" value=""#, "\""));
    for (user, status) in [("acme/auditor", 404), ("globex/admin", 404), ("acme/admin", 303)] {
        let other = Session::new(&demo, &server, user);
        assert_eq!(other.page("/clients").contains("Notes"), status == 303, "{user}");
        assert_eq!(other.submit("/clients", &revoke).status, status, "{user}");
    }
    assert!(person.page("/clients").contains("No client acts for you"));

    // A browser's session that is nine hours old works until its user is given a right.
    assert!(accepted.header("set-cookie").contains("Max-Age=28800"));
    let store = demo.store();
    let stored = RUNTIME.block_on(store.tokens()).unwrap();
    let recent = stored.into_iter().find(|token| token.client.is_some()).unwrap();
    let began = recent.issued_at - Duration::from_hours(9);
    let session = Token::new(TokenId::new([7; 10]), recent.principal, Audience::Operator, began);
    let binding = Digest::of_bytes(b"key");
    let secret = Secret::new(Audience::Operator, [7; 25]).bound_to(Some(binding));
    RUNTIME.block_on(store.add_token(secret.digest(), session)).unwrap();
    let cookie = format!("purser_session={}.{binding}", secret.reveal());
    let open = || get(&server, "/console/clients?browser_key=key", &[("cookie", &cookie)]);
    assert!(open().text().contains("No client acts for you"));
    demo.purser(&["user", "set", "acme/finance", "--roles", "finance,approver"]);
    wait_until("the session has ended", || open().status == 303);
}

#[test]
fn a_long_request_survives_an_invitation_and_single_sign_on_in_two_tabs() {
    let oidc = r#"
        audience = "purser"
        tenant = "acme"
        roles_claim = "access.groups"
        roles = { "Finance Team" = ["finance"] }
        console = { client_id = "console" }"#;
    let (demo, server, mut issuer) = serve_with_oidc(oidc);
    issuer.token(&json!({"aud": "console"}));
    let client = Mock::start(|_| "Connected");
    let state = "s".repeat(4_000);
    let request = console_url(&server, &request_path(&server, &client.url, &state));

    let mut browser = Browser::start(false);
    browser.open(&request);
    browser.open(&invite(&demo, "acme/finance"));
    browser.click("#accept");
    browser.see("#who", "finance");
    browser.click("#switch-user");
    browser.click("#provider");
    browser.see("#who", "idp|7");
    browser.click("#allow");
    browser.see("body", "Connected");
    let answer = client.next();
    assert!(answer.query("state") == Some(state) && answer.query("code").is_some());

    // The browser holds the cookies of two attempts, and each attempt ends on its own page.
    let pages = ["/runs", "/clients"];
    let begun =
        pages.map(|page| get(&server, &format!("/console/sign-in/provider?next={page}"), &[]));
    let cookies = begun.each_ref().map(|response| between(response.header("set-cookie"), "", ";"));
    assert_ne!(between(cookies[0], "", "="), between(cookies[1], "", "="));
    for (response, page) in begun.iter().zip(pages) {
        let at_provider = Url::parse(response.header("location")).unwrap();
        let mut stream = TcpStream::connect(at_provider.authority()).unwrap();
        write!(stream, "GET {} HTTP/1.0\r\n\r\n", &at_provider[Position::BeforePath..]).unwrap();
        let redirect = std::io::read_to_string(stream).unwrap();
        let callback = format!("/console/{}", between(&redirect, "/console/", "\r\n"));
        let finished = get(&server, &callback, &[("cookie", &cookies.join("; "))]);
        assert_eq!(finished.header("location"), format!("/console{page}"), "{}", finished.text());
    }
}
