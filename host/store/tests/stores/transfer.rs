//! Tests moving a journal from SQLite to PostgreSQL, and copying it back.

use purser_core::run::Lease;
use purser_harness::{CommitFault, Postgres, PostgresProxy};
use purser_ports::Store;
use purser_store::{IfEmpty, transfer};

use crate::database::TestDatabase;
use crate::differential::{read_everything, run_history};
use crate::samples::commit;

#[tokio::test]
async fn a_journal_survives_a_round_trip_and_is_never_writable_in_both_databases() {
    let sqlite = TestDatabase::sqlite();
    let mut postgres = TestDatabase::postgres();
    let back = TestDatabase::sqlite();
    let original = sqlite.open().await;
    let journal = sqlite.file("journal.db");
    run_history(&[(&sqlite, &original)], 0, 150).await;
    for database in [&postgres, &back] {
        std::fs::copy(sqlite.file("key"), database.file("key")).unwrap();
    }
    let proxy = PostgresProxy::start(postgres.server().address).unwrap();
    let moved = postgres.connect(&Postgres::url_at(proxy.address), IfEmpty::Prepare).await.unwrap();

    // A database that is in use is refused, and the journal stays writable.
    postgres.edit("INSERT INTO tallies VALUES ('t', 0, 'done', 0, 1)");
    assert!(
        transfer::to_postgres(&journal, &moved)
            .await
            .unwrap_err()
            .to_string()
            .contains("already holds")
    );
    original.commit(commit(100, 0, Lease::Leave)).await.unwrap();
    postgres.edit("DELETE FROM tallies");

    let url = postgres.server().url();
    for fault in [CommitFault::DropRequest, CommitFault::DropResponse] {
        assert!(postgres.connect(&url, IfEmpty::Refuse).await.is_err());
        proxy.fail_next_commit(fault);
        transfer::to_postgres(&journal, &moved).await.unwrap_err();
        let late = original.commit(commit(101, 0, Lease::Leave)).await;
        assert!(late.unwrap_err().to_string().contains("has moved"));
    }
    // The move has been committed, so moving to a second database would fork the journal.
    let mut second = TestDatabase::postgres();
    std::fs::copy(sqlite.file("key"), second.file("key")).unwrap();
    let second_url = second.server().url();
    let other = second.connect(&second_url, IfEmpty::Prepare).await.unwrap();
    assert!(
        transfer::to_postgres(&journal, &other)
            .await
            .unwrap_err()
            .to_string()
            .contains("another database")
    );

    transfer::to_postgres(&journal, &moved).await.unwrap();
    postgres.connect(&url, IfEmpty::Refuse).await.unwrap();
    // Nothing can be committed at the moment of the copy.
    let lock = "SET lock_timeout = 1; SELECT FROM journal_head FOR UPDATE";
    let is_locked = || postgres.server().sql(lock).is_err();
    assert!(transfer::to_sqlite(&moved, &back.file("journal.db"), is_locked).await.unwrap().1);
    let restored = back.open().await;
    for seed in 0..10 {
        let expected = read_everything(&*original, seed).await;
        assert_eq!(read_everything(&moved, seed).await, expected);
        assert_eq!(read_everything(&*restored, seed).await, expected);
    }
    run_history(&[(&back, &restored), (&postgres, &postgres.open().await)], 1, 40).await;
    assert_eq!(moved.verify().await.unwrap().faults, [""; 0]);
}
