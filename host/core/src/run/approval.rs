//! Who approved a step, and what a caller is told while one waits. These are stored formats.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{ApprovalId, Principal, RoleName, Timestamp};

/// How an answer arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// With an `operator` token, which no agent holds.
    Operator,
    /// Through the requester's own MCP client, which proves no human.
    InBand,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approver {
    #[serde(flatten)]
    pub principal: Principal,
    pub roles: BTreeSet<RoleName>,
    pub channel: Channel,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub by: Approver,
    /// A step that has not left by then does not leave on it.
    pub valid_until: Timestamp,
    pub note: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalNotice {
    pub id: ApprovalId,
    pub reason: String,
    pub expires_at: Timestamp,
    /// Where to answer. The host fills these in for a reply, and stores neither.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}
