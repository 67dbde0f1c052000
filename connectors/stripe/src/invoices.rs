//! Lists and reads invoices, without their lines and memos, which could carry a prompt injection.

use purser_sdk::{Page, Paging, Result, capability};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{self, Expandable, List};
use crate::customers;
use crate::payments::{self, Payment};

/// The most payments that are returned with an invoice. Each costs two more requests.
const MAX_PAYMENTS: usize = 10;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Draft,
    Open,
    Paid,
    Uncollectible,
    Void,
}

#[derive(Deserialize)]
pub(crate) struct RawInvoice {
    pub(crate) id: String,
    number: Option<String>,
    customer: Option<Expandable>,
    total: i64,
    amount_due: i64,
    amount_paid: i64,
    amount_remaining: Option<i64>,
    #[serde(default)]
    pre_payment_credit_notes_amount: i64,
    #[serde(default)]
    post_payment_credit_notes_amount: i64,
    currency: String,
    status: Option<String>,
    created: i64,
    pub(crate) due_date: Option<i64>,
    #[serde(default)]
    pub(crate) attempted: bool,
    #[serde(default)]
    pub(crate) attempt_count: u32,
    pub(crate) next_payment_attempt: Option<i64>,
    #[serde(default)]
    status_transitions: Value,
    /// Only a mock server that speaks an older API version sends this field.
    charge: Option<Expandable>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Invoice {
    id: String,
    number: Option<String>,
    account_id: Option<String>,
    /// In the currency's smallest unit.
    amount_cents: i64,
    paid_cents: i64,
    /// The total of its credit notes, whether they reduced what was due or gave money back.
    credited_cents: i64,
    remaining_cents: i64,
    currency: String,
    status: Option<String>,
    issued_on: String,
    /// One that is charged automatically has none.
    due_on: Option<String>,
    /// When Stripe will next try to charge it automatically.
    next_attempt_on: Option<String>,
}

impl From<RawInvoice> for Invoice {
    fn from(raw: RawInvoice) -> Self {
        Self {
            id: raw.id,
            number: raw.number,
            account_id: raw.customer.map(Expandable::id),
            amount_cents: raw.total,
            paid_cents: raw.amount_paid,
            credited_cents: raw.pre_payment_credit_notes_amount
                + raw.post_payment_credit_notes_amount,
            remaining_cents: raw.amount_remaining.unwrap_or(raw.amount_due - raw.amount_paid),
            currency: raw.currency.to_ascii_uppercase(),
            status: raw.status,
            issued_on: api::date(
                raw.status_transitions["finalized_at"].as_i64().unwrap_or(raw.created),
            ),
            due_on: raw.due_date.map(api::date),
            next_attempt_on: raw.next_payment_attempt.map(api::date),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListInvoices {
    /// A customer's id, such as cus_1.
    #[schemars(length(min = 1))]
    account_id: String,
    /// Only invoices with this status.
    status: Option<Status>,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists a customer's invoices, newest first.
#[capability(
    name = "invoices.list",
    risk = "read",
    keywords = ["bills", "billed", "billing history", "statement", "unpaid", "invoiced", "account", "stripe"],
    ids(account_id = "account"),
    lists = "invoice",
    example = r#"{"account_id": "cus_1"}"#
)]
pub(crate) fn list(args: ListInvoices) -> Result<Page<Invoice>> {
    let request = api::get("/v1/invoices").query("customer", &args.account_id);
    let request = request.query_some("status", json!(args.status).as_str());
    customers::require_exists_if_empty(
        &args.account_id,
        api::page::<RawInvoice, _>(request, &args.paging, Invoice::from)?,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetInvoice {
    /// Such as in_1.
    invoice_id: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct InvoiceWithPayments {
    #[serde(flatten)]
    invoice: Invoice,
    /// The latest ten that went through Stripe. One payment can pay several invoices, so each
    /// amount_cents is the part that went to this invoice.
    payments: Vec<AppliedPayment>,
    has_more_payments: bool,
}

#[derive(Serialize, JsonSchema)]
struct AppliedPayment {
    #[serde(flatten)]
    payment: Payment,
    /// The amount of the whole payment, which is what refunded_cents refers to.
    payment_total_cents: i64,
}

impl AppliedPayment {
    fn find(payment_id: &str, applied_amount: i64) -> Result<Self> {
        let mut payment = Payment::from(&payments::find(payment_id)?);
        let payment_total_cents = std::mem::replace(&mut payment.amount_cents, applied_amount);
        Ok(Self { payment, payment_total_cents })
    }
}

/// Stripe's record that a payment paid some or all of an invoice.
#[derive(Deserialize)]
struct InvoicePayment {
    amount_paid: i64,
    payment: PaymentSource,
}

/// Both fields are absent if the payment was made outside Stripe.
#[derive(Deserialize)]
struct PaymentSource {
    charge: Option<Expandable>,
    payment_intent: Option<Expandable>,
}

/// Gives an invoice with the payments made against it.
#[capability(
    name = "invoice.get",
    risk = "read",
    keywords = ["bill", "paid", "settled", "amount", "due date", "balance", "details", "stripe"],
    ids(invoice_id = "invoice"),
    example = r#"{"invoice_id": "in_1"}"#
)]
pub(crate) fn get(args: GetInvoice) -> Result<InvoiceWithPayments> {
    let mut raw: RawInvoice = api::read(api::get("/v1/invoices").segment(&args.invoice_id))?;
    let mut payments = Vec::new();
    let mut has_more_payments = false;
    if let Some(charge) = raw.charge.take() {
        payments.push(AppliedPayment::find(charge.as_id(), raw.amount_paid)?);
    } else if raw.amount_paid != 0 {
        let request =
            api::get("/v1/invoice_payments").query("invoice", &raw.id).query("status", "paid");
        let paid: List<InvoicePayment> = api::read(request.query("limit", MAX_PAYMENTS))?;
        has_more_payments = paid.has_more;
        for InvoicePayment { amount_paid, payment } in paid.data {
            if let Some(source) = payment.charge.or(payment.payment_intent) {
                payments.push(AppliedPayment::find(source.as_id(), amount_paid)?);
            }
        }
    }
    Ok(InvoiceWithPayments { invoice: raw.into(), payments, has_more_payments })
}
