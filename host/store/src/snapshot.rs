//! Copies and checks a SQLite database that is in use, such as the journal (Purser's event log).

use std::io;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::backup::Backup;

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    Ok(connection)
}

/// A consistent view of a database. It is an open read transaction, which does not block writers.
pub struct Snapshot(Connection);

impl Snapshot {
    pub fn begin(path: &Path) -> io::Result<Self> {
        let connection = connect(path).map_err(io::Error::other)?;
        // A transaction takes its snapshot at its first read.
        connection.execute_batch("BEGIN; PRAGMA schema_version").map_err(io::Error::other)?;
        Ok(Self(connection))
    }

    /// Writes the database to a new file.
    pub fn write_to(self, file: &Path) -> io::Result<()> {
        let mut target = Connection::open(file).map_err(io::Error::other)?;
        let backup = Backup::new(&self.0, &mut target).map_err(io::Error::other)?;
        backup
            .run_to_completion(i32::MAX, Duration::from_millis(50), None)
            .map_err(io::Error::other)
    }
}

/// Writes a snapshot of the database at `from` to a new file, without blocking writers.
pub fn snapshot(from: &Path, to: &Path) -> io::Result<()> {
    Snapshot::begin(from)?.write_to(to)
}

/// Writes a snapshot of a journal to a new file. `while_locked` runs at the moment of the snapshot,
/// while no process can commit to the journal, so it must be quick.
pub fn snapshot_journal<T>(
    journal: &Path,
    file: &Path,
    while_locked: impl FnOnce() -> T,
) -> io::Result<T> {
    let lock = connect(journal).map_err(io::Error::other)?;
    lock.execute_batch("BEGIN IMMEDIATE").map_err(io::Error::other)?;
    let snapshot = Snapshot::begin(journal)?;
    let value = while_locked();
    drop(lock);
    snapshot.write_to(file)?;
    Ok(value)
}

/// Runs SQLite's quick integrity check, and fails with the first problem that it finds.
pub fn check_integrity(file: &Path) -> io::Result<()> {
    let check = |connection: Connection| {
        connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))
    };
    let found = Connection::open(file)
        .and_then(check)
        .map_err(|error| io::Error::other(error.to_string()))?;
    if found == "ok" { Ok(()) } else { Err(io::Error::other(found)) }
}
