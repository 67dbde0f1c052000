//! Plans of several steps: references, dry runs and paging.

use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, array, outcome, text};

fn first_of(step: usize) -> Value {
    json!({"from_step": step, "path": "/items/0/id"})
}

/// Returns steps that find an account, list its payments, and refund the latest.
fn chain(search: &Value, cents: i64) -> Value {
    json!([
        {"capability": "crm.accounts.search", "args": search, "select": ["name"]},
        {"capability": "billing.payments.list", "args": {"account_id": first_of(1)}, "select": ["id"]},
        {"capability": REFUND, "args": {"payment_id": first_of(2), "amount_cents": cents, "reason": "Outage"}},
    ])
}

/// Returns the arguments of a search that matches only the largest account.
fn largest(demo: &Demo) -> Value {
    json!({"query": demo.value::<String>("crm", "SELECT name FROM accounts ORDER BY arr_cents DESC")})
}

fn dry_run(agent: &mut Agent, steps: &Value) -> Value {
    let reply = agent.call("execute", &json!({"steps": steps, "dry_run": true}));
    assert_eq!(reply["status"], "dry_run", "{reply}");
    reply
}

fn column(reply: &Value, field: &str) -> Value {
    array(&reply["steps"]).iter().map(|step| step[field].clone()).collect()
}

#[test]
fn one_call_finds_an_account_lists_its_payments_and_refunds_one() {
    let (demo, server) = Demo::served(&[]);
    let reply =
        demo.agent(&server, "acme/finance").execute(&json!({"steps": chain(&largest(&demo), 700)}));
    assert_eq!(outcome(&reply), ("done", ""), "{reply}");
    let latest = &reply["steps"][1]["result"]["items"][0];
    assert_eq!(
        *latest,
        json!({"id": demo.value::<String>("billing", "SELECT payment_id FROM refunds")})
    );
    assert_eq!(demo.refunds(), [700]);
}

#[test]
fn a_write_fed_from_a_search_with_several_matches_is_refused_with_the_candidates() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let name = text(&largest(&demo)["query"]).to_owned();
    let mut reply = Value::Null;
    for search in [json!({"segment": "enterprise"}), json!({"segment": "enterprise", "limit": 1})] {
        reply = finance.execute(&json!({"steps": chain(&search, 700)}));
        assert_eq!(outcome(&reply), ("failed", "ambiguous_reference"), "{reply}");
        assert_eq!(column(&reply, "status"), json!(["done", "done", "failed"]));
        let message = text(&reply["steps"][2]["error"]["message"]);
        assert!(message.contains("search in step 1") && message.contains(&name), "{message}");
    }
    assert!(demo.refunds().is_empty());

    let narrow = demo.purser(&["token", "issue", "acme/finance", "--scope", "billing.read"]);
    let seen = Agent::new(&server, narrow.trim()).inspect(&reply);
    assert!(
        outcome(&seen).1 == "ambiguous_reference" && !seen.to_string().contains(&name),
        "{seen}"
    );
}

#[test]
fn a_dry_run_follows_references_and_changes_nothing() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let large = dry_run(&mut finance, &chain(&largest(&demo), 600_000));
    assert_eq!(column(&large, "decision"), json!(["allow", "allow", "ask"]));
    assert_eq!(large["would_be"], "awaiting_approval");
    assert!(text(&large["steps"][2]["args"]["payment_id"]).starts_with("py_"));
    assert!(text(&large["steps"][2]["reason"]).contains("5,000"), "{large}");
    let ambiguous = dry_run(&mut finance, &chain(&json!({"segment": "mid"}), 700));
    assert_eq!(ambiguous["steps"][2]["error"]["code"], "ambiguous_reference");

    let small = chain(&largest(&demo), 700);
    assert_eq!(dry_run(&mut finance, &small)["would_be"], "done");
    assert!(demo.refunds().is_empty());
    assert_eq!(demo.operate_json("acme/approver", &["approvals", "list"]), json!([]));
    // The dry runs' reads are journaled, and nothing else is.
    let runs = finance.call("inspect", &json!({}))["runs"].take();
    assert!(runs.as_array().unwrap().len() == 6 && !runs.to_string().contains(REFUND), "{runs}");

    let real = finance.execute(&json!({"steps": small, "idempotency_key": "k"}));
    let again = dry_run(&mut finance, &small);
    assert_eq!((&again["would_be"], &again["same_as"]), (&json!("done"), &real["run_id"]));
    let mut literal = small[2].clone();
    literal["args"]["payment_id"] = real["steps"][2]["result"]["payment_id"].clone();
    assert_eq!(dry_run(&mut finance, &literal)["would_be"], "duplicate");
    let reused = json!({"steps": literal, "idempotency_key": "k", "dry_run": true});
    assert_eq!(finance.call("execute", &reused)["error"]["code"], "idempotency_key_reused");
    assert_eq!(demo.refunds(), [700]);
}

#[test]
fn a_dry_run_predicts_how_earlier_steps_affect_later_ones() {
    let refund =
        |demo: &Demo, cents| json!({"capability": REFUND, "args": demo.refund_args(cents)});
    let read = json!({"capability": "support.ticket.get", "args": {"ticket_id": "tk_0001"}});
    for (reads_a_ticket, amounts, statuses) in [
        (
            false,
            &[300_000, 300_000, 300_001][..],
            json!(["done", "duplicate", "awaiting_approval"]),
        ),
        (true, &[100], json!(["done", "awaiting_approval"])),
    ] {
        let (demo, _server, mut finance) = Demo::served_as("acme/finance");
        let refunds = amounts.iter().map(|cents| refund(&demo, *cents));
        let steps: Value =
            reads_a_ticket.then(|| read.clone()).into_iter().chain(refunds).collect();
        assert_eq!(column(&dry_run(&mut finance, &steps), "would_be"), statuses);
        // The dry run showed the agent no untrusted content, so the user is not tainted.
        assert_eq!(dry_run(&mut finance, &json!([refund(&demo, 5)]))["would_be"], "done");
        assert_eq!(column(&finance.execute(&json!({"steps": steps})), "status"), statuses);
    }
}

#[test]
fn a_dry_run_evaluates_every_step_and_says_which_it_cannot() {
    let (demo, server) = Demo::served(&[]);
    let of = |step, path| json!({"from_step": step, "path": path});
    let steps = json!([
        {"capability": REFUND, "args": demo.refund_args(100)},
        {"capability": "crm.deal.update_stage", "args": {"deal_id": "deal_001", "stage": "Closed Won"}},
        {"capability": "crm.deal.update_stage", "args": {"deal_id": of(2, "/id"), "stage": "proposal"}},
        {"capability": "crm.deals.lst"},
        {"capability": "support.ticket.get", "args": {"ticket_id": "tk_0001"}},
        {"capability": "crm.deal.update_stage", "args": {"deal_id": of(5, "/body"), "stage": "proposal"}},
    ]);
    let reply = dry_run(&mut demo.agent(&server, "acme/sales"), &steps);
    assert_eq!(
        column(&reply, "would_be"),
        json!(["denied", "cancelled", "cancelled", "failed", "cancelled", "failed"])
    );
    assert!(text(&reply["next"]).contains("would stop before it finishes"));
    assert_eq!(column(&reply, "decision"), json!(["deny", "allow", null, null, "allow", null]));
    assert_eq!(
        (&reply["would_be"], &reply["steps"][1]["args"]["stage"]),
        (&json!("denied"), &json!("closed_won"))
    );
    let body: String =
        demo.value("support", "SELECT substr(body, 1, 20) FROM tickets WHERE id = 'tk_0001'");
    assert!(!reply.to_string().contains(&body), "{reply}");
}

#[test]
fn a_dry_run_spends_no_call_that_the_real_run_needs() {
    let (demo, server) = Demo::served(&[]);
    for (calls, cents, forecast) in
        [("3", 1, Value::Null), ("4", 2, Value::Null), ("5", 3, json!("done"))]
    {
        let token = demo.purser(&["token", "issue", "acme/finance", "--max-calls", calls]);
        let (mut agent, steps) = (Agent::new(&server, token.trim()), chain(&largest(&demo), cents));
        assert_eq!(dry_run(&mut agent, &steps)["would_be"], forecast, "{calls}");
        assert_eq!(agent.execute(&json!({"steps": steps}))["status"], "done", "{calls}");
    }
}

#[test]
fn a_dry_run_assumes_an_unread_ticket_taints_and_reads_nothing_that_the_plan_would_change() {
    let demo = Demo::new();
    let rule = r#"forbid (principal, action == Action::"support.ticket.get", resource) unless { context.approval.count >= 1 };"#;
    demo.write("policies/tickets.cedar", rule);
    let server = demo.serve(&[]).unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    let refund = json!({"capability": REFUND, "args": demo.refund_args(7)});
    let read = json!({"capability": "support.ticket.get", "args": {"ticket_id": "tk_0001"}});
    assert_eq!(
        column(&dry_run(&mut finance, &json!([read, refund])), "decision"),
        json!(["ask", "ask"])
    );

    let list = json!({"capability": "billing.refunds.list", "args": {"payment_id": demo.refund_args(7)["payment_id"]}});
    let mut same_again = refund.clone();
    same_again["args"]["amount_cents"] = json!({"from_step": 2, "path": "/items/0/amount_cents"});
    let reply = dry_run(&mut finance, &json!([refund, list, same_again]));
    assert_eq!(column(&reply, "would_be"), json!(["done", "done", null]));
}

#[test]
fn a_large_result_is_truncated_at_an_item_and_can_be_paged_through() {
    let comments: Vec<_> =
        (0..400).map(|id| json!({"id": id, "text": "Thé. ".repeat(40)})).collect();
    let thread = json!({"name": "thread", "summary": "A thread.", "risk": "read", "scopes": ["read"],
                        "args_schema": {"type": "object"}, "untrusted": ["/comments/*/text"]});
    let demo = Demo::new();
    let forum = purser_catalogue::component(&[thread], &json!({"comments": comments, "id": "t1"}));
    demo.install("acme", "forum", &forum.unwrap()).unwrap();
    let (server, mut admin) = demo.serve_for_admin();
    let steps = json!([{"capability": "crm.account.get", "args": {"account_id": "acc_001"}}, {"capability": "forum.thread"}]);
    let mut reply = admin.execute(&json!({"steps": steps}));
    assert!(
        reply["steps"][0]["result"]["name"].is_string()
            && reply["steps"][1]["result"]["id"] == "t1"
    );
    assert!(text(&reply["next"]).contains("call inspect"), "{reply}");

    let (run_id, mut seen) = (reply["run_id"].clone(), Vec::new());
    loop {
        assert!(reply.to_string().len() < 26_000 && reply["warning"].is_string());
        seen.extend(array(&reply["steps"][1]["result"]["comments"]).iter().cloned());
        let Some(more) = reply["steps"][1].get("more") else { break };
        assert_eq!(more["left"], json!([{"path": "/comments", "items": 400 - seen.len()}]));
        reply = admin
            .call("inspect", &json!({"run_id": run_id, "step": "2", "cursor": more["cursor"]}));
    }
    assert_eq!(seen, comments);

    for (mut wrong, cause) in [
        (json!({"step": 3}), "steps 1 to 2"),
        (json!({"step": 1, "cursor": "s2.1.9"}), "for step 2"),
        (json!({"step": 2, "cursor": "c20"}), "more.cursor"),
        (json!({"cursor": "s2.1.400"}), "more.cursor"),
    ] {
        wrong["run_id"] = run_id.clone();
        assert!(
            text(&admin.call("inspect", &wrong)["error"]["message"]).contains(cause),
            "{wrong}"
        );
    }
    let stranger =
        demo.agent(&server, "acme/sales").call("inspect", &json!({"run_id": run_id, "step": 2}));
    assert_eq!(outcome(&stranger), ("failed", "run_not_found"));
}
