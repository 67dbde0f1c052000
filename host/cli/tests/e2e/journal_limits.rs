//! Limits on how much one caller can add to the journal.

use serde_json::{Value, json};

use crate::demo_home::{Demo, outcome, text};

const SEARCH: &str = "crm.accounts.search";

/// Returns the number of records in the journal, and their size in bytes.
fn stored(demo: &Demo) -> (u32, u32) {
    let query = "SELECT count(*), coalesce(sum(length(CAST(record AS BLOB))), 0) FROM journal";
    demo.journal().query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
}

#[test]
fn a_refused_plan_is_stored_as_a_digest_and_an_excerpt() {
    let (demo, _server, mut sales) = Demo::served_as("acme/sales");
    let long = "x".repeat(100_000);
    let wrong_name: Value = [(long.clone(), 1)].into_iter().collect();
    for (step, code) in [
        (json!({"capability": "no.such", "args": {"text": long}}), "unknown_capability"),
        (json!({"capability": long}), "unknown_capability"),
        (json!({"capability": "no.such", "select": vec!["field"; 1_500]}), "unknown_capability"),
        (json!({"capability": "billing.refund_payment", "args": {"text": long}}), "missing_scope"),
        (json!({"capability": SEARCH, "args": wrong_name}), "invalid_arguments"),
    ] {
        let (_, before) = stored(&demo);
        let reply = sales.execute(&json!({"steps": [step]}));
        assert_eq!(outcome(&reply).1, code);
        assert_eq!(outcome(&sales.inspect(&reply)), outcome(&reply));
        let grown = stored(&demo).1 - before;
        assert!(grown < 6_000, "{code} added {grown} bytes");
    }
    let digest = purser_core::Digest::of_bytes(json!({"text": long}).to_string().as_bytes());
    assert!(demo.purser(&["audit", "export"]).contains(&digest.to_string()));
}

#[test]
fn arguments_that_policy_denies_are_stored_as_an_excerpt_and_still_replay() {
    let demo = Demo::new();
    demo.install("acme", "vendor", purser_bundle::fixtures::AWKWARD).unwrap();
    demo.write("policies/demo.cedar", "forbid (principal, action, resource);");
    let (_server, mut admin) = demo.serve_for_admin();
    // The first call migrates the connector's database, which may be slow.
    admin.run("vendor.charge", &json!({"name": "small"}));
    let (_, before) = stored(&demo);
    let reply = admin.run("vendor.charge", &json!({"name": "x".repeat(20_000)}));
    assert_eq!(outcome(&reply), ("denied", "policy_denied"));
    assert!(stored(&demo).1 - before < 6_000);
    assert!(demo.purser(&["replay", text(&reply["run_id"])]).contains("identically"));
}

#[test]
fn a_user_past_the_journal_budget_is_refused_and_the_refusal_stores_nothing() {
    let demo = Demo::new();
    demo.edit("purser.toml", "journal_mib_per_day = \"off\"", "");
    let server = demo.serve(&[]).unwrap();
    let mut sales = demo.agent(&server, "acme/sales");
    let first = sales.run(SEARCH, &json!({"limit": 1}));
    let journal = demo.journal();
    let charged: u32 =
        journal.query_row("SELECT sum(amount) FROM shares", [], |row| row.get(0)).unwrap();
    assert!(charged >= stored(&demo).1);

    // This has the same effect as the user spending the whole default budget.
    journal.execute("UPDATE shares SET amount = 1024 * 1024 * 1024", []).unwrap();
    let before = stored(&demo);
    for capability in [SEARCH, "no.such"] {
        let refused = sales.run(capability, &json!({"limit": 1}));
        assert_eq!(outcome(&refused), ("denied", "journal_budget_exhausted"));
        assert!(text(&refused["error"]["message"]).contains("1024 MiB"), "{refused}");
    }
    assert_eq!(stored(&demo), before);
    assert_eq!(sales.inspect(&first)["status"], "done");
    demo.admin(&server).assert_status(SEARCH, &json!({"limit": 1}), "done");
}
