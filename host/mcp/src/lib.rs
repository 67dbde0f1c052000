//! Purser's MCP surface: `discover`, `execute` and `inspect`, for 2026-07-28 and the 2025 revisions.

mod door;
mod form;
mod handler;
pub mod http;
mod mint;
mod request;
mod session;
pub mod stdio;
mod tools;

pub use door::Doorman;
pub use tools::{Reply, Tool};
