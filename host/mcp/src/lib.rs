//! Purser's MCP surfaces, for 2026-07-28 and the 2025 revisions: `discover`, `execute` and
//! `inspect`, or one tool per capability.

mod call;
mod door;
mod form;
mod gauge;
mod handler;
pub mod http;
mod mint;
mod per_capability;
mod reply;
mod request;
mod session;
pub mod stdio;
mod surface;
mod tools;

pub use door::OriginCheck;
pub use reply::Reply;
pub use surface::Surface;
pub use tools::Tool;
