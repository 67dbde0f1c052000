//! What one call has sent. The host decides from this, and not from the guest's word, whether a call
//! that broke down can have had an effect.

use purser_core::Problem;
use purser_core::boundary::{Outcome, Refusal};

use crate::call::CallError;
use crate::grant::Origin;

/// What one call may send and receive.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(super) requests: usize,
    /// In both directions. All of it may be held in the host's memory.
    pub(super) bytes: usize,
}

impl Allowance {
    pub(crate) const OF_CALL: Self = Self { requests: 100, bytes: 32 << 20 };
    /// Enough for a long list in short pages.
    pub(crate) const OF_IMPORT: Self = Self { requests: 20_000, bytes: 256 << 20 };

    pub(super) fn too_much(self) -> String {
        format!("a call may move {} MiB over HTTP", self.bytes >> 20)
    }
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// The call has ended. A request that is still being put together must not leave.
    pub(super) is_closed: bool,
    pub(super) requests: usize,
    pub(super) bytes: usize,
    /// Requests that may have changed something, and have left the process.
    pub(super) writes: usize,
    /// Of those, the ones that got no answer.
    pub(super) unanswered: usize,
    /// Why the latest request was not sent, if it was not.
    pub(super) refusal: Option<Refusal>,
    /// Where a credential was last sent, and the access token if it was one.
    pub(super) proved: Option<(Origin, Option<String>)>,
    /// For the connector's log.
    pub(crate) notes: Vec<String>,
}

impl Traffic {
    /// The host's account of a request that it did not send is better than the guest's, which has
    /// only an error code to go by.
    pub(crate) fn explain(&self, refusal: Refusal) -> Refusal {
        self.refusal.clone().unwrap_or(refusal)
    }

    pub(crate) fn judge(&self, outcome: Result<Outcome, CallError>) -> Outcome {
        let unknown = |code: &str, why: &dyn std::fmt::Display| {
            Outcome::Unknown(Problem::new(code, format!("A request had left, and then {why}.")))
        };
        match outcome {
            Err(call_error) if self.writes > 0 => unknown(call_error.code(), &call_error),
            Ok(Outcome::Rejected(_) | Outcome::Retry(_)) if self.unanswered > 0 => {
                unknown("response_lost", &"no answer came")
            }
            Ok(outcome @ (Outcome::Done(_) | Outcome::Pending(_) | Outcome::Unknown(_))) => outcome,
            Ok(outcome) if self.writes > 0 => outcome,
            Ok(Outcome::Rejected(problem)) => self.explain(Refusal::Rejected(problem)).into(),
            Ok(Outcome::Retry(delay)) => self.explain(Refusal::Retry(delay)).into(),
            Err(call_error) => self.explain(call_error.into()).into(),
        }
    }
}
