//! Readiness follows the real writes, and makes none of its own.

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

pub(crate) async fn health_fails_with_the_first_write_and_returns_with_no_traffic(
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
            "ALTER TABLE journal RENAME TO away; ALTER TABLE keys RENAME TO also_away",
            "ALTER TABLE away RENAME TO journal; ALTER TABLE also_away RENAME TO keys",
        ],
    };
    database.edit(fault);
    store.commit(commit(1, 0, Lease::Leave)).await.unwrap_err();
    store.health().await.unwrap_err();
    // A smaller write that succeeds proves nothing.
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
