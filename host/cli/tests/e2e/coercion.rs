//! Loosely typed arguments, as models send them, are coerced or are refused with the remedy.

use serde_json::{Value, json};

use crate::demo_home::{Demo, REFUND, outcome, text};
use crate::frozen::FROZEN;

#[test]
fn every_encoding_of_a_call_is_the_same_call() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let args = |cents: Value| json!({"payment_id": demo.refund_args(1)["payment_id"], "amount_cents": cents, "reason": 42});
    let step = json!({"capability": REFUND, "args": args(json!(1250.0))});
    let encodings = [
        json!({"steps": json!([step]).to_string(), "run_id": "", "dry_run": "false"}),
        json!({"steps": step, "idempotency_key": null}),
        json!({"capability": REFUND, "args": args(json!("1250")).to_string()}),
        json!({"steps": [{"capability": REFUND, "args": {}, "args_json": args(json!(1250)).to_string()}]}),
    ];
    let statuses = encodings.map(|call| finance.execute(&call)["status"].take());
    assert_eq!(statuses, ["done", "duplicate", "duplicate", "duplicate"]);
    assert_eq!(demo.value::<String>("billing", "SELECT reason FROM refunds"), "42");

    finance.assert_status(REFUND, &args(json!("600000")), "awaiting_approval");
    for cents in [json!("12.50"), json!("$12"), json!("1,250"), json!(true), json!(1_u64 << 63)] {
        let reply = finance.run(REFUND, &args(cents));
        let message = text(&reply["error"]["message"]);
        assert!(message.starts_with("amount_cents") && message.contains("US cents"), "{message}");
    }
    assert_eq!(demo.refunds(), [1_250]);

    let blanks = json!({"stage": "Closed Won", "owner": null, "cursor": "", "limit": ""});
    finance.assert_status("crm.deals.list", &blanks, "done");
    let blanks = json!({"account_id": "", "query": "", "since": "", "status": ""});
    finance.assert_status("support.tickets.search", &blanks, "done");
    assert!(
        finance.call("inspect", &json!({"run_id": "", "cursor": "", "step": null}))["runs"]
            .is_array()
    );
}

#[test]
fn a_write_runs_on_empty_arguments_only_if_they_are_given_as_text() {
    let demo = Demo::new();
    demo.install("acme", "old", FROZEN).unwrap();
    let (_server, mut admin) = demo.serve_for_admin();
    for capability in ["old.mark", REFUND] {
        let reply = admin.run(capability, &json!({}));
        assert_eq!(outcome(&reply), ("failed", "invalid_arguments"));
        let message = text(&reply["error"]["message"]);
        assert!(
            ["args_json", "The signature is", "Example args"].iter().all(|it| message.contains(it)),
            "{message}"
        );
    }
    admin.assert_status("old.mark", &json!({"a": null}), "awaiting_approval");
    let bare = json!({"capability": "old.mark", "args_json": "{}"});
    assert_eq!(admin.execute(&bare)["status"], "awaiting_approval");
    admin.assert_status("old.look", &json!({}), "done");
}
