//! Pruning old runs from the journal, and erasing a tenant.

use std::path::Path;

use purser_harness::until;
use serde_json::{Value, json};

use crate::demo_home::{Demo, REFUND, outcome, text, wait_until};
use crate::mock::Mock;

fn run_ids(demo: &Demo) -> Value {
    demo.operate_json("acme/admin", &["runs", "list"])
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["run_id"].clone())
        .collect()
}

#[test]
fn a_server_prunes_old_runs_and_keeps_deduplication_idempotency_and_verification_working() {
    let (demo, server) = Demo::served_with_config("[journal]\nretention = \"1s\"");
    let mut admin = demo.admin(&server);
    let named = json!({"capability": "crm.deal.update_stage", "args": {"deal_id": "deal_001", "stage": "closed_won"}, "idempotency_key": "k"});
    let refund = admin.run(REFUND, &demo.refund_args(100));
    let kept = [admin.execute(&named), admin.run(REFUND, &demo.refund_args(600_000))];
    for _ in 0..3 {
        admin.run("crm.deals.list", &json!({}));
    }
    let expected = json!([kept[1]["run_id"], kept[0]["run_id"]]);
    wait_until("only those two are left", || run_ids(&demo) == expected);

    assert_eq!(outcome(&admin.inspect(&refund)).1, "run_not_found");
    assert!(demo.purser(&["audit", "verify"]).contains("2 runs"));
    let gaps: u32 = demo.journal_value("SELECT count(*) FROM journal_gaps");
    assert_eq!(gaps, 2);
    let again = admin.run(REFUND, &demo.refund_args(100));
    assert_eq!(
        (&again["status"], &again["steps"][0]["result"]),
        (&json!("duplicate"), &refund["steps"][0]["result"])
    );
    assert_eq!(admin.execute(&named), kept[0]);
    assert_eq!(demo.refunds(), [100]);
}

#[test]
fn a_run_cannot_be_pruned_early_by_editing_its_row() {
    let (demo, server) = Demo::served(&[]);
    let run = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(100));
    demo.journal().execute_batch("UPDATE runs SET started_at = 1, finished_at = 1").unwrap();
    demo.assert_refuses(&["audit", "prune"], "--older-than");
    assert_eq!(demo.purser(&["audit", "prune", "--older-than", "1d"]), "Pruned 0 runs.\n");
    assert_eq!(run_ids(&demo), json!([run["run_id"]]));
}

fn count_keys(demo: &Demo, condition: &str) -> u32 {
    let query = format!("SELECT count(*) FROM keys WHERE {condition}");
    demo.journal_value(&query)
}

#[test]
fn pruning_a_result_does_not_make_an_uncertain_run_repeat_that_write() {
    let demo = Demo::with_vendor();
    let (_server, mut admin) = demo.serve_for_admin();
    let post = json!({"name": "once"});
    let uncertain = admin.execute(&json!({"steps": [
        {"capability": "vendor.mail", "args": {"name": "lost", "script": ["vanish"]}},
        {"capability": "vendor.post", "args": post},
    ]}));
    assert_eq!(uncertain["status"], "uncertain");
    admin.result("vendor.post", &post);
    let with_result = r#"value LIKE '%"lines"%'"#;
    assert_eq!(count_keys(&demo, with_result), 1);

    until("the result is removed", || {
        demo.purser(&["audit", "prune", "--older-than", "1s"]);
        Ok((count_keys(&demo, with_result) == 0).then_some(()))
    })
    .unwrap();
    demo.operate_json(
        "acme/admin",
        &["runs", "settle", text(&uncertain["run_id"]), "1", "--happened"],
    );
    let second = admin.wait_for(&uncertain, "done")["steps"][1].take();
    assert_eq!((&second["status"], &second["truncated"]), (&json!("duplicate"), &json!(true)));
    assert_eq!(demo.count("vendor", "effects WHERE name = 'once'"), 1);
}

#[test]
fn a_server_prunes_when_it_starts_however_long_the_retention() {
    let demo = Demo::new();
    demo.configure("[journal]\nretention = \"90d\"");
    demo.journal().execute_batch("INSERT INTO keys VALUES (x'01', 'acme', '{}', 1)").unwrap();
    let _server = demo.serve(&[]).unwrap();
    wait_until("the key is pruned", || count_keys(&demo, "idle_from = 1") == 0);
}

fn any_file_contains(folder: &Path, marker: &str) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        if path.is_dir() {
            any_file_contains(&path, marker)
        } else {
            String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(marker)
        }
    })
}

#[test]
fn erasing_a_tenant_of_a_running_home_leaves_no_byte_of_it_and_spares_the_rest() {
    let (demo, server) = Demo::served(&[]);
    let mut acme = demo.agent(&server, "acme/finance");
    let mut globex = demo.agent(&server, "globex/finance");
    let refund = |reason| json!({"payment_id": "py_0001", "amount_cents": 100, "reason": reason});
    globex.run(REFUND, &refund("marker of theirs"));
    let ours = acme.run(REFUND, &refund("ours"));
    demo.assert_refuses(&["tenant", "erase", "globex"], "--yes");
    assert!(any_file_contains(&demo.root(), "marker of theirs"));

    assert_eq!(
        demo.purser(&["tenant", "erase", "globex", "--yes"]),
        "Erased globex, with 1 runs.\n"
    );
    assert!(
        !any_file_contains(&demo.root(), "marker of theirs")
            && !any_file_contains(&demo.root(), "globex")
    );
    assert!(globex.try_call("inspect", &json!({})).is_err());
    assert!(demo.purser(&["audit", "verify"]).contains("1 runs"));
    assert_eq!(
        text(&acme.run(REFUND, &refund("again"))["steps"][0]["duplicate_of"]),
        text(&ours["run_id"])
    );
    demo.assert_refuses(&["tenant", "erase", "globx", "--yes"], "no tenant globx");
}

#[test]
fn erasing_a_tenant_removes_every_version_of_its_imports_and_spares_what_others_need() {
    let demo = Demo::new();
    let postgres = demo.move_to_postgres();
    let vendor = Mock::start(|_| "");
    let import = |tenant: &str, summary: &str| {
        let operation = json!({"operationId": "wipe", "summary": summary, "responses": {"204": {"description": "Done"}}});
        let description = json!({
            "openapi": "3.1.0", "info": {"title": "API", "version": "1"}, "paths": {"/wipe": {"post": operation}},
        });
        let file = demo.scratch_path("description.json");
        std::fs::write(&file, description.to_string()).unwrap();
        let base_url = format!("base_url={}", vendor.url);
        let source = ["--openapi", file.to_str().unwrap(), "--set", base_url.as_str()];
        let add = ["connector", "add", "api", "--tenant", tenant, "--yes"];
        demo.purser(&[&add[..], &source[..]].concat());
    };
    import("globex", "Their former import");
    import("acme", "Our pinned import");
    let server = demo.serve(&[]).unwrap();
    let plan = json!({"steps": [{"capability": "api.wipe", "args_json": "{}"}]});
    assert_eq!(demo.admin(&server).execute(&plan)["status"], "awaiting_approval");
    drop(server);
    import("globex", "Their current import");
    import("acme", "Our current import");
    drop(demo.serve(&[]).unwrap());

    let kept = || {
        ["Their former", "Their current", "Our pinned", "Our current"].map(|marker| {
            let rows = format!("SELECT count(*) FROM components WHERE position('{marker} import'::bytea IN bytes) > 0");
            let has_file = any_file_contains(&demo.root().join("data/components"), &format!("{marker} import"));
            assert_eq!(postgres.sql(&rows).unwrap() == "1", has_file, "{marker}");
            has_file
        })
    };
    assert_eq!(kept(), [true; 4]);
    demo.purser(&["tenant", "erase", "globex", "--yes"]);
    assert_eq!(kept(), [false, false, true, true]);
}
