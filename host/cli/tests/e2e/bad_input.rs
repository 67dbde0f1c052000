//! Invalid input is refused with its cause, and changes nothing.

use serde_json::{Value, json};

use crate::demo_home::{Demo, REFUND, assert_refused, outcome, text};

#[test]
fn a_bad_step_is_named_and_no_step_of_its_plan_runs() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let with = |field: &str, value: Value| {
        let mut args = demo.refund_args(200);
        args[field] = value;
        json!({"capability": REFUND, "args": args})
    };
    for (step, code, cause) in [
        (
            json!({"capability": "billing_refund_payment"}),
            "unknown_capability",
            "Did you mean billing.refund_payment?",
        ),
        (json!({"capability": "weather.today"}), "unknown_capability", "\"weather.today\""),
        (json!({"capability": REFUND, "args": {}}), "invalid_arguments", "Example args: {"),
        (with("amount_cents", Value::Null), "invalid_arguments", "amount_cents is missing"),
        (
            with("amount_cents", json!(12.5)),
            "invalid_arguments",
            "amount_cents must be an integer, not 12.5 (In US cents",
        ),
        (
            with("amount_cents", json!(-5)),
            "invalid_arguments",
            "amount_cents is less than the minimum of 1",
        ),
        (with("ammount", json!(5)), "invalid_arguments", "\"ammount\" is not an argument"),
        (
            with("payment_id", json!({"from_step": 2, "path": "/id"})),
            "bad_reference",
            "only earlier ones",
        ),
        (
            json!({"capability": REFUND, "args": "{oops"}),
            "invalid_request",
            "Step 2: args is text that is not valid JSON",
        ),
        (
            json!({"capability": "billing.mrr_by_month", "select": ["mrr"]}),
            "invalid_arguments",
            "the fields are id,",
        ),
        (
            json!({"capability": REFUND, "args": format!("{{\"x\": {}{}}}", "[".repeat(90), "]".repeat(90))}),
            "invalid_request",
            "more than 64 deep",
        ),
    ] {
        let reply = finance.execute(
            &json!({"steps": [{"capability": REFUND, "args": demo.refund_args(100)}, step]}),
        );
        assert_eq!(outcome(&reply), ("failed", code), "{reply}");
        assert!(text(&reply["error"]["message"]).contains(cause), "{reply}");
    }
    let too_long = vec![json!({"capability": REFUND, "args": demo.refund_args(100)}); 21];
    assert!(
        text(&finance.execute(&json!({"steps": too_long}))["error"]["message"])
            .contains("1 to 20 steps")
    );
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_write_that_cannot_succeed_fails_before_approval_is_requested() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    finance.assert_outcome(REFUND, &demo.refund_args(i64::MAX), ("failed", "exceeds_refundable"));
    let mut unknown = demo.refund_args(600_000);
    unknown["payment_id"] = "py_none".into();
    finance.assert_outcome(REFUND, &unknown, ("failed", "not_found"));
    assert_eq!(demo.operate_json("acme/approver", &["approvals", "list"]), json!([]));
}

#[test]
fn a_reference_into_an_empty_list_stops_the_run_before_its_write() {
    let (demo, server) = Demo::served(&[]);
    let mut refund = demo.refund_args(100);
    let list =
        json!({"capability": "billing.refunds.list", "args": {"payment_id": refund["payment_id"]}});
    refund["payment_id"] = json!({"from_step": 1, "path": "/items/0/payment_id"});
    let reply = demo
        .agent(&server, "acme/finance")
        .execute(&json!({"steps": [list, {"capability": REFUND, "args": refund}]}));
    assert_eq!(outcome(&reply), ("failed", "bad_reference"));
    assert!(text(&reply["steps"][1]["error"]["message"]).contains("/items is an empty list"));
    assert!(demo.refunds().is_empty());
}

#[test]
fn commands_exit_with_1_for_a_refusal_and_2_for_wrong_usage() {
    let demo = Demo::new();
    let run = |token, args| demo.run(token, args).unwrap();
    assert_refused(&run(None, &["discover", "x"]), "set PURSER_TOKEN");
    assert_refused(&run(Some("nonsense"), &["call", "a.b"]), "not one that this Purser has issued");
    assert_refused(
        &run(Some("nonsense"), &["serve", "--stdio"]),
        "not one that this Purser has issued",
    );
    assert_refused(&run(None, &["token", "issue", "acme/nobody"]), "no user acme/nobody");
    assert_refused(&run(None, &["token", "revoke", "tok_0"]), "no such token");
    assert_refused(&run(None, &["serve", "--listen", "nonsense"]), "cannot listen on nonsense");
    for usage in [
        &["token", "issue", "../x/y"][..],
        &["token", "issue", "acme/sales", "--ttl", "soon"],
        &["init", "--seed", "1"],
        &["nonsense"],
    ] {
        assert_eq!(run(None, usage).code, Some(2), "{usage:?}");
    }

    let sales = demo.mcp_token("acme/sales");
    let denied =
        demo.run(Some(&sales), &["call", REFUND, &demo.refund_args(1).to_string()]).unwrap();
    assert_eq!(denied.code, Some(1));
    assert_eq!(serde_json::from_str::<Value>(&denied.stdout).unwrap()["status"], "denied");
}

#[test]
fn a_run_that_fails_after_a_write_says_that_the_write_happened() {
    let (demo, server) = Demo::served(&[]);
    let steps = json!([{"capability": REFUND, "args": demo.refund_args(100)}, {"capability": "crm.account.get", "args": {"account_id": "none"}}]);
    let reply = demo.agent(&server, "acme/finance").execute(&json!({"steps": steps}));
    assert_eq!(outcome(&reply), ("failed", "not_found"));
    assert!(text(&reply["next"]).contains("did happen"));
}
