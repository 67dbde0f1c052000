//! A script (an agent's JavaScript program) keeps the guarantees of a step across crashes, approvals, pauses and
//! cancellations. Each of its calls is a run of its own.

use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, REPLY, array, outcome, text, wait_until};

fn run(agent: &mut Agent, source: &str) -> Value {
    agent.execute(&json!({"script": source}))
}

/// The start of a script, which defines `refund(n, cents)` for the nth largest payment.
fn prelude(demo: &Demo) -> String {
    let payments = Value::from(demo.refund_args_each(1, 8));
    format!(
        "const refund = (n, cents) => call({REFUND:?}, {{...{payments}[n], amount_cents: cents}});\n"
    )
}

fn assert_replays(demo: &Demo, reply: &Value) {
    let replay = demo.purser_json(&["replay", text(&reply["run_id"]), "--json"]);
    assert_eq!(replay["verdict"], "identical", "{replay}");
}

#[test]
fn a_script_survives_a_crash_and_an_approval_across_a_restart_with_each_effect_once() {
    let demo = Demo::new();
    let source = prelude(&demo)
        + "const cents = 100 + Math.floor(Math.random() * 9000);
           const account = await call('crm.account.get', {account_id: 'acc_001'});
           await refund(1, cents);
           await refund(0, 600000);
           await Promise.all([refund(2, cents + 1), refund(3, cents + 1)]);
           return [account.id, cents];";
    let mut crashing = demo.serve_with(&[&format!("{REFUND}=crash_after_commit")]);
    // The crash may come after the reply, if the script is slow to start.
    demo.admin(&crashing).try_call("execute", &json!({"script": source})).ok();
    assert!(!crashing.wait_for_exit().unwrap().success());
    assert_eq!(demo.refunds().len(), 1);

    let (server, mut admin) = demo.serve_for_admin();
    let script = admin.latest();
    let asked = admin.wait_for(&script, "awaiting_approval");
    assert_eq!(run(&mut admin, &source)["run_id"], script["run_id"]);
    drop(server);

    let (_server, mut admin) = demo.serve_for_admin();
    demo.approve(&asked);
    let done = admin.wait_for(&script, "done");
    let cents = done["result"][1].as_i64().unwrap();
    assert_eq!(done["result"][0], "acc_001");
    assert_eq!(run(&mut admin, &source)["run_id"], script["run_id"]);
    assert_eq!(demo.refunds(), [cents, 600_000, cents + 1, cents + 1]);

    let listed = demo.operate_json("acme/admin", &["runs", "list"]);
    assert_eq!(array(&listed).len(), 1, "{listed}");
    assert_eq!((text(&listed[0]["capability"]), array(&listed[0]["writes"]).len()), ("script", 4));
    let reads =
        demo.operate_json("acme/admin", &["runs", "list", "--capability", "crm.account.get"]);
    assert_eq!(reads[0]["run_id"], format!("{}x00001", text(&script["run_id"])));
    assert_replays(&demo, &script);

    // A script that had no effect is pruned with its calls, and one that a re-send must find keeps its own.
    let reader = run(&mut admin, "return (await all('crm.deals.list', {})).length");
    assert_eq!(reader["status"], "done", "{reader}");
    wait_until("only the first script and its calls are left", || {
        demo.purser(&["audit", "prune", "--older-than", "1s"]);
        demo.journal_value::<u32>("SELECT count(*) FROM runs") == 6
    });
    assert_eq!(admin.inspect(&script)["result"], done["result"]);
    demo.purser(&["audit", "verify"]);
}

#[test]
fn a_script_sends_nothing_that_a_step_could_not() {
    let demo = Demo::with_vendor();
    let server = demo.serve_with(&[&format!("{REPLY}=commit_then_drop")]);
    let mut admin = demo.admin(&server);
    let script = |body: &str| prelude(&demo) + body;

    // Its own retry of an uncertain write is refused, even with other arguments.
    let retried = run(
        &mut admin,
        &format!(
            "const errors = [];
             for (const body of ['Sorry.', 'We are sorry.']) {{
               try {{ await call({REPLY:?}, {{ticket_id: 'tk_0001', body}}); }}
               catch (error) {{ errors.push(error.code); }}
             }}
             return errors;"
        ),
    );
    assert_eq!(retried["status"], "uncertain", "{retried}");
    assert_eq!(retried["result"], json!(["outcome_unknown", "retry_after_uncertain"]));
    let equal = format!("await call({REPLY:?}, {{ticket_id: 'tk_0001', body: 'Sorry.'}})");
    assert_eq!(outcome(&run(&mut admin, &equal)), ("uncertain", "outcome_unknown"));
    let settle = ["runs", "settle", text(&retried["run_id"]), "1", "--happened"];
    demo.operate_json("acme/admin", &settle);
    assert_eq!(admin.wait_for(&retried, "done")["result"], retried["result"]);
    assert_eq!(demo.count("support", "replies"), 1);

    // A pause holds it, and a cancellation ends it even though it would catch the error.
    demo.purser(&["pause"]);
    let held = run(&mut admin, &script("await refund(1, 11); await refund(2, 12);"));
    let stubborn = "try { await refund(3, 13); } catch { await refund(4, 14); }";
    let cancelled = run(&mut admin, &script(stubborn));
    assert_eq!([&held["status"], &cancelled["status"]], ["pending", "pending"]);
    demo.operate_json("acme/admin", &["runs", "cancel", text(&cancelled["run_id"])]);
    admin.wait_for(&cancelled, "cancelled");
    assert!(demo.refunds().is_empty());
    demo.purser(&["resume"]);
    admin.wait_for(&held, "done");
    assert_eq!(demo.refunds(), [11, 12]);

    // A corrected script does not repeat the writes of the one that failed.
    let failed = run(&mut admin, &script("await refund(5, 15); null.field;"));
    assert_eq!(outcome(&failed), ("failed", "script_error"));
    let corrected = run(&mut admin, &script("await refund(5, 15); await refund(6, 16);"));
    assert_eq!(corrected["status"], "done", "{corrected}");

    // Each call is charged to the token.
    let token = demo.purser(&["token", "issue", "acme/finance", "--max-calls", "2"]);
    let reads = "for (;;) await call('crm.account.get', {account_id: 'acc_001'});";
    let spent = run(&mut Agent::new(&server, token.trim()), reads);
    assert_eq!(outcome(&spent), ("denied", "call_budget_exhausted"));

    // Untrusted content taints its later writes, and a revoked token stops it.
    let token = demo.mcp_token("acme/finance");
    let tainted = script(
        "await call('support.ticket.get', {ticket_id: 'tk_0001'});
         try { await refund(7, 17); } catch { await refund(7, 18); }",
    );
    let asked = run(&mut Agent::new(&server, &token), &tainted);
    assert_eq!(asked["status"], "awaiting_approval", "{asked}");
    demo.purser(&["token", "revoke", &token]);
    demo.approve(&asked);
    let denied = demo.agent(&server, "acme/finance").wait_for(&asked, "denied");
    assert_eq!(outcome(&denied).1, "token_revoked");

    assert_eq!(demo.refunds(), [11, 12, 15, 16]);
    for reply in [&retried, &held, &cancelled, &failed, &corrected, &spent, &asked] {
        assert_replays(&demo, reply);
    }
    demo.purser(&["audit", "verify"]);
}
