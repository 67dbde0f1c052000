//! Sends replies, which behave like plain e-mail: each attempt sends one, and none can be traced to
//! its operation. So the capability is not `keyed` and has no `reconcile`, and the host never
//! retries an attempt whose outcome is unknown.
//!
//! A `keyed` write is safe to retry, and a `reconcile` function finds out whether a write took effect.

use purser_sdk::{Facts, Operation, Result, capability, sql};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::TODAY;
use crate::tickets::{self, Reply};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SendReply {
    /// Such as tk_0001.
    ticket_id: String,
    /// The message as the customer will read it, in plain text.
    #[schemars(length(min = 1, max = 5000))]
    body: String,
}

/// Sends the customer a reply to a support ticket. It cannot be recalled.
#[capability(
    name = "ticket.reply",
    risk = "send",
    scopes = ["reply"],
    keywords = [
        "respond", "answer", "email", "message", "write back", "apologise", "apologize", "tell",
        "let know", "inform", "acknowledge", "get back", "update"
    ],
    ids(ticket_id = "ticket"),
    effect = ["ticket_id", "body"],
    prepare = prepare,
    example = r#"{"ticket_id": "tk_0001", "body": "Thank you. We are looking into it."}"#,
    counted_by("ticket.get", r#"{"ticket_id": "tk_0001"}"#, "/replies")
)]
pub(crate) fn reply(args: SendReply, operation: &Operation) -> Result<Reply> {
    let ticket = tickets::find(&args.ticket_id)?;
    sql::one(
        "INSERT INTO replies (ticket_id, author, body, sent_on) VALUES (?1, ?2, ?3, ?4)
         RETURNING *",
        (&ticket.id, operation.user(), &args.body, TODAY),
    )
}

fn prepare(args: SendReply) -> Result<Facts> {
    let ticket = tickets::find(&args.ticket_id)?;
    // The customer's own text stays out of the preview, where it could address the approver.
    Ok(Facts::about("ticket", &ticket.id)
        .show("To", &ticket.account_name)
        .show("Subject", &ticket.subject))
}
