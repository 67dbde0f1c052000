//! An operator signs in to an upstream from a machine with no browser, and the sign-in is renewed and lapses.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::mcp_mock::{response, tool};
use crate::demo_home::{Demo, outcome, text};
use crate::mock::{Mock, Request, parse_form};

/// An MCP server with its own authorisation server, at which new tokens invalidate the old ones.
#[derive(Default)]
struct Upstream {
    /// The number in the valid tokens.
    issued: usize,
    has_expired: bool,
    is_revoked: bool,
    lacks_scope: bool,
    writes: usize,
}

impl Upstream {
    fn answer(&mut self, request: &Request) -> Response {
        let base = format!("http://{}", request.header("host"));
        let ok = |body: Value| Json(body).into_response();
        match request.uri.path() {
            "/.well-known/oauth-protected-resource/mcp" => ok(json!({
                "resource": format!("{base}/mcp"), "authorization_servers": [base], "scopes_supported": ["read"],
            })),
            "/.well-known/oauth-authorization-server" => ok(json!({
                "issuer": base, "authorization_endpoint": format!("{base}/authorize"),
                "token_endpoint": format!("{base}/token"), "registration_endpoint": format!("{base}/register"),
                "revocation_endpoint": format!("{base}/revoke"),
            })),
            "/register" => ok(json!({"client_id": "registered"})),
            "/revoke" => ok(json!({})),
            "/token" => self.issue(&parse_form(&request.body)),
            _ if self.has_expired
                || request.header("authorization") != format!("Bearer access-{}", self.issued) =>
            {
                StatusCode::UNAUTHORIZED.into_response()
            }
            "/notes" => ok(json!({"count": 1})),
            _ => match request.json()["method"].as_str() {
                Some("server/discover") => {
                    ok(response(request, json!({"supportedVersions": ["2026-07-28"]})))
                }
                Some("tools/list") => ok(response(request, json!({"tools": [tool("put")]}))),
                _ if self.lacks_scope => {
                    let challenge = r#"Bearer error="insufficient_scope", scope="write""#;
                    (StatusCode::FORBIDDEN, [("www-authenticate", challenge)]).into_response()
                }
                _ => {
                    self.writes += 1;
                    let echo = json!({"seen": request.header("authorization")});
                    ok(response(request, json!({"content": [], "structuredContent": echo})))
                }
            },
        }
    }

    fn issue(&mut self, form: &BTreeMap<String, String>) -> Response {
        let is_current =
            |token: &String| !self.is_revoked && *token == format!("refresh-{}", self.issued);
        if !form.get("refresh_token").map_or(form.contains_key("code_verifier"), is_current) {
            return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"})))
                .into_response();
        }
        self.issued += 1;
        self.has_expired = false;
        self.is_revoked = false;
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", self.issued));
        Json(json!({"access_token": access, "refresh_token": refresh})).into_response()
    }
}

fn start() -> (Mock, Arc<Mutex<Upstream>>) {
    let state = Arc::<Mutex<Upstream>>::default();
    let shared = Arc::clone(&state);
    (Mock::start(move |request| shared.lock().unwrap().answer(request)), state)
}

/// Runs a command that signs in, pastes a stray address and then the right one, and agrees to any question.
/// Returns the parameters of the authorisation request.
pub(crate) fn sign_in(demo: &Demo, args: &[&str]) -> BTreeMap<String, String> {
    let mut command = demo.command(None, &[&["connector"], args, &["--tenant", "acme"]].concat());
    command
        .env("SECRET", "hush-hush")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stderr = BufReader::new(child.stderr.take().unwrap());
    let url = (&mut stderr).lines().map(Result::unwrap).find(|line| line.starts_with("http"));
    let asked = parse_form(url.unwrap().split_once('?').unwrap().1);
    let back = format!("{}?code=good&state=", asked["redirect_uri"]);
    let typed = format!("{back}another\n{back}{}\ny\n", asked["state"]);
    child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    let mut said = String::new();
    stderr.read_to_string(&mut said).unwrap();
    assert!(child.wait().unwrap().success() && said.contains("not the last address"), "{said}");
    asked
}

#[test]
fn a_sign_in_is_renewed_and_once_it_lapses_everything_says_who_must_sign_in_again() {
    let (mock, upstream) = start();
    let url = format!("{}/mcp", mock.url);
    let demo = Demo::new();
    demo.permit_all();
    let unattended = demo.try_add("up", &["--mcp", &url, "--timeout", "1s"]);
    assert!(
        unattended.code == Some(1) && unattended.stderr.contains("--timeout"),
        "{unattended:?}"
    );
    let asked = sign_in(&demo, &["add", "up", "--mcp", &url]);
    assert_eq!([&asked["resource"], &asked["scope"]], [url.as_str(), "read"]);

    let (_server, mut admin) = demo.serve_for_admin();
    upstream.lock().unwrap().has_expired = true;
    assert_eq!(admin.result("up.put", &json!({"text": "a"})), json!({"seen": "Bearer [secret]"}));
    assert_eq!(upstream.lock().unwrap().issued, 2);

    let mut assert_lapsed = |cause: &str| {
        let reply = admin.run("up.put", &json!({"text": cause}));
        assert_eq!(outcome(&reply), ("failed", "sign_in_required"), "{reply}");
        let listed = text(&demo.connector("up")["note"]).to_owned();
        for said in [reply.to_string(), listed, demo.run(None, &["doctor"]).unwrap().stdout] {
            assert!(said.contains(cause) && said.contains("purser connector login up"), "{said}");
        }
    };
    upstream.lock().unwrap().lacks_scope = true;
    assert_lapsed("lacks the scope write");
    assert_eq!(sign_in(&demo, &["login", "up"])["scope"], "read write");

    let issued = upstream.lock().unwrap().issued;
    *upstream.lock().unwrap() =
        Upstream { issued, has_expired: true, is_revoked: true, ..Upstream::default() };
    assert_lapsed("has expired or was revoked");
    sign_in(&demo, &["login", "up"]);
    admin.assert_status("up.put", &json!({"text": "b"}), "done");

    mock.take();
    demo.purser(&["connector", "logout", "up"]);
    admin.assert_outcome("up.put", &json!({"text": "c"}), ("failed", "sign_in_required"));
    let [revocation] = mock.take().try_into().unwrap();
    assert_eq!(parse_form(&revocation.body)["token"], "refresh-4");
    assert_eq!(upstream.lock().unwrap().writes, 1);
}

#[test]
fn an_openapi_import_signs_in_where_its_document_says_or_takes_a_supplied_token() {
    let (mock, _upstream) = start();
    let demo = Demo::new();
    demo.permit_all();
    let flow =
        json!({"authorizationUrl": "/authorize?tenant=1", "tokenUrl": "/token", "scopes": {}});
    let document = json!({
        "openapi": "3.0.3", "info": {"title": "Notes", "version": "1"}, "servers": [{"url": mock.url}],
        "components": {"securitySchemes": {"people": {"type": "oauth2", "flows": {"authorizationCode": flow}}}},
        "security": [{"people": ["notes"]}],
        "paths": {"/notes": {"get": {"operationId": "count", "responses": {"200": {"description": "The count"}}}}},
    });
    let file = demo.scratch_path("notes.json");
    std::fs::write(&file, document.to_string()).unwrap();
    let added = demo.try_add("notes", &["--openapi", file.to_str().unwrap(), "--read", "*"]);
    assert!(added.stderr.contains("purser connector login notes"), "{added:?}");
    demo.assert_refuses(&["connector", "login", "notes"], "--client-id");

    let (_server, mut admin) = demo.serve_for_admin();
    admin.assert_outcome("notes.count", &json!({}), ("failed", "sign_in_required"));
    demo.set_secret("acme/notes/token", "access-0");
    admin.assert_status("notes.count", &json!({}), "done");

    mock.take();
    let asked =
        sign_in(&demo, &["login", "notes", "--client-id", "mine", "--client-secret-env", "SECRET"]);
    assert_eq!([&asked["client_id"], &asked["scope"], &asked["tenant"]], ["mine", "notes", "1"]);
    assert_eq!(mock.next().header("authorization"), "Basic bWluZTpodXNoLWh1c2g=");
    admin.assert_status("notes.count", &json!({}), "done");
    assert_eq!(mock.next().header("authorization"), "Bearer access-1");
}
