//! A person's approval of a step, and the notice that a caller gets while waiting for one. Both are stored.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::siblings::Siblings;
use crate::destination::Destination;
use crate::{ApprovalId, Principal, RoleName, Timestamp};

/// How an approver's decision arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    /// With an `operator` token, which no agent holds.
    Operator,
    /// Through the requester's own MCP client, which does not prove that a human answered.
    InBand,
    /// With a button in Slack, by a person whom an operator has mapped to the approver.
    Slack,
    /// In advance, as a standing approval. It is never added to another approval.
    Standing,
}

impl Channel {
    /// Words to follow "approved by NAME", with their leading space. The usual channel needs none.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Operator => "",
            Self::InBand => " in their own client",
            Self::Slack => " in Slack",
            Self::Standing => " in a standing approval",
        }
    }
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
    /// The new destinations that the approver chose to make known.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub remember: BTreeSet<Destination>,
    /// Present if the step was approved together with other calls of a script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub siblings: Option<Siblings>,
}

/// An approver's decision on an approval request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// `remember` holds those of the request's new destinations that are to be known from then on.
    Approve {
        remember: BTreeSet<Destination>,
    },
    Decline,
}

impl Answer {
    /// Approves, and remembers no destination.
    pub const APPROVE: Self = Self::Approve { remember: BTreeSet::new() };
}

/// What a caller is told about an approval request that waits for a decision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalNotice {
    pub id: ApprovalId,
    pub reason: String,
    pub expires_at: Timestamp,
    /// The page and the command with which to decide. Purser fills both in for a reply, and stores neither.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Whose approval is still needed. It is not stored, and is absent if nobody has approved and anyone may.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub needs: Option<String>,
}
