//! The status of a step or a run, as callers see it.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The step waits to be assessed, or for an earlier write or the kill switch.
    Pending,
    /// The step is being sent, retried or looked up.
    Running,
    AwaitingApproval,
    Done,
    /// An equal write had already happened, and nothing new did.
    Duplicate,
    /// Policy, a missing scope or a budget refused the step.
    Denied,
    /// An approver refused the step.
    Declined,
    /// The step had no valid approval in time.
    Expired,
    Cancelled,
    Failed,
    /// The write may or may not have happened.
    Uncertain,
}

const NAMES: [(Status, &str); 11] = [
    (Status::Pending, "pending"),
    (Status::Running, "running"),
    (Status::AwaitingApproval, "awaiting_approval"),
    (Status::Done, "done"),
    (Status::Duplicate, "duplicate"),
    (Status::Denied, "denied"),
    (Status::Declined, "declined"),
    (Status::Expired, "expired"),
    (Status::Cancelled, "cancelled"),
    (Status::Failed, "failed"),
    (Status::Uncertain, "uncertain"),
];

impl Status {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(status, _)| status)
    }

    /// Returns a run's status, given the statuses of the last step that it reached and of all its writes. A
    /// run that succeeds is a duplicate only if it has writes and every one of them is.
    pub fn for_run(last_step: Self, writes: impl Iterator<Item = Self>) -> Self {
        let mut writes = writes.peekable();
        if !last_step.is_success() {
            last_step
        } else if writes.peek().is_some() && writes.all(|status| status == Self::Duplicate) {
            Self::Duplicate
        } else {
            Self::Done
        }
    }

    pub fn as_str(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// Whether the run continues after a step with this status.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Done | Self::Duplicate)
    }

    /// Whether the status can never change.
    pub fn is_final(self) -> bool {
        self.is_success() || (self.is_error() && self != Self::Uncertain)
    }

    /// Whether there is no outcome to report yet.
    pub fn is_in_progress(self) -> bool {
        matches!(self, Self::Pending | Self::Running | Self::AwaitingApproval)
    }

    pub fn is_error(self) -> bool {
        !self.is_success() && !self.is_in_progress()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a status is one of {}", NAMES.map(|(_, name)| name).join(", "))]
pub struct UnknownStatus;

impl FromStr for Status {
    type Err = UnknownStatus;

    fn from_str(text: &str) -> Result<Self, UnknownStatus> {
        Self::all().find(|status| status.as_str() == text).ok_or(UnknownStatus)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_status_has_one_name_in_json_and_in_text() {
        for (status, name) in super::NAMES {
            assert_eq!(serde_json::to_value(status).unwrap(), name);
            assert_eq!(status.as_str(), name);
        }
    }
}
