//! Converts SQLite's errors to those of the `Store` port.

use purser_ports::StoreError;
use purser_sqlite::Wal;
use rusqlite::{ErrorCode, ffi};

use crate::rows::damaged;

pub(crate) type Result<T, E = SqliteError> = std::result::Result<T, E>;

pub(super) const MOVED: &str =
    "the journal has moved to PostgreSQL, or is being moved; see `purser database move`";

/// A driver's error or a [`StoreError`], so that `?` works on both. It becomes a `StoreError` at
/// the port.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SqliteError {
    #[error(transparent)]
    Driver(#[from] rusqlite::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl SqliteError {
    /// Marks the log suspect, which stops further commits, if this error is a failed flush.
    pub(super) fn report_to(&self, wal: &Wal) {
        if let Self::Driver(error) = self {
            wal.observe(error);
        }
    }
}

impl From<purser_sqlite::Error> for SqliteError {
    fn from(error: purser_sqlite::Error) -> Self {
        use purser_sqlite::Error::{NetworkFileSystem, NotWal, Sqlite};

        match error {
            Sqlite(error) => Self::Driver(error),
            NetworkFileSystem(_) | NotWal(_) => StoreError::Damaged(error.to_string()).into(),
            _ => StoreError::Unavailable(error.to_string()).into(),
        }
    }
}

impl From<SqliteError> for StoreError {
    fn from(error: SqliteError) -> Self {
        let error = match error {
            SqliteError::Store(error) => return error,
            SqliteError::Driver(error) => error,
        };
        match error.sqlite_error().map(|cause| (cause.code, cause.extended_code.get())) {
            None | Some((ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase, _)) => {
                damaged(error)
            }
            // The journal's only triggers are those that make it read-only for a move.
            Some((_, ffi::SQLITE_CONSTRAINT_TRIGGER)) => Self::Damaged(MOVED.into()),
            Some(_) => Self::Unavailable(error.to_string()),
        }
    }
}
