//! `backup` and `restore`.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use purser_harness::Home;
use serde_json::json;

use crate::demo_home::{Agent, BINARY, Demo, REFUND, assert_refused};

#[test]
fn a_backup_under_load_restores_whole_with_writes_paused() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.token("acme/admin", "mcp").unwrap();
    let mut admin = Agent::new(&server, &token);
    admin.run(REFUND, &demo.refund(100));
    let waiting = admin.run(REFUND, &demo.refund(600_000));
    let (file, is_over) =
        (demo.scratch_path("backup.tar").display().to_string(), AtomicBool::new(false));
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
    assert_refused(&demo.run(None, &["backup", &file]).unwrap(), "already exists");
    assert_refused(&demo.run(None, &["restore", &file]).unwrap(), "never overwritten");

    let copy = Demo::from(Home::empty(Path::new(BINARY)).unwrap());
    assert!(copy.purser(&["restore", &file]).contains("paused"));
    copy.purser(&["audit", "verify"]);
    let done = copy
        .ask("acme/admin", &["runs", "list", "--status", "done", "--limit", "99999"])
        .as_array()
        .unwrap()
        .len();
    assert!(
        copy.count("engineering", "issues WHERE title LIKE 'Load %'") as usize >= done - 1,
        "the journal is ahead of the data"
    );

    let runs = "SELECT count(*) FROM runs WHERE capability = 'engineering.issue.create'";
    let runs: u32 = copy.journal().query_row(runs, [], |row| row.get(0)).unwrap();
    assert!(
        copy.count("engineering", "issues WHERE title LIKE 'Load %'") <= runs,
        "the backup holds an effect whose run it lacks"
    );

    let server = copy.serve(&[]).unwrap();
    let mut admin = Agent::new(&server, &token);
    assert_eq!(admin.run(REFUND, &copy.refund(100))["status"], "duplicate");
    assert_eq!(copy.approve(&waiting)["status"], "pending");
    assert_eq!(copy.refunds(), [100]);
    copy.purser(&["resume"]);
    admin.wait_for(&waiting, "done");
    assert_eq!(copy.refunds(), [100, 600_000]);
}

#[test]
fn a_write_that_went_through_after_the_backup_is_settled_and_stays_guarded() {
    let (demo, server) = Demo::served(&[]);
    let mut finance = demo.agent(&server, "acme/finance");
    let [waiting, twin] = [(); 2].map(|()| finance.run(REFUND, &demo.refund(600_000)));
    let settle = ["runs", "settle", waiting["run_id"].as_str().unwrap(), "1", "--happened"];
    assert_refused(&demo.operate("acme/admin", &settle), "only an uncertain step");
    let file = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &file]);

    let copy = Demo::from(Home::empty(Path::new(BINARY)).unwrap());
    copy.purser(&["restore", &file]);
    assert_eq!(copy.ask("acme/admin", &settle)["status"], "done");
    copy.purser(&["resume"]);
    copy.agent(&copy.serve(&[]).unwrap(), "acme/finance").wait_for(&twin, "duplicate");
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
    let copy = Home::empty(Path::new(BINARY)).unwrap();
    for damaged in [&whole[..whole.len() / 2], &flipped, b"not a tar file", b""] {
        std::fs::write(&file, damaged).unwrap();
        assert_refused(
            &copy.run(None, &["restore", &file]).unwrap(),
            "not a complete Purser backup",
        );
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

    let copy = Demo::from(Home::empty(Path::new(BINARY)).unwrap());
    copy.purser(&["restore", &file]);
    copy.purser(&["audit", "verify"]);
}

#[test]
fn a_token_that_was_revoked_after_the_backup_does_not_work_in_the_restored_home() {
    let demo = Demo::new();
    let [revoked, kept] = [(); 2].map(|()| demo.token("acme/finance", "mcp").unwrap());
    let file = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &file]);
    demo.purser(&["token", "revoke", &revoked]);

    let copy = Demo::from(Home::empty(Path::new(BINARY)).unwrap());
    copy.purser(&["restore", &file]);
    let read = |token| copy.run(Some(token), &["call", "billing.mrr_by_month"]).unwrap();
    assert_refused(&read(&revoked), "revoked");
    read(&kept).success().unwrap();
}
