//! Counts the HTTP requests of one call of a connector. Purser decides from these counts, and not from
//! the connector's report, whether a failed call can have had an effect.

use purser_core::Problem;
use purser_core::boundary::Refusal;

use crate::{Origin, Subject};

/// How much one call may send and receive.
#[derive(Clone, Copy)]
pub struct TrafficLimits {
    pub(crate) requests: usize,
    /// Both directions together. All of it may be held in Purser's memory.
    pub(crate) bytes: usize,
}

impl TrafficLimits {
    pub const CALL: Self = Self { requests: 100, bytes: 32 << 20 };
    /// Enough to import a long list of tools in short pages.
    pub const IMPORT: Self = Self { requests: 20_000, bytes: 256 << 20 };

    pub(crate) fn byte_limit_text(self) -> String {
        format!("one call may send and receive at most {} MiB over HTTP", self.bytes >> 20)
    }
}

#[derive(Default)]
pub struct Traffic {
    /// Set when the call ends, so that a request which is still being prepared is not sent.
    pub(crate) is_closed: bool,
    pub(crate) requests: usize,
    pub(crate) bytes: usize,
    /// How many requests may have reached their upstream.
    pub sent: usize,
    /// How many of the requests that were sent may have changed something.
    pub writes: usize,
    /// How many of those writes have a response that the connector did not receive.
    pub unanswered_writes: usize,
    /// Why the latest request failed, if it did.
    pub(crate) refusal: Option<Refusal>,
    /// Why a local MCP server did not answer a write that it was sent.
    pub local_failure: Option<String>,
    /// The origin to which a credential was last sent, with the OAuth access token if it was one.
    pub(crate) last_credential: Option<(Origin, Option<String>)>,
    /// Whose account that credential was for.
    pub(crate) subject: Subject,
    /// Present if a request was not sent, or was refused, because someone must sign in to the upstream.
    pub sign_in_required: Option<Problem>,
    pub log_lines: Vec<String>,
}

impl Traffic {
    /// Replaces the connector's refusal with Purser's, if the latest request failed. Purser
    /// knows the cause, while the connector saw only an error code.
    pub fn explain(&self, refusal: Refusal) -> Refusal {
        let sign_in_required = self.sign_in_required.clone().map(Refusal::Rejected);
        sign_in_required.or_else(|| self.refusal.clone()).unwrap_or(refusal)
    }
}
