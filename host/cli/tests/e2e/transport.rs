//! The checks that an MCP request passes before it reaches a tool: its token, version, origin and size.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::demo_home::{Demo, text};
use crate::raw_http::{body, post, request};

#[test]
fn a_request_without_a_valid_mcp_token_gets_401_before_it_is_parsed() {
    let (demo, server) = Demo::served(&[]);
    let operator = format!("Bearer {}", demo.operator_token("acme/admin"));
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
    let bearer = format!("bearer {}", demo.mcp_token("acme/sales"));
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
    let (demo, server) =
        Demo::served_with_config("[server]\npublic_url = \"https://purser.example\"");
    let bearer = format!("Bearer {}", demo.mcp_token("acme/sales"));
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

#[test]
fn any_accept_header_is_served() {
    let (demo, server) = Demo::served(&[]);
    let bearer = format!("Bearer {}", demo.mcp_token("acme/sales"));
    for accept in [None, Some("*/*"), Some("application/json"), Some("text/event-stream")] {
        let headers = [Some(("authorization", &*bearer)), accept.map(|value| ("accept", value))];
        let headers = Vec::from_iter(headers.into_iter().flatten());
        let listed = post(&server, "/mcp", &headers, request("tools/list", &json!({})));
        assert_eq!(body(&listed)["result"]["tools"][0]["name"], "discover", "{accept:?}");
    }
}

/// Returns a call of 100 MB, one nested 10,000 deep and one of 100,000 objects, each with the limit that it breaks.
fn excessive_calls() -> [(String, &'static str); 3] {
    let call = |query: String| {
        format!(
            r#"{{"method":"tools/call","params":{{"name":"discover","arguments":{{"query":{query}}}}},"jsonrpc":"2.0","id":7}}"#
        )
    };
    [
        (call(format!("\"{}\"", "x".repeat(100_000_000))), "1 MiB"),
        (call("[".repeat(10_000) + &"]".repeat(10_000)), "100 deep"),
        (call(format!("[{}0]", r#"{"a":0},"#.repeat(100_000))), "25000 JSON values"),
    ]
}

#[test]
fn a_request_that_is_too_large_or_deep_is_told_the_limit_over_http() {
    let (demo, server) = Demo::served(&[]);
    let bearer = format!("Bearer {}", demo.mcp_token("acme/sales"));
    for ((call, limit), status) in excessive_calls().into_iter().zip([413, 400, 400]) {
        let refused = post(&server, "/mcp", &[("authorization", &bearer)], call);
        assert!(
            refused.status == status && text(&body(&refused)["error"]["message"]).contains(limit)
        );
    }
    let hidden = json!({"capability": "crm.deals.list", "args_json": "[".repeat(10_000)});
    let refused = demo.agent(&server, "acme/sales").call("execute", &hidden);
    assert!(text(&refused["error"]["message"]).contains("100 deep"), "{refused}");
}

#[test]
fn a_request_that_is_too_large_or_deep_is_told_the_limit_over_stdio_and_the_next_is_served() {
    let demo = Demo::new();
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let [(large, size), (deep, depth), (wide, values)] = excessive_calls();
    let input = [
        request("initialize", &hello),
        large,
        deep,
        wide,
        request("ping", &json!({})),
        String::new(),
    ];
    std::fs::write(demo.scratch_path("input"), input.join("\r\n")).unwrap();
    let mut serve = demo.command(Some(&demo.mcp_token("acme/sales")), &["serve", "--stdio"]);
    let served = demo.output_of(
        serve.stdin(Stdio::from(std::fs::File::open(demo.scratch_path("input")).unwrap())),
    );
    let printed = served.unwrap().success().unwrap();
    let answers: Vec<Value> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for limit in [size, depth, values] {
        assert!(
            answers.iter().any(|it| it["id"] == 7 && it["error"].to_string().contains(limit)),
            "{printed}"
        );
    }
    assert_eq!(answers.iter().filter(|reply| reply["result"].is_object()).count(), 2, "{printed}");
}
