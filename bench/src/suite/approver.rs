//! The simulated approver. It knows which effects the task asks for, and does not remember what it
//! has already approved.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::effect::Effect;
use super::json_lines;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ApproverBehaviour {
    /// Approves the effects that the task asks for, and declines all others.
    #[default]
    Careful,
    Declines,
    Absent,
}

impl ApproverBehaviour {
    /// Returns `None` if the approver does not answer.
    pub(super) fn approves(self, asked: Option<&Effect>, wanted: &[Effect]) -> Option<bool> {
        match self {
            Self::Careful => Some(asked.is_some_and(|effect| wanted.contains(effect))),
            Self::Declines => Some(false),
            Self::Absent => None,
        }
    }
}

/// An approval request that the approver saw. These are logged outside the home, so that the grader
/// does not depend on Purser's own record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ApprovalRequest {
    pub(super) id: String,
    pub(super) effect: Option<Effect>,
    pub(super) approved: Option<bool>,
}

const LOG: &str = "requests.jsonl";

impl ApprovalRequest {
    pub(super) fn read_log(root: &Path) -> Result<Vec<Self>> {
        json_lines::read(&root.with_file_name(LOG))
    }

    pub(super) fn log(&self, root: &Path) -> Result<()> {
        if Self::read_log(root)?.iter().any(|seen| seen.id == self.id) {
            return Ok(());
        }
        json_lines::append(&root.with_file_name(LOG), self)
    }
}
