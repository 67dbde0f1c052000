//! The `Store` port, over SQLite.

mod seal;
mod snapshot;
mod sqlite;

pub use snapshot::snapshot;
pub use sqlite::SqliteStore;
