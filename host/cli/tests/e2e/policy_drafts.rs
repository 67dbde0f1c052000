//! A draft policy is checked, tested and compared with recorded steps without going live, and `doctor` finds a
//! policy that leaves a route out unguarded.

use serde_json::{Value, json};

use crate::demo_home::{Demo, REFUND, REPLY, array};

const CASES: &str = r#"
[[case]]
name = "small"
user = "acme/finance"
capability = "billing.refund_payment"
args = { payment_id = "py_0110", amount_cents = "30000", reason = "Outage" }
amount = { minor_units = 30000, currency = "USD", exponent = 2 }
expect = "allow"
"#;

/// Writes a file outside the policies folder, and returns its path.
fn save(demo: &Demo, name: &str, content: &str) -> String {
    demo.write(&format!("drafts/{name}"), content);
    demo.root().join("drafts").join(name).display().to_string()
}

/// Returns a case in which one approver approves a new issue through this channel.
fn issue_approved_in(channel: &str, expected: &str) -> String {
    format!(
        "[[case]]\nuser = 'acme/admin'\ncapability = 'engineering.issue.create'\n\
         args = {{ project_id = 'proj_1', title = 'A new issue', priority = 'P3' }}\n\
         approvals = 1\nchannel = '{channel}'\nexpect = '{expected}'\n"
    )
}

/// The demo's policy, with a threshold of $200 on a payment.
fn stricter(demo: &Demo) -> String {
    demo.read("policies/demo.cedar").replace("<= 500000", "<= 20000")
}

#[test]
fn a_draft_is_checked_where_it_lies_even_if_the_live_policy_is_broken() {
    let demo = Demo::new();
    let live = demo.read("policies/demo.cedar");
    let as_saved =
        format!("\u{feff}{}", live.replace("\"send\")", "\"mail\")").replace('\n', "\r\n"));
    let copy = save(&demo, "copy.cedar", &as_saved);
    let check = |draft: &str| {
        let output = demo.run(None, &["policy", "check", draft]).unwrap();
        assert_eq!(output.code, Some(0), "{output:?}");
        output.stderr
    };
    let said = check(&copy);
    assert!(said.contains("a replacement for policies/demo.cedar, which removes send."), "{said}");

    let wrong =
        save(&demo, "wrong.cedar", "\nforbid (principal in Role::\"nobody\", action, resource);");
    demo.assert_refuses(&["policy", "check", &wrong], &format!("{wrong}:2: there is no Role"));
    assert_eq!(demo.read("policies/demo.cedar"), live);

    demo.write("policies/demo.cedar", &format!("{live}\nforbid ("));
    let addition = save(&demo, "more.cedar", "forbid (principal, action, resource);");
    assert!(!check(&copy).contains("these errors"));
    let said = check(&addition);
    assert!(said.contains("an addition") && said.contains("policies/demo.cedar:"), "{said}");
    demo.assert_refuses(&["policy", "diff", &addition], "policies/demo.cedar:");
}

#[test]
fn a_test_fails_on_a_wrong_decision_and_on_a_case_that_cannot_be_run() {
    let demo = Demo::new();
    let asked = CASES.replace("\"allow\"", "\"ask\"");
    let holding = [
        CASES.to_owned(),
        format!("{asked}history = {{ target_total = 480000 }}\nrule = \"large-refund\"\n"),
        format!("{asked}repeat = true\n"),
        format!("{CASES}history = {{ tainted = true }}\napprovals = [\"acme/approver\"]\n"),
        CASES.replace("acme/finance", "acme/sales").replace("\"allow\"", "\"deny\""),
        format!("{asked}history = {{ tainted = true }}\napprovals = 1\nchannel = 'standing'\n"),
        issue_approved_in("standing", "allow"),
        issue_approved_in("slack", "ask"),
    ];
    demo.write(
        "policies/channels.cedar",
        r#"@id("channels") forbid (principal, action == Action::"engineering.issue.create", resource)
           unless { context.approval.count >= 1 && !context.approval.channels.contains("slack") };"#,
    );
    demo.write("policies/tests.toml", &holding.concat());
    let refunds = demo.refunds();
    assert!(demo.purser(&["policy", "test"]).contains("8 passed, 0 failed."));
    assert_eq!(demo.refunds(), refunds);

    let draft = save(&demo, "draft.cedar", &stricter(&demo));
    let failed = demo.run(None, &["policy", "test", &draft]).unwrap();
    assert_eq!(failed.code, Some(1));
    assert!(failed.stdout.contains("small: expected allow, got ask (rule large-refund)"));

    let denied = CASES.replace("\"allow\"", "\"deny\"");
    let unrunnable =
        [("acme/finance", "acme/nobody"), ("refund_payment", "refund"), ("\"30000\"", "\"x\"")];
    let cases =
        save(&demo, "cases.toml", &unrunnable.map(|(from, to)| denied.replace(from, to)).concat());
    let failed = demo.run(None, &["policy", "test", &cases, "--json"]).unwrap();
    let report: Value = serde_json::from_str(&failed.stdout).unwrap();
    assert_eq!((failed.code, &report["failed"]), (Some(1), &json!(3)), "{report}");

    for (content, cause) in [
        (String::new(), "has no cases"),
        (format!("{CASES}history = {{ taint = true }}"), "`taint`"),
    ] {
        demo.assert_refuses(&["policy", "test", &save(&demo, "cases.toml", &content)], cause);
    }
}

#[test]
fn a_diff_counts_each_step_once_and_names_those_that_it_cannot_judge() {
    let (demo, _server, mut agent) = Demo::served_as("acme/finance");
    let small = agent.run(REFUND, &demo.refund_args(30_000));
    let large = agent.run(REFUND, &demo.refund_args(500_001));
    demo.approve(&large);
    agent.wait_for(&large, "done");
    let read = agent.run("support.ticket.get", &json!({"ticket_id": "tk_0001"}));
    let diff = |content: &str| {
        demo.purser_json(&["policy", "diff", &save(&demo, "draft.cedar", content), "--json"])
    };
    let runs = |report: &Value, change: &str| {
        Vec::from_iter(array(&report[change]).iter().map(|group| group["run_ids"].clone()))
    };

    let report = diff(&stricter(&demo));
    assert_eq!(report["replayed"], 3, "{report}");
    assert_eq!(runs(&report, "newly_asked"), [json!([small["run_id"]])]);
    assert_eq!(report["newly_asked"][0]["rules"], json!(["large-refund"]));
    assert_eq!(report["newly_allowed"], json!([]));

    let report = diff("permit (principal, action, resource);");
    assert_eq!(runs(&report, "newly_allowed"), [json!([large["run_id"]])]);

    // The demo's rules never ask whether a read is tainted, so that was not recorded.
    let report = diff("forbid (principal, action, resource) when { context.history.tainted };");
    assert_eq!(report["replayed"], 2, "{report}");
    assert_eq!(report["not_replayed"][0]["run_id"], read["run_id"]);
}

#[test]
fn doctor_fails_an_unguarded_route_out_until_the_rule_that_it_prints_is_added() {
    let demo = Demo::new();
    demo.write("policies/demo.cedar", "permit (principal, action, resource);");
    let output = demo.run(None, &["doctor"]).unwrap();
    assert_eq!(output.code, Some(1));
    let (routes, rest) = output.stdout.split_once("destinations.cedar:\n").unwrap();
    let rule = rest.split_inclusive(';').next().unwrap();
    assert!(routes.contains(REPLY) && !routes.contains(REFUND), "{routes}");
    demo.write("policies/destinations.cedar", rule);
    demo.purser(&["doctor"]);
}

#[test]
fn doctor_fails_a_networked_write_until_its_connector_or_an_operator_says_where_it_goes() {
    let component = |reports_destinations: bool| {
        crate::frozen::variant(|manifest| {
            manifest["access"]["origins"] = json!([{"url": "https://api.shop.example"}]);
            manifest["capabilities"][1]["risk"] = "write".into();
            if reports_destinations {
                manifest["reports_destinations"] = true.into();
            }
        })
    };
    let demo = Demo::new();
    demo.install("acme", "old", &component(false)).unwrap();
    demo.install("acme", "fresh", &component(true)).unwrap();
    let output = demo.run(None, &["doctor"]).unwrap();
    assert_eq!(output.code, Some(1), "{}", output.stdout);
    assert!(output.stdout.contains("can guard old.mark, because"), "{}", output.stdout);
    assert!(!output.stdout.contains("add this rule"), "{}", output.stdout);

    let classify = ["connector", "classify", "old", "mark", "--tenant", "acme", "--internal"];
    assert!(demo.purser(&classify).contains("destinations = []"));
    demo.purser(&["connector", "grant", "old", "--tenant", "acme"]);
    demo.purser(&["doctor"]);
}
