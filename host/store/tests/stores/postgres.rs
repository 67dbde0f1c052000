//! Tests the failures that only a database across a network has: lost replies, stalls, standbys and
//! restarts.

use futures_util::future::join_all;
use purser_core::Timestamp;
use purser_core::run::{Commit, Lease, Share};
use purser_harness::{CommitFault, Postgres, PostgresProxy, Signal};
use purser_ports::{CommitError, Store, StoreError};
use purser_store::IfEmpty;

use crate::database::TestDatabase;
use crate::samples::{KEY, commit, run};

fn spending(n: u8) -> Commit {
    let share = Share { counter: KEY, until: Timestamp::NEVER, run: None };
    Commit { shares: vec![(share, 1)], ..commit(n, 0, Lease::Leave) }
}

/// Opens a store through a proxy that can cut or stall its connection.
async fn open_through_proxy(
    database: &mut TestDatabase,
) -> (PostgresProxy, purser_store::PostgresStore) {
    let proxy = PostgresProxy::start(database.server().address).unwrap();
    let store = database.connect(&Postgres::url_at(proxy.address), IfEmpty::Create).await.unwrap();
    store.commit(spending(0)).await.unwrap();
    (proxy, store)
}

#[tokio::test]
async fn replicas_that_start_together_on_an_empty_database_all_open_it() {
    let mut database = TestDatabase::postgres();
    let stores = join_all((0..6).map(|_| database.open())).await;
    for (n, store) in (0..).zip(&stores) {
        store.commit(spending(n)).await.unwrap();
    }
    assert_eq!(stores[0].verify().await.unwrap().head, 6);
    assert_eq!(
        database
            .server()
            .sql("SELECT rolsuper FROM pg_roles WHERE rolname = current_user")
            .unwrap(),
        "f"
    );
}

#[tokio::test]
async fn a_commit_is_made_once_whether_it_or_its_answer_is_lost() {
    let mut database = TestDatabase::postgres();
    let (proxy, store) = open_through_proxy(&mut database).await;
    for (n, fault) in
        (1..).zip([CommitFault::DropResponse, CommitFault::DropRequest, CommitFault::DropResponse])
    {
        proxy.fail_next_commit(fault);
        // If the store repeated the commit, it would be stale. If it assumed a loss, it would
        // return an error.
        store.commit(spending(n)).await.unwrap();
        assert!(proxy.has_injected_fault());
        assert_eq!(store.total(KEY, Timestamp::from_millis(0)).await.unwrap(), i64::from(n) + 1);
    }
    assert_eq!(store.verify().await.unwrap().head, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_stalls_with_the_lock_does_not_stop_the_others() {
    for stall in [CommitFault::Stall, CommitFault::StallInStatement] {
        let mut database = TestDatabase::postgres();
        let (proxy, stalling) = open_through_proxy(&mut database).await;
        let other = database.open().await;
        proxy.fail_next_commit(stall);
        let stalled = tokio::spawn(async move { stalling.commit(spending(1)).await });
        purser_harness::until("it stalls", || Ok(proxy.has_injected_fault().then_some(())))
            .unwrap();
        other.commit(spending(2)).await.unwrap();
        stalled.await.unwrap().unwrap();
        assert_eq!(other.verify().await.unwrap().head, 3);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_that_no_standby_has_is_not_confirmed_by_its_receipt() {
    let mut database = TestDatabase::postgres();
    drop(database.open().await);
    let settings = "synchronous_standby_names = 'absent'\nsynchronous_commit = local";
    database.server().write_file("postgresql.auto.conf", settings).unwrap();
    database.server().stop(Signal::INT).and_then(|()| database.server().launch()).unwrap();
    let url = database.server().url();
    let store = database.connect(&url, IfEmpty::Refuse).await.unwrap();
    let waiting = tokio::spawn(async move { store.commit(spending(1)).await });
    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    purser_harness::until("it waits for the standby", || {
        Ok((database.server().sql(end)? == "t").then_some(()))
    })
    .unwrap();
    assert!(matches!(waiting.await.unwrap(), Err(CommitError::Store(StoreError::Unconfirmed(_)))));
}

#[tokio::test]
async fn commits_that_queue_up_share_one_transaction() {
    let mut database = TestDatabase::postgres();
    let (proxy, store) = open_through_proxy(&mut database).await;
    proxy.take_traffic();
    join_all((1..=50).map(|n| store.commit(spending(n))))
        .await
        .into_iter()
        .for_each(Result::unwrap);
    assert_eq!(proxy.take_traffic().commits, 1);
}

#[tokio::test]
async fn a_flushed_commit_survives_a_crash_and_the_store_reconnects() {
    let mut database = TestDatabase::postgres();
    // These settings would lose the commit if the store relied on the server's defaults.
    database.edit("ALTER ROLE purser SET synchronous_commit = off");
    database.server().write_file("postgresql.auto.conf", "wal_writer_delay = 10s").unwrap();
    database.server().stop(Signal::INT).and_then(|()| database.server().launch()).unwrap();
    let store = database.open().await;
    store.commit(spending(1)).await.unwrap();
    database.server().stop(Signal::QUIT).unwrap();
    assert!(matches!(
        store.commit(spending(2)).await,
        Err(CommitError::Store(StoreError::Unavailable(_)))
    ));
    assert!(store.check().await.is_err() && store.key(KEY).await.is_err());

    database.server().launch().unwrap();
    assert_eq!(store.records(&run(1)).await.unwrap(), ["record 0"]);
    store.commit(spending(2)).await.unwrap();
}

#[tokio::test]
async fn a_commit_that_the_database_refuses_is_known_not_to_be_stored() {
    let database = TestDatabase::postgres();
    let store = database.open().await;
    database.edit("ALTER TABLE shares ADD CHECK (false)");
    assert!(matches!(
        store.commit(spending(1)).await,
        Err(CommitError::Store(StoreError::Unavailable(_)))
    ));
    assert_eq!(store.verify().await.unwrap().head, 0);

    database.edit("UPDATE journal_head SET format = 99");
    assert!(store.check().await.unwrap_err().to_string().contains("newer Purser"));
}

#[tokio::test]
async fn a_write_waits_for_a_full_flush_whatever_the_servers_default() {
    let database = TestDatabase::postgres();
    drop(database.open().await);
    let is_flushed = "CHECK (current_setting('synchronous_commit') IN ('on', 'remote_apply'))";
    database.edit(&format!("ALTER TABLE journal ADD {is_flushed}"));
    for (n, weaker) in (1..).zip(["off", "local", "remote_write"]) {
        database.edit(&format!("ALTER ROLE purser SET synchronous_commit = {weaker}"));
        database.open().await.commit(spending(n)).await.unwrap();
    }
}
