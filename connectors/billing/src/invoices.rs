//! Lists and reads invoices. An invoice is overdue when it is still open after its due date.

use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TODAY;
use crate::accounts::{self, Segment};
use crate::payments::{self, Payment};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Open,
    Paid,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Invoice {
    id: String,
    account_id: String,
    amount_cents: i64,
    status: Status,
    issued_on: String,
    due_on: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListOverdue {
    /// Only accounts in this segment.
    segment: Option<Segment>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct OverdueInvoice {
    id: String,
    account_id: String,
    account_name: String,
    segment: Segment,
    amount_cents: i64,
    due_on: String,
    days_overdue: u32,
}

/// Lists open invoices that are past due, with their accounts, longest overdue first.
#[capability(
    name = "overdue_invoices",
    risk = "read",
    keywords = [
        "unpaid", "late paying", "owe", "outstanding", "receivables", "collections", "debt",
        "arrears", "delinquent", "behind on bills", "chase", "aging", "customers"
    ],
    example = r#"{"segment": "enterprise"}"#
)]
pub(crate) fn overdue(args: ListOverdue) -> Result<Page<OverdueInvoice>> {
    sql::page(
        "SELECT i.*, a.name AS account_name, a.segment,
                (unixepoch(?1) - unixepoch(i.due_on)) / 86400 AS days_overdue
         FROM invoices i JOIN accounts a ON a.id = i.account_id
         WHERE i.status = 'open' AND i.due_on < ?1 AND (?2 IS NULL OR a.segment = ?2)
         ORDER BY i.due_on, i.id",
        (TODAY, args.segment),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListInvoices {
    /// Such as acc_001.
    account_id: String,
    /// Only invoices with this status.
    status: Option<Status>,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists an account's invoices, newest first.
#[capability(
    name = "invoices.list",
    risk = "read",
    keywords = [
        "bills", "billed", "billing history", "statement", "unpaid", "issued", "invoiced",
        "customer"
    ],
    ids(account_id = "account"),
    lists = "invoice",
    example = r#"{"account_id": "acc_001"}"#
)]
pub(crate) fn list(args: ListInvoices) -> Result<Page<Invoice>> {
    accounts::require(&args.account_id)?;
    sql::page(
        "SELECT * FROM invoices
         WHERE account_id = ?1 AND (?2 IS NULL OR status = ?2)
         ORDER BY issued_on DESC, id",
        (&args.account_id, args.status),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetInvoice {
    /// Such as in_0001.
    invoice_id: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct InvoiceWithPayments {
    #[serde(flatten)]
    invoice: Invoice,
    payments: Vec<Payment>,
}

/// Gives an invoice with the payments made against it.
#[capability(
    name = "invoice.get",
    risk = "read",
    keywords = [
        "bill", "paid", "settled", "reconcile", "amount", "due date", "balance", "applied",
        "details"
    ],
    ids(invoice_id = "invoice"),
    example = r#"{"invoice_id": "in_0001"}"#
)]
pub(crate) fn get(args: GetInvoice) -> Result<InvoiceWithPayments> {
    Ok(InvoiceWithPayments {
        invoice: sql::by_id("invoice", &args.invoice_id, "SELECT * FROM invoices WHERE id = ?1")?,
        payments: payments::of_invoice(&args.invoice_id)?,
    })
}
