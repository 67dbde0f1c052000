//! The demo company's help desk. `tickets` is the example of a result that holds untrusted content,
//! and `replies` of a write that is not safe to send twice.

mod accounts;
mod replies;
mod reports;
mod tickets;

/// The demo company's date is fixed, so that results are reproducible.
const TODAY: &str = "2026-10-01";

purser_sdk::connector!(
    tickets::search,
    tickets::get,
    reports::volume,
    reports::health,
    replies::reply;
    migrations = [include_str!("schema.sql")]
);
