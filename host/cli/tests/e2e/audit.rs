//! `purser audit` exports the journal, and detects tampering with it.

use std::path::Path;

use purser_harness::Home;
use serde_json::{Value, json};

use crate::demo_home::{BINARY, Demo, REFUND, approval_id, assert_refused, text};

/// Returns a home with three runs: a refund, a read, and a refund that awaits approval.
fn with_history() -> (Demo, [Value; 3]) {
    let (demo, mut server) = Demo::served(&[]);
    let mut finance = demo.agent(&server, "acme/finance");
    let runs = [
        finance.run(REFUND, &demo.refund_args(777)),
        finance.run("crm.deals.list", &json!({})),
        finance.run(REFUND, &demo.refund_args(600_000)),
    ];
    server.stop().unwrap();
    (demo, runs)
}

#[test]
fn verify_locates_each_kind_of_tampering() {
    let (demo, runs) = with_history();
    assert!(demo.purser(&["audit", "verify"]).contains("intact up to record"));
    let [refund, read, last] = runs.each_ref().map(|run| text(&run["run_id"]));
    let remove = |run| {
        format!("DELETE FROM journal WHERE run_id = '{run}'; DELETE FROM runs WHERE id = '{run}';")
    };
    let swap = |column, a, b| {
        let of_refund = |value| format!("WHERE run_id = '{refund}' AND {column} = {value}");
        format!(
            "UPDATE journal SET {column} = 99 {}; UPDATE journal SET {column} = {a} {}; UPDATE journal SET {column} = {b} {}",
            of_refund(a),
            of_refund(b),
            of_refund(99)
        )
    };
    for (tampering, location) in [
        (
            "UPDATE journal SET record = replace(record, ':777', ':7') WHERE number = 1".to_owned(),
            refund,
        ),
        ("DELETE FROM journal WHERE number = 2".into(), "record 2 has been removed"),
        (swap("number", 1, 2), "record 1 "),
        (swap("version", 1, 2), refund),
        (remove(read), "been removed"),
        (remove(last), "been removed"),
        (remove(last) + "UPDATE journal_head SET last = (SELECT max(number) FROM journal)", "head"),
        (
            format!(
                "INSERT INTO journal_gaps SELECT min(number), max(number), seal FROM journal WHERE run_id = '{read}'; {}",
                remove(read)
            ),
            "forged",
        ),
        (format!("DELETE FROM runs WHERE id = '{read}'"), read),
        (format!("UPDATE runs SET user = 'sales' WHERE id = '{refund}'"), refund),
        (format!("UPDATE runs SET status = 'declined' WHERE id = '{last}'"), last),
        (
            format!("UPDATE runs SET status = 'pending', finished_at = NULL WHERE id = '{refund}'"),
            refund,
        ),
    ] {
        let copy = Home::copy_of(Path::new(BINARY), &demo.root()).unwrap();
        rusqlite::Connection::open(copy.root().join("data/journal.db"))
            .unwrap()
            .execute_batch(&tampering)
            .unwrap();
        let verified = copy.run(None, &["audit", "verify"]).unwrap();
        assert!(
            verified.code == Some(1) && verified.stdout.contains(location),
            "{tampering}: {verified:?}"
        );
    }
}

#[test]
fn a_rollback_is_detected_against_a_recorded_head() {
    let (demo, _) = with_history();
    let head = demo.purser_json(&["audit", "verify", "--json"])["head"].as_u64().unwrap();
    let verify =
        |head: u64| demo.run(None, &["audit", "verify", "--at-least", &head.to_string()]).unwrap();
    assert_eq!(verify(head).code, Some(0));
    assert!(verify(head + 1).code == Some(1) && verify(head + 1).stdout.contains("rolled back"));
}

#[test]
fn an_edited_request_cannot_be_approved() {
    let (demo, [.., waiting]) = with_history();
    demo.journal()
        .execute_batch("UPDATE journal SET record = replace(record, ':600000', ':900000')")
        .unwrap();
    assert_refused(
        &demo.operate("acme/approver", &["approvals", "approve", approval_id(&waiting)]),
        "has been changed",
    );
    assert_eq!(demo.refunds(), [777]);
}

#[test]
fn export_gives_every_record_in_order_as_one_line() {
    let (demo, runs) = with_history();
    let export = |flags: &[&str]| -> Vec<Value> {
        demo.purser(&[&["audit", "export"], flags].concat())
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    let all = export(&[]);
    let stored: usize = demo.journal_value("SELECT count(*) FROM journal");
    assert!(
        all.iter()
            .map(|record| &record["number"])
            .eq(&Vec::from_iter((1..=stored).map(Value::from))),
        "{all:?}"
    );
    assert_eq!((&all[0]["run_id"], &all[0]["tenant"]), (&runs[0]["run_id"], &json!("acme")));
    assert_eq!(all[0]["entries"][0]["events"][0]["plan"][0]["args"]["amount_cents"], 777);
    assert_eq!(export(&["--after", "1"]), all[1..]);
    assert!(export(&["--tenant", "globex"]).is_empty());
}
