//! SQLite helpers for Purser's own database and its connectors' databases: a write-ahead
//! log that is safe to append to, and connections that are closed when they are idle.

mod filesystem;
mod frames;
mod idle;
mod wal;

pub use idle::{IDLE_TIMEOUT, IdlePool};
pub use wal::Wal;

/// Why a write-ahead log cannot be used. A connector may see the message, so none names a path.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the database is on a network file system ({0}), where SQLite can lose or corrupt data; \
         move the home's data folder to a local disk"
    )]
    NetworkFileSystem(String),
    #[error(
        "SQLite cannot keep a write-ahead log here, and stays in journal mode {0}; \
         move the home's data folder to a local disk"
    )]
    NotWal(String),
    #[error("the write-ahead log must be emptied first, and another connection is still using it")]
    Busy,
    #[error(
        "the disk failed to flush the write-ahead log and has lost part of it; \
         check the disk, stop every Purser process of this home, and start again"
    )]
    LostFrames,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}
