use std::sync::Arc;
use std::time::{Duration, Instant};

use super::confine::MAX_LOG;
use super::{Access, Database, Transaction};
use crate::bindings::purser::connector::sql::{Error, Value};

fn as_guest<T>(
    open: &Transaction,
    statement: impl FnOnce(&Transaction) -> Result<T, Error>,
) -> Result<T, Error> {
    open.until(Instant::now() + Duration::from_secs(60), statement)
}

async fn with_table() -> (tempfile::TempDir, Arc<Database>) {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::new(folder.path().join("own.db"));
    let open = database.begin(Access::Write).await.unwrap();
    as_guest(&open, |open| {
        open.execute_script("CREATE TABLE t (n UNIQUE); INSERT INTO t VALUES (1)")
    })
    .unwrap();
    open.commit().await.unwrap();
    (folder, database)
}

async fn count(database: &Arc<Database>) -> i64 {
    let open = database.begin(Access::Read).await.unwrap();
    match as_guest(&open, |open| open.query("SELECT count(*) FROM t", &[])).unwrap().rows[0][0] {
        Value::Integer(count) => count,
        ref other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn what_is_not_committed_is_not_kept() {
    let (_folder, database) = with_table().await;
    let open = database.begin(Access::Write).await.unwrap();
    assert_eq!(as_guest(&open, |open| open.execute("INSERT INTO t VALUES (2)", &[])).unwrap(), 1);
    drop(open);
    assert_eq!(count(&database).await, 1);
}

#[tokio::test]
async fn a_guest_cannot_leave_its_file_or_its_transaction() {
    let (folder, database) = with_table().await;
    let other = folder.path().join("other.db");
    let open = database.begin(Access::Write).await.unwrap();
    for statement in [
        &format!("ATTACH '{}' AS other", other.display()),
        &format!("VACUUM INTO '{}'", other.display()),
        "COMMIT",
        "ROLLBACK",
        " /*host*/ COMMIT",
        "SAVEPOINT s",
        "PRAGMA synchronous = OFF",
        "SELECT * FROM pragma_database_list",
        "CREATE TEMP TABLE stash (n)",
        "CREATE TABLE temp.stash (n)",
        "SELECT load_extension('x')",
    ] {
        assert!(as_guest(&open, |open| open.query(statement, &[])).is_err(), "{statement}");
        assert!(as_guest(&open, |open| open.execute_script(statement)).is_err(), "{statement}");
    }
    assert!(!other.exists());
}

#[tokio::test]
async fn migrations_can_alter_tables_and_use_full_text_search() {
    let (_folder, database) = with_table().await;
    let open = database.begin(Access::Write).await.unwrap();
    let script = "ALTER TABLE t ADD COLUMN m; ALTER TABLE t RENAME COLUMN m TO k;
                  CREATE VIRTUAL TABLE f USING fts5(body); INSERT INTO f VALUES ('a b')";
    as_guest(&open, |open| open.execute_script(script)).unwrap();
    let found = as_guest(&open, |open| open.query("SELECT * FROM f('b')", &[])).unwrap();
    assert_eq!(found.rows.len(), 1);
}

#[tokio::test]
async fn nothing_runs_after_a_statement_that_rolled_back() {
    let (_folder, database) = with_table().await;
    let open = database.begin(Access::Write).await.unwrap();
    let insert = |statement| as_guest(&open, |open| open.execute(statement, &[]));
    assert!(matches!(insert("INSERT OR ROLLBACK INTO t VALUES (1)"), Err(Error::Constraint(_))));
    assert!(matches!(insert("INSERT INTO t VALUES (2)"), Err(Error::Denied(_))));
    assert!(open.commit().await.is_err());
    assert_eq!(count(&database).await, 1);
}

#[tokio::test]
async fn a_read_cannot_write() {
    let (_folder, database) = with_table().await;
    let open = database.begin(Access::Read).await.unwrap();
    let written = as_guest(&open, |open| open.query("DELETE FROM t RETURNING n", &[]));
    assert!(matches!(written, Err(Error::Denied(_))));
}

#[tokio::test]
async fn a_query_is_bounded_in_rows_bytes_and_time() {
    let (_folder, database) = with_table().await;
    let open = database.begin(Access::Read).await.unwrap();
    let endless = |what| {
        format!(
            "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT {what} FROM c"
        )
    };
    for what in ["n", "zeroblob(1000000)"] {
        assert!(matches!(
            as_guest(&open, |open| open.query(&endless(what), &[])),
            Err(Error::Limit(_))
        ));
    }
    let counted = open.until(Instant::now(), |open| open.query(&endless("count(*)"), &[]));
    assert!(matches!(counted, Err(Error::Limit(_))));
    let script = open.until(Instant::now(), |open| open.execute_script("SELECT 1; SELECT 2"));
    assert!(matches!(script, Err(Error::Limit(_))));

    let large = |open: &Transaction| open.query("SELECT length(randomblob(8000000))", &[]);
    assert!(open.briefly(large).is_none() && as_guest(&open, large).is_ok());
}

#[tokio::test]
async fn an_interrupted_first_write_is_made_once_unless_another_process_got_in() {
    let (folder, database) = with_table().await;
    let many = "WITH RECURSIVE c(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM c WHERE n < 1000) INSERT INTO t SELECT n FROM c";
    // Compiled beforehand, so that it is stopped while it writes.
    as_guest(&database.begin(Access::Write).await.unwrap(), |open| open.execute(many, &[]))
        .unwrap();
    for is_overtaken in [true, false] {
        let mut open = database.begin(Access::Write).await.unwrap();
        assert!(
            open.may_try_briefly("SELECT 1")
                && open.until(Instant::now(), |open| open.execute(many, &[])).is_err()
        );
        if is_overtaken {
            rusqlite::Connection::open(folder.path().join("own.db"))
                .unwrap()
                .execute_batch("DELETE FROM t")
                .unwrap();
            assert!(open.begin_again().is_err() && open.commit().await.is_err());
        } else {
            open.begin_again()
                .and_then(|()| as_guest(&open, |open| open.execute(many, &[])))
                .unwrap();
            assert!(!open.may_try_briefly("SELECT 1"));
            open.commit().await.unwrap();
        }
    }
    assert_eq!(count(&database).await, 999);
}

#[tokio::test]
async fn the_log_stays_small_and_no_commit_follows_a_failed_flush_until_it_is_emptied() {
    let (folder, database) = with_table().await;
    let other_process = || Database::new(folder.path().join("own.db"));
    let insert = async |database: Arc<Database>| {
        let open = database.begin(Access::Write).await.unwrap();
        as_guest(&open, |open| open.execute("INSERT INTO t VALUES (randomblob(200000))", &[]))
            .unwrap();
        open.commit().await
    };
    for _ in 0..30 {
        insert(other_process()).await.unwrap();
    }
    for _ in 0..30 {
        insert(Arc::clone(&database)).await.unwrap();
    }
    assert!(folder.path().join("own.db-wal").metadata().unwrap().len() < 6 << 20);

    // This reader keeps the log from being emptied.
    let reader = database.begin(Access::Read).await.unwrap();
    as_guest(&reader, |open| open.query("SELECT count(*) FROM t", &[])).unwrap();
    insert(other_process()).await.unwrap();
    let unflushable = std::fs::File::create("/dev/null").unwrap();
    *database.flusher.log.lock() = Some(unflushable.into());
    assert!(database.begin(Access::Write).await.unwrap().commit().await.is_err());
    assert!(other_process().begin(Access::Write).await.is_err());

    drop(reader);
    insert(other_process()).await.unwrap();
    assert!(folder.path().join("own.db-wal").metadata().unwrap().len() < 600_000);
    assert_eq!(count(&database).await, 63);
}

#[tokio::test]
async fn overlapping_reads_do_not_make_the_log_grow_without_bound() {
    let (folder, database) = with_table().await;
    let log_bytes = || folder.path().join("own.db-wal").metadata().unwrap().len();
    let mut reader = None;
    while log_bytes() <= MAX_LOG {
        let next = database.begin(Access::Read).await.unwrap();
        as_guest(&next, |open| open.query("SELECT 1 FROM t LIMIT 1", &[])).unwrap();
        reader = Some(next);
        let open = database.begin(Access::Write).await.unwrap();
        let script =
            "CREATE TABLE IF NOT EXISTS large (n); INSERT INTO large VALUES (zeroblob(8000000))";
        as_guest(&open, |open| open.execute_script(script)).unwrap();
        open.commit().await.unwrap();
    }
    assert!(matches!(database.begin(Access::Write).await, Err(Error::Unavailable(_))));
    drop(reader);
    let _open = database.begin(Access::Write).await.unwrap();
    assert_eq!(log_bytes(), 0);
}

#[tokio::test]
async fn a_call_that_commits_nothing_waits_for_a_flush_only_after_an_unflushed_commit() {
    for access in [Access::Read, Access::Write] {
        let (folder, database) = with_table().await;
        let read = async || {
            let open = database.begin(access).await.unwrap();
            as_guest(&open, |open| open.query("SELECT n FROM t", &[])).unwrap();
            open.roll_back().await
        };
        // From then on, a flush shows as an error.
        let break_disk = || {
            let unflushable = std::fs::File::create("/dev/null").unwrap();
            database.flusher.log.lock().replace(unflushable.into())
        };
        let other_process = rusqlite::Connection::open(folder.path().join("own.db")).unwrap();
        other_process.execute_batch("PRAGMA synchronous = OFF").unwrap();

        let log = break_disk();
        read().await.unwrap();
        *database.flusher.log.lock() = log;

        other_process.execute_batch("INSERT INTO t VALUES (2)").unwrap();
        read().await.unwrap();
        break_disk();
        read().await.unwrap();

        other_process.execute_batch("INSERT INTO t VALUES (3)").unwrap();
        assert!(matches!(read().await, Err(Error::Unavailable(_))));
    }
}
