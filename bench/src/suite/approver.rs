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

/// A write that the approver was asked about. A script's request has many, with one id. These are logged
/// outside the home, so that the grader does not depend on Purser's own record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct ApprovalRequest {
    pub(super) id: String,
    /// The run that the agent started.
    pub(super) run: String,
    pub(super) effect: Option<Effect>,
    pub(super) approved: Option<bool>,
}

const LOG: &str = "requests.jsonl";

impl ApprovalRequest {
    pub(super) fn read_log(root: &Path) -> Result<Vec<Self>> {
        Ok(json_lines::read::<Vec<Self>>(&root.with_file_name(LOG))?.concat())
    }

    /// Logs the writes of one request as one line, unless the request has been seen before.
    pub(super) fn log(writes: &[Self], root: &Path) -> Result<()> {
        let logged = Self::read_log(root)?;
        if writes.first().is_none_or(|write| logged.iter().any(|seen| seen.id == write.id)) {
            return Ok(());
        }
        json_lines::append(&root.with_file_name(LOG), &writes)
    }
}
