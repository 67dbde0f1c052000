//! Moving a journal from SQLite to PostgreSQL, and through a backup to another database.

use purser_harness::Postgres;

use crate::demo_home::{Agent, Demo, REFUND, REPLY, outcome, reply_args, text};

#[test]
fn a_home_moves_whole_and_its_backup_restores_into_another_database() {
    let (demo, postgres) = (Demo::with_vendor(), Postgres::start().unwrap());
    demo.set_secret("acme/vendor/key", "kept");
    let old = demo.serve_with(&[&format!("{REPLY}=timeout")]);
    let token = demo.mcp_token("acme/admin");
    let mut agent = Agent::new(&old, &token);
    agent.result(REFUND, &demo.refund_args(100));
    let waiting = agent.run(REFUND, &demo.refund_args(600_000));
    let uncertain = agent.run(REPLY, &reply_args());
    let before = [["audit", "export"], ["secret", "list"]].map(|args| demo.purser(&args));

    demo.assert_refuses(&["database", "move"], "set PURSER_DATABASE_URL");
    demo.use_database(&postgres.url()).unwrap();
    demo.assert_refuses(&["token", "list"], "run `purser database move`");
    assert!(demo.purser(&["database", "move"]).contains("of 3 runs. The journal verifies."));
    assert_eq!([["audit", "export"], ["secret", "list"]].map(|args| demo.purser(&args)), before);
    // The server that was left running can do no more.
    assert_eq!(outcome(&agent.run(REFUND, &demo.refund_args(5))).1, "store_unavailable");
    assert_eq!(old.status_of("/readyz").unwrap(), 503);
    drop(old);

    let file = demo.scratch_path("backup.tar");
    demo.purser(&["backup", file.to_str().unwrap()]);
    let (restored, other) = (Demo::empty(), Postgres::start().unwrap());
    restored.purser(&["restore", file.to_str().unwrap()]);
    restored.assert_refuses(&["database", "move"], "already holds a journal");
    restored.edit("purser.toml", &postgres.url(), &other.url());
    restored.purser(&["database", "move"]);
    restored.purser(&["resume"]);

    for home in [&demo, &restored] {
        let server = home.serve(&[]).unwrap();
        assert_eq!(
            Agent::new(&server, &token).run(REFUND, &home.refund_args(100))["status"],
            "duplicate"
        );
        assert_eq!(home.approve(&waiting)["status"], "done");
        let settle = ["runs", "settle", text(&uncertain["run_id"]), "1", "--happened"];
        assert_eq!(home.operate_json("acme/approver", &settle)["status"], "done");
        assert_eq!(home.refunds(), [100, 600_000]);
        home.purser(&["audit", "verify"]);
    }
    demo.purser(&["tenant", "erase", "acme", "--yes"]);
    demo.purser(&["audit", "verify"]);
    assert_eq!(
        postgres.sql("SELECT count(*) FROM journal UNION SELECT count(*) FROM keys").unwrap(),
        "0"
    );
}

#[test]
fn a_home_whose_move_was_interrupted_can_be_backed_up_and_restored() {
    let (demo, postgres) = (Demo::new(), Postgres::start().unwrap());
    let token = demo.mcp_token("acme/admin");
    demo.use_database(&postgres.url()).unwrap();
    demo.purser(&["database", "move"]);
    // This recreates the state after the move has committed and before it has renamed the SQLite file.
    let data = demo.root().join("data");
    std::fs::rename(data.join("journal.moved.db"), data.join("journal.db")).unwrap();
    std::fs::remove_file(data.join("journal.postgres")).unwrap();

    let (file, restored) = (demo.scratch_path("backup.tar"), Demo::empty());
    demo.purser(&["backup", file.to_str().unwrap()]);
    restored.purser(&["restore", file.to_str().unwrap()]);
    restored.assert_refuses(&["database", "move"], "already holds a journal");
    demo.purser(&["database", "move"]);
    demo.purser(&["token", "revoke", &token]);
}
