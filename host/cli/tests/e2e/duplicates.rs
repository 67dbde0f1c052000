//! Deduplication: a write that is requested again takes effect once.

use std::collections::BTreeSet;

use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, approval_id, outcome, text, wait_until};

/// Sends one request from twenty connections at once, spread over the servers.
fn twenty_at_once(demo: &Demo, servers: &[&Server], arguments: &Value) -> Vec<Value> {
    let (token, start) = (demo.mcp_token("acme/admin"), std::sync::Barrier::new(20));
    std::thread::scope(|scope| {
        let calls = servers.iter().cycle().take(20).map(|server| {
            let (mut agent, start) = (Agent::new(server, &token), &start);
            scope.spawn(move || (start.wait(), agent.execute(arguments)).1)
        });
        calls.collect::<Vec<_>>().into_iter().map(|call| call.join().unwrap()).collect()
    })
}

fn distinct(replies: &[Value], pointer: &str) -> usize {
    replies.iter().map(|reply| text(reply.pointer(pointer).unwrap())).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_refund_happens_once_however_its_arguments_are_written() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let first = finance.run(REFUND, &demo.refund_args(5_000));
    let payment = &demo.refund_args(0)["payment_id"];
    for amount in [json!(5_000), json!(5_000.0), json!("5000")] {
        let again = finance.run(
            REFUND,
            &json!({"reason": "Reworded", "amount_cents": amount, "payment_id": payment}),
        );
        assert_eq!(
            (&again["status"], &again["steps"][0]["duplicate_of"]),
            (&json!("duplicate"), &first["run_id"])
        );
        assert_eq!(again["steps"][0]["result"], first["steps"][0]["result"]);
    }
    let by_another = demo.admin(&server).run(REFUND, &demo.refund_args(5_000));
    assert!(
        by_another["status"] == "duplicate"
            && !by_another.to_string().contains(text(&first["run_id"]))
    );
    demo.agent(&server, "acme/sales").assert_status(REFUND, &demo.refund_args(5_000), "denied");
    assert_eq!(demo.refunds(), [5_000]);
}

#[test]
fn a_full_refund_sent_again_is_a_duplicate_and_not_a_failure() {
    let (demo, server) = Demo::served(&[]);
    let payment: String =
        demo.value("billing", "SELECT id FROM payments ORDER BY amount_cents, id");
    let all: i64 = demo.value("billing", "SELECT min(amount_cents) FROM payments");
    let step = json!({"capability": REFUND, "args": {"payment_id": payment, "amount_cents": all, "reason": "r"}});
    let mut finance = demo.agent(&server, "acme/finance");
    let twice = finance.execute(&json!({"steps": [step, step]}));
    assert_eq!([&twice["status"], &twice["steps"][1]["status"]], ["done", "duplicate"]);
    assert_eq!(finance.execute(&step)["status"], "duplicate");
    assert_eq!(demo.refunds(), [all]);
}

#[test]
fn twenty_concurrent_calls_across_two_processes_make_one_refund() {
    let (demo, one) = Demo::served(&[]);
    let other = demo.serve(&[]).unwrap();
    let replies = twenty_at_once(
        &demo,
        &[&one, &other],
        &json!({"capability": REFUND, "args": demo.refund_args(700)}),
    );
    let count = |status| replies.iter().filter(|reply| reply["status"] == status).count();
    assert_eq!((count("done"), count("duplicate")), (1, 19), "{replies:?}");
    assert_eq!(demo.refunds(), [700]);
}

#[test]
fn an_idempotency_key_stands_for_one_plan_of_one_user() {
    let (demo, server) = Demo::served(&[]);
    let (mut sales, mut admin) = (demo.agent(&server, "acme/sales"), demo.admin(&server));
    let request = |stage, key| json!({"capability": "crm.deal.update_stage", "args": {"deal_id": "deal_001", "stage": stage}, "idempotency_key": key});
    let first = sales.execute(&request("closed_won", "k"));
    assert_eq!(sales.execute(&request("Closed Won", "k")), first);
    assert_eq!(
        outcome(&sales.execute(&request("closed_lost", "k"))),
        ("failed", "idempotency_key_reused")
    );
    let unmatched = sales.execute(&json!({"capability": "crm.gone", "idempotency_key": "k"}));
    assert!(text(&unmatched["error"]["message"]).contains(text(&first["run_id"])));
    assert_eq!(demo.count("crm", "stage_changes"), 1);

    assert_eq!(admin.execute(&request("closed_lost", "k"))["status"], "done");
    let unkeyed =
        ["proposal", "negotiation", "proposal"].map(|stage| sales.execute(&request(stage, "")));
    assert!(unkeyed.iter().all(|reply| reply["status"] == "done"));
    assert_eq!(demo.count("crm", "stage_changes"), 5);

    assert_eq!(
        distinct(&twenty_at_once(&demo, &[&server], &request("discovery", "race")), "/run_id"),
        1
    );
    assert_eq!(demo.count("crm", "stage_changes"), 6);
}

#[test]
fn a_deliberate_repeat_waits_for_an_approver_who_is_shown_the_first() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let first = finance.run(REFUND, &demo.refund_args(100));
    let repeat = json!({"capability": REFUND, "args": demo.refund_args(100), "repeat": true});
    let (asked, resent) = (finance.execute(&repeat), finance.execute(&repeat));
    assert_eq!(
        (&asked["status"], &asked["approval"]),
        (&json!("awaiting_approval"), &resent["approval"])
    );
    finance.assert_status(REFUND, &demo.refund_args(100), "duplicate");
    let shown = demo.operate("acme/approver", &["approvals", "show", approval_id(&asked)]);
    assert!(shown.success().unwrap().contains(text(&first["run_id"])));

    demo.approve(&asked);
    finance.wait_for(&resent, "duplicate");
    assert_eq!(finance.execute(&repeat)["status"], "duplicate");
    assert_eq!(demo.refunds(), [100, 100]);
}

#[test]
fn after_a_repeat_is_cancelled_the_first_write_is_still_deduplicated() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    finance.run(REFUND, &demo.refund_args(100));
    let asked = finance
        .execute(&json!({"capability": REFUND, "args": demo.refund_args(100), "repeat": true}));
    assert_eq!(
        finance.call("execute", &json!({"run_id": asked["run_id"], "cancel": true}))["status"],
        "cancelled"
    );
    finance.assert_status(REFUND, &demo.refund_args(100), "duplicate");
    assert_eq!(demo.refunds(), [100]);
}

#[test]
fn a_plan_that_finds_a_deal_and_closes_it_closes_one_however_often_it_is_sent() {
    let (demo, server) = Demo::served(&[]);
    let stage: String =
        demo.value("crm", "SELECT stage FROM deals GROUP BY stage ORDER BY count(*) DESC");
    let plan = json!({"steps": [
        {"capability": "crm.deals.list", "args": {"stage": stage}},
        {"capability": "crm.deal.update_stage", "args": {"deal_id": {"from_step": 1, "path": "/items/0/id"}, "stage": "closed_won"}},
    ]});
    let mut replies = twenty_at_once(&demo, &[&server], &plan);
    replies.push(demo.admin(&server).execute(&plan));
    assert_eq!((distinct(&replies, "/run_id"), &replies[20]["status"]), (1, &json!("done")));
    assert_eq!(demo.count("crm", "stage_changes"), 1);
}

#[test]
fn twenty_equal_refunds_share_one_approval_request_and_cancelling_it_makes_another() {
    let (demo, server) = Demo::served(&[]);
    let replies = twenty_at_once(
        &demo,
        &[&server],
        &json!({"capability": REFUND, "args": demo.refund_args(600_000)}),
    );
    assert_eq!(distinct(&replies, "/approval/id"), 1);
    let stranger = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    assert!(stranger["status"] == "awaiting_approval" && stranger["approval"].is_null());
    let waiting =
        || demo.operate_json("acme/approver", &["approvals", "list"]).as_array().unwrap().clone();
    let [first] = &waiting()[..] else { panic!("{:?}", waiting()) };

    demo.operate_json("acme/admin", &["runs", "cancel", text(&first["run_id"])]);
    let next = until("a duplicate asks for approval", || {
        Ok(Some(waiting()).filter(|open| !open.is_empty()))
    })
    .unwrap();
    assert_eq!(next.len(), 1);
    demo.approve(&json!({"approval": next[0]}));
    let duplicates = || {
        demo.operate_json("acme/admin", &["runs", "list", "--status", "duplicate"])
            .as_array()
            .unwrap()
            .len()
    };
    wait_until("every duplicate has ended", || duplicates() == 19);
    assert_eq!(demo.refunds(), [600_000]);
}

#[test]
fn a_declined_refund_is_not_asked_about_again() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let [asked, duplicate, dropped] =
        [(); 3].map(|()| finance.run(REFUND, &demo.refund_args(600_000)));
    let cancelled = finance.call("execute", &json!({"run_id": dropped["run_id"], "cancel": true}));
    assert!(text(&cancelled["steps"][0]["error"]["message"]).contains(text(&asked["run_id"])));

    demo.review("decline", &asked);
    finance.wait_for(&duplicate, "declined");
    finance.assert_status(REFUND, &demo.refund_args(600_000), "declined");
    assert_eq!(demo.operate_json("acme/approver", &["approvals", "list"]), json!([]));
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_caller_whom_policy_denies_is_not_shown_a_colleagues_result() {
    let demo = Demo::new();
    demo.write(
        "policies/caps.cedar",
        r#"@id("caps") forbid (principal, action in Action::"financial", resource)
           unless { context has amount && context.totals.user <= 1000 && context.totals.target <= 1000 };
           @id("words") forbid (principal, action == Action::"billing.refund_payment", resource)
           when { context.args.reason == "Forbidden" };"#,
    );
    let server = demo.serve(&[]).unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    let mut admin = demo.admin(&server);
    let refunds = demo.refund_args_each(700, 2);
    finance.result(REFUND, &refunds[0]);
    // The earlier write's own amount is not counted twice.
    admin.assert_status(REFUND, &refunds[0], "duplicate");

    let mut forbidden = refunds[0].clone();
    forbidden["reason"] = "Forbidden".into();
    let by_argument = admin.run(REFUND, &forbidden);
    admin.result(REFUND, &refunds[1]);
    let by_total = admin.run(REFUND, &refunds[0]);
    for reply in [by_argument, by_total] {
        assert_eq!(reply["status"], "denied", "{reply}");
        let step = &reply["steps"][0];
        assert!(step["result"].is_null() && step["repeat_of"].is_null(), "{reply}");
    }
    finance.assert_status(REFUND, &refunds[0], "duplicate");
    assert_eq!(demo.refunds(), [700, 700]);
}
