//! Running totals of what a tenant's agents have spent, and of why they stopped. Agents' processes
//! are short-lived, so the store keeps the totals for a server's metrics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::run::Key;
use crate::{Digest, TenantId};

/// One tenant's totals. This is a stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    /// The number of agent runs that have ended, by stop reason.
    pub stops: BTreeMap<String, u64>,
    /// The cost of model calls, by the model's role.
    pub nanodollars: BTreeMap<String, u64>,
}

impl Spending {
    pub fn key(tenant: &TenantId) -> Key {
        Digest::of_json(json!(["spending", tenant]))
    }
}
