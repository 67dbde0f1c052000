//! The host attaches secrets to requests, refreshes OAuth tokens, and redacts both from responses.

use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use data_encoding::BASE64;
use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{Demo, assert_refused, count_of, outcome, run_concurrently, text};
use crate::mock::{API_KEY, Mock, http_args};

const BEARER: &str = r#"{ kind = "bearer", secret = "api_key" }"#;
const LIST: &str = "shop.orders.list";

fn any_file_contains(folder: &Path, secret: &str) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        match path.is_dir() {
            true => !path.ends_with("cache") && any_file_contains(&path, secret),
            false => {
                String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(secret)
            }
        }
    })
}

#[test]
fn each_kind_of_secret_is_attached_and_is_redacted_from_an_echo() {
    let vendor = Mock::start(|request| {
        ([("x-echo", request.header("authorization").to_owned())], format!("{:?}", request.headers))
    });
    let basic = BASE64.encode(format!("{API_KEY}:").as_bytes());
    for (credential, header, value) in [
        (BEARER, "authorization", format!("Bearer {API_KEY}")),
        (r#"{ kind = "basic", secret = "api_key" }"#, "authorization", format!("Basic {basic}")),
        (
            r#"{ kind = "header", header = "X-Key", secret = "api_key" }"#,
            "x-key",
            API_KEY.to_owned(),
        ),
    ] {
        let demo = Demo::with_shop(&vendor.url);
        demo.edit("purser.toml", BEARER, credential);
        let server = demo.serve(&[]).unwrap();
        let overriding = json!({"method": "POST", "url": "/", "headers": {header: "mine", "Range": "bytes=0-3", "Accept-Encoding": "gzip"}});
        let reply = demo.admin(&server).run("shop.send", &overriding);
        let request = vendor.next();
        assert_eq!(
            [header, "range", "accept-encoding"].map(|name| request.header(name)),
            [&value, "", "identity"]
        );

        let result = &reply["steps"][0]["result"];
        assert!(text(&result["body"]).contains("[secret]"), "{reply}");
        assert_eq!((&result["environment"], &result["api_key"]), (&json!([]), &Value::Null));
        assert!(demo.purser(&["connector", "logs", "shop"]).contains("[secret]"));
        for secret in [API_KEY, basic.trim_end_matches('=')] {
            assert!(
                !format!("{reply}{}", server.log()).contains(secret)
                    && !any_file_contains(&demo.root(), secret)
            );
        }
    }
}

#[test]
fn a_short_secret_is_redacted_from_an_echo_and_equal_data_is_kept() {
    let vendor = Mock::start(|request| format!("{} ordered tea", request.header("authorization")));
    let demo = Demo::with_shop(&vendor.url);
    demo.set_secret("acme/shop/api_key", "tea");
    let server = demo.serve(&[]).unwrap();
    let result = demo.admin(&server).result("shop.fetch", &http_args("GET", "/", None));
    assert_eq!(vendor.next().header("authorization"), "Bearer tea");
    assert_eq!(result["body"], "Bearer [secret] ordered tea");
}

#[test]
fn a_response_in_an_unknown_encoding_cannot_be_redacted_and_is_withheld() {
    let vendor = Mock::start(|_| ([("content-encoding", "br")], "…"));
    let demo = Demo::with_shop(&vendor.url);
    let server = demo.serve(&[]).unwrap();
    assert_eq!(
        outcome(&demo.admin(&server).run("shop.fetch", &http_args("GET", "/", None))).1,
        "response_withheld"
    );
}

#[test]
fn a_secret_comes_from_the_vault_a_file_or_a_variable_however_it_was_saved() {
    let vendor = Mock::start(|request| {
        if request.header("authorization") == "Bearer right-key" {
            StatusCode::OK
        } else {
            StatusCode::UNAUTHORIZED
        }
        .into_response()
    });
    let demo = Demo::with_shop(&vendor.url);
    let sent = |server: &Server| {
        (
            demo.admin(server).run("shop.fetch", &http_args("GET", "/", None)),
            vendor.next().header("authorization").to_owned(),
        )
            .1
    };
    let server = demo.serve(&[]).unwrap();
    let refused = demo.admin(&server).run(LIST, &json!({}));
    assert_eq!((outcome(&refused), vendor.take().len()), (("failed", "credential_expired"), 1));
    demo.set_secret("acme/shop/api_key", "\u{feff}right-key\r\n");
    assert_eq!(sent(&server), "Bearer right-key");

    let backup = demo.scratch_path("backup.tar");
    demo.purser(&["backup", backup.to_str().unwrap()]);
    let restored = Demo::empty();
    restored.purser(&["restore", backup.to_str().unwrap()]);
    restored.admin(&restored.serve(&[]).unwrap()).run("shop.fetch", &http_args("GET", "/", None));
    assert_eq!(vendor.next().header("authorization"), "Bearer right-key");

    demo.purser(&["secret", "remove", "acme/shop/api_key"]);
    let lacking = demo.admin(&server).run("shop.send", &http_args("POST", "/", None));
    assert!(
        outcome(&lacking) == ("failed", "credential_unusable")
            && lacking.to_string().contains("secret set acme/shop/api_key")
    );
    assert!(
        text(&demo.connector("shop")["note"]).contains("lacks a secret")
            && demo.purser(&["secret", "list"]).contains("missing")
    );

    demo.write("key.txt", "\u{feff}from-a-file\r\n");
    demo.configure("[tenants.acme.connectors.shop.secrets]\napi_key = { file = \"key.txt\" }");
    assert_eq!(sent(&demo.serve(&[]).unwrap()), "Bearer from-a-file");
    demo.edit("purser.toml", "file = \"key.txt\"", "env = \"SHOP_KEY\"");
    let mut call = demo.command(
        Some(&demo.mcp_token("acme/admin")),
        &["call", "shop.fetch", &http_args("GET", "/", None).to_string()],
    );
    demo.output_of(call.env("SHOP_KEY", "from-a-variable")).unwrap().success().unwrap();
    assert_eq!(vendor.next().header("authorization"), "Bearer from-a-variable");
}

#[test]
fn a_secret_that_could_not_be_used_is_refused_and_not_quoted() {
    let demo = Demo::new();
    for (name, value, cause) in [
        ("acme/shop/key", "\n", "is empty"),
        ("acme/shop/key", "hush\r\nX-Other: 1", "line break"),
        ("acne/shop/key", "hush", "no tenant acne"),
    ] {
        let refused = demo.run_with_input(&["secret", "set", name], value).unwrap();
        assert_refused(&refused, cause);
        assert!(!refused.stderr.contains("hush"));
    }
    demo.assert_refuses(&["secret", "remove", "acme/shop/key"], "no such stored secret");
    demo.configure("[tenants.acme.connectors.crm.secrets]\nkey = \"hush\"");
    let refused = demo.run(None, &["secret", "list"]).unwrap();
    assert!(
        refused.stderr.contains("purser secret set") && !refused.stderr.contains("hush"),
        "{refused:?}"
    );
}

/// The state of an OAuth server at which a refresh invalidates the old tokens.
#[derive(Default)]
struct Issuer {
    refreshes: u32,
    /// Tokens before this one are refused.
    first_valid: u32,
}

fn with_oauth(kind: &str) -> (Demo, Mock, Arc<Mutex<Issuer>>) {
    let issuer = Arc::<Mutex<Issuer>>::default();
    let shared = Arc::clone(&issuer);
    let vendor = Mock::start(move |request| {
        let mut issuer = shared.lock().unwrap();
        let number = issuer.refreshes;
        if request.uri.path() != "/token" {
            let is_valid = request.header("authorization") == format!("Bearer access-{number}")
                && number >= issuer.first_valid;
            return if is_valid {
                Json(json!([{"key": request.header("authorization")}])).into_response()
            } else {
                StatusCode::UNAUTHORIZED.into_response()
            };
        }
        let grants = [
            "grant_type=client_credentials".into(),
            format!("grant_type=refresh_token&refresh_token=refresh-{number}"),
        ];
        if !grants.contains(&request.body)
            || request.header("authorization")
                != format!("Basic {}", BASE64.encode(b"client:hush%2Bhush"))
        {
            return (
                StatusCode::BAD_REQUEST,
                Json(json!({"error": "invalid_grant", "error_description": request.body})),
            )
                .into_response();
        }
        issuer.refreshes += 1;
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-{}", number + 1));
        Json(json!({"access_token": access, "refresh_token": refresh, "expires_in": 3_600}))
            .into_response()
    });
    let demo = Demo::with_shop(&vendor.url);
    demo.edit(
        "purser.toml",
        BEARER,
        &format!(r#"{{ kind = "{kind}", token_url = "{}/token" }}"#, vendor.url),
    );
    for (name, value) in
        [("client_id", "client"), ("client_secret", "hush+hush"), ("refresh_token", "refresh-0")]
    {
        demo.set_secret(&format!("acme/shop/{name}"), value);
    }
    (demo, vendor, issuer)
}

#[test]
fn an_expired_token_leads_to_one_refresh_among_many_calls_and_two_processes() {
    for kind in ["oauth_refresh", "oauth_client_credentials"] {
        let (demo, _vendor, issuer) = with_oauth(kind);
        let token = demo.mcp_token("acme/admin");
        // Each round has new processes, so the rotated refresh token must have been stored.
        for round in 1..=2 {
            issuer.lock().unwrap().first_valid = round;
            let servers = [demo.serve(&[]).unwrap(), demo.serve(&[]).unwrap()];
            let replies = run_concurrently(&servers.each_ref(), &token, LIST, &vec![json!({}); 12]);
            assert_eq!(
                (count_of("done", &replies), issuer.lock().unwrap().refreshes),
                (12, round),
                "{kind}: {replies:?}"
            );
            assert_eq!(replies[0]["steps"][0]["result"]["items"][0]["key"], "Bearer [secret]");
        }
        assert!(
            !["access-2", "refresh-2", "hush+hush"]
                .iter()
                .any(|secret| any_file_contains(&demo.root(), secret))
        );
    }
}

#[test]
fn a_refresh_that_does_not_help_is_not_repeated_and_an_injected_expiry_causes_one() {
    let (demo, _vendor, issuer) = with_oauth("oauth_refresh");
    let refreshes = || issuer.lock().unwrap().refreshes;
    assert_eq!(demo.admin(&demo.serve(&[]).unwrap()).run(LIST, &json!({}))["status"], "done");
    let server = demo.serve_with(&[&format!("{LIST}=credential_expired")]);
    let mut admin = demo.admin(&server);
    assert_eq!((outcome(&admin.run(LIST, &json!({}))), refreshes()), (("done", ""), 2));

    issuer.lock().unwrap().first_valid = 99;
    assert_eq!(
        (outcome(&admin.run(LIST, &json!({}))), refreshes()),
        (("failed", "credential_expired"), 3)
    );
    demo.set_secret("acme/shop/refresh_token", "refresh-void");
    let refused = admin.run(LIST, &json!({}));
    assert_eq!(outcome(&refused), ("failed", "credential_unusable"));
    assert!(
        refused.to_string().contains("invalid_grant")
            && !refused.to_string().contains("refresh-void")
    );

    // Setting the original token again recovers the token that it was rotated to.
    demo.set_secret("acme/shop/refresh_token", "refresh-0");
    issuer.lock().unwrap().first_valid = 4;
    assert_eq!((outcome(&admin.run(LIST, &json!({}))), refreshes()), (("done", ""), 4));
}
