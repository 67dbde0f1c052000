//! A person's approval of a step, and the notice that a caller gets while waiting for one. Both are stored.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{ApprovalId, Principal, RoleName, Timestamp};

/// How an approver's decision arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// With an `operator` token, which no agent holds.
    Operator,
    /// Through the requester's own MCP client, which does not prove that a human answered.
    InBand,
}

/// The person who decided an approval request, with their roles at that time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approver {
    #[serde(flatten)]
    pub principal: Principal,
    pub roles: BTreeSet<RoleName>,
    pub channel: Channel,
}

/// One person's approval of one step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub by: Approver,
    /// The approval is void if the step has not been sent by this time.
    pub valid_until: Timestamp,
    pub note: Option<String>,
}

/// What a caller is told about an approval request that waits for a decision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalNotice {
    pub id: ApprovalId,
    pub reason: String,
    pub expires_at: Timestamp,
    /// The page and the command with which to decide. Purser fills both in for a reply, and stores neither.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}
