//! A connector with a private database is served by one replica.

use serde_json::json;

use super::{replicate, serve};
use crate::demo_home::{Agent, Demo, REFUND, wait_for_log};

#[test]
fn a_write_whose_owner_crashed_waits_for_that_replica_and_takes_effect_once() {
    let one = Demo::new();
    let (_postgres, two) = replicate(&one);
    let token = one.mcp_token("acme/finance");
    let mut crashing = one.serve_with(&[&format!("{REFUND}=crash_after_commit")]);
    let second = two.serve(&[]).unwrap();
    let steps = json!({"steps": [{"capability": REFUND, "args": one.refund_args(100)}]});
    Agent::new(&crashing, &token).try_call("execute", &steps).unwrap_err();
    crashing.wait_for_exit().unwrap();

    // By the time this is logged, the crashed server's lease has expired too.
    wait_for_log(&second, "the replica that owns the private database is not running");
    let mut agent = Agent::new(&second, &token);
    let run = agent.latest();
    assert_eq!((&agent.inspect(&run)["status"], two.refunds()), (&json!("running"), vec![]));

    let _restarted = one.serve(&[]).unwrap();
    agent.wait_for(&run, "done");
    assert_eq!((one.refunds(), two.refunds()), (vec![100], vec![]));
}

#[test]
fn calls_go_to_the_owner_and_a_database_moves_only_once_the_owner_has_stopped() {
    let one = Demo::new();
    let (_postgres, two) = replicate(&one);
    let [mut first, second] = serve([&one, &two]);
    let token = one.mcp_token("acme/finance");
    let mut agent = Agent::new(&second, &token);
    agent.result(REFUND, &one.refund_args(100));
    // A command is a second process on the owner's home.
    let refund = one.refund_args(200).to_string();
    one.run(Some(&token), &["call", REFUND, &refund]).unwrap().success().unwrap();
    assert_eq!((one.refunds(), two.refunds()), (vec![100, 200], vec![]));

    let claim = ["database", "claim", "acme", "billing"];
    two.assert_refuses(&claim, "is running; stop it first");
    two.assert_refuses(&["database", "claim", "acme", "new"], "--empty");
    first.stop().unwrap();
    let file = two.root().join("data/tenants/acme/billing.db");
    for extension in ["db", "db-wal", "db-shm"] {
        std::fs::remove_file(file.with_extension(extension)).ok();
    }
    let original = one.database("acme", "billing").unwrap();
    original.execute("VACUUM INTO ?", [file.to_str().unwrap()]).unwrap();
    two.purser(&claim);

    let first = one.serve(&[]).unwrap();
    Agent::new(&first, &token).result(REFUND, &one.refund_args(300));
    assert_eq!((one.refunds(), two.refunds()), (vec![100, 200], vec![100, 200, 300]));
}
