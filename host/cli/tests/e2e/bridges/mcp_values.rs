//! Arguments reach an MCP tool as they were given, and what the tool answers reaches the agent.

use axum::body::Body;
use data_encoding::BASE64;
use serde_json::json;

use super::exact_json::{assert_invalid, message, parse, raw};
use super::mcp_mock::{Upstream, tool};
use crate::demo_home::{Demo, outcome};

const SCHEMA: &str = r#"{"type": "object", "properties": {
    "sort": {"type": "object"},
    "zone": {"enum": ["GMT+3", "GMT+4"]},
    "language": {"enum": ["C++", "Objective-C"]},
    "count": {"type": "integer"},
    "reading": {"type": "number"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "since": {"type": "string", "format": "date"},
    "extras": {"type": "object", "properties": {}},
    "van": {"oneOf": [{"type": "string", "pattern": "^own-"}, {"type": "string", "pattern": "^hired-"}]},
    "load": {"type": "number", "maximum": 9, "exclusiveMaximum": true},
    "pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
    "owner": {"type": "object", "properties": {"name": {"type": "string", "required": true}}},
    "stop": {"oneOf": [
        {"type": "object", "required": ["door"], "properties": {"door": {"type": "string"}}},
        {"type": "object", "required": ["bay"], "properties": {"bay": {"type": "integer"}}}
    ]}
}}"#;

const UNCHANGED: &[&str] = &[
    r#"{"tags":[],"sort":{"z":1,"10":2,"2":3,"a":4}}"#,
    r#"{"reading":0.1000000000000000055511,"count":-90000000000000000007}"#,
    r#"{"reading":2.50}"#,
    r#"{"extras":{"toll":true},"van":"hired-2"}"#,
    // These fields are described in older dialects of JSON Schema.
    r#"{"load":8.5,"pair":["a",1],"owner":{"name":"Ada"}}"#,
];

/// Each row is what is given, and what must arrive.
const COERCED: &[(&str, &str)] = &[
    (r#"{"stop":{"door":12}}"#, r#"{"stop":{"door":"12"}}"#),
    (r#"{"language":"objective c","count":"3"}"#, r#"{"language":"Objective-C","count":3}"#),
    (r#"{"since":"","count":"null","load":1}"#, r#"{"load":1}"#),
];

/// Each row is what is given, and a part of the refusal.
const REFUSED: &[(&str, &str)] = &[
    (r#"{"zone":"GMT-3"}"#, "zone must be one of"),
    (r#"{"language":"C#"}"#, "language must be one of"),
    (r#"{"load":9}"#, "load"),
    (r#"{"owner":{"nmae":"Ada"}}"#, "did you mean name?"),
];

#[test]
fn a_tool_gets_the_values_that_were_given_or_is_not_called() {
    let upstream = Upstream::with([json!({"name": "put", "inputSchema": parse(SCHEMA)})]);
    let (_demo, _server, mut admin) = upstream.serve(&[]);
    let unchanged = UNCHANGED.iter().map(|args| (*args, *args));
    for (given, wanted) in unchanged.chain(COERCED.iter().copied()) {
        let echo = admin.result("up.put", &parse(given));
        assert_eq!(upstream.arguments(), wanted);
        assert_eq!(echo.to_string(), wanted);
    }
    for (args, cause) in REFUSED {
        assert_invalid(&mut admin, "up.put", args, cause);
        assert!(upstream.calls().is_empty(), "{args}");
    }
}

/// Each row is a tool's result, and what the agent must get.
const RESULTS: &[(&str, &str)] = &[
    (
        r#"{"content":[{"type":"text","text":"Two rows were skipped."}],"structuredContent":{"rows":5}}"#,
        r#"{"rows":5,"_text":"Two rows were skipped."}"#,
    ),
    // The protocol has a server repeat its structured content as text, and that copy adds nothing.
    (
        r#"{"content":[{"type":"text","text":"{ \"rows\": 5 }"}],"structuredContent":{"rows":5}}"#,
        r#"{"rows":5}"#,
    ),
    (
        r#"{"content":[{"type":"text","text":"Beside"}],"structuredContent":{"_text":"Within"}}"#,
        r#"{"result":{"_text":"Within"},"_text":"Beside"}"#,
    ),
    (
        r#"{"content":[{"type":"text","text":"See"},{"type":"resource_link","uri":"note:1"}]}"#,
        r#"{"text":"See","_content":[{"type":"resource_link","uri":"note:1"}]}"#,
    ),
    (r#"{"content":[{"type":"text","text":"smile \ud83d"}]}"#, "{\"text\":\"smile \u{fffd}\"}"),
];

/// This is a response whose structured content is `{"shelf":"B7"}`, compressed with gzip and written in Base64.
const GZIPPED: &[u8] = b"H4sIAAAAAAACA6tWyirOzysqSFayUjLSM1DSUcpMUbIy1FEqSi0uzSlRsqpWSs7PK0nNAzKjY3WUikuKSpNLSotSU5xhwtVKxRmpOWlAA5zMlWprawFlshXVUwAAAA==";

#[test]
fn nothing_that_a_tool_answers_is_lost() {
    const JSON: &str = "content-type: application/json";
    let upstream = Upstream::with([tool("put")]);
    let (_demo, _server, mut admin) = upstream.serve(&[]);
    let mut calls = 0;
    let mut result_of = |headers: String, body: Vec<u8>| {
        upstream.on_call(move |_| raw(200, &headers, &body));
        calls += 1;
        admin.result("up.put", &json!({"text": format!("Call {calls}")})).to_string()
    };
    for (result, wanted) in RESULTS {
        let response = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{result}}}"#);
        let event = format!("data: {response}\n\n");
        assert_eq!(result_of(JSON.into(), response.into()), *wanted);
        assert_eq!(result_of("content-type: text/event-stream".into(), event.into()), *wanted);
    }

    let gzipped = BASE64.decode(GZIPPED).unwrap();
    assert_eq!(result_of(format!("{JSON}\ncontent-encoding: gzip"), gzipped), r#"{"shelf":"B7"}"#);
    let latin = b"{\"id\":1,\"result\":{\"structuredContent\":{\"city\":\"K\xf6ln\"}}}";
    assert_eq!(result_of(format!("{JSON}; charset=latin1"), latin.to_vec()), r#"{"city":"Köln"}"#);
}

/// Each row is a JSON-RPC error, then the code and a part of the message that the agent must get.
const REQUIREMENTS: &[(&str, &str, &str)] = &[
    (
        r#"{"code":-32021,"message":"No","data":{"requiredCapabilities":{"sampling":{}}}}"#,
        "client_capability_required",
        "sampling",
    ),
    (
        r#"{"code":-32042,"message":"No","data":{"elicitations":[{"mode":"url","url":"https://login.example/a?b=1"}]}}"#,
        "user_action_required",
        "https://login.example/a?b=1",
    ),
];

#[test]
fn a_servers_requirements_and_tool_visibility_are_respected() {
    let visible_to = |name: &str, audiences: &[&str]| {
        let mut tool = tool(name);
        tool["_meta"] = json!({"ui": {"visibility": audiences}});
        tool
    };
    let upstream =
        Upstream::with([visible_to("put", &["app", "model"]), visible_to("redraw", &["app"])]);
    let (demo, _server, mut admin) = upstream.serve(&[]);
    assert_eq!(demo.connector("up")["capabilities"], 1);
    admin.assert_outcome("up.redraw", &json!({}), ("failed", "unknown_capability"));

    // The tool has not run, so the same write may be sent again each time.
    for (error, code, need) in REQUIREMENTS {
        for status in [200, 400] {
            let response = format!(r#"{{"jsonrpc":"2.0","id":1,"error":{error}}}"#);
            upstream.on_call(move |_| {
                raw(status, "content-type: application/json", response.as_bytes())
            });
            let reply = admin.run("up.put", &json!({"text": "a"}));
            assert_eq!(outcome(&reply), ("failed", *code), "{reply}");
            assert!(message(&reply).contains(need), "{reply}");
            assert_eq!(upstream.calls().len(), 1);
        }
    }
}

#[test]
fn a_2025_server_is_told_to_stop_a_call_that_has_timed_out() {
    let (upstream, demo) = (Upstream::with([tool("put")]), Demo::new());
    upstream.state().speaks_2025 = true;
    demo.permit_all();
    demo.add("up", &["--mcp", &upstream.url()]);
    demo.configure("[limits]\ncall_time = \"5s\"");
    upstream.on_call(|_| {
        let silence = futures_util::stream::pending::<std::io::Result<String>>();
        ([("content-type", "text/event-stream")], Body::from_stream(silence))
    });
    let server = demo.serve(&[]).unwrap();
    demo.admin(&server).assert_status("up.put", &json!({"text": "a"}), "uncertain");

    let next_with = |method: &str| {
        let mut requests = std::iter::repeat_with(|| upstream.mock.next());
        requests.find(|request| request.json()["method"] == method).unwrap()
    };
    let call = next_with("tools/call");
    let notice = next_with("notifications/cancelled");
    assert_eq!(notice.json()["params"]["requestId"], call.json()["id"]);
    assert_eq!(notice.header("mcp-session-id"), "s1");
}
