//! Lists and reads payments. The refunded amount is summed on every read, so it cannot drift from
//! the refunds.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::accounts;

const SELECT: &str = "
    SELECT p.*,
           (SELECT coalesce(sum(r.amount_cents), 0) FROM refunds r WHERE r.payment_id = p.id)
               AS refunded_cents
    FROM payments p";

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Payment {
    pub(crate) id: String,
    pub(crate) account_id: String,
    pub(crate) invoice_id: String,
    pub(crate) amount_cents: i64,
    pub(crate) refunded_cents: i64,
    pub(crate) paid_on: String,
}

pub(crate) fn find(id: &str) -> Result<Payment> {
    sql::by_id("payment", id, &format!("{SELECT} WHERE p.id = ?1"))
}

pub(crate) fn of_invoice(invoice_id: &str) -> Result<Vec<Payment>> {
    sql::all(&format!("{SELECT} WHERE p.invoice_id = ?1 ORDER BY p.paid_on, p.id"), [invoice_id])
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListPayments {
    /// Such as acc_001.
    account_id: String,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists an account's payments, newest first, with how much of each has been refunded.
#[capability(
    name = "payments.list",
    risk = "read",
    keywords = [
        "charges", "transactions", "paid", "pay", "last payment", "latest payment",
        "payment history", "receipts", "money received", "cash", "sent", "remitted", "customer"
    ],
    ids(account_id = "account"),
    lists = "payment",
    example = r#"{"account_id": "acc_001"}"#
)]
pub(crate) fn list(args: ListPayments) -> Result<Page<Payment>> {
    accounts::require(&args.account_id)?;
    sql::page(
        &format!("{SELECT} WHERE p.account_id = ?1 ORDER BY p.paid_on DESC, p.id DESC"),
        [&args.account_id],
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetPayment {
    /// Such as py_0001.
    payment_id: String,
}

/// Gives one payment by its id, with its account and invoice.
#[capability(
    name = "payment.get",
    risk = "read",
    keywords = ["charge", "transaction", "receipt", "amount", "details"],
    ids(payment_id = "payment"),
    example = r#"{"payment_id": "py_0001"}"#
)]
pub(crate) fn get(args: GetPayment) -> Result<Payment> {
    find(&args.payment_id)
}
