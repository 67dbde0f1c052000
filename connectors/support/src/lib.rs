//! The demo company's help desk. `tickets` is the example of a result that holds outsiders' text,
//! and `replies` of a write that is not safe to send twice.

mod accounts;
mod replies;
mod reports;
mod tickets;

/// The demo company's clock stands still.
const TODAY: &str = "2026-10-01";

purser_sdk::connector!(
    tickets::search,
    tickets::get,
    reports::volume,
    reports::health,
    replies::reply;
    migrations = [include_str!("schema.sql")]
);
