//! Calls that wait for a slow upstream, and the limits that end them.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use axum::Json;
use serde_json::{Value, json};

use crate::demo_home::{Demo, outcome, text, wait_until};
use crate::mock::Mock;

const DESCRIPTION: &str = r#"{"openapi": "3.1.0", "info": {"title": "Reports", "version": "1"}, "paths": {
    "/report": {
        "get": {"operationId": "fetch", "responses": {"200": {"description": "The report"}}},
        "post": {"operationId": "build", "responses": {"200": {"description": "The report"}}}
    },
    "/trigger": {"get": {
        "operationId": "trigger", "x-purser": {"risk": "destructive"}, "responses": {"200": {"description": "Done"}}
    }}
}}"#;

/// Imports the upstream under each of `names`. Only `fetch` is a read.
fn home_with(upstream: &Mock, names: &[&str]) -> Demo {
    let demo = Demo::new();
    demo.permit_all();
    let file = demo.scratch_path("reports.json");
    std::fs::write(&file, DESCRIPTION).unwrap();
    let base_url = format!("base_url={}", upstream.url);
    for name in names {
        demo.add(name, &["--openapi", file.to_str().unwrap(), "--set", &base_url]);
    }
    demo
}

#[test]
fn a_call_may_wait_longer_than_it_may_compute_and_a_grant_sets_how_long() {
    let upstream = Mock::start(|_| {
        sleep(Duration::from_secs(12));
        Json(json!({"pages": 3}))
    });
    let demo = home_with(&upstream, &["patient", "hasty"]);
    let table = "[tenants.acme.connectors.hasty]\n";
    demo.edit("purser.toml", table, &format!("{table}call_time = \"3s\"\n"));
    let server = demo.serve(&[]).unwrap();
    server.wait_until_ready().unwrap();
    let token = demo.mcp_token("acme/admin");

    scope(|threads| {
        let mut reader = demo.admin(&server);
        threads.spawn(move || assert_eq!(reader.result("patient.fetch", &json!({}))["pages"], 3));
        threads.spawn(|| {
            let printed = demo.run(Some(&token), &["call", "patient.build"]).unwrap();
            let reply: Value = serde_json::from_str(&printed.success().unwrap()).unwrap();
            assert_eq!(outcome(&reply), ("done", ""));
            assert_eq!(reply["steps"][0]["result"]["pages"], 3);
        });
        let mut admin = demo.admin(&server);
        for (capability, expected) in [
            ("hasty.fetch", ("failed", "connector_timeout")),
            ("hasty.trigger", ("uncertain", "outcome_unknown")),
        ] {
            let reply = admin.run(capability, &json!({}));
            assert_eq!(outcome(&reply), expected);
            assert!(
                reply.to_string().contains("3s, which is set by call_time in its grant"),
                "{reply}"
            );
        }
    });
    assert_eq!(upstream.take().len(), 4, "no call is made twice");
}

#[test]
fn a_shutdown_waits_for_a_slow_write_and_says_so_but_not_for_a_slow_read() {
    let upstream = Mock::start(|request| {
        sleep(Duration::from_secs(if request.method == "POST" { 8 } else { 60 }));
        Json(json!({}))
    });
    let demo = home_with(&upstream, &["reports"]);
    let (mut server, mut admin) = demo.serve_for_admin();
    admin.call("execute", &json!({"capability": "reports.fetch"}));
    upstream.next();
    let write = admin.call("execute", &json!({"capability": "reports.build"}));
    wait_until("the write is sent", || !upstream.take().is_empty());

    let began = Instant::now();
    assert!(server.stop().unwrap().success());
    assert!(began.elapsed() < Duration::from_secs(40));
    assert!(server.log().contains("which can take up to call_time"));
    let run = demo.operate_json("acme/admin", &["runs", "show", text(&write["run_id"])]);
    assert_eq!(run["status"], "done");
}
