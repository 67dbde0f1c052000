//! The rules that every store follows when it checks and applies a commit, as pure functions.
//!
//! A store calls [`check`] inside its transaction. If the commit passes, the store appends the record,
//! writes the keys, applies [`add_to_share`], and writes the run's row. The row goes last, because writing
//! a key makes its waiters due, and the commit's own wake time must prevail over that.

use purser_core::run::{Commit, Key, Lease};
use purser_core::{RunId, Timestamp, WorkerId};

use crate::{CommitError, LEASE};

/// A share stops growing at this amount, so that adding to it cannot overflow.
pub const MAX_SHARE: i64 = 1 << 62;

/// The part of a run's row that fences out other writers. An unknown run has the default.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunFence {
    /// The number of the run's records.
    pub version: u32,
    pub lease: Option<HeldLease>,
}

/// A lease stays with its worker after it expires, until another worker takes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeldLease {
    pub worker: String,
    pub until: Timestamp,
}

impl HeldLease {
    /// Returns the lease that a worker holds when it takes or renews one at `now`.
    pub fn new(worker: &WorkerId, now: Timestamp) -> Self {
        Self { worker: worker.to_string(), until: now + LEASE }
    }
}

/// The store as a transaction sees it, including the commits that the transaction has already applied.
pub trait StoreView {
    type Error;

    fn run(&self, id: &RunId) -> Result<Option<RunFence>, Self::Error>;

    fn key(&self, key: Key) -> Result<Option<String>, Self::Error>;

    /// Returns the sum of the counter's shares that last past `at`.
    fn total(&self, counter: Key, at: Timestamp) -> Result<i64, Self::Error>;
}

/// Checks a commit's preconditions, and returns the version and lease that its run has afterwards.
/// The outer error means that the store could not be read, and the inner one that the commit is refused.
pub fn check<S: StoreView>(
    store: &S,
    commit: &Commit,
    now: Timestamp,
) -> Result<Result<RunFence, CommitError>, S::Error> {
    let stored = store.run(&commit.summary.run_id)?;
    if let (Lease::Keep(worker) | Lease::Release(worker), Some(run)) = (&commit.lease, &stored)
        && run.lease.as_ref().is_none_or(|held| held.worker != worker.as_str())
    {
        return Ok(Err(CommitError::LeaseLost));
    }
    let stored = stored.unwrap_or_default();
    if stored.version != commit.expected_version {
        return Ok(Err(CommitError::Stale));
    }
    for (key, expected) in &commit.expected_keys {
        if store.key(*key)? != *expected {
            return Ok(Err(CommitError::Stale));
        }
    }
    for expected in &commit.expected_totals {
        if !expected.range.contains(&store.total(expected.counter, expected.at)?) {
            return Ok(Err(CommitError::Stale));
        }
    }
    let lease = match &commit.lease {
        Lease::Keep(worker) => Some(HeldLease::new(worker, now)),
        Lease::Release(_) => None,
        Lease::Leave => stored.lease,
    };
    Ok(Ok(RunFence { version: stored.version + u32::from(commit.record.is_some()), lease }))
}

/// Returns a share's amount after a change. The store removes a share whose amount is zero.
pub fn add_to_share(amount: i64, change: i64) -> i64 {
    amount.saturating_add(change.min(MAX_SHARE - 1)).clamp(0, MAX_SHARE)
}
