//! A connector for Stripe. Its operations have the same names as those of the demo's billing
//! connector, in which a customer is called an account and a charge a payment.

mod api;
mod charge;
mod connect;
mod credit_notes;
mod customers;
mod invoices;
mod money;
mod mrr;
mod overdue;
mod payments;
mod refund_preview;
mod refunds;
mod subscriptions;

use purser_sdk::Origin;

purser_sdk::connector!(
    customers::search,
    payments::list,
    payments::get,
    invoices::list,
    overdue::list,
    invoices::get,
    subscriptions::list,
    subscriptions::get,
    refunds::list,
    refunds::refund_payment;
    origins = [Origin::new("https://api.stripe.com").bearer("api_key")]
);
