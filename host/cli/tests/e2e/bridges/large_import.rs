//! What an operator is shown of an import that is too large to list.

use serde_json::{Map, Value, json};

use crate::demo_home::Demo;

const POLICY: &str = r#"
permit (principal, action, resource);
@id("ask")
forbid (principal, action in [Action::"destructive"], resource) unless { context.approval.count >= 1 };
"#;

/// Describes 40 reads, 40 deletions, 40 operations that are never sent, a search by POST and 5 plain writes.
fn description(summary: &str) -> String {
    let operation = |name: String| json!({"operationId": name, "summary": summary, "responses": {"200": {"description": "Done"}}});
    let mut paths = Map::<String, Value>::new();
    for number in 10..50 {
        let mut item = json!({
            "get": operation(format!("get{number}")),
            "delete": operation(format!("drop{number}")),
            "options": operation(format!("ask{number}")),
        });
        if number >= 45 {
            item["post"] = operation(format!("make{number}"));
        }
        paths.insert(format!("/things{number}"), item);
    }
    paths.insert("/search".into(), json!({"post": operation("search".into())}));
    let servers = json!([{"url": "https://things.example"}]);
    let info = json!({"title": "Things", "version": "1"});
    json!({"openapi": "3.1.0", "info": info, "servers": servers, "paths": paths}).to_string()
}

#[track_caller]
fn assert_summary(printed: &str, parts: &[&str]) {
    assert!(printed.lines().count() < 30, "{printed}");
    for part in parts {
        assert!(printed.contains(part), "{part} is not in {printed}");
    }
}

#[test]
fn a_large_import_is_summarised_and_nothing_that_lowers_protection_is_left_out() {
    let demo = Demo::new();
    demo.write("policies/demo.cedar", POLICY);
    let file = demo.scratch_path("things.json");
    std::fs::write(&file, description("Does it.")).unwrap();
    let flags = [
        "--openapi",
        file.to_str().unwrap(),
        "--trust-hints",
        "--read",
        "search",
        "--auth",
        "bearer",
    ];
    let parts = [
        "https://things.example, with the secret token",
        "a POST to /search counts as a read",
        "41 read: get10, get11, get12, ...",
        "40 destructive",
        "make45 make46 make47 make48 make49",
        "40 always",
        "46 never",
        "--verbose",
    ];
    let added = demo.add("things", &flags);
    assert_summary(&added, &parts);
    assert_summary(&added, &["40 because OPTIONS is never sent: ask10"]);
    assert_summary(&demo.purser(&["connector", "grant", "things"]), &parts);
    assert!(demo.purser(&["connector", "grant", "things", "--verbose"]).contains("things.drop49"));

    std::fs::write(&file, description("Does more.")).unwrap();
    let refresh = ["connector", "refresh", "things", "--dry-run"];
    assert_summary(&demo.purser(&refresh), &["0 added, 86 changed, 0 removed", "drop49", "get49"]);
    assert!(demo.purser(&[&refresh[..], &["--verbose"]].concat()).contains("Does more."));
}
