//! A connector's private SQLite file: many readers, and one writer at a time. In these modules the guest
//! is the connector's WebAssembly instance, and the host is Purser.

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
