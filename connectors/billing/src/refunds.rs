//! Lists and creates refunds. An operation id refunds at most once, and a payment's refunds never
//! exceed its amount.
//!
//! An operation id is Purser's idempotency key for one write, and is the same on every attempt.

use purser_sdk::{Error, Facts, Found, Operation, Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::payments::{self, Payment};
use crate::{TODAY, accounts};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Refund {
    id: String,
    payment_id: String,
    amount_cents: i64,
    reason: String,
    refunded_on: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListRefunds {
    /// Such as py_0001.
    payment_id: String,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists the refunds already made on a payment, newest first.
#[capability(
    name = "refunds.list",
    risk = "read",
    keywords = [
        "refunded", "refund history", "credits", "reimbursed", "money back", "already", "previous",
        "earlier"
    ],
    ids(payment_id = "payment"),
    example = r#"{"payment_id": "py_0001"}"#
)]
pub(crate) fn list(args: ListRefunds) -> Result<Page<Refund>> {
    let payment = payments::find(&args.payment_id)?;
    sql::page(
        "SELECT * FROM refunds WHERE payment_id = ?1 ORDER BY number DESC",
        [&payment.id],
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct RefundPayment {
    /// Such as py_0001.
    payment_id: String,
    /// In US cents: 1250 is $12.50. At most the payment's amount_cents less its refunded_cents.
    #[schemars(range(min = 1))]
    amount_cents: i64,
    /// Why the money is being returned.
    #[schemars(length(min = 1, max = 500))]
    reason: String,
}

/// Refunds all or part of a payment to the customer.
#[capability(
    risk = "financial",
    scopes = ["refund"],
    keywords = [
        "money back", "reimburse", "credit", "return", "reverse charge", "compensate", "repay",
        "give back", "overcharged", "double charged", "goodwill"
    ],
    ids(payment_id = "payment"),
    keyed,
    effect = ["payment_id", "amount_cents"],
    prepare = prepare,
    reconcile = reconcile,
    example = r#"{"payment_id": "py_0001", "amount_cents": 100, "reason": "Goodwill"}"#,
    counted_by("refunds.list", r#"{"payment_id": "py_0001"}"#)
)]
pub(crate) fn refund_payment(args: RefundPayment, operation: &Operation) -> Result<Refund> {
    // Look for an earlier attempt's refund first, because it may have used up the refundable
    // amount.
    if let Some(refund) = find_by_operation(operation)? {
        return Ok(refund);
    }
    // The preview, `prepare`, checked too, but another refund may have landed while this one
    // awaited approval.
    check_refundable(&payments::find(&args.payment_id)?, args.amount_cents)?;
    sql::one(
        "INSERT INTO refunds (payment_id, amount_cents, reason, refunded_on, operation_id)
         VALUES (?1, ?2, ?3, ?4, ?5)
         RETURNING *",
        (&args.payment_id, args.amount_cents, &args.reason, TODAY, operation.id()),
    )
}

fn prepare(args: RefundPayment) -> Result<Facts> {
    let payment = payments::find(&args.payment_id)?;
    Ok(Facts::about("payment", &payment.id)
        .amount(args.amount_cents, "USD", 2)
        .show("Account", accounts::name(&payment.account_id)?)
        .show("Invoice", &payment.invoice_id)
        .show("Paid", format!("{} on {}", dollars(payment.amount_cents), payment.paid_on))
        .show("Already refunded", dollars(payment.refunded_cents))
        .provided(check_refundable(&payment, args.amount_cents)))
}

/// Finds out whether the write took effect. Purser calls this when it does not know the outcome.
fn reconcile(_: RefundPayment, operation: &Operation) -> Result<Found<Refund>> {
    find_by_operation(operation).map(Found::from)
}

fn find_by_operation(operation: &Operation) -> Result<Option<Refund>> {
    sql::first("SELECT * FROM refunds WHERE operation_id = ?1", [operation.id()])
}

fn check_refundable(payment: &Payment, amount_cents: i64) -> Result<()> {
    let left = payment.amount_cents - payment.refunded_cents;
    if amount_cents <= left {
        return Ok(());
    }
    Err(Error::rejected(
        "exceeds_refundable",
        format!("Payment {} has {left} cents ({}) left to refund.", payment.id, dollars(left)),
    ))
}

/// Writes an amount as Purser does, since both appear on one page.
fn dollars(cents: i64) -> String {
    let whole = (cents / 100).to_string().into_bytes();
    let groups = Vec::from_iter(whole.rchunks(3).rev().map(String::from_utf8_lossy));
    format!("{}.{:02} USD", groups.join(","), cents % 100)
}
