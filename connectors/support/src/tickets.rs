//! Searches and reads tickets. A body is untrusted content, so only `get` returns one, and declares
//! it `untrusted`.

use purser_sdk::sql::Period;
use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::accounts;

const SELECT: &str = "
    SELECT t.id, t.account_id, a.name AS account_name, t.subject, t.status, t.priority,
           t.created_at, t.resolved_on, t.csat
    FROM tickets t JOIN accounts a ON a.id = t.account_id";

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Open,
    Resolved,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Priority {
    Low,
    Normal,
    High,
    Urgent,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Ticket {
    pub(crate) id: String,
    account_id: String,
    pub(crate) account_name: String,
    pub(crate) subject: String,
    status: Status,
    priority: Priority,
    created_at: String,
    resolved_on: Option<String>,
    /// The customer's rating, from 1 to 5.
    csat: Option<u8>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reply {
    id: String,
    ticket_id: String,
    author: String,
    body: String,
    sent_on: String,
}

pub(crate) fn find(id: &str) -> Result<Ticket> {
    sql::by_id("ticket", id, &format!("{SELECT} WHERE t.id = ?1"))
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct SearchTickets {
    /// Only this account's tickets, such as acc_001.
    #[schemars(length(min = 1))]
    account_id: Option<String>,
    /// Only tickets with this status.
    status: Option<Status>,
    /// Only tickets with this priority.
    priority: Option<Priority>,
    /// Words that must all occur in the subject or body.
    #[schemars(length(min = 1, max = 200))]
    query: Option<String>,
    #[serde(flatten)]
    period: Period,
    #[serde(flatten)]
    paging: Paging,
}

/// Finds support tickets by account, status, priority, text or date opened, newest first, without
/// their bodies.
#[capability(
    name = "tickets.search",
    risk = "read",
    keywords = [
        "cases", "complaints", "complained", "requests", "help desk", "escalations", "backlog",
        "queue", "unresolved", "raised", "reported", "problems", "customer"
    ],
    ids(account_id = "account"),
    looks_up = "ticket",
    example = r#"{"priority": "urgent", "since": "2026-09-01", "until": "2026-09-30"}"#
)]
pub(crate) fn search(args: SearchTickets) -> Result<Page<Ticket>> {
    if let Some(account_id) = &args.account_id {
        accounts::require(account_id)?;
    }
    let (first, last) = args.period.bounds()?;
    let words: Vec<&str> = args.query.as_deref().unwrap_or_default().split_whitespace().collect();
    sql::page(
        &format!(
            "{SELECT}
             WHERE t.created_at BETWEEN ?1 AND ?2
               AND (?3 IS NULL OR t.account_id = ?3)
               AND (?4 IS NULL OR t.status = ?4)
               AND (?5 IS NULL OR t.priority = ?5)
               AND NOT EXISTS (
                   SELECT 1 FROM json_each(?6) word
                   WHERE instr(lower(t.subject || ' ' || t.body), lower(word.value)) = 0
               )
             ORDER BY t.created_at DESC, t.id DESC"
        ),
        (first, last, &args.account_id, args.status, args.priority, words),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct GetTicket {
    /// Such as tk_0001.
    ticket_id: String,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Conversation {
    #[serde(flatten)]
    ticket: Ticket,
    /// What the customer wrote.
    body: String,
    /// What staff answered, oldest first.
    replies: Vec<Reply>,
}

/// Gives a support ticket with the customer's message and the replies to it.
#[capability(
    name = "ticket.get",
    risk = "read",
    keywords = [
        "read", "case", "conversation", "thread", "body", "details", "said", "wrote", "full text",
        "summarise"
    ],
    ids(ticket_id = "ticket"),
    untrusted = ["/body"],
    example = r#"{"ticket_id": "tk_0001"}"#
)]
pub(crate) fn get(args: GetTicket) -> Result<Conversation> {
    Ok(Conversation {
        ticket: find(&args.ticket_id)?,
        body: sql::one("SELECT body FROM tickets WHERE id = ?1", [&args.ticket_id])?,
        replies: sql::all(
            "SELECT * FROM replies WHERE ticket_id = ?1 ORDER BY number",
            [&args.ticket_id],
        )?,
    })
}
