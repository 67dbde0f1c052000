//! `purser replay` tells configuration drift from tampering, and calls no connector.

use serde_json::{Value, json};

use crate::demo_home::{Demo, REFUND, REPLY, array, reply_args, text};

/// Returns the exit code, the verdict, and the kinds of finding.
fn replay(demo: &Demo, reply: &Value) -> (i32, String, String) {
    let output = demo.run(None, &["replay", text(&reply["run_id"]), "--json"]).unwrap();
    let replay: Value =
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let kinds: Vec<_> =
        array(&replay["findings"]).iter().map(|found| text(&found["kind"])).collect();
    (output.code.unwrap(), text(&replay["verdict"]).into(), kinds.join(" "))
}

fn expected(code: i32, verdict: &str, kinds: &str) -> (i32, String, String) {
    (code, verdict.into(), kinds.into())
}

#[test]
fn finished_uncertain_and_crashed_runs_replay_identically_with_no_connector_data() {
    let demo = Demo::with_vendor();
    let mut server = demo.serve_with(&[
        &format!("{REFUND}=commit_then_drop"),
        &format!("{REPLY}=timeout"),
        "vendor.pay=crash_after_commit",
    ]);
    let mut admin = demo.admin(&server);
    let mut runs = vec![
        admin.run(REFUND, &demo.refund_args(100)),
        admin.run(REFUND, &demo.refund_args(100)),
        admin
            .execute(&json!({"capability": REFUND, "args": demo.refund_args(100), "repeat": true})),
        admin.run(REPLY, &reply_args()),
        admin.run("no.such", &json!({})),
        demo.agent(&server, "acme/sales").run(REFUND, &demo.refund_args(1)),
    ];
    demo.approve(&runs[2]);
    assert!(
        admin
            .try_call("execute", &json!({"capability": "vendor.pay", "args": {"name": "a"}}))
            .is_err()
    );
    server.wait_for_exit().unwrap();
    runs.push(demo.operate_json("acme/admin", &["runs", "list", "--status", "running"])[0].take());

    let data = demo.root().join("data/tenants");
    std::fs::remove_dir_all(&data).unwrap();
    for run in &runs {
        assert_eq!(replay(&demo, run), expected(0, "identical", ""), "{run}");
    }
    assert!(!data.exists());
    demo.assert_refuses(&["replay", "run_0"], "no such run");
}

#[test]
fn each_kind_of_drift_is_named_and_none_is_taken_for_tampering() {
    let (demo, server) = Demo::served(&[]);
    let run = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(5_000));
    drop(server);

    demo.edit("policies/demo.cedar", "<= 500000", "<= 400000");
    assert_eq!(replay(&demo, &run), expected(0, "drift", "policy"));
    demo.edit("policies/demo.cedar", "<= 400000", "<= 100");
    assert_eq!(replay(&demo, &run), expected(1, "drift", "policy decision"));
    let said = demo.run(None, &["replay", text(&run["run_id"])]).unwrap().stdout;
    assert!(said.contains("was allowed, and would now be sent to an approver"), "{said}");
    demo.edit("policies/demo.cedar", "<= 100", "<= 500000");

    demo.purser(&["user", "set", "acme/finance", "--roles", "sales"]);
    assert_eq!(replay(&demo, &run), expected(1, "drift", "decision role"));
    demo.purser(&["user", "set", "acme/finance", "--roles", "finance"]);
    std::fs::write(demo.root().join("connectors/billing.wasm"), "another").unwrap();
    assert_eq!(replay(&demo, &run), expected(0, "drift", "component"));

    demo.journal()
        .execute_batch("UPDATE journal SET record = replace(record, ':5000', ':50')")
        .unwrap();
    assert_eq!(replay(&demo, &run), expected(1, "tampered", "journal"));
}
