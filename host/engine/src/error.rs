//! The engine's errors. A step that is denied or fails is not an error: it is reported in its run.

use purser_core::run::{CommandError, Unreadable};
use purser_core::{Problem, RunId};
use purser_ports::{IdentityError, InterpreterError, Outage, StoreError};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The caller needs another token.
    #[error(transparent)]
    Unauthenticated(Problem),
    /// The caller needs to ask for something else.
    #[error(transparent)]
    Refused(Problem),
    /// The caller needs to wait.
    #[error(transparent)]
    OverBudget(Problem),
    /// Too many requests are in progress, and nothing was done.
    #[error(transparent)]
    Overloaded(Problem),
    /// Something other than the store is unavailable. The caller may try again later.
    #[error(transparent)]
    Unavailable(Problem),
    /// The run does not exist, or the caller may not see it. The two are deliberately indistinguishable.
    #[error("there is no such run")]
    NoSuchRun,
    #[error(transparent)]
    Command(#[from] CommandError),
    /// The caller may try again later.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A run has begun, and its state cannot be read now. The caller must not assume that it failed.
    #[error("{} was interrupted: {}", .0.id, .0.cause)]
    Interrupted(Interruption),
    /// A bug in Purser.
    #[error("internal error: {0}")]
    Internal(String),
}

#[derive(Debug, Clone)]
pub struct Interruption {
    pub id: RunId,
    pub cause: String,
}

#[derive(Debug, thiserror::Error)]
pub enum NotReady {
    #[error("shutting down")]
    ShuttingDown,
    #[error(transparent)]
    StaleRules(Error),
    #[error("connectors are loading")]
    Loading,
    #[error(transparent)]
    Connectors(#[from] Outage),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<Unreadable> for Error {
    fn from(error: Unreadable) -> Self {
        Self::Store(StoreError::Damaged(error.to_string()))
    }
}

impl From<InterpreterError> for Error {
    fn from(error: InterpreterError) -> Self {
        let message = format!("Scripts cannot be run now, because {error}.");
        Self::Unavailable(Problem::new("interpreter_unavailable", message))
    }
}

impl From<IdentityError> for Error {
    fn from(error: IdentityError) -> Self {
        match error {
            IdentityError::Unauthenticated(problem) => Self::Unauthenticated(problem),
            IdentityError::Refused(problem) => Self::Refused(problem),
            IdentityError::Unavailable(problem) => Self::Unavailable(problem),
        }
    }
}

impl Error {
    /// Whether a run that is listed could not be loaded because its records are damaged or missing.
    pub fn is_unreadable_run(&self) -> bool {
        matches!(self, Self::NoSuchRun | Self::Store(StoreError::Damaged(_)))
    }

    pub(crate) fn unauthenticated(code: &str, message: impl Into<String>) -> Self {
        Self::Unauthenticated(Problem::new(code, message))
    }

    pub(crate) fn refused(code: &str, message: impl Into<String>) -> Self {
        Self::Refused(Problem::new(code, message))
    }

    pub(crate) fn interrupted(id: &RunId, cause: impl ToString) -> Self {
        Self::Interrupted(Interruption { id: id.clone(), cause: cause.to_string() })
    }

    /// Returns the error in the form that an agent is shown.
    pub fn problem(&self) -> Problem {
        match self {
            Self::Unauthenticated(problem)
            | Self::Refused(problem)
            | Self::OverBudget(problem)
            | Self::Overloaded(problem)
            | Self::Unavailable(problem) => problem.clone(),
            Self::NoSuchRun => Problem::new(
                "run_not_found",
                "You have no run with that id. Call inspect with no arguments to list your runs.",
            ),
            Self::Command(command_error) => {
                Problem::new("not_applicable", format!("Refused: {command_error}."))
            }
            Self::Store(error) => Problem::new(
                "store_unavailable",
                format!(
                    "Purser cannot use its journal, so this call did nothing: {error}. Try again later."
                ),
            ),
            Self::Interrupted(Interruption { cause, .. }) => Problem::new(
                "interrupted",
                format!(
                    "The run has begun, and its status cannot be read now: {cause}. It continues by \
                     itself. Check with inspect later, and resubmit only if it is not there."
                ),
            ),
            Self::Internal(_) => Problem::new(
                "internal_error",
                "Purser failed. Check with inspect whether the run exists before you resubmit.",
            ),
        }
    }
}
