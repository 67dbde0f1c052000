//! What this connector knows of an account: its name and segment.

use purser_sdk::{Result, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Segment {
    Enterprise,
    Mid,
    Smb,
}

/// Fails with `not_found`, so that a mistyped id is never taken for an account with no records.
pub(crate) fn require(id: &str) -> Result<()> {
    name(id).map(drop)
}

pub(crate) fn name(id: &str) -> Result<String> {
    sql::by_id("account", id, "SELECT name FROM accounts WHERE id = ?1")
}
