//! A store's health reflects its real writes, and checking it writes nothing.

use std::time::Duration;

use purser_core::run::Lease;
use purser_ports::Store;

use crate::database::TestDatabase;
use crate::samples::commit;

pub(crate) async fn until_healthy(store: &dyn Store) {
    let healthy = async {
        while store.health().await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), healthy).await.unwrap();
}

pub(crate) async fn health_fails_with_the_first_failed_write_and_recovers_without_traffic(
    database: TestDatabase,
) {
    let store = database.open().await;
    store.health().await.unwrap();
    let [fault, repair] = match database.postgres {
        Some(_) => [
            "ALTER TABLE journal ADD CONSTRAINT broken CHECK (false) NOT VALID",
            "ALTER TABLE journal DROP CONSTRAINT broken",
        ],
        None => [
            "ALTER TABLE journal RENAME TO old_journal; ALTER TABLE keys RENAME TO old_keys",
            "ALTER TABLE old_journal RENAME TO journal; ALTER TABLE old_keys RENAME TO keys",
        ],
    };
    database.edit(fault);
    store.commit(commit(1, 0, Lease::Leave)).await.unwrap_err();
    store.health().await.unwrap_err();
    // A smaller write that succeeds does not clear the failure.
    store.check().await.unwrap();
    store.health().await.unwrap_err();

    database.edit(repair);
    until_healthy(&*store).await;
    let found = store.verify().await.unwrap();
    assert_eq!((found.records, found.faults), (0, vec![]));
}

#[tokio::test]
async fn health_needs_no_write_lock_in_sqlite() {
    let database = TestDatabase::sqlite();
    let store = database.open().await;
    let other = rusqlite::Connection::open(database.file("journal.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    store.health().await.unwrap();
}

#[tokio::test]
async fn health_neither_writes_nor_locks_the_head_in_postgres() {
    let mut database = TestDatabase::postgres();
    let store = database.open().await;
    // A write changes the row's `xmin`, and a lock its `xmax`.
    let versions = "SELECT xmin, xmax FROM journal_head";
    let before = database.server().sql(versions).unwrap();
    store.health().await.unwrap();
    assert_eq!(database.server().sql(versions).unwrap(), before);
}
