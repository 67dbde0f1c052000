//! Commits share flushes. A commit only reaches SQLite's write-ahead log, and frees the database for the next
//! call. Its call ends once the log has been flushed after it.
//!
//! That is enough, since SQLite flushes the log before a checkpoint, and the database before it reuses the log.
//!
//! Other calls can see a commit before its flush. So one that commits nothing also ends only after a flush,
//! unless the database is unchanged since the last one.

use std::fs::{File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use purser_sqlite::Wal;
use tokio::sync::Mutex as AsyncMutex;

use super::Access;
use super::confine::{Confined, translate};
use crate::bindings::purser::connector::sql::Error;

pub(super) struct Flusher {
    path: PathBuf,
    wal: Arc<Wal>,
    /// Open from before the writer's first commit, since an error is told only to the files that were open
    /// when it came about. SQLite keeps no lock on the log that closing this would drop.
    pub(super) log: Mutex<Option<Arc<File>>>,
    /// How many callers have asked, and how many of them a finished flush covers.
    asked: AtomicU64,
    covered: Arc<AsyncMutex<u64>>,
    /// It never writes, so its `data_version` changes with every commit by any process.
    observer: Mutex<Option<Confined>>,
    /// The observer's `data_version` just before the last successful flush.
    flushed_version: Mutex<Option<i64>>,
}

impl Flusher {
    pub(super) fn of(database: &Path, wal: Arc<Wal>) -> Arc<Self> {
        let mut path = database.as_os_str().to_owned();
        path.push("-wal");
        let (log, asked, covered, observer, flushed_version) = Default::default();
        Arc::new(Self { path: path.into(), wal, log, asked, covered, observer, flushed_version })
    }

    fn open(&self) -> Result<Arc<File>, Error> {
        let log = OpenOptions::new().write(true).open(&self.path);
        log.map(Arc::new).map_err(|error| {
            Error::Unavailable(format!("its log cannot be opened: {}", error.kind()))
        })
    }

    /// A writer has been connected.
    pub(super) fn follow_log(&self) -> Result<(), Error> {
        *self.log.lock() = Some(self.open()?);
        Ok(())
    }

    /// Connects the observer, once.
    pub(super) fn follow_commits(&self, database: &Path) -> Result<(), Error> {
        if self.observer.lock().is_none() {
            let observer = Confined::open(database, Access::Read, Arc::clone(&self.wal))?;
            // It is asked on threads that serve calls.
            observer.connection.busy_timeout(Duration::ZERO).map_err(translate)?;
            self.observer.lock().get_or_insert(observer);
        }
        Ok(())
    }

    /// Returns `None` if the version cannot be read at once.
    fn version(&self) -> Option<i64> {
        let observer = self.observer.lock();
        let mut statement =
            observer.as_ref()?.connection.prepare_cached("PRAGMA data_version").ok()?;
        statement.query_row([], |row| row.get(0)).ok()
    }

    fn is_flushed(&self, version: Option<i64>) -> bool {
        version.is_some() && *self.flushed_version.lock() == version
    }

    pub(super) fn log_bytes(&self) -> u64 {
        self.log.lock().as_ref().and_then(|it| it.metadata().ok()).map_or(0, |it| it.len())
    }

    /// Returns once all that was committed before, by any process, is on disk.
    pub(super) async fn flush(self: Arc<Self>) -> Result<(), Error> {
        self.flush_up_to(None).await
    }

    /// Like [`Self::flush`], but it returns at once if nothing was committed since the last flush.
    pub(super) async fn flush_if_changed(self: Arc<Self>) -> Result<(), Error> {
        let version = self.version();
        if self.is_flushed(version) { Ok(()) } else { self.flush_up_to(version).await }
    }

    /// A flush that is under way is enough if it began at `version`.
    async fn flush_up_to(self: Arc<Self>, version: Option<i64>) -> Result<(), Error> {
        let own = self.asked.fetch_add(1, Ordering::SeqCst) + 1;
        // On a busy machine this lets more commits in. On an idle one it returns at once.
        tokio::task::yield_now().await;
        let mut covered = Arc::clone(&self.covered).lock_owned().await;
        if *covered >= own || self.is_flushed(version) {
            return Ok(());
        }
        let flush = move || {
            let (asked, log) = (self.asked.load(Ordering::SeqCst), self.log.lock().clone());
            let version = self.version();
            let has_failed = log.map_or_else(|| self.open(), Ok)?.sync_data().is_err();
            // After one failure, the system may have dropped frames and still report this flush as done.
            if has_failed || self.wal.is_suspect() {
                self.wal.mark_suspect();
                tracing::error!("{} could not be flushed; check the disk", self.path.display());
                return Err(Error::Unavailable("the disk has failed to flush it".into()));
            }
            *covered = asked;
            *self.flushed_version.lock() = version;
            Ok(())
        };
        tokio::task::spawn_blocking(flush)
            .await
            .map_err(|error| Error::Unavailable(error.to_string()))?
    }
}
