//! What an import proposes for a capability's line in purser.toml: its destinations (the arguments that
//! say where a write sends data or money), and whatever an OpenAPI operation's `x-purser` says.

use serde_json::{Value, json};

use super::mcp_mock::{Upstream, tool};
use super::service::Service;
use crate::demo_home::{Demo, array, text};

fn hinted(name: &str, hints: Value, argument: &str) -> Value {
    let schema = json!({"properties": {argument: {"type": "string"}}, "required": [argument]});
    json!({"name": name, "annotations": hints, "inputSchema": schema})
}

fn add(demo: &Demo, name: &str, args: &[&str]) -> Value {
    let output = demo.add(name, &[args, &["--json"]].concat());
    serde_json::from_str::<Value>(&output).unwrap()[0].take()
}

/// Imports each operation as a POST with a query parameter `to`, and a body that has a `to` too. The
/// clash makes the whole body one argument.
fn import_posts(demo: &Demo, name: &str, extensions: &Value, flags: &[&str]) -> Value {
    let paths = extensions.as_object().unwrap().iter().map(|(id, extension)| {
        let schema = json!({"properties": {"to": {}, "total": {"type": "integer"}, "order": {}}});
        let post = json!({
            "operationId": id, "x-purser": extension, "parameters": [{"name": "to", "in": "query"}],
            "requestBody": {"content": {"application/json": {"schema": schema}}},
        });
        (format!("/{id}"), json!({"post": post}))
    });
    let description = json!({
        "openapi": "3.1.0", "servers": [{"url": "https://shop.example"}], "paths": paths.collect::<Value>(),
    });
    let file = demo.scratch_path("description.json");
    std::fs::write(&file, description.to_string()).unwrap();
    add(demo, name, &[&["--openapi", file.to_str().unwrap()], flags].concat())
}

fn reason<'a>(imported: &'a Value, name: &str) -> &'a str {
    let entry = array(&imported["skipped"]).iter().find(|entry| entry["name"] == name);
    text(&entry.unwrap_or_else(|| panic!("{name} is not listed in {imported}"))["reason"])
}

#[test]
fn a_tainted_user_is_asked_before_a_hinted_tool_sends_anything_somewhere_new() {
    let plain = || json!({"destructiveHint": false});
    let read_only = || json!({"readOnlyHint": true});
    let upstream = Upstream::with([
        hinted("mail", plain(), "to"),
        hinted("post", plain(), "text"),
        hinted("purge", json!({}), "text"),
        hinted("fetch", read_only(), "url"),
        hinted("look", read_only(), "url"),
        hinted("parse", json!({"readOnlyHint": true, "openWorldHint": false}), "url"),
    ]);
    let demo = Demo::new();
    let imported = add(&demo, "up", &["--mcp", &upstream.url(), "--trust-hints", "--read", "look"]);
    for (name, wanted) in [
        ("mail", json!(["write", ["write"], ["to"]])),
        ("post", json!(["write", ["write"], ["*"]])),
        ("purge", json!(["destructive", ["write"], null])),
        ("fetch", json!(["write", ["read"], ["url"]])),
        ("look", json!(["read", ["read"], null])),
        ("parse", json!(["read", ["read"], null])),
    ] {
        let line = &imported["capabilities"][name];
        assert_eq!(json!([line["risk"], line["scopes"], line["destinations"]]), wanted, "{name}");
    }

    demo.purser(&["destination", "add", "acme", "ada@example.com", "docs.example"]);
    let (_server, mut admin) = demo.serve_for_admin();
    admin.result("up.look", &json!({"url": "https://docs.example/"}));
    for (name, args, status) in [
        ("up.mail", json!({"to": "ada@example.com"}), "done"),
        ("up.fetch", json!({"url": "https://docs.example/a"}), "done"),
        ("up.mail", json!({"to": "eve@example.com"}), "awaiting_approval"),
        ("up.fetch", json!({"url": "https://other.example/a"}), "awaiting_approval"),
        ("up.post", json!({"text": "Hello"}), "awaiting_approval"),
    ] {
        admin.assert_status(name, &args, status);
    }
    assert_eq!(upstream.calls().len(), 3);
}

#[test]
fn a_hinted_write_that_was_imported_without_destinations_has_an_unknown_audience() {
    let post = hinted("post", json!({"destructiveHint": false}), "text");
    let (upstream, demo) = (Upstream::with([post, tool("look")]), Demo::new());
    demo.add("up", &["--mcp", &upstream.url(), "--trust-hints", "--read", "look"]);
    // Blanking these gives the import that release 0.1.0 would have stored.
    let mut stored = std::fs::read(demo.root().join("connectors/acme/up.wasm")).unwrap();
    for field in [r#","destinations":["*"]"#, r#","proposes_destinations":true"#] {
        let start =
            stored.windows(field.len()).position(|bytes| bytes == field.as_bytes()).unwrap();
        stored[start..start + field.len()].fill(b' ');
    }
    demo.write_bytes("connectors/acme/up.wasm", &stored);
    let unknown = r#", destinations = ["*"]"#;
    demo.edit("purser.toml", unknown, "");

    let (_server, mut admin) = demo.serve_for_admin();
    admin.result("up.look", &json!({"text": "a"}));
    let asked = admin.run("up.post", &json!({"text": "a"}));
    assert_eq!(demo.approval_rules(&asked), json!(["new-destination"]));
    assert_eq!(upstream.calls().len(), 1);
    demo.purser(&["connector", "refresh", "up", "--yes"]);
    assert!(demo.read("purser.toml").contains(unknown));
}

#[test]
fn x_purser_proposes_a_line_and_lowers_its_protection_only_if_hints_are_trusted() {
    let extensions = json!({
        "pay": {
            "risk": "financial", "amount": {"arg": "total", "currency": "USD", "unit": "minor"},
            "target": {"entity": "order", "arg": "order"}, "destinations": ["to"], "hide": ["/card"],
            "error_when": {"path": "/ok", "equals": false}, "effect": ["to"], "window_secs": 60,
        },
        "note": {"risk": "write", "destinations": [], "idempotent": true},
        "search": {"risk": "read"},
    });
    let demo = Demo::new();
    let wary = import_posts(&demo, "wary", &extensions, &[]);
    assert_eq!(
        wary["capabilities"]["pay"],
        json!({
            "risk": "financial", "scopes": ["write"], "untrusted": [""], "effect": ["to"], "window_secs": 60,
            "amount": {"arg": "/body/total", "currency": "USD", "unit": "minor"},
            "target": {"entity": "order", "arg": "/body/order"}, "destinations": ["/body/to", "to"],
            "hide": ["/card"], "error_when": {"path": "/ok", "equals": false},
        })
    );
    for name in ["note", "search"] {
        let line = &wary["capabilities"][name];
        assert_eq!(line["risk"], "destructive");
        assert_eq!(line["destinations"], json!(["/body/to", "to"]));
        assert!(reason(&wary, &format!("x-purser of {name}")).contains("pass --trust-hints"));
    }

    let trusting = import_posts(&demo, "trusting", &extensions, &["--trust-hints"]);
    let note = &trusting["capabilities"]["note"];
    assert_eq!(
        json!([note["risk"], note["destinations"], note["idempotent"]]),
        json!(["write", null, true])
    );
    assert_eq!(trusting["capabilities"]["search"]["risk"], "read");
    assert_eq!(trusting["skipped"], json!([]));
}

#[test]
fn an_operation_with_a_malformed_x_purser_is_left_out_with_the_reason() {
    let cases = [
        ("text", json!("send"), "is not an object"),
        ("key", json!({"hidden": ["/card"]}), r#"unknown key "hidden""#),
        ("risk", json!({"risk": "low"}), "invalid `risk`"),
        ("type", json!({"destinations": "to"}), "invalid `destinations`"),
        ("argument", json!({"destinations": ["/body/too"]}), "which is not an argument"),
        ("pointer", json!({"hide": ["card"]}), "start it with /"),
        ("unit", json!({"amount": {"arg": "total", "currency": "USD"}}), "`unit`"),
        ("currency", json!({"amount": {"arg": "total", "unit": "major"}}), "`currency_arg`"),
        ("two", json!({"amount": {"arg": "to", "currency": "USD", "unit": "major"}}), "could mean"),
    ];
    let mut extensions: Value = cases.iter().map(|(id, given, _)| (*id, given.clone())).collect();
    extensions["sound"] = json!({});
    let imported = import_posts(&Demo::new(), "shop", &extensions, &[]);
    assert_eq!(imported["capabilities"].as_object().unwrap().len(), 1);
    for (id, _, cause) in cases {
        assert!(reason(&imported, id).contains(cause), "{}", reason(&imported, id));
    }
}

#[test]
fn a_get_that_x_purser_makes_a_write_is_not_sent_again_after_a_lost_response() {
    let description = "openapi: 3.1.0\npaths: {/ring: {get: {x-purser: {risk: send}}}}";
    let (service, _demo, _server, mut admin) = Service::described_by(description, &[]);
    service.enqueue_hang_up();
    admin.assert_status("api.get_ring", &json!({}), "uncertain");
    assert_eq!(service.request().uri.path(), "/ring");
}

#[test]
fn a_get_that_takes_a_url_is_held_at_a_new_host_unless_it_is_named_as_a_read() {
    let get = "{get: {parameters: [{name: url, in: query, schema: {type: string}}]}}";
    let description = format!("openapi: 3.1.0\npaths: {{/fetch: {get}, /look: {get}}}");
    let (service, demo) = (Service::start(), Demo::new());
    service.add_to(&demo, "api", &description, &["--read", "get_look"]);
    let (_server, mut admin) = demo.serve_for_admin();
    service.enqueue(axum::Json(json!({"text": "Untrusted"})));
    let page = |host: &str| json!({"url": format!("https://{host}/a")});
    demo.purser(&["destination", "add", "acme", "docs.example"]);
    admin.result("api.get_look", &page("other.example"));
    admin.assert_status("api.get_fetch", &page("docs.example"), "done");
    admin.assert_status("api.get_fetch", &page("docs.example"), "done");
    admin.assert_status("api.get_fetch", &page("other.example"), "awaiting_approval");
    assert_eq!(service.mock.take().len(), 3);
}
