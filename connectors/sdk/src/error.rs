//! The error of a capability (a connector's operation), and the outcome that Purser is told of it.
//!
//! A `Finding` is the result of a search of the upstream's records for an earlier write.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use crate::bindings::purser::connector::types::{
    Delay, Failure, Finding, InProgress, Outcome, Refusal,
};

thread_local! {
    /// True once an HTTP request of the current call may have changed something.
    pub(crate) static HAS_WRITTEN: Cell<bool> = const { Cell::new(false) };
}

/// What a capability returns.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a capability has no result. The constructor you choose tells Purser whether the write may
/// have taken effect, and Purser relies on that to decide whether to retry.
#[derive(Debug, Clone)]
pub struct Error {
    kind: Kind,
    code: String,
    message: String,
}

#[derive(Debug, Clone)]
enum Kind {
    Rejected,
    Retry(Option<Duration>),
    CredentialExpired,
    /// Holds the upstream's reference, and the minimum delay before Purser looks the write up.
    Pending(String, Option<Duration>),
    Unknown,
}

impl Error {
    fn new(kind: Kind, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { kind, code: code.into(), message: message.into() }
    }

    /// Nothing happened, and trying again would not help. `code` is a stable snake_case word, and
    /// `message` tells a model what to do next.
    pub fn rejected(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Kind::Rejected, code, message)
    }

    /// Rejects the call because no `entity` has this id.
    pub fn not_found(entity: &str, id: &str) -> Self {
        Self::rejected("not_found", format!("There is no {entity} with the id {id:?}."))
    }

    /// Rejects arguments that fit the schema but make no sense.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::rejected("invalid_arguments", message)
    }

    /// Nothing happened, and Purser should try again, no sooner than `after`.
    pub fn retry(
        code: impl Into<String>,
        message: impl Into<String>,
        after: Option<Duration>,
    ) -> Self {
        Self::new(Kind::Retry(after), code, message)
    }

    /// Nothing happened, because the upstream refused the credential.
    pub fn credential_expired(message: impl Into<String>) -> Self {
        Self::new(Kind::CredentialExpired, "credential_expired", message)
    }

    /// The upstream accepted the write and will decide later. Purser calls the capability's
    /// `reconcile` function (which looks the write up there) with `reference` until the upstream has decided.
    pub fn pending(reference: impl Into<String>, after: Option<Duration>) -> Self {
        Self::new(Kind::Pending(reference.into(), after), "pending", "The vendor has not decided.")
    }

    /// The write may or may not have happened.
    pub fn unknown(message: impl Into<String>) -> Self {
        Self::new(Kind::Unknown, "outcome_unknown", message)
    }

    /// The upstream's tool has finished with an error, and may have done part of the write. Unlike
    /// [`Self::unknown`], nothing is still under way, so Purser neither retries nor reconciles.
    pub fn tool_error(message: impl Into<String>) -> Self {
        Self::new(Kind::Unknown, "tool_error", message)
    }

    /// Returns the stable snake_case code.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// Returns true if nothing happened, and trying again would not help.
    pub fn is_rejection(&self) -> bool {
        matches!(self.kind, Kind::Rejected)
    }

    /// Returns the description of what went wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Turns the error into an unknown outcome if a request of this call may have changed
    /// something. The SDK applies this to its own errors, because authors pass them on with `?`,
    /// and they must not then claim that nothing happened.
    pub(crate) fn unknown_if_written(self) -> Self {
        if HAS_WRITTEN.get() && !matches!(self.kind, Kind::Unknown) {
            return Self::unknown(format!(
                "A request may have taken effect, and then: {}",
                self.message
            ));
        }
        self
    }

    pub(crate) fn into_failure(self) -> Failure {
        Failure { code: self.code, message: self.message }
    }

    pub(crate) fn into_outcome(self) -> Outcome {
        let cause = Failure { code: self.code, message: self.message };
        match self.kind {
            Kind::Rejected => Outcome::Rejected(cause),
            Kind::Retry(after) => Outcome::Retry(Delay { after_ms: millis(after), cause }),
            Kind::CredentialExpired => Outcome::CredentialExpired(cause),
            Kind::Pending(reference, after) => {
                Outcome::Pending(InProgress { reference, after_ms: millis(after) })
            }
            Kind::Unknown => Outcome::Unknown(cause),
        }
    }

    pub(crate) fn into_refusal(self) -> Refusal {
        let cause = Failure { code: self.code, message: self.message };
        match self.kind {
            Kind::Rejected => Refusal::Rejected(cause),
            Kind::CredentialExpired => Refusal::CredentialExpired(cause),
            Kind::Retry(after) | Kind::Pending(_, after) => {
                Refusal::Retry(Delay { after_ms: millis(after), cause })
            }
            Kind::Unknown => Refusal::Retry(Delay { after_ms: None, cause }),
        }
    }

    /// Converts an error of `reconcile`. A failed look-up says nothing about the write, so a
    /// rejection becomes `unknown`. Only [`crate::Found::Rejected`] reports that the upstream
    /// rejected it.
    pub(crate) fn into_finding(self) -> Finding {
        let cause = Failure { code: self.code, message: self.message };
        match self.kind {
            Kind::Rejected | Kind::Unknown => Finding::Unknown(cause),
            Kind::Retry(after) => Finding::Retry(Delay { after_ms: millis(after), cause }),
            Kind::CredentialExpired => Finding::CredentialExpired(cause),
            Kind::Pending(reference, after) => {
                Finding::Pending(InProgress { reference, after_ms: millis(after) })
            }
        }
    }
}

fn millis(duration: Option<Duration>) -> Option<u64> {
    duration.map(|duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Error {}
