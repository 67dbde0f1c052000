//! The writes that a script (an agent's JavaScript program) awaits together are one approval request, in which
//! each is a row.

use axum::http::StatusCode;
use purser_harness::until;
use serde_json::{Value, json};

use crate::console::browser::Browser;
use crate::demo_home::{Demo, REFUND, approval_id, array, assert_refused, text};
use crate::mock::Mock;

/// Makes the refunds in `first` one by one, and then those in `together` at once. It returns what became of the latter.
fn refunding(first: &[Value], together: &[Value]) -> Value {
    let script = format!(
        "const refund = args => call('{REFUND}', args);
         for (const args of {}) await refund(args);
         return Promise.all({}.map(args => refund(args).then(() => 'done', error => error.status)));",
        json!(first),
        json!(together),
    );
    json!({"script": script})
}

fn with_cents(args: &Value, cents: i64) -> Value {
    let mut args = args.clone();
    args["amount_cents"] = cents.into();
    args
}

fn sorted_refunds(demo: &Demo) -> Vec<i64> {
    let mut refunds = demo.refunds();
    refunds.sort_unstable();
    refunds
}

#[test]
fn one_decision_covers_exactly_its_rows_and_no_row_asks_again_because_of_the_others() {
    let demo = Demo::new();
    let hook = Mock::start(|_| StatusCode::NO_CONTENT);
    demo.configure(&format!(
        "[tenants.acme.webhook]\nurl = \"{}\"\nsecret = \"a secret\"",
        hook.url
    ));
    demo.configure("[tenants.acme.budgets]\nwaiting_approvals = 1");
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.agent(&server, "acme/admin");
    let payments = demo.refund_args_each(0, 7);
    let rows = Vec::from_iter(
        payments.iter().zip(600_001..=600_006).map(|(args, cents)| with_cents(args, cents)),
    );
    let asked = admin.execute(&refunding(&[with_cents(&payments[6], 700)], &rows));
    assert_eq!(asked["status"], "awaiting_approval", "{asked}");
    let id = approval_id(&asked);

    let inbox = demo.operate_json("acme/approver", &["approvals", "list"]);
    assert_eq!((array(&inbox).len(), text(&inbox[0]["id"])), (1, id));
    assert_eq!(inbox[0]["about"], "6 rows, 36,000.21 USD");
    let event = hook.next().json();
    assert_eq!((text(&event["approval_id"]), &event["rows"]), (id, &json!(6)));
    assert_eq!(event["totals"][0]["minor_units"], 3_600_021);
    let shown = demo.review("show", &asked);
    assert_eq!(shown["rows"][1]["target"]["id"], rows[1]["payment_id"]);
    assert_eq!(shown["rows"][1]["current"]["changes"], json!([]));
    assert_eq!(shown["already_done"][0]["amount"]["minor_units"], 700);
    let printed = demo.operate("acme/approver", &["approvals", "show", id]).success().unwrap();
    assert!(printed.contains("The script's other writes: 1, 7.00 USD"), "{printed}");

    let except = |user, rows| demo.operate(user, &["approvals", "approve", id, "--except", rows]);
    assert_refused(&except("acme/admin", "2"), "the user who made it");
    assert_refused(&except("globex/approver", "2"), "no such request");
    assert_refused(&except("acme/approver", "7"), "row 7");
    assert_refused(&except("acme/approver", "1-6"), "decline the request");
    assert_eq!(demo.refunds(), [700]);

    // The five approved rows pass the user's daily total of $25,000, whose rule had not asked.
    except("acme/approver", "2").success().unwrap();
    let done = admin.wait_for(&asked, "done");
    assert_eq!(done["result"], json!(["done", "declined", "done", "done", "done", "done"]));
    assert_eq!(sorted_refunds(&demo), [700, 600_001, 600_003, 600_004, 600_005, 600_006]);
    assert_refused(&except("acme/approver", "3"), "no longer open");
    assert!(hook.take().is_empty());
    let run = text(&asked["run_id"]);
    assert!(demo.purser(&["replay", run]).contains("identically"));
    let history = demo.operate("acme/auditor", &["runs", "show", run]).success().unwrap();
    assert!(history.contains("calls so far: 7") && !history.contains("so far: 0"), "{history}");

    let page =
        demo.operate_json("acme/auditor", &["runs", "show", run, "--after", "2", "--limit", "1"]);
    let call = &page["calls"][0];
    assert_eq!(
        json!([call["call"], call["status"], page["next_after"]]),
        json!([3, "declined", 3])
    );
}

#[test]
fn two_approvers_decide_one_request_whose_rows_share_a_target() {
    let demo = Demo::new();
    demo.write("policies/two.cedar", r#"forbid (principal, action in Action::"financial", resource) unless { context.approval.count >= 2 };"#);
    let server = demo.serve(&[]).unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    let asked = finance
        .execute(&refunding(&[], &[100, 200, 300, 400].map(|cents| demo.refund_args(cents))));
    let id = approval_id(&asked);

    let once = demo.operate_json("acme/approver", &["approvals", "approve", id, "--except", "1"]);
    assert_eq!(approval_id(&once), id);
    assert_refused(
        &demo.operate("acme/approver", &["approvals", "approve", id]),
        "another approver",
    );
    assert_eq!(demo.refunds(), [0; 0]);

    // Each refund that is sent changes what the connector says of the payment.
    demo.operate_json("acme/admin", &["approvals", "approve", id, "--except", "3"]);
    let done = finance.wait_for(&asked, "done");
    assert_eq!(done["result"], json!(["declined", "done", "declined", "done"]));
    assert_eq!(sorted_refunds(&demo), [200, 400]);
}

#[test]
fn a_row_that_someone_else_has_changed_is_asked_about_again_and_a_cancellation_withdraws_it() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let rows = demo.refund_args_each(600_000, 2);
    let asked = finance.execute(&refunding(&[], &rows));
    finance.assert_status(REFUND, &with_cents(&rows[1], 100), "done");
    let shown = demo.review("show", &asked);
    assert_eq!(shown["rows"][1]["current"]["changes"][0]["label"], "Already refunded");

    let again = demo.approve(&asked);
    assert_ne!(approval_id(&again), approval_id(&asked));
    let shown = demo.review("show", &again);
    assert_eq!((array(&shown["rows"]).len(), &shown["rows"][0]["call"]), (1, &json!(2)));
    assert_eq!(demo.review("show", &asked)["superseded_by"]["id"], approval_id(&again));

    demo.operate_json("acme/admin", &["runs", "cancel", text(&asked["run_id"])]);
    let approve = ["approvals", "approve", approval_id(&again)];
    assert_refused(&demo.operate("acme/approver", &approve), "it is withdrawn");
    assert_eq!(sorted_refunds(&demo), [100, 600_000]);
}

#[test]
fn a_rule_that_asks_only_because_of_the_scripts_own_writes_is_not_shown_as_a_change() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    // The five smaller refunds need nobody. Once they are made, the first passes the user's daily total.
    let mut rows = demo.refund_args_each(490_000, 6);
    rows[0] = with_cents(&rows[0], 600_000);
    let asked = finance.execute(&refunding(&[], &rows));
    let asked = finance.wait_for(&asked, "awaiting_approval");
    until("the smaller refunds are made", || Ok((demo.refunds().len() == 5).then_some(())))
        .unwrap();
    assert_eq!(demo.review("show", &asked)["rows"][0]["current"]["changes"], json!([]));
}

#[test]
fn a_row_that_is_approved_alone_covers_no_rule_that_the_other_rows_make_ask() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let asked = finance.execute(&refunding(&[], &demo.refund_args_each(600_000, 5)));
    let shown = demo.review("show", &asked);
    for row in array(&shown["rows"]) {
        demo.operate_json("acme/approver", &["approvals", "approve", text(&row["id"])]);
    }
    // The fifth passes the user's daily total of $25,000, which its approver was not shown.
    let again = until("the last row is asked about again", || {
        let reply = finance.inspect(&asked);
        let is_new = reply["approval"]["id"].as_str().is_some_and(|id| id != approval_id(&asked));
        Ok(is_new.then_some(reply))
    });
    assert_eq!(array(&demo.review("show", &again.unwrap())["rows"]).len(), 1);
    assert_eq!(demo.refunds(), [600_000; 4]);
}

#[test]
fn the_rows_of_a_request_that_expires_are_not_sent() {
    let (demo, server) = Demo::served_with_config("[approvals]\nlifetime = \"2s\"");
    let mut finance = demo.agent(&server, "acme/finance");
    let asked = finance.execute(&refunding(&[], &demo.refund_args_each(600_000, 2)));
    assert_eq!(finance.wait_for(&asked, "done")["result"], json!(["expired", "expired"]));
    assert_eq!(demo.operate_json("acme/approver", &["approvals", "list"]), json!([]));
    assert_eq!(demo.refunds(), [0; 0]);
}

#[test]
fn in_the_console_the_total_follows_the_ticks_and_no_javascript_is_needed() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let payments = demo.refund_args_each(600_000, 6);
    let asked = finance.execute(&refunding(&[with_cents(&payments[5], 700)], &payments[..3]));
    let mut browser = Browser::signed_in(&demo, &server, "acme/approver");
    browser.see(".row", "3 calls in a script");
    assert_eq!(browser.count(".row"), 1);
    browser.click(".row");
    assert_eq!(browser.see("h1", "asks to"), "finance asks to make 3 calls for 18,000.00 USD");
    browser.see("#already-done", "7.00 USD");
    browser.see("#row-2", text(&payments[1]["payment_id"]));
    browser.click("#tick-none");
    browser.see("#totals", "0 of 3 rows");
    browser.click("#tick-all");
    browser.click("#r-2");
    browser.see("#totals", "12,000.00 USD");
    // Enter on a checkbox must not approve.
    browser.command(json!(["reach", "#r-3"]));
    assert_eq!(demo.review("show", &asked)["status"], "waiting");
    browser.click("#approve");
    browser.see("#outcome", "Done");
    browser.see("#row-2", "Declined");
    browser.see(".heading .tags", "Partly approved");
    assert_eq!(finance.inspect(&asked)["result"], json!(["done", "declined", "done"]));
    browser.click("a:has-text('See the script')");
    browser.see("#line-3", "Promise.all");
    browser.see("#calls li:nth-child(3)", "Declined");
    browser.assert_no_problems();

    let rows = [with_cents(&payments[3], 510_000), with_cents(&payments[4], 520_000)];
    let asked = finance.execute(&refunding(&[], &rows));
    let mut plain = Browser::start(false);
    plain.open(text(&asked["approval"]["url"]));
    plain.sign_in(&demo.operator_token("acme/approver"));
    plain.see("#totals", "10,300.00 USD");
    plain.click("#r-1");
    plain.click("#approve");
    plain.see("aside", "1 row approved and 1 row declined");
    until("the ticked row is sent", || Ok((demo.refunds().len() == 4).then_some(()))).unwrap();
    assert_eq!(sorted_refunds(&demo), [700, 520_000, 600_000, 600_000]);
}
