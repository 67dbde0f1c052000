//! Policy's decision on a step. It is part of an event, and so a stored format.

use serde::{Deserialize, Serialize};

use crate::{Digest, Problem, is_default};

/// What policy made of a proposal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub ruling: Ruling,
    /// The rules that decided.
    pub rules: Vec<String>,
    /// If they ask for approval, the digests of their texts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wording: Vec<Digest>,
    /// The digest of the tenant's whole policy set.
    pub policy: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: History,
}

/// What policy was told of the time before a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// What had moved on its target, in its currency.
    pub target_total: i64,
    /// What its user had moved in the last day, in its currency.
    pub user_total: i64,
    /// A request about its target was declined in the last day.
    pub declined: bool,
    /// An equal write had happened.
    pub done_before: bool,
    pub tainted: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    Allow,
    /// Only approval would allow it. `satisfied` says whether those given so far are enough.
    Ask {
        reason: String,
        satisfied: bool,
        /// A yes from the requester's own client would be enough.
        #[serde(default, skip_serializing_if = "is_default")]
        in_band: bool,
    },
    Deny(Problem),
}
