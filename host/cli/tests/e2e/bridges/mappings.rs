//! What an operator adds to a capability's line (`amount`, `target`, `hide` and `error_when`) holds for its calls.

use std::path::Path;

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::mcp_mock::{Upstream, response, tool};
use super::service::Service;
use crate::demo_home::{Demo, count_of, outcome, run_concurrently, text};
use crate::policy::with_recipe;

const DESCRIPTION: &str = r#"{
  "openapi": "3.1.0",
  "info": {"title": "Till", "version": "1"},
  "paths": {"/refunds": {"post": {
    "operationId": "refund",
    "requestBody": {"required": true, "content": {"application/json": {"schema": {
      "type": "object",
      "properties": {"order": {"type": "string"}, "total": {"type": ["number", "string"]}}
    }}}},
    "responses": {"200": {"description": "The refund."}}
  }}}
}"#;
const REFUND: &str = "till.refund";
const AS_MONEY: &str = "--risk financial --amount total --currency usd --unit major \
                        --target order=order --effect order --effect total --error-when /ok=false";
const SSN: &str = "078-05-1120";

/// The arguments of `connector classify` in acme. `words` are separated by spaces.
fn classify(words: &str) -> Vec<&str> {
    let command = ["connector", "classify", "--tenant", "acme"];
    command.into_iter().chain(words.split_whitespace()).collect()
}

fn assert_no_file_holds(folder: &Path, secret: &str) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            assert_no_file_holds(&path, secret);
        } else if path.is_file() {
            let bytes = std::fs::read(&path).unwrap();
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{}", path.display());
        }
    }
}

#[test]
fn a_split_refund_through_an_import_is_stopped_at_the_threshold_in_turn_and_at_once() {
    let service = Service::start();
    let demo = with_recipe("over-threshold");
    service.add_to(&demo, "till", DESCRIPTION, &[]);
    let line = demo.purser(&classify(&format!("till ref* {AS_MONEY}")));
    assert!(demo.read("purser.toml").contains(line.trim()) && !line.contains("window_secs"));
    let (server, mut admin) = demo.serve_for_admin();
    let refund = |order: &str, total: Value| json!({"order": order, "total": total});

    // A refusal counts for nothing, and does not make the next call a duplicate.
    service.enqueue(Json(json!({"ok": false, "error": "till_closed"})));
    let refused = admin.run(REFUND, &refund("A7", json!(250.5)));
    assert_eq!(outcome(&refused), ("failed", "upstream_refused"));
    assert!(refused.to_string().contains("till_closed"));
    assert_eq!(refused["steps"][0]["untrusted"], json!([""]));
    service.mock.take();

    for (args, status) in [
        (refund("A7", json!(250.5)), "done"),
        (refund("A7", json!("250.50")), "duplicate"),
        (refund("a7", json!(249.5)), "done"),
        (refund(" A7 ", json!(0.01)), "awaiting_approval"),
        (json!({"order": "B1"}), "awaiting_approval"),
        (refund("B2", json!(1.005)), "failed"),
        (refund("B3", json!(-5)), "failed"),
        (json!({"total": 5}), "failed"),
    ] {
        admin.assert_status(REFUND, &args, status);
    }
    assert_eq!(service.mock.take().len(), 2);

    // An approval of a call with no amount covers that call alone, and leaves the total as it was.
    let unpriced = admin.run(REFUND, &json!({"order": "A7"}));
    assert_eq!(demo.approve(&unpriced)["status"], "done");
    for total in [json!(0), json!(0.02)] {
        admin.assert_status(REFUND, &refund("A7", total), "awaiting_approval");
    }
    assert_eq!(service.mock.take().len(), 1);

    let parts = Vec::from_iter((200..208).map(|dollars| refund("C1", json!(dollars))));
    let replies = run_concurrently(&[&server], &demo.mcp_token("acme/admin"), REFUND, &parts);
    assert_eq!(count_of("done", &replies), 2, "{replies:?}");
    assert_eq!(service.mock.take().len(), 2);
}

#[test]
fn classify_writes_only_valid_lines_and_a_refresh_keeps_them() {
    let service = Service::start();
    let demo = Demo::new();
    service.add_to(&demo, "till", DESCRIPTION, &[]);
    let before = demo.read("purser.toml");
    for (words, cause) in [
        ("till refund --amount totl --currency USD --unit major", "not an argument"),
        ("till refund --hide ssn", "not a JSON pointer"),
        ("till nothing --risk write", "matches no capability"),
        ("billing refund_payment --risk write", "declared by its connector"),
    ] {
        demo.assert_refuses(&classify(words), cause);
    }
    assert_eq!(demo.read("purser.toml"), before);

    let own = demo.purser(&classify("billing refund_payment --hide /reason"));
    let imported = demo.purser(&classify("till refund --error-when /code=7 --hide /card"));
    demo.purser(&["connector", "grant", "billing"]);
    demo.purser(&["connector", "refresh", "till", "--yes"]);
    let after = demo.read("purser.toml");
    assert!(after.contains(own.trim()) && after.contains(imported.trim()), "{after}");
    assert!(text(&demo.connector("till")["mappings"][0]).contains(r#"hides "/card""#));
}

#[test]
fn a_hidden_field_reaches_neither_the_agent_nor_any_file() {
    let person = json!({"name": "Ann", "ssn": SSN});
    let upstream = Upstream::with([tool("look")]);
    let answer = person.clone();
    upstream.on_call(move |request| {
        let block = |text: String| json!([{"type": "text", "text": text}]);
        let result = match text(&request.json()["params"]["arguments"]["text"]) {
            "structured" => json!({"structuredContent": answer, "content": block(SSN.into())}),
            "error" => json!({"isError": true, "content": block(answer.to_string())}),
            _ => json!({"content": block(answer.to_string())}),
        };
        Json(response(request, result))
    });
    let service = Service::start();
    let demo = Demo::new();
    demo.permit_all();
    demo.add("up", &["--mcp", &upstream.url(), "--read", "look"]);
    service.add_to(&demo, "till", DESCRIPTION, &[]);
    demo.purser(&classify("up look --hide /ssn"));
    demo.purser(&classify("till refund --hide /items/*/ssn"));
    let (_server, mut admin) = demo.serve_for_admin();

    service.enqueue(Json(json!([person])));
    service.enqueue((StatusCode::UNPROCESSABLE_ENTITY, Json(json!({"holder": person}))));
    for (capability, args, status) in [
        ("up.look", json!({"text": "structured"}), "done"),
        ("up.look", json!({"text": "plain"}), "done"),
        ("up.look", json!({"text": "error"}), "failed"),
        (REFUND, json!({"order": "A"}), "done"),
        (REFUND, json!({"order": "A"}), "duplicate"),
        (REFUND, json!({"order": "B"}), "failed"),
    ] {
        let reply = admin.run(capability, &args);
        assert_eq!(reply["status"], status, "{reply}");
        let shown = reply.to_string();
        assert!(shown.contains("Ann") && !shown.contains(SSN), "{shown}");
    }
    assert_no_file_holds(&demo.root(), SSN);
}

#[test]
fn a_field_that_is_hidden_later_is_kept_out_of_what_was_stored_before() {
    let service = Service::start();
    let demo = Demo::new();
    demo.permit_all();
    service.add_to(&demo, "till", DESCRIPTION, &[]);
    let (server, mut admin) = demo.serve_for_admin();
    let person = json!({"name": "Ann", "ssn": SSN});
    service.enqueue((StatusCode::UNPROCESSABLE_ENTITY, Json(person.clone())));
    service.enqueue(Json(person));
    let failed = admin.run(REFUND, &json!({"order": "B"}));
    let first = admin.run(REFUND, &json!({"order": "A"}));
    assert!(failed.to_string().contains(SSN) && first.to_string().contains(SSN));
    drop(server);

    demo.purser(&classify("till refund --hide /ssn"));
    let (_server, mut admin) = demo.serve_for_admin();
    let duplicate = admin.run(REFUND, &json!({"order": "A"}));
    assert_eq!(duplicate["status"], "duplicate");
    let referring = admin.execute(&json!({"steps": [
        {"capability": REFUND, "args": {"order": "A"}},
        {"capability": REFUND, "args": {"order": {"from_step": 1, "path": "/ssn"}}},
    ]}));
    assert_eq!(referring["steps"][1]["error"]["code"], "bad_reference", "{referring}");
    for reply in [admin.inspect(&first), admin.inspect(&failed), duplicate, referring] {
        let shown = reply.to_string();
        assert!(shown.contains("Ann") && !shown.contains(SSN), "{shown}");
    }
    assert_eq!(service.mock.take().len(), 2);
}
