//! Tests what applies only to SQLite: its first format, its write-ahead log, and snapshots.

use purser_core::run::Lease;
use purser_ports::{RunFilter, RunQuery};

use crate::database::TestDatabase;
use crate::health::until_healthy;
use crate::samples::commit;

#[tokio::test]
async fn a_journal_of_the_first_format_opens_with_its_runs() {
    let database = TestDatabase::sqlite();
    let store = database.open().await;
    store.commit(commit(1, 0, Lease::Leave)).await.unwrap();
    drop(store);
    database.downgrade();
    let indexes = ["by_tenant", "by_capability", "by_status", "escalated"];
    let drops = indexes.map(|index| format!("DROP INDEX runs_{index};")).concat();
    database.edit(&format!("{drops} DROP TABLE tallies; PRAGMA user_version = 1"));

    let store = database.open().await;
    let query = RunQuery { capability: Some("a.b".into()), limit: 9, ..RunQuery::default() };
    let filter = RunFilter { tenant: "t".parse().unwrap(), escalated: false, query };
    assert_eq!(store.runs(filter).await.unwrap(), [commit(1, 0, Lease::Leave).summary]);
    assert_eq!(store.verify().await.unwrap().faults, [""; 0]);
}

#[tokio::test]
async fn after_another_process_fails_to_flush_nothing_is_committed_until_the_log_is_emptied() {
    let database = TestDatabase::sqlite();
    let store = database.open().await;
    store.commit(commit(1, 0, Lease::Leave)).await.unwrap();
    // This reader keeps the log from being emptied.
    let reader = purser_store::Snapshot::begin(&database.file("journal.db")).unwrap();
    purser_sqlite::Wal::of(&database.file("journal.db")).mark_suspect();
    store.health().await.unwrap_err();
    store.commit(commit(2, 0, Lease::Leave)).await.unwrap_err();
    assert!(database.try_open().await.is_err());

    drop(reader);
    until_healthy(&*store).await;
    store.commit(commit(2, 0, Lease::Leave)).await.unwrap();
    // The first commit no longer depends on the log.
    std::fs::copy(database.file("journal.db"), database.file("without_log.db")).unwrap();
    let copy = rusqlite::Connection::open(database.file("without_log.db")).unwrap();
    let last = copy.query_row("SELECT last FROM journal_head", [], |row| row.get::<_, i64>(0));
    assert_eq!(last.unwrap(), 1);
}

#[tokio::test]
async fn a_journal_that_was_taken_out_of_wal_mode_is_put_back_in_it() {
    let database = TestDatabase::sqlite();
    drop(database.open().await);
    database.edit("PRAGMA journal_mode = DELETE");
    let store = database.open().await;
    store.commit(commit(1, 0, Lease::Leave)).await.unwrap();
    assert!(database.file("journal.db-wal").exists());
}

#[tokio::test]
async fn nothing_can_be_committed_at_the_moment_of_a_snapshot() {
    let database = TestDatabase::sqlite();
    let _store = database.open().await;
    let journal = database.file("journal.db");
    let lock = "PRAGMA busy_timeout = 0; BEGIN IMMEDIATE";
    let is_locked = || purser_store::scratch::run_script(&journal, lock).is_err();
    assert!(
        purser_store::snapshot_journal(&journal, &database.file("copy.db"), is_locked).unwrap()
    );
    assert!(!is_locked());
}
