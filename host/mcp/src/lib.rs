//! Purser's MCP surface: `discover`, `execute` and `inspect`, for 2026-07-28 and the 2025 revisions.

mod door;
mod handler;
pub mod http;
mod request;
pub mod stdio;
mod tools;

pub use door::Doorman;
pub use tools::{Reply, Tool};
