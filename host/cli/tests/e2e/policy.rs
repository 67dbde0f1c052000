//! Policy files: checking them, explaining them, and the recipes in the manual.

use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{
    Demo, REFUND, REPLY, approval_id, array, assert_refused, outcome, text, wait_for_log,
};

const MISSPELT: &str = r#"// Large ones.
forbid (principal, action in Action::"financial", resource)
when { context.args has ammount_cents && context.args.ammount_cents > 5 };"#;

/// Returns the decision of `policy explain` and the ids of its rules, separated by spaces.
fn explain(demo: &Demo, user: &str, capability: &str, args: Option<&Value>) -> String {
    let args = args.map(Value::to_string);
    let command: Vec<_> = ["policy", "explain", "--json", user, capability]
        .into_iter()
        .chain(args.as_deref())
        .collect();
    let said = demo.purser_json(&command);
    let rules = array(&said["rules"]).iter().map(|rule| text(&rule["id"]));
    std::iter::once(text(&said["decision"])).chain(rules).collect::<Vec<_>>().join(" ")
}

/// Returns a demo home whose only rules are a permit and the manual's recipe that has this `@id`.
pub(crate) fn with_recipe(id: &str) -> Demo {
    let pages = concat!(
        include_str!("../../../../docs/guides/policy.md"),
        include_str!("../../../../docs/reference/policy.md")
    );
    let blocks = pages.split("```cedar").skip(1);
    let mut recipes = blocks.map(|block| block.split_once("```").unwrap().0);
    let recipe = recipes.find(|recipe| recipe.contains(&format!("@id({id:?})"))).unwrap();
    let demo = Demo::new();
    demo.write(
        "policies/demo.cedar",
        &format!("@id(\"all\") permit (principal, action, resource);\n{recipe}"),
    );
    demo
}

#[test]
fn a_misspelt_argument_is_refused_by_check_at_start_and_on_reload() {
    let (demo, server) = Demo::served(&[]);
    assert!(demo.purser(&["policy", "check"]).contains("globex"));
    demo.write("policies/large.cedar", MISSPELT);
    let cause =
        "policies/large.cedar:3: context.args has no `ammount_cents`; did you mean amount_cents?";
    wait_for_log(&server, &format!("stays in force: {cause}"));
    demo.agent(&server, "acme/finance").assert_status(REFUND, &demo.refund_args(100), "done");

    let (token, refund) = (demo.mcp_token("acme/finance"), demo.refund_args(200).to_string());
    for command in [
        &["policy", "check"][..],
        &["serve", "--listen", "127.0.0.1:0"],
        &["call", REFUND, &refund],
    ] {
        assert_refused(&demo.run(Some(&token), command).unwrap(), cause);
    }
    assert_eq!(demo.refunds(), [100]);
}

#[test]
fn a_rule_that_fails_at_run_time_denies() {
    let demo = Demo::new();
    demo.write(
        "policies/broken.cedar",
        r#"@id("overflow") forbid (principal, action == Action::"billing.refund_payment", resource)
           when { context.args.amount_cents * 9223372036854775807 < 0 };"#,
    );
    let server = demo.serve(&[]).unwrap();
    let denied = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(100));
    assert_eq!(outcome(&denied), ("denied", "policy_error"));
    assert!(denied.to_string().contains("overflow") && demo.refunds().is_empty());
}

#[test]
fn a_tenants_own_rules_apply_only_to_it_and_are_journaled_with_their_digest() {
    let (demo, server) = Demo::served(&[]);
    demo.write(
        "policies/acme/own.cedar",
        r#"@id("no-crm") forbid (principal, action, resource == Connector::"crm");"#,
    );
    wait_for_log(&server, "policies is in force");
    let list = |user| demo.agent(&server, user).run("crm.deals.list", &json!({}));
    assert_eq!(
        [&list("acme/sales")["status"], &list("globex/sales")["status"]],
        ["denied", "done"]
    );

    let sets = demo.purser_json(&["policy", "check", "--json"]);
    assert_ne!(sets[0]["digest"], sets[1]["digest"]);
    let journaled = format!(r#""rules":["no-crm"],"policy":{}"#, sets[0]["digest"]);
    assert!(demo.purser(&["audit", "export"]).contains(&journaled));
}

#[test]
fn a_rule_loads_once_its_role_exists_and_never_blocks_removing_the_role() {
    let (demo, server) = Demo::served(&[]);
    demo.write(
        "policies/interns.cedar",
        r#"forbid (principal in Role::"intern", action, resource);"#,
    );
    wait_for_log(&server, r#"there is no Role::"intern""#);
    demo.purser(&["role", "set", "intern", "--scopes", "crm.read"]);
    wait_for_log(&server, "policies is in force");
    let removed = demo.run(None, &["role", "remove", "intern"]).unwrap();
    assert!(
        removed.code == Some(0) && removed.stderr.contains("policies/interns.cedar:1"),
        "{removed:?}"
    );
}

#[test]
fn explain_names_the_deciding_rule_and_does_nothing() {
    let demo = Demo::new();
    assert_eq!(explain(&demo, "acme/finance", REFUND, None), "allow within-scope");
    assert_eq!(explain(&demo, "acme/sales", REFUND, None), "deny");
    let said = demo.purser(&[
        "policy",
        "explain",
        "acme/finance",
        REFUND,
        &demo.refund_args(500_001).to_string(),
    ]);
    assert!(
        said.contains("ask: it needs approval")
            && said.contains("large-refund (policies/demo.cedar:6)"),
        "{said}"
    );
    for (args, cause) in [
        (["acme/nobody", REFUND, "{}"], "no user acme/nobody"),
        (["acme/finance", "billing.refund", "{}"], "Did you mean"),
        (["acme/finance", REFUND, "{}"], "amount_cents is missing"),
        (["acme/finance", REFUND, "{"], "not JSON"),
    ] {
        demo.assert_refuses(&[&["policy", "explain"][..], &args].concat(), cause);
    }
    assert_eq!(demo.operate_json("acme/auditor", &["runs", "list"]), json!([]));
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_new_homes_policy_asks_about_all_but_reads_and_plain_writes() {
    let (new, demo) = (Demo::empty(), Demo::new());
    new.run(None, &["init"]).unwrap().success().unwrap();
    demo.write("policies/demo.cedar", &new.read("policies/default.cedar"));
    for (capability, decision) in [
        ("crm.deals.list", "allow within-scope"),
        ("engineering.issue.create", "allow within-scope"),
        (REPLY, "ask needs-a-person"),
        (REFUND, "ask needs-a-person"),
    ] {
        assert_eq!(explain(&demo, "acme/admin", capability, None), decision, "{capability}");
    }
}

fn refund_as(demo: &Demo, server: &Server, cents: i64) -> Value {
    demo.agent(server, "acme/finance").run(REFUND, &demo.refund_args(cents))
}

#[test]
fn recipe_a_threshold_that_cannot_be_split() {
    let demo = with_recipe("over-threshold");
    let server = demo.serve(&[]).unwrap();
    assert_eq!(refund_as(&demo, &server, 50_000)["status"], "done");
    assert_eq!(demo.approval_rules(&refund_as(&demo, &server, 1)), json!(["over-threshold"]));
}

#[test]
fn recipe_two_approvers_of_whom_one_has_a_role() {
    let demo = with_recipe("two-approvers");
    demo.purser(&["user", "set", "acme/second", "--roles", "approver"]);
    let server = demo.serve(&[]).unwrap();
    let asked = refund_as(&demo, &server, 1_000_001);
    let approve = ["approvals", "approve", approval_id(&asked)];
    assert_eq!(demo.approve(&asked)["approval"]["id"], asked["approval"]["id"]);
    assert_refused(&demo.operate("acme/approver", &approve), "needs another approver");
    assert_eq!(demo.operate_json("acme/second", &approve)["status"], "awaiting_approval");
    assert!(demo.refunds().is_empty());
    assert_eq!(demo.operate_json("acme/admin", &approve)["status"], "done");
    assert_eq!(demo.refunds(), [1_000_001]);
}

#[test]
fn recipe_a_hard_cap_that_does_not_count_duplicates() {
    let demo = with_recipe("daily-cap");
    let server = demo.serve(&[]).unwrap();
    assert_eq!(refund_as(&demo, &server, 1_500_000)["status"], "done");
    assert_eq!(refund_as(&demo, &server, 1_500_000)["status"], "duplicate");
    assert_eq!(outcome(&refund_as(&demo, &server, 1)), ("denied", "policy_denied"));
    assert_eq!(demo.refunds(), [1_500_000]);
}

#[test]
fn recipe_a_rule_on_an_argument_and_a_role() {
    let demo = with_recipe("closing-deals");
    let deal: String = demo.value("crm", "SELECT id FROM deals");
    for (user, stage, decision) in [
        ("acme/sales", "Closed Won", "ask closing-deals"),
        ("acme/sales", "proposal", "allow all"),
        ("acme/admin", "closed_won", "allow all"),
    ] {
        let args = json!({"deal_id": deal, "stage": stage});
        assert_eq!(explain(&demo, user, "crm.deal.update_stage", Some(&args)), decision);
    }
}

#[test]
fn recipe_writes_need_approval_after_untrusted_content() {
    let demo = with_recipe("tainted-writes");
    let create = || explain(&demo, "acme/engineer", "engineering.issue.create", None);
    assert_eq!(create(), "allow all");
    let token = demo.mcp_token("acme/engineer");
    demo.run(Some(&token), &["call", "support.ticket.get", r#"{"ticket_id": "tk_0001"}"#]).unwrap();
    assert_eq!(create(), "ask tainted-writes");
}

#[test]
fn a_cap_on_a_capability_that_reports_no_amount_is_refused_at_load() {
    let demo = Demo::new();
    let cap = |action: &str| {
        format!("forbid (principal, {action}, resource) unless {{ context.totals.user <= 100 }};")
    };
    for action in [r#"action == Action::"crm.deal.update_stage""#, "action"] {
        demo.write("policies/cap.cedar", &cap(action));
        for command in [&["policy", "check"][..], &["serve", "--listen", "127.0.0.1:0"]] {
            demo.assert_refuses(command, "so it would cap nothing");
        }
    }
    demo.write("policies/cap.cedar", &cap(r#"action in Action::"financial""#));
    demo.purser(&["policy", "check"]);
}
