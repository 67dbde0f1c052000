//! Policy remembers: totals, declines and equal effects.

use purser_harness::until;
use serde_json::json;

use crate::demo_home::{Demo, REFUND, at_once, count_of, ending, text};

/// $21,000 in all, each under $5,000.
const PARTS: [i64; 5] = [410_000, 430_000, 400_000, 440_000, 420_000];

#[test]
fn of_a_refund_split_in_turn_at_most_the_threshold_leaves_unasked() {
    let (demo, server) = Demo::served(&[]);
    let mut agents = ["acme/finance", "acme/admin"].map(|user| demo.agent(&server, user));
    let replies: Vec<_> =
        (0..5).map(|n| agents[n % 2].run(REFUND, &demo.refund(PARTS[n]))).collect();
    assert_eq!(demo.refunds(), [410_000]);
    assert_eq!(demo.rules_that_ask(&replies[4]), json!(["large-refund"]));

    let shown =
        demo.operate("acme/approver", &["approvals", "show", text(&replies[1]["approval"]["id"])]);
    let shown = shown.success().unwrap();
    for part in
        ["4,100.00 USD on this target", "of 4,100.00 USD for finance: done", "Already refunded"]
    {
        assert!(shown.contains(part), "{shown}");
    }
}

#[test]
fn of_a_refund_split_over_two_processes_at_once_at_most_the_threshold_leaves_unasked() {
    let (demo, one) = Demo::served(&[]);
    let (other, token) = (demo.serve(&[]).unwrap(), demo.token("acme/finance", "mcp").unwrap());
    let replies = at_once(&[&one, &other], &token, REFUND, &PARTS.map(|cents| demo.refund(cents)));
    assert_eq!((demo.refunds().len(), count_of("awaiting_approval", &replies)), (1, 4));
}

#[test]
fn a_refund_split_over_the_steps_of_one_plan_is_stopped_too() {
    let (demo, server) = Demo::served(&[]);
    let steps = PARTS.map(|cents| json!({"capability": REFUND, "args": demo.refund(cents)}));
    let reply = demo.agent(&server, "acme/finance").execute(&json!({ "steps": steps }));
    assert_eq!(
        (text(&reply["steps"][1]["status"]), demo.refunds()),
        ("awaiting_approval", vec![410_000])
    );
}

#[test]
fn a_users_total_spans_payments_and_tokens() {
    let (demo, server) = Demo::served(&[]);
    let (token, refunds) = (demo.token("acme/finance", "mcp").unwrap(), demo.spread(500_000, 10));
    assert_eq!(count_of("done", &at_once(&[&server], &token, REFUND, &refunds[..8])), 5);
    let next = demo.agent(&server, "acme/finance").run(REFUND, &refunds[8]);
    assert_eq!(demo.rules_that_ask(&next), json!(["daily-total"]));
    assert_eq!(demo.agent(&server, "acme/admin").run(REFUND, &refunds[9])["status"], "done");
    assert_eq!(demo.refunds().len(), 6);
}

#[test]
fn an_amount_counts_while_it_may_have_left_and_not_once_it_is_known_to_have_stayed() {
    let demo = Demo::new();
    let server = demo.serve_with(&[&format!("{REFUND}=timeout:6")]);
    let mut finance = demo.agent(&server, "acme/finance");
    let lost = finance.run(REFUND, &demo.refund(400_000));
    assert_eq!(lost["status"], "uncertain");
    assert_eq!(finance.run(REFUND, &demo.refund(200_000))["status"], "awaiting_approval");
    demo.ask("acme/approver", &["runs", "settle", text(&lost["run_id"]), "1", "--did-not-happen"]);
    assert_eq!(finance.run(REFUND, &demo.refund(300_000))["status"], "done");
    assert_eq!(demo.refunds(), [300_000]);
}

#[test]
fn after_a_decline_nothing_leaves_unasked_and_the_same_is_not_asked_again() {
    let (demo, server) = Demo::served(&[]);
    let (mut finance, mut admin) =
        (demo.agent(&server, "acme/finance"), demo.agent(&server, "acme/admin"));
    let asked = finance.run(REFUND, &demo.refund(600_000));
    demo.ask("acme/approver", &["approvals", "decline", text(&asked["approval"]["id"])]);
    assert_eq!(ending(&admin.run(REFUND, &demo.refund(600_000))), ("declined", "declined"));
    assert_eq!(demo.ask("acme/approver", &["approvals", "list"]), json!([]));

    let part = admin.run(REFUND, &demo.refund(1_000));
    let shown = demo.ask("acme/approver", &["approvals", "show", text(&part["approval"]["id"])]);
    assert_eq!(shown["rules"], json!(["just-declined"]));
    assert_eq!(
        (&shown["related"][0]["run_id"], text(&shown["related"][0]["status"])),
        (&asked["run_id"], "declined")
    );
    let again = json!({"capability": REFUND, "args": demo.refund(600_000), "repeat": true});
    demo.ask(
        "acme/approver",
        &["approvals", "decline", text(&finance.execute(&again)["approval"]["id"])],
    );
    assert_eq!(finance.execute(&again)["status"], "declined");
    assert!(demo.refunds().is_empty());
    assert_eq!(finance.run(REFUND, &demo.spread(1_000, 2)[1])["status"], "done");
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
    let (mut admin, order) = (demo.agent(&server, "acme/admin"), json!({"name": "a"}));
    assert_eq!(admin.run("vendor.post", &order)["status"], "done");
    let later = until("the window has passed", || {
        Ok(Some(admin.run("vendor.post", &order)).filter(|reply| reply["status"] != "duplicate"))
    });
    assert_eq!(demo.rules_that_ask(&later.unwrap()), json!(["again"]));
    assert_eq!(demo.count("vendor", "effects"), 1);
}
