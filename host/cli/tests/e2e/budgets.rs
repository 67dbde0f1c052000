//! Budgets hold under races, and a refused call is not charged.

use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, count_of, outcome, run_concurrently, text};
use crate::raw_http::mint;

const DEALS: &str = "crm.deals.list";
const ACCOUNTS: &str = "crm.accounts.search";

fn served_with(budget: &str) -> (Demo, Server) {
    Demo::served_with_config(&format!("[tenants.acme.budgets]\n{budget}"))
}

fn token_with_calls(demo: &Demo, calls: &str) -> String {
    demo.purser(&["token", "issue", "acme/finance", "--max-calls", calls]).trim().to_owned()
}

#[test]
fn each_step_counts_as_a_call_and_a_refused_one_is_not_charged() {
    let (demo, server) = Demo::served(&[]);
    let mut agent = Agent::new(&server, &token_with_calls(&demo, "3"));
    assert_eq!(outcome(&agent.run("crm.deal.update_stage", &json!({}))).1, "missing_scope");
    assert_eq!(outcome(&agent.run(DEALS, &json!({"stage": "x"}))).1, "invalid_arguments");
    let waiting = agent.run(REFUND, &demo.refund_args(600_000));

    let read = json!({"capability": DEALS});
    let cut = agent.execute(
        &json!({"steps": [read, read, {"capability": REFUND, "args": demo.refund_args(1)}]}),
    );
    assert_eq!(
        (outcome(&cut), text(&cut["steps"][1]["status"])),
        (("denied", "call_budget_exhausted"), "done")
    );
    // A step that has already been charged still finishes, and can be inspected.
    demo.approve(&waiting);
    assert_eq!(agent.inspect(&waiting)["status"], "done");
    assert_eq!(demo.refunds(), [600_000]);
}

#[test]
fn a_call_budget_holds_across_processes_children_and_rotation() {
    let (demo, one) = Demo::served(&[]);
    let (other, parent) = (demo.serve(&[]).unwrap(), token_with_calls(&demo, "8"));
    let race = |token: &str| {
        count_of("done", &run_concurrently(&[&one, &other], token, DEALS, &vec![json!({}); 12]))
    };
    let child = |calls: u32| {
        text(&mint(&one, &parent, &json!({ "max_calls": calls })).1["token"]).to_owned()
    };
    assert_eq!(race(&child(3)), 3);
    assert_eq!(race(&child(100)), 5);
    assert_eq!(race(&parent), 0);
    assert_eq!(race(demo.purser(&["token", "rotate", &parent]).trim()), 0);
}

#[test]
fn a_rate_limit_covers_all_of_a_users_tokens_and_no_other_user() {
    let (demo, server) = served_with("requests_per_minute = 1");
    let mut agents =
        ["acme/finance", "acme/finance", "acme/admin"].map(|user| demo.agent(&server, user));
    let (token, refund) = (demo.mcp_token("acme/finance"), demo.refund_args(1));
    let refund = json!({"capability": REFUND, "args": refund});
    agents[0].call("inspect", &json!({}));
    let refused = agents[1].call("execute", &refund);
    assert_eq!(outcome(&refused), ("denied", "rate_budget_exhausted"));
    assert!(text(&refused["error"]["message"]).contains("Try again in"));
    assert_eq!(mint(&server, &token, &json!({})).0, 429);
    assert!(demo.refunds().is_empty());
    assert_eq!(agents[2].call("execute", &refund)["status"], "done");
}

#[test]
fn paging_stops_at_the_row_budget() {
    let (demo, server) = served_with("rows_per_hour = 45");
    let token = demo.mcp_token("acme/sales");
    let pages = run_concurrently(&[&server], &token, ACCOUNTS, &vec![json!({"limit": 10}); 12]);
    let rows = |reply: &Value| reply["steps"][0]["result"]["items"].as_array().map_or(0, Vec::len);
    assert_eq!((pages.iter().map(rows).sum::<usize>(), count_of("denied", &pages)), (40, 8));

    let mut sales = demo.agent(&server, "acme/sales");
    let refused = sales.run(ACCOUNTS, &json!({"limit": 6}));
    assert_eq!(
        (outcome(&refused), rows(&sales.inspect(&refused))),
        (("denied", "row_budget_exhausted"), 0)
    );
    assert!(demo.purser(&["replay", text(&refused["run_id"])]).contains("identically"));
    assert_eq!(rows(&sales.run(ACCOUNTS, &json!({"limit": 5}))), 5);
    assert_eq!(
        outcome(&sales.run("crm.account.get", &json!({"account_id": "acc_001"}))).1,
        "row_budget_exhausted"
    );
    for user in ["acme/finance", "globex/sales"] {
        assert_eq!(rows(&demo.agent(&server, user).run(ACCOUNTS, &json!({"limit": 45}))), 45);
    }
}

#[test]
fn a_user_cannot_flood_the_approvers() {
    let (demo, server) = served_with("waiting_approvals = 2");
    let (token, refunds) = (demo.mcp_token("acme/finance"), demo.refund_args_each(600_000, 8));
    let replies = run_concurrently(&[&server], &token, REFUND, &refunds);
    assert_eq!((count_of("awaiting_approval", &replies), count_of("denied", &replies)), (2, 6));
    let index_of =
        |status: &str| replies.iter().position(|reply| reply["status"] == status).unwrap();
    let (waiting, refused) = (index_of("awaiting_approval"), index_of("denied"));
    assert_eq!(outcome(&replies[refused]).1, "approval_budget_exhausted");

    // Neither a duplicate nor a step that needs no approval counts as another request.
    let mut finance = Agent::new(&server, &token);
    finance.assert_status(REFUND, &refunds[waiting], "awaiting_approval");
    finance.assert_status(REFUND, &demo.refund_args_each(100, 9)[8], "done");
    demo.approve(&replies[waiting]);
    finance.assert_status(REFUND, &refunds[refused], "awaiting_approval");
}
