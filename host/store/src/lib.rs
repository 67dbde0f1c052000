//! The `Store` port, over SQLite.

mod seal;
mod sqlite;

pub use seal::Seal;
pub use sqlite::SqliteStore;
