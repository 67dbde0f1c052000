//! Copies a journal between SQLite and PostgreSQL, row for row. No record is read or sealed anew, so the
//! copy verifies if, and only if, the original does.

use std::path::Path;
use std::pin::pin;

use purser_core::Digest;
use purser_ports::StoreError;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OptionalExtension, params_from_iter};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Column, Row};

use crate::PostgresStore;
use crate::postgres::pool::{Columns, Lent, query, unavailable};
use crate::postgres::schema::{lock_head, origin};
use crate::sqlite::{Failure, schema};

/// Besides the head, which is there from the start.
const TABLES: [&str; 9] = [
    "journal",
    "journal_gaps",
    "runs",
    "run_writes",
    "keys",
    "shares",
    "outbox",
    "tokens",
    "tallies",
];
pub(crate) const MOVED: &str =
    "the journal has moved to PostgreSQL, or is being moved; see `purser database move`";

fn local(error: rusqlite::Error) -> StoreError {
    Failure::from(error).into()
}

/// Whether a SQLite journal holds anything.
pub fn is_in_use(journal: &Path) -> Result<bool, StoreError> {
    if !journal.exists() {
        return Ok(false);
    }
    let any = "SELECT last > 0 OR EXISTS (SELECT 1 FROM tokens) OR EXISTS (SELECT 1 FROM keys) FROM journal_head";
    schema::connect(journal).and_then(|it| it.query_row(any, [], |row| row.get(0))).map_err(local)
}

/// A script that makes every write fail, in any process and for good, or undoes that.
fn fence(is_up: bool) -> String {
    let mut script = String::new();
    for table in TABLES.into_iter().chain(["journal_head"]) {
        for verb in ["INSERT", "UPDATE", "DELETE"] {
            script += &if is_up {
                format!(
                    "CREATE TRIGGER IF NOT EXISTS moved_{table}_{verb} BEFORE {verb} ON {table} BEGIN SELECT raise(ABORT, '{MOVED}'); END;"
                )
            } else {
                format!("DROP TRIGGER IF EXISTS moved_{table}_{verb};")
            };
        }
    }
    script
}

/// Makes a journal whose move was begun writable again. The move may have been committed, so this is for a
/// restored copy, whose writes are paused.
pub fn unfence(journal: &Path) -> Result<(), StoreError> {
    let script = format!("BEGIN IMMEDIATE; {} DROP TABLE IF EXISTS moved; COMMIT", fence(false));
    schema::connect(journal).and_then(|it| it.execute_batch(&script)).map_err(local)
}

/// Runs a migration's data changes, which the fence of an interrupted move would refuse. The caller
/// holds a write transaction, so no other process sees the journal without its fence.
pub(crate) fn without_fence(
    journal: &Connection,
    change: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), Failure> {
    if begun(journal)?.is_none() {
        return change();
    }
    journal.execute_batch(&fence(false))?;
    change()?;
    Ok(journal.execute_batch(&fence(true))?)
}

/// The id of the move that has been begun, and of the database that it is to.
fn begun(journal: &Connection) -> rusqlite::Result<Option<(String, String)>> {
    if !journal.table_exists(None::<&str>, "moved")? {
        return Ok(None);
    }
    journal.query_row("SELECT id, target FROM moved", [], |row| row.try_into()).optional()
}

/// Fails if a move has been begun.
pub(crate) fn require_unfenced(journal: &Connection) -> Result<(), Failure> {
    match begun(journal)? {
        Some(_) => Err(StoreError::Damaged(MOVED.into()).into()),
        None => Ok(()),
    }
}

fn occupied() -> StoreError {
    StoreError::Damaged("that database already holds a journal; name an empty one".into())
}

/// Fails unless the journal may go to this database. It gives the database's id.
pub async fn require_target(journal: &Path, store: &PostgresStore) -> Result<String, StoreError> {
    let begun = schema::connect(journal).and_then(|it| begun(&it)).map_err(local)?;
    let mut lent = store.pool.lend().await?;
    let rows = lent.rows(&query!("SELECT value FROM agreements WHERE name = 'database'")).await?;
    let target: String = rows.first().ok_or_else(occupied)?.value(0)?;
    if begun.as_ref().is_some_and(|(_, begun_to)| *begun_to != target) {
        return Err(StoreError::Damaged(
            "a move to another database was begun, and may have been committed; name that one. If it is gone, \
             make a new home with `purser backup` and `purser restore`".into(),
        ));
    }
    match origin(&mut lent).await? {
        Some(origin) if begun.is_none_or(|(id, _)| id != origin) => Err(occupied()),
        _ => Ok(target),
    }
}

/// Fills an empty database from a SQLite journal that is of this version, in one transaction.
///
/// The journal is fenced first, so at no moment can both be written. After any interruption, doing it
/// again finishes it.
pub async fn to_postgres(path: &Path, store: &PostgresStore) -> Result<(), StoreError> {
    let target = require_target(path, store).await?;
    let (journal, mut lent) = (schema::connect(path).map_err(local)?, store.pool.lend().await?);
    let fenced = || {
        journal.execute_batch("BEGIN IMMEDIATE")?;
        let was_fenced = begun(&journal)?.is_some();
        let note =
            "CREATE TABLE IF NOT EXISTS moved AS SELECT hex(randomblob(16)) AS id, ? AS target";
        journal.execute(note, [&target])?;
        journal.execute_batch(&format!("{} COMMIT", fence(true)))?;
        let id: String =
            journal
                .query_row("SELECT id FROM moved WHERE target = ?", [&target], |row| row.get(0))?;
        Ok((was_fenced, id))
    };
    let (was_fenced, id) = fenced().map_err(local)?;
    if let Err(error) = fill(&journal, &mut lent, &id).await {
        // An earlier try may have been committed, and this one has not found out.
        if !was_fenced {
            unfence(path)?;
        }
        return Err(error);
    }
    lent.commit(&[]).await?;
    // So that the file is whole by itself, wherever it is put.
    journal.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").map_err(local)
}

async fn fill(journal: &Connection, lent: &mut Lent, id: &str) -> Result<(), StoreError> {
    lent.begin_long("BEGIN").await?;
    let is_begun =
        lent.rows(&lock_head()).await?.iter().any(|head| head.value(0).ok() != Some(0_i64));
    if let Some(origin) = origin(lent).await? {
        return if origin == id { Ok(()) } else { Err(occupied()) };
    }
    for table in TABLES {
        if is_begun || !lent.rows(&query!(format!("SELECT FROM {table} LIMIT 1"))).await?.is_empty()
        {
            return Err(occupied());
        }
        copy_in(journal, lent, table).await?;
    }
    let head = journal.query_row("SELECT last, seal FROM journal_head", [], |row| row.try_into());
    let (last, seal): (i64, Vec<u8>) = head.map_err(local)?;
    lent.rows(&query!("UPDATE journal_head SET last = $1, seal = $2", last, seal)).await?;
    lent.rows(&query!("INSERT INTO agreements VALUES ('origin', $1)", id.to_owned())).await?;
    Ok(())
}

fn names(columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|it| format!("\"{}\"", it.name()))).join(", ")
}

async fn copy_in(journal: &Connection, lent: &Lent, table: &str) -> Result<(), StoreError> {
    let shape =
        lent.client().prepare(&format!("SELECT * FROM {table}")).await.map_err(unavailable)?;
    let types = Vec::from_iter(shape.columns().iter().map(|it| it.type_().clone()));
    let sink = lent
        .client()
        .copy_in(&format!("COPY {table} FROM STDIN BINARY"))
        .await
        .map_err(unavailable)?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
    let mut select = journal
        .prepare(&format!("SELECT {} FROM {table}", names(shape.columns())))
        .map_err(local)?;
    let mut rows = select.query([]).map_err(local)?;
    while let Some(row) = rows.next().map_err(local)? {
        let values = types.iter().enumerate().map(|(column, kind)| {
            Ok::<Box<dyn ToSql + Sync>, _>(match (kind, row.get_ref(column)?) {
                (&Type::BYTEA, ValueRef::Text(bytes)) => Box::new(bytes.to_vec()),
                (&Type::BYTEA, _) => Box::new(row.get::<_, Option<Vec<u8>>>(column)?),
                (&Type::INT8, _) => Box::new(row.get::<_, Option<i64>>(column)?),
                (&Type::BOOL, _) => Box::new(row.get::<_, Option<bool>>(column)?),
                _ => Box::new(row.get::<_, Option<String>>(column)?),
            })
        });
        let values = values.collect::<Result<Vec<_>, _>>().map_err(local)?;
        writer
            .as_mut()
            .write(&Vec::from_iter(values.iter().map(Box::as_ref)))
            .await
            .map_err(unavailable)?;
    }
    // Statistics that call a table tiny make for plans that are ruinous once it has grown.
    if writer.finish().await.map_err(unavailable)? >= 1_000 {
        lent.client().batch_execute(&format!("ANALYZE {table}")).await.map_err(unavailable)?;
    }
    Ok(())
}

/// Writes the journal, as of one moment, to a new SQLite file. It gives the digests of the components
/// that were kept by then. `at_that_moment` runs while no replica can commit, so it must be quick.
pub async fn to_sqlite<T>(
    store: &PostgresStore,
    file: &Path,
    at_that_moment: impl FnOnce() -> T,
) -> Result<(Vec<Digest>, T), StoreError> {
    let (mut journal, mut lent) = (schema::connect(file).map_err(local)?, store.pool.lend().await?);
    schema::migrate(&mut journal, &store.seal)?;
    journal.execute_batch("BEGIN; DELETE FROM journal_head").map_err(local)?;
    lent.begin_long("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    // The first query takes the snapshot. Leaving the savepoint releases the lock, and keeps the snapshot.
    let hold = "SAVEPOINT held; SET LOCAL lock_timeout = '10s';
        SET LOCAL idle_in_transaction_session_timeout = '3s';
        LOCK TABLE journal_head IN EXCLUSIVE MODE; SELECT FROM journal_head";
    lent.client().batch_execute(hold).await.map_err(unavailable)?;
    let value = at_that_moment();
    lent.client().batch_execute("ROLLBACK TO held").await.map_err(unavailable)?;
    for (table, columns) in
        TABLES.map(|it| (it, "*")).into_iter().chain([("journal_head", "last, seal")])
    {
        let declare =
            format!("DECLARE all_{table} NO SCROLL CURSOR FOR SELECT {columns} FROM {table}");
        lent.client().batch_execute(&declare).await.map_err(unavailable)?;
        loop {
            let rows = lent.rows(&query!(format!("FETCH 500 FROM all_{table}"))).await?;
            let Some(columns) = rows.first().map(Row::columns) else { break };
            let places = vec!["?"; columns.len()].join(", ");
            let insert = format!("INSERT INTO {table} ({}) VALUES ({places})", names(columns));
            let mut insert = journal.prepare_cached(&insert).map_err(local)?;
            for row in &rows {
                insert.execute(params_from_iter(values(row)?)).map_err(local)?;
            }
        }
    }
    let digests = lent.rows(&query!("SELECT encode(digest, 'hex') FROM components")).await?;
    lent.commit(&[]).await?;
    journal.execute_batch("COMMIT").map_err(local)?;
    let digests = digests.iter().map(|row| row.parsed(0)).collect::<Result<_, _>>()?;
    Ok((digests, value))
}

fn values(row: &Row) -> Result<Vec<Value>, StoreError> {
    let values = row.columns().iter().enumerate().map(|(index, column)| {
        Ok(match *column.type_() {
            Type::BYTEA if column.name() == "capability" => {
                String::from_utf8_lossy(row.value(index)?).into_owned().into()
            }
            Type::BYTEA => row.value::<Option<Vec<u8>>>(index)?.into(),
            Type::INT8 => row.value::<Option<i64>>(index)?.into(),
            Type::BOOL => row.value::<Option<bool>>(index)?.into(),
            _ => row.value::<Option<String>>(index)?.into(),
        })
    });
    values.collect()
}
