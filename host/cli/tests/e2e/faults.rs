//! Retries and outcomes when a vendor rate-limits, loses a response, stalls or rejects.

use serde_json::{Value, json};

use crate::demo_home::{Demo, REFUND, REPLY, assert_refused, outcome, reply_args, text};

#[test]
fn each_fault_leaves_a_status_that_matches_the_effects() {
    // Each row is a fault, then the status, effects and attempts of a keyed write and of an unkeyed one.
    for (mode, keyed, unkeyed) in [
        ("rate_limit_once", ("done", 1, 2), ("done", 1, 2)),
        ("rate_limit:99", ("failed", 0, 6), ("failed", 0, 6)),
        ("credential_expired:2", ("done", 1, 3), ("done", 1, 3)),
        ("timeout_once", ("done", 1, 2), ("uncertain", 0, 1)),
        ("timeout:99", ("uncertain", 0, 6), ("uncertain", 0, 1)),
        ("commit_then_drop", ("done", 1, 2), ("uncertain", 1, 1)),
        ("commit_then_drop:99", ("done", 1, 6), ("uncertain", 1, 1)),
        ("trap", ("failed", 0, 1), ("failed", 0, 1)),
        ("hang", ("failed", 0, 1), ("failed", 0, 1)),
    ] {
        let demo = Demo::with_vendor();
        if mode == "hang" {
            demo.configure("[limits]\ncall_time = \"2s\"");
        }
        let server = demo.serve_with(&[&format!("{REFUND}={mode}"), &format!("{REPLY}={mode}")]);
        assert!(server.log().contains("chaos is on"));
        let mut admin = demo.admin(&server);
        for (capability, args, table, expected) in [
            (REFUND, demo.refund_args(100), "refunds", keyed),
            (REPLY, reply_args(), "replies", unkeyed),
        ] {
            let effects = || demo.count(capability.split_once('.').unwrap().0, table);
            let reply = admin.run(capability, &args);
            assert_eq!(
                (text(&reply["status"]), effects(), demo.attempts(&reply)),
                expected,
                "{capability}={mode}"
            );
            if expected.0 != "failed" {
                let status = if expected.0 == "done" { "duplicate" } else { "uncertain" };
                assert_eq!(
                    (text(&admin.run(capability, &args)["status"]), effects()),
                    (status, expected.1)
                );
            }
        }
    }
}

#[test]
fn a_read_is_retried_even_if_its_outcome_is_unknown() {
    let demo = Demo::new();
    let server = demo.serve_with(&[
        "crm.deals.list=timeout",
        "crm.deals.list=commit_then_drop",
        "crm.deals.list=rate_limit",
    ]);
    let reply = demo.agent(&server, "acme/sales").run("crm.deals.list", &json!({}));
    assert_eq!((text(&reply["status"]), demo.attempts(&reply)), ("done", 4));
}

#[test]
fn a_chaos_flag_that_could_never_apply_is_refused() {
    let demo = Demo::new();
    let serve =
        |fault| demo.run(None, &["serve", "--listen", "127.0.0.1:0", "--chaos", fault]).unwrap();
    assert_refused(&serve("billing.refund=trap"), "--chaos names billing.refund,");
    for usage in ["billing.refund_payment=explode", "billing.refund_payment=trap:0", "trap"] {
        assert_eq!(serve(usage).code, Some(2), "{usage}");
    }
}

#[test]
fn a_later_error_does_not_resolve_an_attempt_whose_outcome_is_unknown() {
    for (first, later, expected) in [
        ("commit_then_drop", "rate_limit:99", ("done", 1)),
        ("timeout", "credential_expired:99", ("uncertain", 0)),
    ] {
        let demo = Demo::new();
        let server = demo.serve_with(&[&format!("{REFUND}={first}"), &format!("{REFUND}={later}")]);
        let reply = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(100));
        assert_eq!((text(&reply["status"]), demo.refunds().len()), expected);
    }
}

#[test]
fn each_vendor_behaviour_leads_to_the_right_status_effects_and_attempts() {
    let demo = Demo::with_vendor();
    let server = demo.serve_with(&["vendor.post=commit_then_drop"]);
    let mut admin = demo.admin(&server);
    for (name, capability, script, expected) in [
        ("found", "vendor.post", json!([]), ("done", "", 1, 1)),
        ("absent", "vendor.post", json!(["vanish"]), ("uncertain", "outcome_unknown", 0, 1)),
        ("resent", "vendor.pay", json!(["vanish"]), ("done", "", 1, 2)),
        (
            "doubted",
            "vendor.pay",
            json!(["vanish", "reject"]),
            ("uncertain", "outcome_unknown", 0, 2),
        ),
        ("limited", "vendor.mail", json!(["rate_limit"]), ("done", "", 1, 2)),
        (
            "too long",
            "vendor.mail",
            json!(["rate_limit_for_a_day"]),
            ("failed", "rate_limited", 0, 1),
        ),
        ("accepted", "vendor.post", json!(["accept_then_work"]), ("done", "", 1, 1)),
        ("bounced", "vendor.pay", json!(["accept_then_reject"]), ("failed", "bounced", 0, 1)),
    ] {
        let reply = admin.run(capability, &json!({"name": name, "script": script}));
        let (status, code) = outcome(&reply);
        let effects =
            demo.count("vendor", &format!("effects WHERE name = '{name}' AND state = 'done'"));
        assert_eq!((status, code, effects, demo.attempts(&reply)), expected, "{name}");
    }
    let waited: i64 =
        demo.value("vendor", "SELECT at - first_sent_at FROM effects WHERE name = 'limited'");
    assert!(waited >= 700, "Retry-After was cut short: {waited} ms");
}

#[test]
fn a_write_with_a_huge_result_is_done_and_the_result_is_truncated() {
    let demo = Demo::with_vendor();
    let server = demo.serve(&[]).unwrap();
    let reply = demo
        .admin(&server)
        .run("vendor.mail", &json!({"name": "a", "script": ["work_and_say_much"]}));
    let step = &reply["steps"][0];
    assert!(
        step["status"] == "done"
            && step["truncated"] == true
            && text(&step["result"]["id"]).starts_with("op_")
    );
    assert!(step["result"].to_string().len() <= 1 << 20);
    assert_eq!(demo.count("vendor", "effects"), 1);
}

#[test]
fn an_uncertain_write_survives_a_restart_until_an_operator_settles_it() {
    let demo = Demo::with_vendor();
    let plan = json!({"steps": [{"capability": REPLY, "args": reply_args()}, {"capability": "support.ticket_volume"}]});
    let first = demo
        .agent(&demo.serve_with(&[&format!("{REPLY}=commit_then_drop")]), "acme/support")
        .execute(&plan);
    let server = demo.serve(&[]).unwrap();
    let mut support = demo.agent(&server, "acme/support");
    let again = support.execute(&plan);
    assert_eq!([&first["status"], &again["status"]], ["uncertain"; 2]);

    let settle = |user, reply: &Value, step| {
        demo.operate(user, &["runs", "settle", text(&reply["run_id"]), step, "--happened"])
    };
    assert_refused(&settle("acme/auditor", &first, "1"), "the right to settle");
    assert_refused(&settle("globex/admin", &first, "1"), "no such run");
    assert_refused(&settle("acme/admin", &first, "2"), "this one is pending");
    assert_refused(&settle("acme/admin", &again, "1"), text(&first["run_id"]));
    settle("acme/approver", &first, "1").success().unwrap();
    assert_eq!(support.wait_for(&first, "done")["steps"][1]["status"], "done");
    support.wait_for(&again, "duplicate");
    assert_eq!(demo.count("support", "replies"), 1);
}

#[test]
fn a_write_settled_as_not_having_happened_can_be_sent_again() {
    let demo = Demo::with_vendor();
    let server = demo.serve_with(&[&format!("{REPLY}=timeout")]);
    let mut support = demo.agent(&server, "acme/support");
    let lost = support.run(REPLY, &reply_args());
    let run = text(&lost["run_id"]);
    assert_eq!(demo.operate("acme/approver", &["runs", "settle", run, "1"]).code, Some(2));
    assert_eq!(
        outcome(
            &demo.operate_json("acme/approver", &["runs", "settle", run, "1", "--did-not-happen"])
        ),
        ("failed", "did_not_happen")
    );
    support.assert_status(REPLY, &reply_args(), "done");
    assert_eq!(demo.count("support", "replies"), 1);
}
