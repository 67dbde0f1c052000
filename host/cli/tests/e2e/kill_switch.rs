//! `pause` and `resume`.

use purser_harness::until;
use serde_json::json;

use crate::demo_home::{Demo, REFUND, assert_refused, text};

#[test]
fn a_pause_holds_every_write_at_once_and_across_a_restart() {
    let (demo, server) = Demo::served(&[]);
    let mut finance = demo.agent(&server, "acme/finance");
    let asked = finance.run(REFUND, &demo.refund(600_000));
    demo.purser(&["pause"]);
    let small = json!({"payment_id": "py_0001", "amount_cents": 100, "reason": "r"});
    let [held, twin] = [(); 2].map(|()| finance.run(REFUND, &small));
    assert!(held["status"] == "pending" && text(&held["next"]).contains("paused"), "{held}");
    assert_eq!(demo.approve(&asked)["status"], "pending");
    assert_eq!(finance.run("billing.mrr_by_month", &json!({}))["status"], "done");

    drop(server);
    let server = demo.serve(&[]).unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    assert!(server.log().contains("Writes are paused") && demo.refunds().is_empty());
    demo.purser(&["resume"]);
    finance.wait_for(&asked, "done");
    let mut ends = [held, twin]
        .map(|run| finance.execute(&json!({"run_id": run["run_id"]}))["status"].to_string());
    ends.sort();
    assert_eq!(ends, ["\"done\"", "\"duplicate\""]);
    assert_eq!((demo.refunds().len(), demo.refunds().iter().sum::<i64>()), (2, 600_100));
}

#[test]
fn a_pause_holds_the_retry_of_a_write_that_was_under_way() {
    let demo = Demo::with_vendor();
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.agent(&server, "acme/admin");
    let run = admin.call("execute", &json!({"capability": "vendor.mail", "args": {"name": "a", "script": ["rate_limit_for_a_while"]}}));
    demo.purser(&["pause", "acme"]);
    until("the retry is held", || Ok(demo.events(&run).contains(&"held".into()).then_some(())))
        .unwrap();
    assert_eq!(demo.count("vendor", "effects"), 0);
    demo.purser(&["resume", "acme"]);
    admin.wait_for(&run, "done");
    assert_eq!(demo.count("vendor", "effects"), 1);
}

#[test]
fn a_retry_does_not_leave_on_an_approval_that_has_lapsed() {
    let demo = Demo::with_vendor();
    demo.edit("policies/demo.cedar", r#"Action::"admin""#, r#"Action::"write""#);
    demo.configure("[approvals]\nlifetime = \"8s\"").unwrap();
    let (server, approver) =
        (demo.serve(&[]).unwrap(), demo.token("acme/approver", "operator").unwrap());
    let mut admin = demo.agent(&server, "acme/admin");
    let asked =
        admin.run("vendor.mail", &json!({"name": "a", "script": ["rate_limit_for_a_while"]}));
    demo.run(Some(&approver), &["approvals", "approve", text(&asked["approval"]["id"])])
        .unwrap()
        .success()
        .unwrap();
    admin.wait_for(&asked, "expired");
    assert_eq!((demo.attempts(&asked), demo.count("vendor", "effects")), (1, 0));
}

#[test]
fn one_tenant_can_be_paused_or_spared() {
    let (demo, server) = Demo::served(&[]);
    let mut cents = 0;
    let mut statuses = || {
        cents += 1;
        let refund = json!({"payment_id": "py_0001", "amount_cents": cents, "reason": "r"});
        ["acme/finance", "globex/finance"]
            .map(|user| demo.agent(&server, user).run(REFUND, &refund)["status"].take())
    };
    assert_refused(&demo.run(None, &["pause", "acm"]).unwrap(), "no tenant acm");
    demo.purser(&["pause", "acme"]);
    assert_eq!(statuses(), ["pending", "done"]);
    demo.edit("purser.toml", "[roles.sales]", "[broken");
    demo.purser(&["pause"]);
    demo.edit("purser.toml", "[broken", "[roles.sales]");
    demo.purser(&["resume", "acme"]);
    assert_eq!(statuses(), ["done", "pending"]);
}
