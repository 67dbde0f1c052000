//! A connector's private SQLite file: many readers, and one writer at a time.

mod confine;
mod error;
mod flush;
mod pool;
#[cfg(test)]
mod tests;
mod transaction;
mod watchdog;

pub use self::confine::AccessMode;
pub use self::error::SqlError;
pub use self::pool::Database;
pub(crate) use self::transaction::Transaction;
