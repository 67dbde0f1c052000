//! The demo company's product analytics: the example of a connector that only reads.

mod accounts;
mod trends;

/// The demo company's date is fixed, so that results are reproducible.
const TODAY: &str = "2026-10-01";

purser_sdk::connector!(
    trends::trend,
    trends::declining_accounts;
    migrations = [include_str!("schema.sql")]
);
