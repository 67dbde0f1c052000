//! The demo company's CRM. `deals` is the example of a keyed write that updates a record.

mod accounts;
mod contacts;
mod deals;

/// The demo company's date is fixed, so that results are reproducible.
const TODAY: &str = "2026-10-01";

purser_sdk::connector!(
    accounts::search,
    accounts::get,
    contacts::list,
    deals::list,
    deals::update_stage;
    migrations = [include_str!("schema.sql")]
);
