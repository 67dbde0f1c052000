//! Applies a capability's `hide` and `error_when` to all that its connector answers. This comes before a large
//! answer is truncated, which could cut off the field that marks a refusal, or a hidden field's name.
//!
//! A `Finding` is the result of reconciling: a connector's search of the external service's records for an
//! earlier write.

use purser_core::Problem;
use purser_core::mapping::ResultFilter;

use crate::bindings::purser::connector::types::{Delay, Failure, Finding, Outcome};

fn failure(filter: &ResultFilter, failure: Failure) -> Failure {
    Failure { code: failure.code, message: filter.message(failure.message) }
}

fn delay(filter: &ResultFilter, delay: Delay) -> Delay {
    Delay { after_ms: delay.after_ms, cause: failure(filter, delay.cause) }
}

fn result(filter: &ResultFilter, text: String) -> Result<String, Failure> {
    filter.result(text).map_err(|Problem { code, message }| Failure { code, message })
}

pub(crate) fn outcome(filter: &ResultFilter, outcome: Outcome) -> Outcome {
    match outcome {
        Outcome::Done(text) => result(filter, text).map_or_else(Outcome::Rejected, Outcome::Done),
        Outcome::Rejected(cause) => Outcome::Rejected(failure(filter, cause)),
        Outcome::Retry(wait) => Outcome::Retry(delay(filter, wait)),
        Outcome::CredentialExpired(cause) => Outcome::CredentialExpired(failure(filter, cause)),
        Outcome::Unknown(cause) => Outcome::Unknown(failure(filter, cause)),
        pending @ Outcome::Pending(_) => pending,
    }
}

pub(crate) fn finding(filter: &ResultFilter, finding: Finding) -> Finding {
    match finding {
        // The refusal may be of the look-up, so it does not prove that the write had no effect.
        Finding::Found(text) => result(filter, text).map_or_else(Finding::Unknown, Finding::Found),
        Finding::Rejected(cause) => Finding::Rejected(failure(filter, cause)),
        Finding::Retry(wait) => Finding::Retry(delay(filter, wait)),
        Finding::CredentialExpired(cause) => Finding::CredentialExpired(failure(filter, cause)),
        Finding::Unknown(cause) => Finding::Unknown(failure(filter, cause)),
        other @ (Finding::Pending(_) | Finding::Absent) => other,
    }
}
