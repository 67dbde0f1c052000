//! The transaction of one call. Only the host can end it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, params_from_iter};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit};

use super::confine::{Confined, translate};
use super::{Access, Database};
use crate::bindings::purser::connector::sql::{Error, Table, Value};

const MOST_ROWS: usize = 10_000;
const MOST_BYTES: usize = 8 << 20;

/// The statement cache is keyed by text, and what is in it has been authorised already. So the
/// host's statements carry a mark, and a guest's may not.
const HOST_MARK: &str = "/*host*/";
const BEGIN_READ: &str = "/*host*/ BEGIN";
const BEGIN_WRITE: &str = "/*host*/ BEGIN IMMEDIATE";
const COMMIT: &str = "/*host*/ COMMIT";
const ROLLBACK: &str = "/*host*/ ROLLBACK";

fn as_host(connection: &Connection, statement: &str) -> Result<(), Error> {
    connection
        .prepare_cached(statement)
        .and_then(|mut it| it.execute([]))
        .map(drop)
        .map_err(translate)
}

pub(crate) struct Transaction {
    database: Arc<Database>,
    /// Taken only by `drop`.
    confined: Option<Confined>,
    _turn: Option<OwnedMutexGuard<()>>,
}

impl Transaction {
    pub(super) fn begin(
        database: Arc<Database>,
        confined: Confined,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Result<Self, Error> {
        let begin = if confined.access == Access::Write { BEGIN_WRITE } else { BEGIN_READ };
        as_host(&confined.connection, begin)?;
        Ok(Self { database, confined: Some(confined), _turn: turn })
    }

    fn confined(&self) -> &Confined {
        self.confined.as_ref().expect("the connection stays until the transaction is dropped")
    }

    /// A statement such as `INSERT OR ROLLBACK` can end the transaction. Any after it would commit
    /// by itself.
    fn connection(&self) -> Result<&Connection, Error> {
        Some(&self.confined().connection)
            .filter(|connection| !connection.is_autocommit())
            .ok_or_else(|| Error::Denied("an earlier statement rolled the transaction back".into()))
    }

    fn prepare(&self, statement: &str) -> Result<CachedStatement<'_>, Error> {
        if statement.trim_start().starts_with(HOST_MARK) {
            return Err(Error::Denied("only the host controls the transaction".into()));
        }
        self.connection()?.prepare_cached(statement).map_err(translate)
    }

    pub(crate) fn access(&self) -> Access {
        self.confined().access
    }

    /// A slow statement has a thread to itself, so few of one database's reads may be slow at once.
    pub(crate) fn turn_to_be_slow(
        &self,
    ) -> impl Future<Output = Option<OwnedSemaphorePermit>> + use<> {
        let turns = (self.access() == Access::Read).then(|| Arc::clone(&self.database.slow_reads));
        async { turns?.acquire_owned().await.ok() }
    }

    /// Runs a guest's statement, under the guest's restrictions.
    pub(crate) fn until<T>(&self, deadline: Instant, statement: impl FnOnce(&Self) -> T) -> T {
        let watch = &self.confined().watch;
        watch.interrupted.store(false, Ordering::Relaxed);
        *watch.guest_deadline.lock() = Some(deadline);
        let result = statement(self);
        *watch.guest_deadline.lock() = None;
        result
    }

    pub(crate) fn was_interrupted(&self) -> bool {
        self.confined().watch.interrupted.load(Ordering::Relaxed)
    }

    pub(crate) fn query(&self, statement: &str, params: &[Value]) -> Result<Table, Error> {
        let mut statement = self.prepare(statement)?;
        let columns: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let mut found =
            statement.query(params_from_iter(params.iter().map(borrowed))).map_err(translate)?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(row) = found.next().map_err(translate)? {
            let cells = (0..columns.len()).map(|column| {
                let cell = row.get_ref(column).map_err(translate)?;
                bytes += size_of::<Value>() + cell.as_bytes().map_or(0, <[u8]>::len);
                if rows.len() == MOST_ROWS || bytes > MOST_BYTES {
                    let mib = MOST_BYTES >> 20;
                    return Err(Error::Limit(format!(
                        "a query may give {MOST_ROWS} rows and {mib} MiB"
                    )));
                }
                Ok(owned(cell))
            });
            let cells = cells.collect::<Result<_, _>>()?;
            rows.push(cells);
        }
        Ok(Table { columns, rows })
    }

    pub(crate) fn execute(&self, statement: &str, params: &[Value]) -> Result<u64, Error> {
        let mut statement = self.prepare(statement)?;
        Ok(statement.execute(params_from_iter(params.iter().map(borrowed))).map_err(translate)?
            as u64)
    }

    /// It stops at the first error, so no statement runs after one that rolled back.
    pub(crate) fn execute_script(&self, script: &str) -> Result<(), Error> {
        self.connection()?.execute_batch(script).map_err(translate)
    }

    pub(crate) fn commit(self) -> Result<(), Error> {
        as_host(self.connection()?, COMMIT)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let Some(confined) = self.confined.take() else { return };
        *confined.watch.guest_deadline.lock() = None;
        let connection = &confined.connection;
        // A connection that will not roll back is closed, which does.
        if connection.is_autocommit() || as_host(connection, ROLLBACK).is_ok() {
            self.database.put_back(confined);
        }
    }
}

fn owned(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(whole) => Value::Integer(whole),
        ValueRef::Real(real) => Value::Real(real),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.to_vec()),
    }
}

fn borrowed(param: &Value) -> ValueRef<'_> {
    match param {
        Value::Null => ValueRef::Null,
        Value::Integer(whole) => ValueRef::Integer(*whole),
        Value::Real(real) => ValueRef::Real(*real),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Blob(bytes) => ValueRef::Blob(bytes),
    }
}
