//! The `Store` port, over SQLite and over PostgreSQL.
//!
//! A backend only reads and writes rows. The rules are written once: what a commit requires in
//! `purser_ports::precondition`, what makes a journal genuine in `integrity`, and what may be removed in `retention`.

mod backfill;
mod downgrade;
mod health;
mod integrity;
mod listing;
mod postgres;
mod retention;
mod rollback;
mod rows;
pub mod scratch;
mod seal;
mod snapshot;
mod sqlite;
mod token_row;
pub mod transfer;

pub use postgres::{Address, AddressError, IfEmpty, PostgresStore};
pub use rollback::REVOCATION_FILE;
pub use snapshot::{Snapshot, inspect, snapshot, snapshot_journal};
pub use sqlite::SqliteStore;
