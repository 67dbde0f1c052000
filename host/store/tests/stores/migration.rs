//! A journal of Purser 0.1 is brought up to date when it is opened.

use purser_core::Timestamp;
use purser_core::run::{Commit, Lease, PendingRun, Status, Summary};
use purser_ports::{EffectQuery, RequestQuery, Seek, Store};
use purser_store::transfer;
use serde_json::{Value, json};

use crate::database::TestDatabase;
use crate::effects::auditor;
use crate::listings::{REFUND, REPLY, filter, found, write};
use crate::samples::{KEY, commit, run};

const AT: &str = "1970-01-01T00:00:00.000Z";

/// One record in the format of Purser 0.1. Each step is a write that was done, was declined, or is
/// waiting for approval.
fn record(steps: &[(&str, Status)]) -> String {
    let plan =
        steps.iter().map(|(name, _)| json!({"capability": name, "args": {}, "scopes": [name]}));
    let started = json!({"event": "started", "tenant": "t", "user": "u", "roles": [],
                         "token_id": "tok_1", "plan": plan.collect::<Value>()});
    let mut entries = vec![json!({"at": AT, "step": 0, "events": [started]})];
    for (index, (name, status)) in steps.iter().enumerate() {
        let risk = if *name == REFUND { "financial" } else { "send" };
        let proposal = json!({"args": {}, "risk": risk, "component": KEY, "settings": KEY,
                              "facts": {"target": {"entity": "order", "id": "o_1"}}});
        let verdict = json!({"ruling": "allow", "rules": [], "policy": KEY});
        let mut events =
            vec![json!({"event": "assessed", "proposal": proposal, "verdict": verdict})];
        if *status != Status::Done {
            events.push(json!({"event": "approval_requested", "id": "apr_1_1", "binding": KEY,
                               "reason": "Policy asks.", "expires_at": "1970-01-02T00:00:00.000Z"}));
        }
        if *status != Status::AwaitingApproval {
            events.push(json!({"event": "ended", "status": status}));
        }
        entries.push(json!({"at": AT, "step": index + 1, "events": events}));
    }
    Value::from(entries).to_string()
}

/// Stores a run as Purser 0.1 did: under one capability, and with no writes and no share.
async fn store_in_old_format(store: &dyn Store, n: u8, steps: &[(&str, Status)], listed_as: &str) {
    let record = record(steps);
    let pending_run = PendingRun::load(run(n), std::slice::from_ref(&record)).unwrap();
    let summary =
        Summary { capability: listed_as.into(), writes: Vec::new(), ..pending_run.run().summary() };
    let released = Commit { summary, record: Some(record), ..commit(n, 0, Lease::Leave) };
    store.commit(released).await.unwrap();
}

const DECLINED: [(&str, Status); 2] = [(REFUND, Status::Done), (REPLY, Status::Declined)];

pub(crate) async fn runs_of_the_previous_format_are_backfilled_and_a_damaged_one_is_skipped(
    database: TestDatabase,
) {
    let store = database.open().await;
    let waiting = [(REFUND, Status::Done), (REPLY, Status::AwaitingApproval)];
    // Run 1 is changed below, and run 2 has a genuine record that cannot be parsed.
    store_in_old_format(&*store, 1, &DECLINED, REFUND).await;
    store.commit(commit(2, 0, Lease::Leave)).await.unwrap();
    store_in_old_format(&*store, 3, &DECLINED, REFUND).await;
    store_in_old_format(&*store, 4, &waiting, REPLY).await;
    store_in_old_format(&*store, 5, &[(REFUND, Status::Done), (REPLY, Status::Done)], REFUND).await;
    store_in_old_format(&*store, 6, &[(REPLY, Status::AwaitingApproval)], REPLY).await;
    // These make the backfill take more than one page.
    for n in 100..220 {
        store_in_old_format(&*store, n, &[(REPLY, Status::Done); 2], REPLY).await;
    }
    drop(store);
    database.downgrade();
    database.edit("UPDATE journal SET record = replace(record, 'o_1', 'o_2') WHERE number = 1");

    let store = database.open().await;
    let rows = store.all_runs(None, 6).await.unwrap();
    let listed =
        Vec::from_iter(rows.iter().map(|row| (row.capability.as_str(), row.writes.clone())));
    let refunded = write(1, REFUND, Status::Done);
    assert_eq!(
        listed,
        [
            (REFUND, vec![]),
            ("a.b", vec![]),
            (REPLY, vec![refunded.clone()]),
            (REPLY, vec![refunded.clone()]),
            (REFUND, vec![refunded, write(2, REPLY, Status::Done)]),
            (REPLY, vec![]),
        ]
    );
    let paid = found(&*store, filter(Some(Status::Done), Some(REFUND))).await;
    assert_eq!(paid, [5, 4, 3].map(run));

    let asking = PendingRun::load(run(6), &store.records(&run(6)).await.unwrap()).unwrap();
    let on_target = asking.run().request_share().unwrap().counter;
    assert_eq!(store.contributors(on_target, usize::MAX).await.unwrap(), [6, 4].map(run));

    // The damage is still reported, and every other row agrees with its records.
    assert!(store.verify().await.unwrap().faults[0].starts_with("record 1 "));
    store.remove_runs(vec![run(1), run(2)]).await.unwrap();
    assert_eq!(store.verify().await.unwrap().faults, [""; 0]);
    for row in store.all_runs(None, 100).await.unwrap() {
        let records = store.records(&row.run_id).await.unwrap();
        assert_eq!(PendingRun::load(row.run_id.clone(), &records).unwrap().run().summary(), row);
    }

    let refunds = EffectQuery { capability: Some(REFUND.into()), ..EffectQuery::default() };
    let effects = store.effects(&auditor(), &refunds, &Seek::First, 9).await.unwrap().rows;
    assert_eq!(Vec::from_iter(effects.into_iter().map(|row| row.run_id)), [5, 4, 3].map(run));
    let inbox = RequestQuery::default();
    let counts = store.request_counts(&auditor(), &inbox, Timestamp::from_millis(0)).await;
    assert_eq!(counts.unwrap().approvals, 2);

    for (n, tampering) in [
        (3, "DELETE FROM effects"),
        (4, "UPDATE effects SET body = replace(body, 'o_1', 'o_2')"),
        (5, "UPDATE effects SET size = 1"),
    ] {
        database.edit(&format!("{tampering} WHERE run_id = '{}'", run(n)));
        let faults = store.verify().await.unwrap().faults;
        let expected = format!("{} in the table `effects`", run(n));
        assert!(faults.iter().any(|fault| fault.contains(&expected)), "{tampering}: {faults:?}");
    }
}

/// Returns a SQLite journal of Purser 0.1 with one plan in it.
async fn old_format_journal() -> TestDatabase {
    let database = TestDatabase::sqlite();
    let store = database.open().await;
    store_in_old_format(&*store, 1, &DECLINED, REFUND).await;
    drop(store);
    database.downgrade();
    database
}

#[tokio::test]
async fn a_backup_of_the_previous_format_is_restored_with_its_writes() {
    let database = old_format_journal().await;
    // `purser restore` takes these steps.
    transfer::make_writable(&database.file("journal.db")).unwrap();
    let store = database.open().await;
    store.check().await.unwrap();
    assert_eq!(found(&*store, filter(Some(Status::Done), Some(REFUND))).await, [run(1)]);
}

#[tokio::test]
async fn a_journal_whose_move_was_interrupted_is_migrated_and_stays_read_only() {
    let database = old_format_journal().await;
    database.edit(
        "CREATE TABLE moved AS SELECT 'move' AS id, 'database' AS target;
         CREATE TRIGGER moved_runs_UPDATE BEFORE UPDATE ON runs BEGIN SELECT raise(ABORT, 'fenced'); END",
    );
    let store = database.open().await;
    assert_eq!(found(&*store, filter(Some(Status::Declined), Some(REPLY))).await, [run(1)]);
    let refused = store.commit(commit(2, 0, Lease::Leave)).await.unwrap_err();
    assert!(refused.to_string().contains("has moved"), "{refused}");
}

#[tokio::test]
async fn an_older_process_that_is_still_running_cannot_store_a_run_after_the_migration() {
    let database = old_format_journal().await;
    let insert_in_old_format = || {
        let insert = "INSERT INTO runs VALUES ('run_0', 0, 't', 'u', 'done', '', 0, 0, 0, NULL, NULL, NULL, NULL, x'');
                      DELETE FROM runs WHERE id = 'run_0'";
        purser_store::scratch::run_script(&database.file("journal.db"), insert)
    };
    insert_in_old_format().unwrap();
    database.open().await;
    insert_in_old_format().unwrap_err();
}
