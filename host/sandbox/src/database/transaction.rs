//! The transaction of one call. Only the host can end it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, params_from_iter};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit};

use super::confine::{BUSY_TIMEOUT, Confined, LONG_LOG, MAX_VALUE, out_of_time, translate};
use super::{Access, Database};
use crate::bindings::purser::connector::sql::{Error, Table, Value};

const MAX_ROWS: usize = 10_000;
const MAX_BYTES: usize = 8 << 20;

/// The statement cache is keyed by text, and what is in it has been authorised already. So the
/// host's statements carry a mark, and a guest's may not.
const HOST_MARK: &str = "/*host*/";
const BEGIN_READ: &str = "/*host*/ BEGIN";
const BEGIN_WRITE: &str = "/*host*/ BEGIN IMMEDIATE";
const COMMIT: &str = "/*host*/ COMMIT";
const ROLLBACK: &str = "/*host*/ ROLLBACK";
const DATA_VERSION: &str = "/*host*/ PRAGMA data_version";

/// Most statements take microseconds, less than a hop to another thread. These bound one that is tried
/// without it. The sizes bound what SQLite does between two looks at the time.
const BRIEF: Duration = Duration::from_millis(1);
const BRIEF_TEXT: usize = 4 << 10;
const BRIEF_VALUE: i32 = 256 << 10;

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
    has_written: Cell<bool>,
    /// What its statements have taken on other threads. If that is long, it may have written much.
    pub(crate) time_apart: Duration,
}

impl Transaction {
    /// It may wait for another process.
    pub(super) fn begin(confined: &mut Confined) -> Result<(), Error> {
        let connection = &confined.connection;
        if confined.access == Access::Read {
            return as_host(connection, BEGIN_READ);
        }
        if !connection.is_autocommit() {
            as_host(connection, ROLLBACK)?;
        }
        as_host(connection, BEGIN_WRITE)?;
        let version = connection
            .prepare_cached(DATA_VERSION)
            .and_then(|mut it| it.query_row([], |row| row.get(0)));
        confined.data_version = version.map_err(translate)?;
        Ok(())
    }

    /// Says whether it could.
    pub(super) fn begin_at_once(confined: &mut Confined) -> bool {
        if confined.access == Access::Read {
            return Self::begin(confined).is_ok();
        }
        let has_begun = confined.connection.busy_timeout(Duration::ZERO).is_ok()
            && Self::begin(confined).is_ok();
        confined.connection.busy_timeout(BUSY_TIMEOUT).is_ok() && has_begun
    }

    pub(super) fn begun(
        database: Arc<Database>,
        confined: Confined,
        turn: Option<OwnedMutexGuard<()>>,
    ) -> Self {
        Self {
            database,
            confined: Some(confined),
            _turn: turn,
            has_written: Cell::new(false),
            time_apart: Duration::ZERO,
        }
    }

    /// Interrupting a statement that writes rolls back its transaction, which loses nothing until something has
    /// been written. One that may empty or drop a table can be a single, long instruction.
    pub(crate) fn may_try_briefly(&self, text: &str) -> bool {
        let verb = text.split_whitespace().next().unwrap_or_default();
        let is_plain = self.access() == Access::Read
            || ["SELECT", "INSERT", "UPDATE"].iter().any(|it| it.eq_ignore_ascii_case(verb));
        is_plain && text.len() <= BRIEF_TEXT && !self.has_written.get()
    }

    /// It gives nothing if the statement needs more, and [`Self::begin_again`] must then follow.
    pub(crate) fn briefly<T>(
        &self,
        statement: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        let allow =
            |bytes| self.confined().connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, bytes).ok();
        allow(BRIEF_VALUE)?;
        let result = self.until(Instant::now() + BRIEF, statement);
        allow(MAX_VALUE)?;
        Some(result).filter(|it| !matches!(it, Err(Error::Limit(_))))
    }

    /// After an interruption, and unless what the call has read is out of date by now.
    pub(crate) fn begin_again(&mut self) -> Result<(), Error> {
        let Some(confined) = self.confined.as_mut().filter(|it| it.access == Access::Write) else {
            return Ok(());
        };
        let before = confined.data_version;
        Self::begin(confined)?;
        if confined.data_version != before {
            as_host(&confined.connection, ROLLBACK)?;
            return Err(Error::Unavailable("another process has written meanwhile".into()));
        }
        Ok(())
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
        let statement = self.connection()?.prepare_cached(statement).map_err(translate)?;
        self.has_written
            .update(|before| before || (self.access() == Access::Write && !statement.readonly()));
        Ok(statement)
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
    pub(crate) fn until<T>(
        &self,
        deadline: Instant,
        statement: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let watch = &self.confined().watch;
        watch.interrupted.store(false, Ordering::Relaxed);
        *watch.guest_deadline.lock() = Some(deadline);
        let result = statement(self);
        *watch.guest_deadline.lock() = None;
        if watch.interrupted.load(Ordering::Relaxed) { Err(out_of_time()) } else { result }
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
                if rows.len() == MAX_ROWS || bytes > MAX_BYTES {
                    let mib = MAX_BYTES >> 20;
                    return Err(Error::Limit(format!(
                        "a query may give {MAX_ROWS} rows and {mib} MiB"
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
        self.has_written.set(self.access() == Access::Write);
        self.connection()?.execute_batch(script).map_err(translate)
    }

    /// Ends it with no effect, and returns once what it has seen is on disk.
    pub(crate) async fn roll_back(self) -> Result<(), Error> {
        let flusher = Arc::clone(&self.database.flusher);
        drop(self);
        flusher.flush_if_changed().await
    }

    /// Ends it, and returns once what it has written or seen is on disk.
    pub(crate) async fn commit(self) -> Result<(), Error> {
        let (flusher, is_write) =
            (Arc::clone(&self.database.flusher), self.access() == Access::Write);
        // SQLite flushes the header of a log that is new, or begun again after a checkpoint.
        let may_be_slow =
            is_write && (self.time_apart > BRIEF || !(1..=LONG_LOG).contains(&flusher.log_bytes()));
        let commit = move || {
            let (connection, wal) = (self.connection()?, &self.database.wal);
            let committed = connection.prepare_cached(COMMIT).and_then(|mut it| it.execute([]));
            committed.inspect_err(|error| wal.observe(error)).map_err(translate)?;
            if may_be_slow
                && self.database.flusher.log_bytes() > LONG_LOG
                && let Err(error) = wal.checkpoint(connection)
            {
                // The commit stands if the flush below succeeds. At `MAX_LOG`, the error stops writes.
                tracing::error!("{} cannot be checkpointed: {error}", self.database.path.display());
            }
            Ok(())
        };
        if may_be_slow {
            tokio::task::spawn_blocking(commit)
                .await
                .map_err(|it| Error::Unavailable(it.to_string()))??;
        } else {
            commit()?;
        }
        flusher.flush().await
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
