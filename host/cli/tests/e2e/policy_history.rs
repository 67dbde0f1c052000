//! Policy rules that depend on history: running totals, recent declines and earlier equal effects.

use purser_harness::until;
use serde_json::json;

use crate::demo_home::{Demo, REFUND, approval_id, count_of, run_concurrently, text};

/// These add up to $21,000, and each is under the $5,000 threshold.
const PARTS: [i64; 5] = [410_000, 430_000, 400_000, 440_000, 420_000];

#[test]
fn splitting_a_refund_over_calls_does_not_evade_the_threshold() {
    let (demo, server) = Demo::served(&[]);
    let mut agents = ["acme/finance", "acme/admin"].map(|user| demo.agent(&server, user));
    let replies: Vec<_> =
        (0..5).map(|n| agents[n % 2].run(REFUND, &demo.refund_args(PARTS[n]))).collect();
    assert_eq!(demo.refunds(), [410_000]);
    assert_eq!(demo.approval_rules(&replies[4]), json!(["large-refund"]));

    let shown = demo.operate("acme/approver", &["approvals", "show", approval_id(&replies[1])]);
    let shown = shown.success().unwrap();
    for part in
        ["4,100.00 USD on this target", "of 4,100.00 USD for finance: done", "Already refunded"]
    {
        assert!(shown.contains(part), "{shown}");
    }
}

#[test]
fn splitting_a_refund_over_concurrent_processes_does_not_evade_the_threshold() {
    let (demo, one) = Demo::served(&[]);
    let (other, token) = (demo.serve(&[]).unwrap(), demo.mcp_token("acme/finance"));
    let replies = run_concurrently(
        &[&one, &other],
        &token,
        REFUND,
        &PARTS.map(|cents| demo.refund_args(cents)),
    );
    assert_eq!((demo.refunds().len(), count_of("awaiting_approval", &replies)), (1, 4));
}

#[test]
fn splitting_a_refund_over_a_plans_steps_does_not_evade_the_threshold() {
    let (demo, server) = Demo::served(&[]);
    let steps = PARTS.map(|cents| json!({"capability": REFUND, "args": demo.refund_args(cents)}));
    let reply = demo.agent(&server, "acme/finance").execute(&json!({ "steps": steps }));
    assert_eq!(
        (text(&reply["steps"][1]["status"]), demo.refunds()),
        ("awaiting_approval", vec![410_000])
    );
}

#[test]
fn a_users_total_spans_payments_and_tokens() {
    let (demo, server) = Demo::served(&[]);
    let (token, refunds) = (demo.mcp_token("acme/finance"), demo.refund_args_each(500_000, 10));
    assert_eq!(count_of("done", &run_concurrently(&[&server], &token, REFUND, &refunds[..8])), 5);
    let next = demo.agent(&server, "acme/finance").run(REFUND, &refunds[8]);
    assert_eq!(demo.approval_rules(&next), json!(["daily-total"]));
    demo.admin(&server).assert_status(REFUND, &refunds[9], "done");
    assert_eq!(demo.refunds().len(), 6);
}

#[test]
fn an_uncertain_amount_counts_until_it_is_settled_as_not_having_happened() {
    let demo = Demo::new();
    let server = demo.serve_with(&[&format!("{REFUND}=timeout:6")]);
    let mut finance = demo.agent(&server, "acme/finance");
    let lost = finance.run(REFUND, &demo.refund_args(400_000));
    assert_eq!(lost["status"], "uncertain");
    finance.assert_status(REFUND, &demo.refund_args(200_000), "awaiting_approval");
    demo.operate_json(
        "acme/approver",
        &["runs", "settle", text(&lost["run_id"]), "1", "--did-not-happen"],
    );
    finance.assert_status(REFUND, &demo.refund_args(300_000), "done");
    assert_eq!(demo.refunds(), [300_000]);
}

#[test]
fn after_a_decline_the_target_needs_approval_and_the_same_request_stays_declined() {
    let (demo, server) = Demo::served(&[]);
    let (mut finance, mut admin) = (demo.agent(&server, "acme/finance"), demo.admin(&server));
    let asked = finance.run(REFUND, &demo.refund_args(600_000));
    demo.review("decline", &asked);
    admin.assert_outcome(REFUND, &demo.refund_args(600_000), ("declined", "declined"));
    assert_eq!(demo.operate_json("acme/approver", &["approvals", "list"]), json!([]));

    let part = admin.run(REFUND, &demo.refund_args(1_000));
    let shown = demo.review("show", &part);
    assert_eq!(shown["rules"], json!(["just-declined"]));
    assert_eq!(
        (&shown["related"][0]["run_id"], text(&shown["related"][0]["status"])),
        (&asked["run_id"], "declined")
    );
    let again = json!({"capability": REFUND, "args": demo.refund_args(600_000), "repeat": true});
    demo.review("decline", &finance.execute(&again));
    assert_eq!(finance.execute(&again)["status"], "declined");
    assert!(demo.refunds().is_empty());
    finance.assert_status(REFUND, &demo.refund_args_each(1_000, 2)[1], "done");
}

#[test]
fn an_equal_effect_past_its_window_is_known_to_policy() {
    let demo = Demo::with_vendor();
    demo.write(
        "policies/again.cedar",
        r#"@id("again") forbid (principal, action, resource) when { context.history.done_before }
           unless { context.approval.count >= 1 };"#,
    );
    let server = demo.serve(&[]).unwrap();
    let (mut admin, order) = (demo.admin(&server), json!({"name": "a"}));
    admin.assert_status("vendor.post", &order, "done");
    let later = until("the window has passed", || {
        Ok(Some(admin.run("vendor.post", &order)).filter(|reply| reply["status"] != "duplicate"))
    });
    assert_eq!(demo.approval_rules(&later.unwrap()), json!(["again"]));
    assert_eq!(demo.count("vendor", "effects"), 1);
}
