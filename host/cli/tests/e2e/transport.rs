//! What stands before the tools on HTTP.

use serde_json::json;

use crate::demo_home::Demo;
use crate::wire::{body, post, request};

#[test]
fn a_request_without_a_good_mcp_token_gets_401_before_it_is_read() {
    let (demo, server) = Demo::served(&[]);
    let operator = format!("Bearer {}", demo.token("acme/admin", "operator").unwrap());
    for (authorization, code) in [
        (None, "missing_token"),
        (Some("Basic YTpi"), "missing_token"),
        (Some("Bearer purser_mcp_0"), "unknown_token"),
        (Some(&operator), "wrong_audience"),
    ] {
        let headers = Vec::from_iter(authorization.map(|value| ("authorization", value)));
        let response = post(&server, "/mcp", &headers, "not JSON".into());
        assert_eq!((response.status, &body(&response)["error"]["code"]), (401, &json!(code)));
        assert!(response.headers["www-authenticate"].as_bytes().starts_with(b"Bearer"));
    }
    assert_eq!(
        (server.status_of("/healthz").unwrap(), server.status_of("/readyz").unwrap()),
        (200, 200)
    );
}

#[test]
fn every_2025_revision_is_served_without_a_session() {
    let (demo, server) = Demo::served(&[]);
    let bearer = format!("bearer {}", demo.token("acme/sales", "mcp").unwrap());
    let auth = ("authorization", bearer.as_str());
    for (asked, agreed) in [
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2025-11-25", "2025-11-25"),
        ("2019-01-01", "2025-11-25"),
    ] {
        let hello = json!({"protocolVersion": asked, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let greeted = post(&server, "/mcp", &[auth], request("initialize", &hello));
        assert_eq!(body(&greeted)["result"]["protocolVersion"], agreed);
        assert!(!greeted.headers.contains_key("mcp-session-id"));

        let call = request(
            "tools/call",
            &json!({"name": "execute", "arguments": {"capability": "crm.deals.list"}}),
        );
        let called = post(
            &server,
            "/mcp/",
            &[auth, ("mcp-protocol-version", agreed), ("accept", "*/*")],
            call,
        );
        assert_eq!(body(&called)["result"]["structuredContent"]["status"], "done");
    }
}

#[test]
fn a_foreign_host_or_origin_gets_403_that_names_the_setting() {
    let demo = Demo::new();
    demo.configure("[server]\npublic_url = \"https://purser.example\"").unwrap();
    let server = demo.serve(&[]).unwrap();
    let bearer = format!("Bearer {}", demo.token("acme/sales", "mcp").unwrap());
    let list = |header| {
        post(
            &server,
            "/mcp",
            &[("authorization", &bearer), header],
            request("tools/list", &json!({})),
        )
    };
    assert_eq!(list(("host", "purser.example")).status, 200);
    for (header, setting) in [
        (("host", "evil.example"), "allowed_hosts"),
        (("origin", "https://evil.example"), "allowed_origins"),
    ] {
        let refused = list(header);
        assert!(
            refused.status == 403 && body(&refused).to_string().contains(setting),
            "{refused:?}"
        );
    }
}
