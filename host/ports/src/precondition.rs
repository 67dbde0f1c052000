//! How every database adapter checks and applies a commit (one atomic change to a run), as pure functions.
//!
//! A store calls [`check`] inside its transaction. If the commit passes, the store makes its
//! [`row_changes`] in order.

use purser_core::run::{
    Commit, Key, KeyWrite, Lease, ListedWrite, ListingChange, OutboxTopic, Share, StatsBucket,
};
use purser_core::{RunId, Timestamp, WorkerId};

use crate::{CommitError, LEASE};

/// A share (one row of a counter) that reaches this amount stays at it. Its true amount is unknown by then, so
/// subtracting from it could count too little. It is just over two of the largest amounts that a write can add.
pub const MAX_SHARE: i64 = (1 << 62) + 1;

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

/// Returns the holder's name on a lease that has been passed to `worker`, and is not taken up yet. It is no
/// worker's id, so nobody can commit under it.
pub fn reserved_for(worker: &WorkerId) -> String {
    format!("for_{worker}")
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
    if let (
        Lease::Keep(worker) | Lease::Release(worker) | Lease::Pass { from: worker, .. },
        Some(run),
    ) = (&commit.lease, &stored)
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
        Lease::Pass { to, .. } => Some(HeldLease { worker: reserved_for(to), until: now + LEASE }),
        Lease::Leave => stored.lease,
    };
    Ok(Ok(RunFence { version: stored.version + u32::from(commit.record.is_some()), lease }))
}

/// One change that a commit makes to a store. Its run and tenant are those of the commit's summary.
pub enum RowChange<'a> {
    AppendRecord {
        version: u32,
        text: &'a str,
    },
    /// Writes a key-value entry, and schedules the runs that are waiting for it to change.
    PutKey(&'a KeyWrite),
    /// Changes a share's amount as [`add_to_share`] says.
    AddToShare(&'a Share, i64),
    /// Adds an outbox entry, unless its topic has one.
    AddOutboxEntry(&'a OutboxTopic),
    /// Lists one of the run's writes, unless its step is listed.
    ListWrite(&'a ListedWrite),
    /// Changes the run's rows in the inbox or among the effects. An effect keeps the summary's `escalated`.
    ChangeListing(&'a ListingChange),
    IncrementStats(StatsBucket),
    /// Writes the run's row: this version and lease, and the commit's summary, `wake_at` and `waits_on`.
    PutRun(RunFence),
}

/// Returns the changes of a commit that has passed [`check`]. The run's row is last, because writing a
/// key makes its waiters due, and the commit's own wake time must override that.
pub fn row_changes(commit: &Commit, fence: RunFence) -> impl Iterator<Item = RowChange<'_>> {
    let version = fence.version;
    (commit.record.iter().map(move |text| RowChange::AppendRecord { version, text }))
        .chain(commit.keys.iter().map(RowChange::PutKey))
        .chain(commit.shares.iter().map(|(share, change)| RowChange::AddToShare(share, *change)))
        .chain(commit.outbox.iter().map(RowChange::AddOutboxEntry))
        .chain(commit.summary.writes.iter().map(RowChange::ListWrite))
        .chain(commit.listings.iter().map(RowChange::ChangeListing))
        .chain(commit.stats.iter().copied().map(RowChange::IncrementStats))
        .chain([RowChange::PutRun(fence)])
}

/// Returns a share's amount after a change. The store removes a share whose amount is zero.
pub fn add_to_share(amount: i64, change: i64) -> i64 {
    if amount >= MAX_SHARE { MAX_SHARE } else { amount.saturating_add(change).clamp(0, MAX_SHARE) }
}

#[cfg(test)]
mod tests {
    use purser_core::boundary::Money;

    use super::{MAX_SHARE, add_to_share};

    #[test]
    fn a_share_that_has_lost_count_does_not_fall() {
        let after =
            |signs: &[i64]| signs.iter().map(|sign| sign * Money::MAX_SIZE).fold(0, add_to_share);
        assert_eq!(after(&[1, 1, -1, -1]), 0);
        assert_eq!(after(&[1, 1, 1, -1, -1]), MAX_SHARE);
    }
}
