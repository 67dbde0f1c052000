//! Reads, validates and edits purser.toml and the Cedar policy files.

mod edit;
mod file;
mod load;
pub mod policies;
mod rules;

pub use self::edit::ConfigEdit;
pub(crate) use self::edit::set;
pub use self::file::{Config, Tenant, User, ValueError, parse_retention};
pub(crate) use self::load::{parse, read_database, read_text};
