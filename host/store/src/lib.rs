//! The `Store` port, over SQLite and over PostgreSQL.
//!
//! A backend only reads and writes rows. What a commit requires, and what makes a journal genuine, are
//! written once, in `purser_ports::precondition` and `evidence`.

mod backfill;
mod downgrade;
mod evidence;
mod health;
mod listing;
mod postgres;
mod rollback;
pub mod scratch;
mod seal;
mod snapshot;
mod sqlite;
mod token_row;
pub mod transfer;

pub use postgres::{Address, IfEmpty, PostgresStore};
pub use rollback::REVOCATION_FILE;
pub use snapshot::{Snapshot, inspect, snapshot, snapshot_journal};
pub use sqlite::SqliteStore;
