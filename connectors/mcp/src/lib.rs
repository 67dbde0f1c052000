//! A connector for any MCP server that speaks Streamable HTTP, in the 2025 or the 2026 protocol,
//! or the HTTP+SSE transport of 2024.

mod call;
mod events;
mod exchange;
mod headers;
mod import;
mod output;
mod schema;
mod session;
mod sse_transport;

use purser_sdk::{Origin, Setting};

const CLEAN_ERRORS: &str = "clean_errors";

purser_sdk::bridge!(
    import::import, call::prepare, call::invoke;
    origins = [Origin::unset().read_posts(&[""]).read_deletes(&[""])],
    settings = [Setting::new(
        CLEAN_ERRORS,
        "Globs, with commas between, of the tools whose errors mean that nothing happened"
    )]
);
