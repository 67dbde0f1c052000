//! Local MCP servers: programs that Purser starts, and talks to over their standard streams.
//!
//! A connector sends HTTP requests to a reserved origin, which Purser serves from those streams. So the
//! requests are checked and counted as any others are.

mod child;
mod command;
mod connection;
mod environment;
mod error;
mod handshake;
#[cfg(target_os = "linux")]
mod linux;
mod message;
#[cfg(target_os = "linux")]
mod namespace;
mod process;
mod protected;
mod server;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod watchdog;

pub use self::command::{LocalCommand, TimeSetting};
pub(crate) use self::connection::RequestError;
pub use self::error::StartError;
pub(crate) use self::message::Message;
pub use self::protected::ProtectedPaths;
pub(crate) use self::server::LastProcesses;
pub use self::server::LocalServer;

/// The reserved origin. No name under `.invalid` exists on any network.
pub const LOCAL_ORIGIN: &str = "http://stdio.invalid";

/// Appends a line to the connector's log.
pub type LogSink = std::sync::Arc<dyn Fn(&str) + Send + Sync>;
