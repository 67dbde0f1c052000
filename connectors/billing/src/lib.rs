//! The demo company's billing system. `refunds` is the example of a write that moves money.

mod accounts;
mod invoices;
mod payments;
mod refunds;
mod revenue;
mod subscriptions;

/// The demo company's date is fixed, so that results are reproducible.
const TODAY: &str = "2026-10-01";

purser_sdk::connector!(
    revenue::by_month,
    revenue::changes,
    subscriptions::get,
    invoices::overdue,
    invoices::list,
    invoices::get,
    payments::list,
    payments::get,
    refunds::list,
    refunds::refund_payment;
    migrations = [include_str!("schema.sql")]
);
