//! Creates a ticket. The operation id (Purser's id for a write) is both the idempotency key and the
//! ticket's external id, so the ticket can be found after the key has expired.

use purser_sdk::{Error, Facts, Found, Operation, Result, capability};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::tickets::{Priority, RawTicket, Ticket, TicketResponse};
use crate::users::{self, Requester};
use crate::{api, conversation};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateTicket {
    /// What it is about, in one line.
    #[schemars(length(min = 1, max = 255))]
    subject: String,
    /// The first comment. It is an internal note: to write to the customer, reply to the ticket.
    #[schemars(length(min = 1, max = 16_000))]
    body: String,
    priority: Option<Priority>,
    /// The customer whom it is for. Zendesk adds a user if it has none with this address.
    #[schemars(regex(pattern = r"^[^@\s]+@[^@\s]+$"), length(max = 254))]
    requester_email: Option<String>,
    /// Their name, in case they are new.
    #[schemars(length(min = 1, max = 255))]
    requester_name: Option<String>,
}

/// Creates a support ticket, with an internal note as its first comment.
#[capability(
    name = "ticket.create",
    risk = "write",
    keywords = ["open", "new case", "raise", "log", "file", "escalate", "follow-up", "on behalf of", "zendesk"],
    keyed = "2h",
    effect = ["subject", "body", "requester_email"],
    prepare = prepare,
    reconcile = reconcile,
    example = r#"{"subject": "Export fails", "body": "The customer called about it."}"#,
    counted_by("tickets.search", r#"{"query": "Export fails"}"#)
)]
pub(crate) fn create(args: CreateTicket, operation: &Operation) -> Result<Ticket> {
    // Look for an earlier attempt's ticket first. The idempotency key should make that unnecessary,
    // but it costs one request and prevents a second ticket if the key fails.
    if operation.attempt() > 1 {
        match find_by_operation(operation) {
            Ok(Some(ticket)) => return verify(ticket, &args),
            Err(error) if !error.is_rejection() => return Err(error),
            _ => {}
        }
    }
    let mut ticket = json!({
        "subject": args.subject,
        "comment": {"body": args.body, "public": false},
        "external_id": operation.id(),
        "metadata": {"purser_run": operation.run_id(), "purser_user": operation.user()},
    });
    if let Some(priority) = args.priority {
        ticket["priority"] = json!(priority);
    }
    if let Some(email) = &args.requester_email {
        ticket["requester"] =
            json!({"email": email, "name": args.requester_name.as_ref().unwrap_or(email)});
    }
    let request = api::request("POST", "/tickets").header("Idempotency-Key", operation.id());
    let response = request.json(&json!({"ticket": ticket})).send()?;
    if response.status == 400 && response.text().contains("IdempotentRequestError") {
        return Err(Error::unknown("Zendesk has had another request under this operation's key."));
    }
    verify(api::parse::<TicketResponse>(&response)?.ticket, &args)
}

/// Checks that Zendesk stored the ticket as it was requested. A ticket that differs is neither the
/// requested effect nor no effect, so it is reported as an unknown outcome.
fn verify(ticket: RawTicket, args: &CreateTicket) -> Result<Ticket> {
    let id = ticket.id;
    // `is_public` is true if any comment is public, which need not be the first one.
    if ticket.is_public != Some(false)
        && conversation::first_comment(id)?.is_some_and(|comment| comment.public)
    {
        return Err(Error::unknown(format!(
            "Zendesk created ticket {id}, but stored its body as a public comment, so the requester can see it."
        )));
    }
    // A different priority is accepted, because triggers and agents change it after creation.
    if args.priority.is_some() && ticket.priority.is_none() {
        return Err(Error::unknown(format!(
            "Zendesk created ticket {id}, but dropped its priority."
        )));
    }
    Ok(ticket.into())
}

fn prepare(args: CreateTicket) -> Result<Facts> {
    api::require_literal_text("subject", &args.subject)?;
    api::require_literal_text("body", &args.body)?;
    args.requester_name
        .iter()
        .try_for_each(|name| api::require_literal_text("requester_name", name))?;
    if args.requester_email.is_none() && args.requester_name.is_some() {
        return Err(Error::invalid("requester_name goes with requester_email."));
    }
    let email = args.requester_email.as_deref();
    users::require_private_comments(email.map_or(Requester::Default, Requester::Email))?;
    let facts = Facts::default().effect("requester_email", email.map(str::to_lowercase));
    // The body is an internal note, but a trigger can mail the subject to the requester.
    Ok(email.into_iter().fold(facts, Facts::destination))
}

/// Finds out whether the write took effect. Purser calls this when it does not know the outcome.
fn reconcile(args: CreateTicket, operation: &Operation) -> Result<Found<Ticket>> {
    match find_by_operation(operation)? {
        Some(ticket) => verify(ticket, &args).map(Found::Done),
        None => Ok(Found::Absent),
    }
}

/// Finds the ticket that an operation created. It reads the list, because the search index lags.
fn find_by_operation(operation: &Operation) -> Result<Option<RawTicket>> {
    #[derive(Deserialize)]
    struct TicketList {
        tickets: Vec<RawTicket>,
    }
    let TicketList { tickets } =
        api::fetch(api::get("/tickets").query("external_id", operation.id()))?;
    Ok(tickets.into_iter().find(|ticket| ticket.external_id.as_deref() == Some(operation.id())))
}
