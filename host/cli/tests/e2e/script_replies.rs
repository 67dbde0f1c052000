//! What an agent is told about a script: its result, its writes, its calls, its dry run and its limits.

use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, array, assert_refused, outcome, text};

/// Runs a script until it has ended or needs a person.
fn run(agent: &mut Agent, source: &str) -> Value {
    agent.execute(&json!({"script": source}))
}

fn dry_run(agent: &mut Agent, source: &str) -> Value {
    let reply = agent.call("execute", &json!({"script": source, "dry_run": true, "wait": 50}));
    assert_eq!(reply["status"], "dry_run", "{reply}");
    reply
}

fn column(rows: &Value, field: &str) -> Value {
    array(rows).iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_reply_has_the_result_and_a_summary_and_inspect_pages_through_both() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let reply = run(
        &mut finance,
        "const accounts = await all('crm.accounts.search', {limit: 50});
         await Promise.all(accounts.map(({id}) => call('crm.account.get', {account_id: id})));
         return Array.from({length: 9000}, (_, n) => n);",
    );
    let accounts = demo.value::<u32>("crm", "SELECT count(*) FROM accounts");
    assert_eq!(
        reply["calls"],
        json!({"crm.account.get": accounts, "crm.accounts.search": 2}),
        "{reply}"
    );
    assert!(reply["steps"].is_null() && reply["writes"].is_null() && reply["warning"].is_null());

    let id = &reply["run_id"];
    let rest = finance.call("inspect", &json!({"run_id": id, "cursor": reply["more"]["cursor"]}));
    let numbers = [array(&reply["result"]), array(&rest["result"])].concat();
    assert_eq!(json!(numbers), json!(Vec::from_iter(0..9000)));

    let mut page = finance.inspect(&reply);
    let mut calls = array(&page["steps"]).to_vec();
    while let Some(cursor) = page["more_steps"].get("cursor").cloned() {
        page = finance.call("inspect", &json!({"run_id": id, "cursor": cursor}));
        calls.extend_from_slice(array(&page["steps"]));
    }
    assert_eq!(column(&json!(calls), "step"), json!(Vec::from_iter(1..=accounts + 2)));
    let third = finance.call("inspect", &json!({"run_id": id, "step": 3}));
    assert_eq!(calls[2]["line"], 2);
    assert_eq!(third["steps"][0]["result"]["id"], calls[2]["args"]["account_id"], "{third}");
    let missing = finance.call("inspect", &json!({"run_id": id, "step": 999}));
    assert_eq!(outcome(&missing), ("failed", "invalid_request"));

    let mut sales = demo.agent(&server, "acme/sales");
    for arguments in [json!({"run_id": id, "step": 3}), json!({"run_id": id, "cursor": "calls.1"})]
    {
        assert_eq!(outcome(&sales.call("inspect", &arguments)), ("failed", "run_not_found"));
    }
    assert!(text(&run(&mut finance, "1 + 1")["next"]).contains("returned nothing"));
}

#[test]
fn an_error_gives_its_line_and_the_writes_that_happened() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let refund = demo.refund_args(700);
    let reply = run(
        &mut finance,
        &format!(
            "await call('{REFUND}', {refund});
             console.log('one is made');
             await call('{REFUND}', {{...{refund}, payment_id: 'py_none'}});"
        ),
    );
    assert_eq!(outcome(&reply), ("failed", "not_found"), "{reply}");
    assert_eq!((&reply["error"]["line"], &reply["error"]["step"]), (&json!(3), &json!(2)));
    assert_eq!(
        reply["writes"][0],
        json!({"capability": REFUND, "status": "done", "count": 1, "total": ["7.00 USD"],
               "steps": [{"step": 1, "target": refund["payment_id"]}]})
    );
    assert_eq!(reply["writes"][1]["code"], "not_found");
    assert_eq!(reply["log"], json!(["one is made"]));
    assert!(text(&reply["next"]).contains("did happen"));

    let again = run(&mut finance, &format!("await call('{REFUND}', {refund}); return 1;"));
    assert_eq!(again["status"], "duplicate", "{again}");
    assert!(again["writes"][0]["steps"][0]["repeat_of"].is_string(), "{again}");
    assert_eq!(demo.refunds(), [700]);

    let many = format!(
        "await Promise.all(Array.from({{length: 21}}, (_, n) => call('{REFUND}', {{...{refund}, payment_id: 'none' + n}})));"
    );
    let many = run(&mut finance, &many);
    assert!(text(&many["next"]).contains("To list every call, call inspect"), "{many}");

    let broken = run(&mut finance, "const a = 1;\nconst b: number = 2;");
    assert_eq!(
        (outcome(&broken), &broken["error"]["line"]),
        (("failed", "script_syntax"), &json!(2))
    );
}

#[test]
fn what_a_script_computed_is_untrusted_if_its_reads_were_and_is_withheld_without_their_scopes() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let source = "const {body} = await call('support.ticket.get', {ticket_id: 'tk_0001'});
                  await call('crm.accounts.search', {query: body.slice(0, 20)});
                  console.log(body); return {body};";
    let reply = run(&mut finance, source);
    assert_eq!(reply["untrusted"], json!([""]), "{reply}");
    assert_eq!(column(&finance.inspect(&reply)["steps"], "untrusted"), json!([null, [""]]));
    finance.assert_status(REFUND, &demo.refund_args(700), "awaiting_approval");

    let narrow = demo.purser(&["token", "issue", "acme/finance", "--scope", "crm.read"]);
    let shown = Agent::new(&server, narrow.trim()).inspect(&reply);
    assert_eq!(shown["withheld"], true, "{shown}");
    assert!(shown["result"].is_null() && shown["log"].is_null(), "{shown}");
    assert_eq!(column(&shown["steps"], "args"), json!([null, null]));
}

#[test]
fn a_dry_run_makes_the_reads_and_lists_the_writes_as_far_as_they_can_be_known() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    // The sixth refund takes the user's total over $25,000, and the seventh repeats the first.
    let six = "const payments = await all('billing.payments.list', {account_id: 'acc_019', limit: 5});
        for (const {id} of [...payments.slice(0, 6), payments[0]])
          await call('billing.refund_payment', {payment_id: id, amount_cents: 490000, reason: 'Outage'});";
    let reply = dry_run(&mut finance, six);
    assert_eq!(reply["would_be"], "awaiting_approval", "{reply}");
    assert_eq!(
        column(&reply["writes"], "would_be"),
        json!(["done", "awaiting_approval", "duplicate"])
    );
    assert_eq!(column(&reply["writes"], "count"), json!([5, 1, 1]));
    assert_eq!(reply["writes"][0]["total"], json!(["24,500.00 USD"]));
    assert_eq!(reply["steps"][0]["args"]["amount_cents"], 490_000);
    let listed = |flags: &[&str]| {
        array(&demo.operate_json("acme/admin", &[&["runs", "list"], flags].concat())).len()
    };
    assert_eq!(listed(&[]), 1);
    let pages = listed(&["--capability", "billing.payments.list"]);
    assert!(pages > 1 && reply["calls"]["billing.payments.list"] == pages, "{reply}");

    let refund = format!("call('{REFUND}', {})", demo.refund_args(700));
    let needs_result = format!(
        "const made = await {refund};\nawait call('crm.account.get', {{account_id: made.id}});"
    );
    let reply = dry_run(&mut finance, &needs_result);
    assert_eq!(
        (&reply["stopped"]["code"], &reply["stopped"]["line"]),
        (&json!("unknown_result"), &json!(2))
    );
    assert!(reply["would_be"].is_null() && array(&reply["steps"]).len() == 1, "{reply}");

    let other = format!("call('{REFUND}', {})", demo.refund_args(800));
    let rereads =
        format!("await {refund};\nawait all('billing.overdue_invoices', {{}});\nawait {other};");
    let reply = dry_run(&mut finance, &rereads);
    assert_eq!(reply["tentative_from_line"], 2, "{reply}");
    assert_eq!(column(&reply["steps"], "tentative"), json!([null, true]));

    // Showing the ticket would taint the user, and the first refund would then need approval after all.
    let ticket = "call('support.ticket.get', {ticket_id: 'tk_0001'})";
    let reply = dry_run(
        &mut finance,
        &format!("await {refund}; const read = await {ticket}; await {other}; return read;"),
    );
    assert_eq!(column(&reply["steps"], "decision"), json!(["allow", "ask"]), "{reply}");
    assert!(reply["withheld"] == true && reply["would_return"].is_null(), "{reply}");
    assert!(demo.refunds().is_empty());
    assert_eq!(demo.operate_json("acme/approver", &["approvals", "list"]), json!([]));

    let source = format!("return await {refund};");
    let made = run(&mut finance, &source);
    assert_eq!(made["status"], "done", "{made}");
    assert_eq!(dry_run(&mut finance, &source)["same_as"], made["run_id"]);

    let reply = dry_run(&mut finance, &format!("return await {ticket};"));
    assert!(reply["warning"].is_string() && reply["would_return"]["body"].is_string(), "{reply}");
    finance.assert_status(REFUND, &demo.refund_args(900), "awaiting_approval");
}

#[test]
fn each_limit_gives_an_error_that_names_its_setting() {
    let demo = Demo::new();
    demo.configure("[scripts]\ncalls = 5\ncompute_time = \"1s\"\nmemory_mib = 32\nresult_kib = 8");
    let server = demo.serve(&[]).unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    let refunds = json!(demo.refund_args_each(700, 6));
    for (source, setting) in [
        (format!("// {}", "x".repeat(70_000)), "scripts.source_kib"),
        ("await all('crm.accounts.search', {limit: 2});".into(), "scripts.calls"),
        (
            format!("await Promise.all({refunds}.map(args => call('{REFUND}', args)));"),
            "scripts.calls",
        ),
        ("for (;;) try { for (;;); } catch {}".into(), "scripts.compute_time"),
        (
            "const kept = []; for (;;) kept.push(new ArrayBuffer(1 << 22));".into(),
            "scripts.memory_mib",
        ),
        ("return 'x'.repeat(9000);".into(), "scripts.result_kib"),
    ] {
        let reply = run(&mut finance, &source);
        assert_eq!(outcome(&reply), ("failed", "script_limit"), "{setting}: {reply}");
        assert!(text(&reply["error"]["message"]).contains(setting), "{reply}");
    }
    let forecast = dry_run(&mut finance, "await all('crm.accounts.search', {limit: 2});");
    assert!(text(&forecast["error"]["message"]).contains("scripts.calls"), "{forecast}");
    assert!(demo.refunds().is_empty());
}

#[test]
fn the_command_line_runs_a_script_that_was_saved_on_windows() {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/finance");
    let file = demo.scratch_path("job.js");
    let path = file.to_str().unwrap();
    let call = |flags: &[&str]| {
        demo.run(Some(&token), &[&["call", "--script", path], flags].concat()).unwrap()
    };
    assert_refused(&call(&[]), "cannot read the script");
    std::fs::write(&file, "\u{feff}\r\n").unwrap();
    assert_refused(&call(&[]), "is empty");
    assert!(call(&[REFUND]).stderr.contains("cannot be used with"));

    let source = format!(
        "\u{feff}// Refund.\r\nawait call('{REFUND}', {});\r\nthrow new Error('é');\r\n",
        demo.refund_args(700)
    );
    std::fs::write(&file, source).unwrap();
    let output = call(&[]);
    let reply: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, &reply["error"]["line"]), (Some(1), &json!(3)), "{output:?}");
    assert_eq!(demo.refunds(), [700]);
}
