//! Fault injection. Faults are injected around a call and not inside it, so they work on any component.

use std::str::FromStr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use purser_core::Problem;
use purser_core::boundary::{Delay, Outcome};

const RETRY_AFTER_MS: u64 = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    RateLimit,
    /// The request is lost on its way, which Purser cannot know.
    Timeout,
    CredentialExpired,
    /// The call runs and commits, and its outcome is lost.
    CommitThenDrop,
    /// The call runs, and traps as it returns.
    Trap,
    /// The call hangs until it times out: after this time if given, or else at the usual limit.
    Hang(Option<Duration>),
    CrashBeforeDispatch,
    CrashAfterCommit,
}

const MODES: [(&str, Mode); 10] = [
    ("rate_limit", Mode::RateLimit),
    ("rate_limit_once", Mode::RateLimit),
    ("timeout", Mode::Timeout),
    ("timeout_once", Mode::Timeout),
    ("credential_expired", Mode::CredentialExpired),
    ("commit_then_drop", Mode::CommitThenDrop),
    ("trap", Mode::Trap),
    ("hang", Mode::Hang(None)),
    ("crash_before_dispatch", Mode::CrashBeforeDispatch),
    ("crash_after_commit", Mode::CrashAfterCommit),
];

#[derive(Debug, thiserror::Error)]
pub enum ParseFaultError {
    #[error("write CAPABILITY=MODE or CAPABILITY=MODE:N")]
    Malformed,
    #[error("{0:?} is not a mode; the modes are {modes}", modes = MODES.map(|(name, _)| name).join(", "))]
    UnknownMode(String),
    #[error("N must be a number of attempts, 1 or more")]
    BadCount,
}

/// A fault to inject into the next N attempts, written `CAPABILITY=MODE[:N]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub capability: String,
    mode: Mode,
    attempts: u32,
}

impl Fault {
    /// Makes a hang time out after `time`. Other faults are unchanged.
    pub fn hanging_for(self, time: Duration) -> Self {
        let mode =
            if matches!(self.mode, Mode::Hang(_)) { Mode::Hang(Some(time)) } else { self.mode };
        Self { mode, ..self }
    }
}

impl FromStr for Fault {
    type Err = ParseFaultError;

    fn from_str(text: &str) -> Result<Self, ParseFaultError> {
        let (capability, rest) = text.split_once('=').ok_or(ParseFaultError::Malformed)?;
        let (name, attempts) = rest.split_once(':').unwrap_or((rest, "1"));
        let (_, mode) = MODES
            .into_iter()
            .find(|(known, _)| *known == name)
            .ok_or_else(|| ParseFaultError::UnknownMode(name.into()))?;
        let attempts = attempts.parse().ok().filter(|n| *n > 0).ok_or(ParseFaultError::BadCount)?;
        Ok(Self { capability: capability.to_owned(), mode, attempts })
    }
}

/// The faults of one process, each with the attempts it has left. Those for one capability are used
/// up in order.
#[derive(Default)]
pub(crate) struct Chaos(Vec<(Fault, AtomicU32)>);

impl Chaos {
    pub(crate) fn new(faults: &[Fault]) -> Self {
        Self(faults.iter().map(|fault| (fault.clone(), fault.attempts.into())).collect())
    }

    fn faults<'a>(&'a self, capability: &'a str) -> impl Iterator<Item = (Mode, &'a AtomicU32)> {
        self.0
            .iter()
            .filter(move |(fault, _)| fault.capability == capability)
            .map(|(fault, left)| (fault.mode, left))
    }

    pub(crate) fn peek(&self, capability: &str) -> Option<Mode> {
        Some(self.faults(capability).find(|(_, left)| left.load(Ordering::Relaxed) > 0)?.0)
    }

    /// Uses up and returns the fault for an attempt that is about to be made.
    pub(crate) fn take(&self, capability: &str) -> Option<Mode> {
        let use_one = |left: &AtomicU32| {
            left.try_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1)).is_ok()
        };
        let (mode, _) = self.faults(capability).find(|(_, left)| use_one(left))?;
        tracing::warn!("chaos: injecting {mode:?} into {capability}");
        Some(mode)
    }
}

impl Mode {
    /// The time limit of the attempt, if this fault has one of its own.
    pub(crate) fn time_limit(self) -> Option<Duration> {
        if let Self::Hang(time) = self { time } else { None }
    }

    /// Returns the outcome to report, if this fault keeps the attempt from reaching the component.
    pub(crate) fn instead_of_call(self) -> Option<Outcome> {
        let retry = |after_ms, code| Outcome::Retry(Delay { after_ms, cause: injected(code) });
        match self {
            Self::RateLimit => Some(retry(Some(RETRY_AFTER_MS), "rate_limited")),
            Self::CredentialExpired => Some(retry(None, "credential_expired")),
            Self::Timeout => Some(Outcome::Unknown(injected("timeout"))),
            Self::CrashBeforeDispatch => std::process::abort(),
            _ => None,
        }
    }

    /// Returns the outcome to report for a call that has been made and committed.
    pub(crate) fn after_call(self, outcome: Outcome) -> Outcome {
        match self {
            Self::CommitThenDrop => Outcome::Unknown(injected("response_lost")),
            Self::CrashAfterCommit => std::process::abort(),
            _ => outcome,
        }
    }
}

fn injected(code: &str) -> Problem {
    Problem::new(code, format!("An injected fault: {}.", code.replace('_', " ")))
}
