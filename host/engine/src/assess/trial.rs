//! A dry run of one step, which `dry_run` and `policy explain` both use. Nothing is stored or sent.

use std::fmt;

use purser_core::Problem;
use purser_core::run::{Assessment, PendingRun, PolicyDecision, Status, Verdict};
use serde::{Deserialize, Serialize};

use super::assessor::Assessor;
use super::halt::Halt;
use crate::error::Error;
use crate::read_set::ReadSet;

/// The result of assessing a step (gathering its facts and evaluating policy) in a dry run.
pub(crate) enum Trial {
    Assessed(Box<Assessment>),
    /// The step would end before policy was evaluated, or for lack of a budget.
    Rejected(Status, Problem),
    ConnectorUnavailable,
}

impl Trial {
    /// Assesses the run's current step as a real run would, except that it does not wait for earlier writes.
    pub(crate) async fn assess(
        assessor: Assessor<'_>,
        pending_run: &PendingRun,
    ) -> Result<Self, Error> {
        match assessor.assess(pending_run, &mut ReadSet::default()).await {
            Ok(assessment) => Ok(Self::Assessed(Box::new(assessment))),
            Err(Halt::Rejected(status, problem)) => Ok(Self::Rejected(status, problem)),
            Err(Halt::Delayed(_) | Halt::Queued(_)) => Ok(Self::ConnectorUnavailable),
            Err(Halt::Engine(error)) => Err(error),
        }
    }
}

/// Policy's ruling, without its details.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

impl Decision {
    /// The decision that a step would meet now. A standing approval spares it the question.
    pub(crate) fn predicted(verdict: &Verdict) -> Self {
        if verdict.standing.is_some() { Self::Allow } else { Self::from(&verdict.ruling) }
    }
}

impl From<&PolicyDecision> for Decision {
    fn from(ruling: &PolicyDecision) -> Self {
        match ruling {
            PolicyDecision::Allow => Self::Allow,
            PolicyDecision::Ask { .. } => Self::Ask,
            PolicyDecision::Deny(_) => Self::Deny,
        }
    }
}
