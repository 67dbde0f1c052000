//! Local MCP servers: programs that Purser starts, and talks to over their standard streams.

mod command;

pub use self::command::{LocalCommand, TimeSetting};
