//! The kill switch: `purser pause` holds writes until `purser resume`.

use serde_json::json;

use crate::demo_home::{Demo, REFUND, approval_id, text, wait_until};

#[test]
fn a_pause_holds_every_write_at_once_and_across_a_restart() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let asked = finance.run(REFUND, &demo.refund_args(600_000));
    demo.purser(&["pause"]);
    let small = json!({"payment_id": "py_0001", "amount_cents": 100, "reason": "r"});
    let [held, duplicate] = [(); 2].map(|()| finance.run(REFUND, &small));
    assert!(held["status"] == "pending" && text(&held["next"]).contains("paused"), "{held}");
    assert_eq!(demo.approve(&asked)["status"], "pending");
    finance.assert_status("billing.mrr_by_month", &json!({}), "done");

    drop(server);
    let server = demo.serve(&[]).unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    assert!(server.log().contains("Writes are paused") && demo.refunds().is_empty());
    demo.purser(&["resume"]);
    finance.wait_for(&asked, "done");
    let mut statuses = [held, duplicate]
        .map(|run| finance.execute(&json!({"run_id": run["run_id"]}))["status"].to_string());
    statuses.sort();
    assert_eq!(statuses, ["\"done\"", "\"duplicate\""]);
    assert_eq!((demo.refunds().len(), demo.refunds().iter().sum::<i64>()), (2, 600_100));
}

#[test]
fn a_pause_holds_the_retry_of_a_write_that_was_under_way() {
    let demo = Demo::with_vendor();
    let (_server, mut admin) = demo.serve_for_admin();
    let run = admin.call("execute", &json!({"capability": "vendor.mail", "args": {"name": "a", "script": ["rate_limit_for_a_while"]}}));
    demo.purser(&["pause", "acme"]);
    wait_until("the retry is held", || demo.events(&run).contains(&"held".into()));
    assert_eq!(demo.count("vendor", "effects"), 0);
    demo.purser(&["resume", "acme"]);
    admin.wait_for(&run, "done");
    assert_eq!(demo.count("vendor", "effects"), 1);
}

#[test]
fn a_retry_is_not_sent_once_its_approval_has_expired() {
    let demo = Demo::with_vendor();
    demo.edit("policies/demo.cedar", r#"Action::"admin""#, r#"Action::"write""#);
    demo.configure("[approvals]\nlifetime = \"8s\"");
    let (server, approver) = (demo.serve(&[]).unwrap(), demo.operator_token("acme/approver"));
    let mut admin = demo.admin(&server);
    let asked =
        admin.run("vendor.mail", &json!({"name": "a", "script": ["rate_limit_for_a_while"]}));
    demo.run(Some(&approver), &["approvals", "approve", approval_id(&asked)])
        .unwrap()
        .success()
        .unwrap();
    admin.wait_for(&asked, "expired");
    assert_eq!((demo.attempts(&asked), demo.count("vendor", "effects")), (1, 0));
}

#[test]
fn one_tenant_can_be_paused_or_exempted_from_a_pause() {
    let (demo, server) = Demo::served(&[]);
    let mut cents = 0;
    let mut statuses = || {
        cents += 1;
        let refund = json!({"payment_id": "py_0001", "amount_cents": cents, "reason": "r"});
        ["acme/finance", "globex/finance"]
            .map(|user| demo.agent(&server, user).run(REFUND, &refund)["status"].take())
    };
    demo.assert_refuses(&["pause", "acm"], "no tenant acm");
    demo.purser(&["pause", "acme"]);
    assert_eq!(statuses(), ["pending", "done"]);
    demo.edit("purser.toml", "[roles.sales]", "[broken");
    demo.purser(&["pause"]);
    demo.edit("purser.toml", "[broken", "[roles.sales]");
    demo.purser(&["resume", "acme"]);
    assert_eq!(statuses(), ["done", "pending"]);
}
