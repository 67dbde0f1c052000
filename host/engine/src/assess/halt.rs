//! The ways in which assessing a step (gathering its facts and evaluating policy) can stop early.

use purser_core::boundary::{Delay, Refusal};
use purser_core::run::{Input, Status};
use purser_core::{Problem, RunId};

use crate::error::Error;

pub(crate) enum Halt {
    /// The step ends with this status.
    Rejected(Status, Problem),
    /// The connector cannot answer now, so the step is assessed again later.
    Delayed(Delay),
    /// The step must wait for this earlier run of the same user.
    Queued(RunId),
    /// The engine failed, which says nothing about the step.
    Engine(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Rejected(problem) => Self::failed(problem),
            Refusal::Retry(delay) => Self::Delayed(delay),
        }
    }
}

impl Halt {
    pub(crate) fn denied(problem: Problem) -> Self {
        Self::Rejected(Status::Denied, problem)
    }

    pub(crate) fn failed(problem: Problem) -> Self {
        Self::Rejected(Status::Failed, problem)
    }

    /// Returns the input that tells the run why its step was not assessed.
    pub(crate) fn into_input(self) -> Result<Input, Error> {
        match self {
            Self::Rejected(status, problem) => Ok(Input::Rejected(status, problem)),
            Self::Delayed(delay) => Ok(Input::AssessmentDelayed(delay)),
            Self::Queued(ahead) => Ok(Input::QueueChecked(Some(ahead))),
            Self::Engine(error) => Err(error),
        }
    }
}
