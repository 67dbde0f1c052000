//! The `Store` port, over SQLite.

pub mod scratch;
mod seal;
mod snapshot;
mod sqlite;

pub use snapshot::snapshot;
pub use sqlite::SqliteStore;
