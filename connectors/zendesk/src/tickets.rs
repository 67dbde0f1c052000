//! A ticket, as Zendesk sends it and as agents see it. A customer writes the subject as well as the
//! body, so both are untrusted content (they may carry a prompt injection).

use std::collections::BTreeSet;

use purser_sdk::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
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

#[derive(Deserialize)]
pub(crate) struct RawTicket {
    pub(crate) id: u64,
    organization_id: Option<u64>,
    pub(crate) requester_id: Option<u64>,
    email_cc_ids: Option<Vec<u64>>,
    /// The users in copy, in an account that lacks the feature "CCs and followers".
    collaborator_ids: Option<Vec<u64>>,
    pub(crate) subject: Option<String>,
    pub(crate) description: Option<String>,
    pub(crate) status: String,
    pub(crate) priority: Option<Priority>,
    created_at: String,
    updated_at: Option<String>,
    pub(crate) external_id: Option<String>,
    #[serde(default)]
    satisfaction_rating: Value,
    pub(crate) is_public: Option<bool>,
    from_messaging_channel: Option<bool>,
    #[serde(default)]
    via: Value,
}

impl RawTicket {
    /// Returns the ids of the users in copy, who get every public comment.
    pub(crate) fn cc_ids(&self) -> BTreeSet<u64> {
        self.email_cc_ids.iter().chain(&self.collaborator_ids).flatten().copied().collect()
    }

    /// Returns true if the ticket began in a messaging channel, such as the web widget or WhatsApp.
    pub(crate) fn is_messaging(&self) -> bool {
        self.from_messaging_channel == Some(true)
            || matches!(self.via["channel"].as_str(), Some("native_messaging" | "whatsapp"))
    }
}

#[derive(Deserialize)]
pub(crate) struct TicketResponse {
    pub(crate) ticket: RawTicket,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Ticket {
    id: String,
    account_id: Option<String>,
    subject: Option<String>,
    status: Status,
    /// new, open, pending, hold, solved or closed.
    stage: String,
    priority: Option<Priority>,
    created_at: String,
    updated_at: Option<String>,
    /// good or bad, once the customer has said.
    satisfaction: Option<String>,
}

impl From<RawTicket> for Ticket {
    fn from(raw: RawTicket) -> Self {
        let score = raw.satisfaction_rating["score"].as_str();
        Self {
            id: raw.id.to_string(),
            account_id: raw.organization_id.map(|id| id.to_string()),
            subject: raw.subject,
            status: if matches!(&raw.status[..], "solved" | "closed") {
                Status::Resolved
            } else {
                Status::Open
            },
            stage: raw.status,
            priority: raw.priority,
            created_at: raw.created_at,
            updated_at: raw.updated_at,
            satisfaction: score.filter(|score| matches!(*score, "good" | "bad")).map(str::to_owned),
        }
    }
}

pub(crate) fn find(id: u64) -> Result<RawTicket> {
    Ok(api::fetch::<TicketResponse>(api::get("/tickets").segment(id))?.ticket)
}
