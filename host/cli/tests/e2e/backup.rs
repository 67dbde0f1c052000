//! `purser backup` and `purser restore`.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::demo_home::{Agent, Demo, REFUND, assert_refused};

#[test]
fn a_backup_under_load_restores_whole_with_writes_paused() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.mcp_token("acme/admin");
    let mut admin = Agent::new(&server, &token);
    admin.run(REFUND, &demo.refund_args(100));
    let waiting = admin.run(REFUND, &demo.refund_args(600_000));
    let file = demo.scratch_path("backup.tar").display().to_string();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                admin.run("engineering.issue.create", &json!({"project_id": "proj_1", "title": format!("Load {n}"), "priority": "P3"}));
            }
        });
        let backed_up = demo.run(None, &["backup", &file]);
        is_over.store(true, Ordering::Relaxed);
        backed_up.unwrap().success().unwrap();
    });
    demo.assert_refuses(&["backup", &file], "already exists");
    demo.assert_refuses(&["restore", &file], "never overwritten");

    let copy = Demo::empty();
    assert!(copy.purser(&["restore", &file]).contains("paused"));
    copy.purser(&["audit", "verify"]);
    let done = copy
        .operate_json("acme/admin", &["runs", "list", "--status", "done", "--limit", "99999"])
        .as_array()
        .unwrap()
        .len();
    assert!(
        copy.count("engineering", "issues WHERE title LIKE 'Load %'") as usize >= done - 1,
        "the journal is ahead of the data"
    );

    let runs = "SELECT count(*) FROM runs WHERE capability = 'engineering.issue.create'";
    let runs: u32 = copy.journal_value(runs);
    assert!(
        copy.count("engineering", "issues WHERE title LIKE 'Load %'") <= runs,
        "the backup holds an effect whose run it lacks"
    );

    let server = copy.serve(&[]).unwrap();
    let mut admin = Agent::new(&server, &token);
    admin.assert_status(REFUND, &copy.refund_args(100), "duplicate");
    assert_eq!(copy.approve(&waiting)["status"], "pending");
    assert_eq!(copy.refunds(), [100]);
    copy.purser(&["resume"]);
    admin.wait_for(&waiting, "done");
    assert_eq!(copy.refunds(), [100, 600_000]);
}

#[test]
fn a_write_made_after_the_backup_can_be_settled_and_is_still_deduplicated() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let [waiting, duplicate] = [(); 2].map(|()| finance.run(REFUND, &demo.refund_args(600_000)));
    let settle = ["runs", "settle", waiting["run_id"].as_str().unwrap(), "1", "--happened"];
    assert_refused(&demo.operate("acme/admin", &settle), "only an uncertain step");
    let file = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &file]);

    let copy = Demo::empty();
    copy.purser(&["restore", &file]);
    assert_eq!(copy.operate_json("acme/admin", &settle)["status"], "done");
    copy.purser(&["resume"]);
    copy.agent(&copy.serve(&[]).unwrap(), "acme/finance").wait_for(&duplicate, "duplicate");
    assert!(copy.refunds().is_empty());
}

#[test]
fn a_damaged_backup_is_refused_and_leaves_no_home() {
    let demo = Demo::new();
    let file = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &file]);
    let whole = std::fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[600] ^= 1;
    let copy = Demo::empty();
    for damaged in [&whole[..whole.len() / 2], &flipped, b"not a tar file", b""] {
        std::fs::write(&file, damaged).unwrap();
        copy.assert_refuses(&["restore", &file], "not a complete Purser backup");
        assert_eq!(std::fs::read_dir(copy.root()).unwrap().count(), 0);
    }
}

#[test]
fn a_backup_whose_index_has_backslashes_is_restored() {
    let demo = Demo::new();
    let file = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &file]);
    let mut rewritten = tar::Builder::new(Vec::new());
    let mut archive = tar::Archive::new(std::fs::File::open(&file).unwrap());
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let path = entry.path().unwrap().into_owned();
        let mut bytes = Vec::new();
        std::io::copy(&mut entry, &mut bytes).unwrap();
        if path == Path::new("backup.json") {
            let index = String::from_utf8(bytes).unwrap();
            assert!(index.contains("data/journal.db"));
            bytes = index.replace('/', r"\\").into_bytes();
        }
        let mut header = entry.header().clone();
        header.set_size(bytes.len() as u64);
        rewritten.append_data(&mut header, path, bytes.as_slice()).unwrap();
    }
    std::fs::write(&file, rewritten.into_inner().unwrap()).unwrap();

    let copy = Demo::empty();
    copy.purser(&["restore", &file]);
    copy.purser(&["audit", "verify"]);
}

#[test]
fn a_token_that_was_revoked_after_the_backup_does_not_work_in_the_restored_home() {
    let demo = Demo::new();
    let [revoked, kept] = [(); 2].map(|()| demo.mcp_token("acme/finance"));
    let file = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &file]);
    demo.purser(&["token", "revoke", &revoked]);

    let copy = Demo::empty();
    copy.purser(&["restore", &file]);
    let read = |token| copy.run(Some(token), &["call", "billing.mrr_by_month"]).unwrap();
    assert_refused(&read(&revoked), "revoked");
    read(&kept).success().unwrap();
}
