//! Overdue invoices. An invoice that is charged automatically has no due date, and Stripe has no
//! filter for a failed charge, so the connector reads the open invoices and selects from them.

use jiff::Timestamp;
use purser_sdk::{Page, Paging, Result, capability};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::api;
use crate::invoices::{Invoice, RawInvoice};

/// A call stops after reading this many pages of open invoices, to stay within its deadline.
const MAX_PAGES: usize = 3;
/// A call also stops after looking up the payments of this many invoices.
const MAX_LOOKUPS: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListOverdue {
    #[serde(flatten)]
    paging: Paging,
}

/// Lists open invoices that are past their due date or whose automatic charge failed, newest first.
///
/// A page may be short or empty before the list ends. Continue until there is no next_cursor.
#[capability(
    name = "overdue_invoices",
    risk = "read",
    keywords = ["unpaid", "late paying", "owe", "outstanding", "receivables", "collections", "arrears", "stripe"],
    example = r#"{"limit": 5}"#
)]
pub(crate) fn list(args: ListOverdue) -> Result<Page<Invoice>> {
    let now = Timestamp::now().as_second();
    let limit = args.paging.limit() as usize;
    let mut overdue = Vec::new();
    let mut lookups = 0;
    // The cursor is the id of the last invoice that was examined, whether or not it was overdue.
    let mut cursor = args.paging.cursor().map(str::to_owned);
    for _ in 0..MAX_PAGES {
        let request = api::get("/v1/invoices").query("status", "open");
        let open = api::page_after::<RawInvoice>(request, api::MAX_PAGE_SIZE, cursor.as_deref())?;
        for invoice in open.items {
            if overdue.len() == limit || lookups == MAX_LOOKUPS {
                return Ok(Page::new(overdue, cursor));
            }
            cursor = Some(invoice.id.clone());
            let is_overdue = match invoice.due_date {
                Some(due_date) => due_date < now,
                None if !invoice.attempted => false,
                // Stripe retries only after a failure.
                None if invoice.attempt_count > 1 || invoice.next_payment_attempt.is_some() => true,
                None => {
                    lookups += 1;
                    !has_payment_in_progress(&invoice.id)?
                }
            };
            if is_overdue {
                overdue.push(Invoice::from(invoice));
            }
        }
        if open.next_cursor.is_none() {
            return Ok(Page::new(overdue, None));
        }
    }
    Ok(Page::new(overdue, cursor))
}

/// A bank debit takes days to settle. Its invoice is open and attempted meanwhile, but has not failed.
fn has_payment_in_progress(invoice_id: &str) -> Result<bool> {
    let request = api::get("/v1/invoice_payments")
        .query("invoice", invoice_id)
        .query("status", "open")
        .query("expand[]", "data.payment.payment_intent");
    let payments: Vec<Value> = api::all(request)?;
    Ok(payments.iter().any(|entry| entry["payment"]["payment_intent"]["status"] == "processing"))
}
