//! The file handling that several of Purser's crates share.

mod atomic;
pub mod key;
mod secret;
mod text;
mod toml;

pub use atomic::{AtomicFile, write_atomically};
pub use secret::{SecretError, SecretSource, trim_secret};
pub use text::{read_text, text_of};
pub use toml::{TomlError, parse_toml};
