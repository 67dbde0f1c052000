//! Policy's decision on a step. It is part of an event in the event log, and so a stored format.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::standing::StandingUse;
use crate::destination::Destination;
use crate::{Digest, Problem, is_default};

/// Policy's decision on a proposal, with the rules and the inputs behind it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub ruling: PolicyDecision,
    /// The rules that decided.
    pub rules: Vec<String>,
    /// The digests of those rules' texts, if they ask for approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "wording")]
    pub rule_digests: Vec<Digest>,
    /// The digest of the tenant's whole policy set.
    pub policy: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: History,
    /// The write's destinations that were not known.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub new_destinations: BTreeSet<Destination>,
    /// True if the rules that the step's approval request did not show ask only because of the script's
    /// other writes, which the approver was shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due_to_siblings: bool,
    /// The standing approval that satisfies the rules which ask, in place of an approval request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing: Option<Box<StandingUse>>,
}

/// The facts about earlier activity that policy was given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct History {
    /// The money that had been moved on the step's target, in the step's currency.
    pub target_total: i64,
    /// The money that the user had moved in the last day, in the step's currency.
    pub user_total: i64,
    /// True if an approval request about the step's target was declined in the last day.
    pub declined: bool,
    /// True if an equal write had happened.
    pub done_before: bool,
    /// True if untrusted content may have shaped the step.
    pub tainted: bool,
    /// Whether every destination of a write was known. It is absent for a read, and in records of
    /// version 0.1.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destinations_known: Option<bool>,
    /// True if a write on the same target, approved in the same decision, has gone ahead of this one.
    /// Policy's rules cannot read it.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_sibling: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PolicyDecision {
    Allow,
    /// The step needs approval. `satisfied` says whether the approvals given so far are enough.
    Ask {
        reason: String,
        satisfied: bool,
        /// A confirmation from the requester's own client would be enough.
        #[serde(default, skip_serializing_if = "is_default")]
        in_band: bool,
    },
    Deny(Problem),
}
