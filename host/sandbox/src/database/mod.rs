//! A connector's private SQLite file: many readers, and one writer at a time.

mod confine;
mod flush;
#[cfg(test)]
mod tests;
mod transaction;

use std::path::PathBuf;
use std::sync::{Arc, Once, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use purser_sqlite::{IDLE_TIMEOUT, IdlePool, Wal};
use tokio::sync::{Mutex as AsyncMutex, Semaphore};

pub(crate) use self::transaction::Transaction;

use self::confine::{BUSY_TIMEOUT, Confined, MAX_LOG, translate_wal};
use self::flush::Flusher;
use crate::bindings::purser::connector::sql::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Database {
    path: PathBuf,
    idle_readers: IdlePool<Confined>,
    /// Starts the task that closes idle readers.
    reaper: Once,
    idle_writer: Mutex<Option<Confined>>,
    /// This process's writers queue here, and not in SQLite's busy handler, which sleeps.
    turn: Arc<AsyncMutex<()>>,
    slow_reads: Arc<Semaphore>,
    flusher: Arc<Flusher>,
    wal: Arc<Wal>,
}

impl Database {
    /// The file is opened, and made if need be, by the first transaction.
    pub(crate) fn new(path: PathBuf) -> Arc<Self> {
        let (idle_readers, idle_writer, turn) = Default::default();
        let wal = Arc::new(Wal::of(&path));
        Arc::new(Self {
            flusher: Flusher::of(&path, Arc::clone(&wal)),
            wal,
            reaper: Once::new(),
            path,
            idle_readers,
            idle_writer,
            turn,
            slow_reads: Semaphore::new(2).into(),
        })
    }

    pub(crate) async fn begin(self: &Arc<Self>, access: Access) -> Result<Transaction, Error> {
        self.reaper.call_once(|| drop(tokio::spawn(close_idle_readers(Arc::downgrade(self)))));
        let (turn, mut idle) = match access {
            Access::Read => (None, self.idle_readers.take()),
            Access::Write => {
                let turn = Arc::clone(&self.turn).lock_owned().await;
                (Some(turn), self.idle_writer.lock().take())
            }
        };
        let database = Arc::clone(self);
        let is_log_ready = match access {
            Access::Read => !self.wal.has_failed(),
            Access::Write => !self.wal.is_suspect() && self.flusher.log_bytes() <= MAX_LOG,
        };
        if is_log_ready && let Some(connection) = idle.take_if(Transaction::begin_at_once) {
            return Ok(Transaction::begun(database, connection, turn));
        }
        let begin = move || {
            let mut connection = idle.map_or_else(|| database.connect(access), Ok)?;
            if let Err(error) = database.prepare_log(&connection) {
                database.put_back(connection);
                return Err(translate_wal(error));
            }
            Transaction::begin(&mut connection)
                .map(|()| Transaction::begun(database, connection, turn))
        };
        let begun = tokio::task::spawn_blocking(begin).await;
        begun.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    fn connect(&self, access: Access) -> Result<Confined, Error> {
        let confined = Confined::open(&self.path, access, Arc::clone(&self.wal))?;
        self.flusher.follow_commits(&self.path)?;
        if access == Access::Write {
            self.flusher.follow_log()?;
            self.wal.start_writing(&confined.connection).map_err(translate_wal)?;
        }
        Ok(confined)
    }

    /// Empties a log that is suspect, or too long to be written to. It may wait for readers.
    fn prepare_log(&self, confined: &Confined) -> Result<(), purser_sqlite::Error> {
        self.wal.recover(&confined.connection)?;
        if confined.access == Access::Write && self.flusher.log_bytes() > MAX_LOG {
            self.wal.truncate(&confined.connection, BUSY_TIMEOUT)?;
        }
        Ok(())
    }

    fn put_back(&self, connection: Confined) {
        // Opening one costs more than many calls, and a site's limit on calls bounds their number.
        match connection.access {
            Access::Write => *self.idle_writer.lock() = Some(connection),
            Access::Read => self.idle_readers.put(connection),
        }
    }
}

/// Runs until the database is dropped.
async fn close_idle_readers(database: Weak<Database>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        let Some(database) = database.upgrade() else { return };
        let close = move || database.idle_readers.close_expired(Instant::now());
        tokio::task::spawn_blocking(close).await.ok();
    }
}
