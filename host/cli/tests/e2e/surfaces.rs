//! The MCP tools that are listed: three by default, or one for each capability with `--surface static`.

use std::collections::BTreeSet;

use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, outcome, text};

const REFUND: &str = "billing__refund_payment";
const STATIC: [&str; 2] = ["--surface", "static"];

/// Returns the tools on every page, after checking that model providers would accept them.
fn tools(demo: &Demo, server: &Server, user: &str) -> Vec<Value> {
    let (mut agent, mut tools, mut cursor) = (demo.agent(server, user), Vec::new(), Value::Null);
    loop {
        let mut page = agent.list_tools(cursor.as_str());
        tools.append(page["tools"].as_array_mut().unwrap());
        cursor = page["nextCursor"].take();
        if cursor.is_null() {
            break;
        }
    }
    for tool in &tools {
        let (name, schema) = (text(&tool["name"]), tool["inputSchema"].to_string());
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        assert!(name.len() <= 64 && name.chars().all(is_allowed), "{name}");
        assert!(!["$ref", "Of\":", "\"type\":["].iter().any(|it| schema.contains(it)), "{schema}");
    }
    tools
}

fn names(tools: &[Value]) -> BTreeSet<&str> {
    tools.iter().map(|tool| text(&tool["name"])).collect()
}

#[test]
fn the_three_tools_are_small_and_say_which_only_read() {
    let (demo, server) = Demo::served(&[]);
    let tools = tools(&demo, &server, "acme/admin");
    let hints: Value =
        tools.iter().map(|it| json!([it["name"], it["annotations"]["readOnlyHint"]])).collect();
    assert_eq!(hints, json!([["discover", true], ["execute", false], ["inspect", true]]));
    let size = demo.admin(&server).list_tools(None).to_string().len();
    assert!(size <= 2_800, "{size}");
}

#[test]
fn the_static_surface_offers_what_the_caller_may_use_under_the_same_rules() {
    let (demo, server) = Demo::served(&STATIC);
    assert_eq!(tools(&demo, &server, "acme/admin").len(), 33 + 2);
    assert!(!names(&tools(&demo, &server, "acme/sales")).contains(REFUND));
    assert_eq!(names(&tools(&demo, &server, "acme/auditor")), ["inspect", "wait"].into());
    assert_eq!(
        outcome(&demo.agent(&server, "acme/sales").call(REFUND, &demo.refund_args(1))),
        ("denied", "missing_scope")
    );

    let mut finance = demo.agent(&server, "acme/finance");
    let settled = |agent: &mut Agent, args: &Value| {
        let reply = agent.call(REFUND, args);
        agent.call("wait", &json!({"run_id": reply["run_id"]}))
    };
    let mut small = demo.refund_args(100);
    assert_eq!(settled(&mut finance, &json!({"args_json": small.to_string()}))["status"], "done");
    let misnamed = finance.try_call("billing_refund_payment", &small).unwrap_err().to_string();
    assert!(misnamed.contains(&format!("Did you mean {REFUND}?")), "{misnamed}");
    assert!(text(&settled(&mut finance, &small)["next"]).contains("purser_repeat_of"));
    small["purser_repeat"] = true.into();
    let repeat = settled(&mut finance, &small);
    assert_eq!(repeat["status"], "awaiting_approval");
    let cancelled = finance.call("wait", &json!({"run_id": repeat["run_id"], "cancel": true}));
    assert_eq!(cancelled["status"], "cancelled");

    let large = settled(&mut finance, &demo.refund_args(600_000));
    assert_eq!(finance.inspect(&large)["status"], "awaiting_approval");
    demo.approve(&large);
    finance.wait_for(&large, "done");
    assert_eq!(demo.refunds(), [100, 600_000]);
    assert!(
        finance.try_call("execute", &json!({})).unwrap_err().to_string().contains("Unknown tool")
    );
}

#[test]
fn capabilities_with_similar_names_get_a_tool_each_however_many_there_are() {
    let alike =
        ["a.b", "a_b", "a__b", "a/b", "a._b", "a_.b", &"long".repeat(30)].map(str::to_owned);
    let declared = alike.iter().cloned().chain((0..2_100).map(|n| format!("n{n}"))).map(|name| {
        json!({"name": name, "summary": "One of many.", "risk": "read", "scopes": ["read"], "args_schema": {"type": "object"}})
    });
    let demo = Demo::new();
    demo.write_bytes(
        "connectors/x.wasm",
        &purser_catalogue::component(&Vec::from_iter(declared), &json!(1)).unwrap(),
    );
    let server = demo.serve(&STATIC).unwrap();
    let tools = tools(&demo, &server, "acme/admin");
    assert_eq!([tools.len(), names(&tools).len()], [35 + alike.len() + 2_100; 2]);

    let mut admin = demo.admin(&server);
    let odd = names(&tools)
        .into_iter()
        .filter(|name| name.starts_with("x__") && !name.starts_with("x__n"));
    let reached = odd
        .map(|name| text(&admin.call(name, &json!({}))["steps"][0]["capability"])[2..].to_owned());
    assert_eq!(BTreeSet::from_iter(reached), alike.into());
}
