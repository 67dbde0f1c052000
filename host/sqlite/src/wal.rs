//! Manages a database's write-ahead log, and recovers it after a failed flush.
//!
//! After a failed fsync, Linux may drop the pages that it could not write and report the next fsync
//! as successful. One lost frame voids every later commit in the log. So the log is then *suspect*:
//! nothing may be committed until it has been copied into the database and truncated.
//!
//! A marker file tells other processes, including later ones, that the log is suspect. The marker
//! needs no flush of its own, because after a reboot SQLite reads what is really on the disk.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ffi};

use crate::{Error, filesystem, frames};

/// How long a recovery waits for other connections to finish with the log.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub struct Wal {
    marker: PathBuf,
    /// The marker's copy in memory, since a failing disk may not be able to store the file.
    has_failed: AtomicBool,
    recovering: Mutex<()>,
}

fn is_flush_failure(error: &rusqlite::Error) -> bool {
    let code = error.sqlite_error().map(|error| error.extended_code.get());
    matches!(code, Some(ffi::SQLITE_IOERR_FSYNC | ffi::SQLITE_IOERR_DIR_FSYNC))
}

impl Wal {
    pub fn of(database: &Path) -> Self {
        let mut marker = database.as_os_str().to_owned();
        marker.push("-suspect");
        Self {
            marker: marker.into(),
            has_failed: AtomicBool::new(false),
            recovering: Mutex::new(()),
        }
    }

    /// Puts a new connection in WAL mode. Fails on a file system where that mode is not safe.
    pub fn enable(connection: &Connection) -> Result<(), Error> {
        let path = connection.path().and_then(|path| fs::canonicalize(path).ok());
        if let Some(kind) = path.and_then(|path| filesystem::network_type(&path)) {
            return Err(Error::NetworkFileSystem(kind));
        }
        let mode: String =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if mode != "wal" {
            return Err(Error::NotWal(mode));
        }
        // SQLite ignores a failed flush in an automatic checkpoint, and the kernel reports it once.
        Ok(connection.execute_batch("PRAGMA wal_autocheckpoint = 0")?)
    }

    /// Returns the number of committed frames in the log, unless another connection is rebuilding it.
    pub fn frames(connection: &Connection) -> rusqlite::Result<Option<u64>> {
        let count: i64 =
            connection.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1))?;
        Ok(u64::try_from(count).ok())
    }

    /// Records that a flush has failed.
    pub fn mark_suspect(&self) {
        self.has_failed.store(true, Ordering::SeqCst);
        // An error is tolerable here. A process that has the log open learns of the failure from
        // its own next flush, and one that opens the log later empties it in `start_writing`.
        File::create(&self.marker).ok();
    }

    /// Marks the log suspect if `error` is a failed flush. Call this with every error of a commit
    /// or a checkpoint.
    pub fn observe(&self, error: &rusqlite::Error) {
        if is_flush_failure(error) {
            self.mark_suspect();
        }
    }

    /// Like [`Self::is_suspect`], but makes no system call, so it misses other processes' failures.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::SeqCst)
    }

    pub fn is_suspect(&self) -> bool {
        self.has_failed() || self.marker.exists()
    }

    /// Empties the log before a process first writes, because the previous process may have died
    /// between a failed flush and writing the marker. A log that another process has open is left
    /// alone, because that process would have seen the failure itself.
    pub fn start_writing(&self, connection: &Connection) -> Result<(), Error> {
        if !self.is_suspect() {
            // `recover` handles a failed flush. Other errors are ignored, so that the database
            // opens on a full disk.
            self.truncate(connection, Duration::ZERO).ok();
        }
        self.recover(connection)
    }

    /// Makes a suspect log safe to append to. It does nothing if the log is not suspect.
    pub fn recover(&self, connection: &Connection) -> Result<(), Error> {
        let _recovering = self.recovering.lock();
        if !self.is_suspect() {
            return Ok(());
        }
        let attempt =
            || verify(connection).and_then(|()| self.truncate(connection, RECOVERY_TIMEOUT));
        match attempt() {
            // The kernel reports a failure once to each open file, so this may be the old failure.
            Err(Error::Sqlite(error)) if is_flush_failure(&error) => attempt()?,
            attempted => attempted?,
        }
        match fs::remove_file(&self.marker) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => self.has_failed.store(false, Ordering::SeqCst),
        }
        Ok(())
    }

    /// Copies as much of the log into the database as readers allow, without waiting for them.
    pub fn checkpoint(&self, connection: &Connection) -> Result<(), Error> {
        if self.is_suspect() {
            return self.recover(connection);
        }
        self.run(connection, "PRAGMA wal_checkpoint(PASSIVE)").map(drop)
    }

    /// Copies the whole log into the database and empties it. It waits up to `timeout` for readers.
    pub fn truncate(&self, connection: &Connection, timeout: Duration) -> Result<(), Error> {
        let deadline = Instant::now() + timeout;
        let usual_ms: u64 = connection.query_row("PRAGMA busy_timeout", [], |row| row.get(0))?;
        // SQLite's busy handler waits for one slot, which overlapping readers can hold for ever.
        connection.busy_timeout(Duration::ZERO)?;
        let truncated = loop {
            match self.run(connection, "PRAGMA wal_checkpoint(TRUNCATE)") {
                Ok(true) => break Ok(()),
                Ok(false) if Instant::now() < deadline => std::thread::sleep(RETRY_INTERVAL),
                Ok(false) => break Err(Error::Busy),
                Err(error) => break Err(error),
            }
        };
        connection.busy_timeout(Duration::from_millis(usual_ms))?;
        truncated
    }

    /// Runs a checkpoint statement. Returns false if another connection kept it from finishing.
    fn run(&self, connection: &Connection, checkpoint: &str) -> Result<bool, Error> {
        let is_busy = connection.query_row(checkpoint, [], |row| row.get::<_, bool>(0));
        Ok(!is_busy.inspect_err(|error| self.observe(error))?)
    }

    /// Turns off the checkpoint that the last connection makes when it closes, if the log is
    /// suspect. That checkpoint would copy the log without verifying it.
    pub fn before_close(&self, connection: &Connection) {
        if self.is_suspect() {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).ok();
        }
    }
}

/// Fails if any committed frame of the log has a wrong checksum.
fn verify(connection: &Connection) -> Result<(), Error> {
    let count = Wal::frames(connection)?.ok_or(Error::Busy)?;
    let Some(database) = connection.path().filter(|_| count > 0) else { return Ok(()) };
    // Closing a file drops the process's POSIX locks on it, but SQLite holds none on the log.
    match frames::checksums_match(File::open(format!("{database}-wal"))?, count) {
        Ok(true) => Ok(()),
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error.into()),
        _ => Err(Error::LostFrames),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, SeekFrom, Write};

    use super::*;

    fn connect(path: &Path) -> Connection {
        let connection = Connection::open(path).unwrap();
        Wal::enable(&connection).unwrap();
        connection
    }

    fn with_one_row() -> (tempfile::TempDir, PathBuf, Connection) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        let connection = connect(&path);
        connection.execute_batch("CREATE TABLE t (n); INSERT INTO t VALUES (1)").unwrap();
        (folder, path, connection)
    }

    #[test]
    fn a_database_that_cannot_have_a_log_is_refused() {
        let refused = Wal::enable(&Connection::open_in_memory().unwrap());
        assert!(matches!(refused, Err(Error::NotWal(_))));
    }

    #[test]
    fn a_failed_flush_is_seen_by_every_process_until_the_log_is_empty() {
        let (_folder, path, connection) = with_one_row();
        let failure = rusqlite::ffi::Error::new(ffi::SQLITE_IOERR_FSYNC);
        Wal::of(&path).observe(&rusqlite::Error::SqliteFailure(failure, None));

        let other = Wal::of(&path);
        let reader = connect(&path);
        reader.execute_batch("BEGIN; SELECT count(*) FROM t").unwrap();
        assert!(matches!(other.recover(&connection), Err(Error::Busy)));
        assert!(other.is_suspect());
        drop(reader);
        other.recover(&connection).unwrap();
        assert_eq!((other.is_suspect(), Wal::frames(&connection).unwrap()), (false, Some(0)));
    }

    #[test]
    fn a_lost_frame_is_never_copied_into_the_database() {
        let (_folder, path, connection) = with_one_row();
        connection.execute_batch("INSERT INTO t VALUES (2)").unwrap();
        let mut log = File::options().write(true).open(path.with_extension("db-wal")).unwrap();
        log.seek(SeekFrom::End(-4096)).unwrap();
        log.write_all(&[0; 4096]).unwrap();
        let wal = Wal::of(&path);
        wal.mark_suspect();
        assert!(matches!(wal.recover(&connection), Err(Error::LostFrames)));
        wal.before_close(&connection);
        drop(connection);

        let restarted = connect(&path);
        Wal::of(&path).start_writing(&restarted).unwrap();
        let sum = restarted.query_row("SELECT sum(n) FROM t", [], |row| row.get::<_, i64>(0));
        assert_eq!(sum.unwrap(), 1);
    }
}
