//! Compatibility with earlier releases: their stored data still opens, and their commands and tools are unchanged.
//!
//! An archive in `tests/releases` is never changed. A snapshot may only be added to; `INSTA_UPDATE=always`
//! writes the new one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use purser_harness::{Home, Postgres};
use serde_json::Value;

use crate::demo_home::{Agent, Demo, REFUND, approval_id, array, text};

/// Unpacks each release's archive. Returns its home, and the ids and tokens in its facts.json.
fn releases() -> Vec<(Demo, Value)> {
    let archives =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases")).unwrap();
    let unpack = |archive: PathBuf| {
        let home = Demo::empty();
        assert!(
            Command::new("tar")
                .arg("-xzf")
                .arg(archive)
                .current_dir(home.scratch_path(""))
                .status()
                .unwrap()
                .success()
        );
        let facts =
            serde_json::from_slice(&fs::read(home.scratch_path("facts.json")).unwrap()).unwrap();
        (home, facts)
    };
    let releases = Vec::from_iter(archives.map(|entry| unpack(entry.unwrap().path())));
    assert!(!releases.is_empty());
    releases
}

fn continue_runs(demo: &Demo, facts: &Value) {
    assert_eq!(demo.purser(&["audit", "export"]), text(&facts["export"]));
    assert!(demo.purser(&["secret", "list"]).contains("kept"));
    demo.purser(&["replay", text(&facts["done"])]);
    let operate =
        |args: &[&str]| demo.run(Some(text(&facts["approver"])), args).unwrap().success().unwrap();
    // The writes that the release recorded are listed before any server has run.
    let auditor = demo.operator_token("acme/auditor");
    let effects = demo.run(Some(&auditor), &["effects", "--json"]).unwrap().success().unwrap();
    let effects: Value = serde_json::from_str(&effects).unwrap();
    assert_eq!(array(&effects).len(), 2, "{effects}");
    let effect_of =
        |run: &str| array(&effects).iter().find(|effect| effect["run_id"] == facts[run]).unwrap();
    assert_eq!(effect_of("done")["amount"]["minor_units"], 100);
    assert_eq!(effect_of("uncertain")["outcome"], "uncertain");
    assert_eq!(effect_of("uncertain")["approvals"][0]["user"], "approver");

    let server = demo.serve(&[]).unwrap();
    let mut agent = Agent::new(&server, text(&facts["agent"]));

    // When a plan is sent again, it finds its original run.
    let again = [0, 1, 2].map(|index| agent.execute(&facts["plans"][index]));
    assert_eq!(
        again.each_ref().map(|run| text(&run["status"])),
        ["done", "awaiting_approval", "uncertain"]
    );
    assert_eq!(
        (&again[0]["run_id"], &again[1]["approval"]["id"]),
        (&facts["done"], &facts["request"])
    );

    // A new request on the same payment is shown the one that the release left waiting.
    let newer = agent.run(REFUND, &demo.refund_args(700_000));
    let shown = operate(&["approvals", "show", approval_id(&newer), "--json"]);
    let shown: Value = serde_json::from_str(&shown).unwrap();
    let older = operate(&["approvals", "show", text(&facts["request"]), "--json"]);
    let older: Value = serde_json::from_str(&older).unwrap();
    assert_eq!(
        (&shown["related"][0]["run_id"], text(&shown["related"][0]["status"])),
        (&older["run_id"], "awaiting_approval")
    );

    assert!(operate(&["approvals", "approve", text(&facts["request"])]).contains("is done"));
    assert!(
        operate(&["runs", "settle", text(&facts["uncertain"]), "1", "--happened"])
            .contains("is done")
    );
    assert_eq!((demo.refunds(), demo.count("support", "replies")), (vec![100, 600_000], 1));
    demo.purser(&["audit", "verify"]);
}

#[test]
fn every_releases_home_opens_and_its_runs_continue() {
    for (demo, facts) in releases() {
        continue_runs(&demo, &facts);
        demo.journal().pragma_update(None, "user_version", 99).unwrap();
        demo.assert_refuses(&["serve", "--listen", "127.0.0.1:0"], "newer Purser");
    }
}

#[test]
fn every_releases_postgres_dump_opens_and_its_runs_continue() {
    for (demo, facts) in releases() {
        let postgres = Postgres::start().unwrap();
        postgres.load(&fs::read_to_string(demo.scratch_path("postgres.sql")).unwrap()).unwrap();
        for file in ["journal.db", "journal.db-wal", "journal.db-shm"]
            .map(|name| demo.root().join("data").join(name))
        {
            fs::remove_file(file).ok();
        }
        demo.use_database(&postgres.url()).unwrap();
        continue_runs(&demo, &facts);
        postgres.sql("UPDATE journal_head SET format = 99").unwrap();
        demo.assert_refuses(&["serve", "--listen", "127.0.0.1:0"], "newer Purser");
    }
}

/// Returns the `--help` of a command and of all its subcommands.
fn help(home: &Home, command: &[&str]) -> String {
    let own = home
        .output_of(home.command(None, &[command, &["--help"]].concat()).env_remove("PURSER_HOME"))
        .unwrap()
        .success()
        .unwrap();
    let listed =
        own.lines().skip_while(|it| *it != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let subcommands =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let subcommands: String =
        subcommands.map(|name| help(home, &[command, &[name]].concat())).collect();
    format!("$ {}\n{own}\n{subcommands}", [&["purser"], command, &["--help"]].concat().join(" "))
}

#[test]
fn the_commands_are_as_released() {
    insta::assert_snapshot!("help", help(&Demo::empty(), &[]));
}

#[test]
fn the_tools_are_as_released() {
    for surface in ["discover", "static"] {
        let (demo, server) = Demo::served(&["--surface", surface]);
        let listed = demo.admin(&server).list_tools(None);
        let tools = Vec::from_iter(array(&listed["tools"]).iter().map(Value::to_string));
        insta::assert_snapshot!(surface, tools.join("\n"));
    }
}
