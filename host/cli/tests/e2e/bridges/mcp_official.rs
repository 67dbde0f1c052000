//! The MCP bridge, against servers that the protocol's own authors wrote.

use serde_json::{Value, json};

use crate::demo_home::{Demo, ending, text};
use crate::relay::{node_server, python_server};

/// A row goes in once, however the server replies. `version` is what it must have been spoken to in.
fn inserts_once(flags: &[&str], version: &str) {
    let demo = Demo::new();
    let file = demo.scratch_path("rows.db");
    let upstream = python_server("upstream.py", &[&[file.to_str().unwrap()], flags].concat());
    let shown = demo.add("book", &["--mcp", &upstream.url(), "--read", "count_*"]);
    for line in [
        "book.burn        is destructive; needs book.write; is never sent again in doubt; the same arguments from one user within 5 min is taken for a re-send; returns outsiders' text",
        "book.count_rows  reads; needs book.read; returns outsiders' text",
        "book.insert_row  is destructive",
    ] {
        assert!(shown.contains(line), "{shown}");
    }
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    assert_eq!(
        admin.call("discover", &json!({"query": "add a notebook row"}))["capabilities"][0]["name"],
        "book.insert_row"
    );
    let rows = || -> String {
        let all = "SELECT coalesce(group_concat(text || '/' || shelf), '') FROM rows";
        rusqlite::Connection::open(&file).unwrap().query_row(all, [], |row| row.get(0)).unwrap()
    };

    let args = json!({"text": "one", "shelf": " ä\n"});
    let asked = admin.run("book.insert_row", &args);
    assert_eq!(
        (demo.rules_that_ask(&asked), rows()),
        (json!(["destructive-or-admin"]), String::new())
    );
    demo.approve(&asked);
    assert_eq!(admin.wait_for(&asked, "done")["steps"][0]["result"], json!({"result": "inserted"}));
    assert_eq!(admin.run("book.insert_row", &args)["status"], "duplicate");
    assert_eq!(rows(), "one/ ä\n");

    let failing = json!({"text": "and then fail"});
    let asked = admin.run("book.insert_row", &failing);
    demo.approve(&asked);
    assert!(admin.wait_for(&asked, "uncertain").to_string().contains("the ink ran out"));
    assert_eq!(admin.run("book.insert_row", &failing)["status"], "uncertain");
    assert_eq!(admin.result("book.count_rows", &json!({})), json!({"rows": 2, "version": version}));
}

#[test]
fn the_python_sdk_in_2026() {
    inserts_once(&[], "2026-07-28");
}

#[test]
fn the_python_sdk_in_2026_with_json_replies() {
    inserts_once(&["--json"], "2026-07-28");
}

#[test]
fn the_python_sdk_in_2025_with_sessions_and_streams() {
    inserts_once(&["--2025"], "2025-11-25");
}

#[test]
fn the_python_sdk_in_2025_with_neither() {
    inserts_once(&["--2025", "--json", "--stateless"], "2025-11-25");
}

#[test]
fn the_python_sdk_in_2025_with_a_stream_that_it_closes_early() {
    inserts_once(&["--2025", "--resumable"], "2025-11-25");
}

#[test]
fn server_everything_is_classed_by_its_hints_and_its_results_come_whole() {
    let upstream =
        node_server("@modelcontextprotocol/server-everything/dist/index.js", &["streamableHttp"]);
    let demo = Demo::new();
    let added: Value = serde_json::from_str(
        &demo.add("all", &["--mcp", &upstream.url(), "--trust-hints", "--json"]),
    )
    .unwrap();
    let classes = ["echo", "gzip-file-as-resource", "toggle-simulated-logging"]
        .map(|name| &added[0]["capabilities"][name]);
    assert_eq!(
        classes.map(|it| (text(&it["risk"]), it["keyed"] == true)),
        [("read", false), ("write", true), ("write", false)]
    );
    assert_eq!(
        added[0]["skipped"],
        json!([{"name": "simulate-research-query", "reason": "it runs only as an MCP task"}])
    );

    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    assert_eq!(
        admin.result("all.echo", &json!({"message": "h\u{e9}\n"})),
        json!({"text": "Echo: h\u{e9}\n"})
    );
    assert!(
        text(&admin.result("all.get-sum", &json!({"a": "2", "b": 0.5}))["text"]).contains("2.5")
    );
    assert!(
        admin.result("all.get-structured-content", &json!({"location": "Chicago"}))["temperature"]
            .is_number()
    );
    assert_eq!(
        admin.result("all.get-tiny-image", &json!({}))["_content"][0]["mimeType"],
        "image/png"
    );
    admin.result("all.trigger-long-running-operation", &json!({"duration": 0.2, "steps": 2}));
    assert_eq!(admin.run("all.toggle-simulated-logging", &json!({}))["status"], "done");
    assert_eq!(admin.run("all.toggle-simulated-logging", &json!({}))["status"], "duplicate");
    // A read's error is no mystery.
    assert_eq!(
        ending(&admin.run("all.get-resource-reference", &json!({"resourceId": -1}))),
        ("failed", "tool_error")
    );

    // Each session that was begun has been ended, by the reads too.
    let count = |words: &str| upstream.log().matches(words).count();
    assert_eq!(
        [count("Session initialized"), count("Received session termination")],
        [8, 8],
        "{}",
        upstream.log()
    );
}
