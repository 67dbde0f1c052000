//! Looks up accounts in this connector's copy of their names and segments.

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

/// Fails with `not_found` if the account does not exist, so that a mistyped id does not look like
/// an account with no records.
pub(crate) fn require(id: &str) -> Result<()> {
    sql::by_id::<String>("account", id, "SELECT id FROM accounts WHERE id = ?1").map(drop)
}
