//! The kill switch: `purser pause` holds writes until `purser resume`.

use serde_json::json;

use crate::demo_home::{Demo, REFUND, text};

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
