//! Deciding approval requests with buttons in Slack, which a loopback mock plays.

pub(crate) mod workspace;

use std::time::Duration;

use serde_json::{Value, json};

use self::workspace::{Fault, SIGNING_SECRET, Workspace, button};
use crate::demo_home::{Demo, REFUND, REPLY, reply_args, text, wait_until};

#[test]
fn a_press_decides_only_if_slack_signed_it_and_the_console_would_allow_it() {
    let demo = Demo::new();
    let mut slack = Workspace::start(&demo);
    slack.channel.lock().unwrap().faults = vec![Fault::LostResponse, Fault::RateLimit];
    demo.edit("policies/demo.cedar", "Refunds of more", "<!channel> Refunds of more");
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    let asked = admin.run(REFUND, &demo.refund_args(600_000));
    let message = slack.message(&asked, "6,000.00");
    let shown = message.to_string();
    assert!(shown.contains(text(&asked["approval"]["url"])), "{shown}");
    assert!(!shown.contains("Goodwill") && !shown.contains("<!channel>"), "{shown}");
    let calls = slack.channel.lock().unwrap().calls.clone();
    assert!(calls[1] - calls[0] >= Duration::from_millis(1_990));

    for (secret, age, team) in [
        ("another secret", 0, "T1"),
        (SIGNING_SECRET, 400, "T1"),
        (SIGNING_SECRET, -400, "T1"),
        (SIGNING_SECRET, 0, "T2"),
    ] {
        let body = slack.body(&message, "approve", "UAPPROVER", team);
        assert_eq!(slack.signed(secret, age, body).send_to(&server).0, 401);
    }
    let unmapped = slack.press(&server, &message, "approve", "USTRANGER");
    slack.assert_told("is not mapped");
    // A replay gets no reply, which the last assertion checks.
    assert_eq!(unmapped.send_to(&server).0, 200);
    slack.press(&server, &message, "approve", "UAUDITOR");
    slack.assert_told("right to approve");
    slack.press(&server, &message, "approve", "UADMIN");
    slack.assert_told("the user who made it");
    assert_eq!(demo.refunds(), [0; 0]);

    let second = admin.run(REFUND, &demo.refund_args(600_001));
    let second_message = slack.message(&second, "6,000.01");
    slack.press(&server, &message, "approve", "UAPPROVER");
    let decided = slack.message(&asked, "ended as done");
    assert!(decided.to_string().contains("Approved by approver in Slack"), "{decided}");
    assert!(button(&decided, "approve").is_null());
    slack.press(&server, &message, "approve", "UAPPROVER");
    slack.assert_told("no longer open");

    // The first refund has changed the facts that the second message shows.
    slack.press(&server, &second_message, "approve", "UAPPROVER");
    slack.assert_told("out of date");
    slack.press(&server, &second_message, "decline", "UAPPROVER");
    slack.message(&second, "Declined by approver in Slack");
    assert_eq!(demo.refunds(), [600_000]);

    let script = format!(
        "await call('engineering.issue.create', {}); await call('{REPLY}', {});",
        json!({"project_id": "proj_1", "title": "A new issue", "priority": "P3"}),
        reply_args(),
    );
    slack.message(&admin.execute(&json!({"script": script})), "has already sent: 1");
    assert_eq!(slack.channel.lock().unwrap().replies, [""; 0]);
}

#[test]
fn policy_sees_the_channel_and_a_scripts_rows_are_decided_together() {
    let demo = Demo::new();
    let mut slack = Workspace::start(&demo);
    demo.write(
        "policies/slack.cedar",
        r#"@id("not-in-slack") forbid (principal, action in Action::"send", resource)
           when { context.approval.channels.contains("slack") };
           @id("two-people") forbid (principal, action in Action::"financial", resource)
           unless { context.approval.count >= 2 };"#,
    );
    let server = demo.serve(&[]).unwrap();
    let asked = demo.agent(&server, "acme/support").run(REPLY, &reply_args());
    let message = slack.message(&asked, REPLY);
    slack.press(&server, &message, "approve", "UAPPROVER");
    slack.assert_told("approve it in the console");
    demo.approve(&asked);
    slack.message(&asked, "Approved by approver.");

    let mut finance = demo.agent(&server, "acme/finance");
    let mut refund_together = |rows: Vec<Value>| {
        let script =
            format!("await Promise.all({}.map(args => call('{REFUND}', args)));", json!(rows));
        finance.execute(&json!({"script": script}))
    };
    let asked = refund_together(demo.refund_args_each(700, 2));
    let message = slack.message(&asked, "Row 2");
    slack.press(&server, &message, "approve", "UAPPROVER");
    // The buttons are back once the rows wait for the second approver.
    let message = slack.message(&asked, r"by approver in Slack.\nStill needed");
    assert_eq!(demo.refunds(), [0; 0]);
    slack.press(&server, &message, "approve", "UADMIN");
    slack.message(&asked, "2 rows approved by admin in Slack");
    wait_until("both rows are sent", || demo.refunds() == [700, 700]);

    let long = refund_together(demo.refund_args_each(800, 50));
    assert!(button(&slack.message(&long, "too long to show"), "approve").is_null());
    demo.operate("acme/admin", &["runs", "cancel", text(&long["run_id"])]).success().unwrap();
    slack.message(&long, "withdrawn");
}
