//! Purser as a library. A [`Home`] is a folder with a configuration, policies, connectors and a journal
//! (the event log). [`Host::start`] runs one, as `examples/embed.rs` shows. The public modules maintain a home, whether or
//! not it is being served.
//!
//! The library prints nothing, and installs no logger or signal handler. It logs through `tracing`.

pub mod accounts;
pub mod backup;
pub mod config;
pub mod connector_test;
mod console;
pub mod database;
mod departures;
pub mod disk;
pub mod doctor;
pub mod erase;
pub mod error;
mod home;
mod host;
pub mod import_summary;
pub mod init;
pub mod install;
mod inventory;
mod listener;
mod metrics;
mod open;
pub mod personal;
pub mod policy_tools;
mod reload;
mod replicas;
mod routes;
mod routes_out;
pub mod scratch;
mod server;
pub mod setup;
pub mod shared_config;
pub mod sign_in;
pub mod sign_in_link;
mod slack;
pub mod summary;
#[cfg(test)]
mod tests;
mod tls;
mod watch;

pub use console::server_url;
pub use error::{Error, Result};
pub use home::Home;
pub use host::{ConnectorWrapper, Host, Options};
pub use server::Listener;
