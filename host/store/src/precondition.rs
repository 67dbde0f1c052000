//! What must hold for a commit to be written.

use purser_core::run::{Commit, Key, Lease};
use purser_core::{RunId, Timestamp};
use purser_ports::CommitError;

/// A share stops growing here, short of overflowing.
pub(crate) const MAX_SHARE: i64 = 1 << 62;

/// The store as a transaction sees it, with the commits before this one.
pub(crate) trait Standing {
    type Error;

    /// Its version, and the holder of its lease.
    fn run(&self, id: &RunId) -> Result<Option<(u32, Option<String>)>, Self::Error>;

    fn key(&self, key: Key) -> Result<Option<String>, Self::Error>;

    fn total(&self, counter: Key, at: Timestamp) -> Result<i64, Self::Error>;
}

pub(crate) fn conflict<S: Standing>(
    store: &S,
    commit: &Commit,
) -> Result<Option<CommitError>, S::Error> {
    let stored = store.run(&commit.summary.run_id)?;
    if let (Lease::Keep(worker) | Lease::Release(worker), Some((_, holder))) =
        (&commit.lease, &stored)
        && holder.as_deref() != Some(worker.as_str())
    {
        return Ok(Some(CommitError::LeaseLost));
    }
    if stored.map_or(0, |(version, _)| version) != commit.expected_version {
        return Ok(Some(CommitError::Stale));
    }
    for (key, expected) in &commit.expected_keys {
        if store.key(*key)? != *expected {
            return Ok(Some(CommitError::Stale));
        }
    }
    for expected in &commit.expected_totals {
        if !expected.range.contains(&store.total(expected.counter, expected.at)?) {
            return Ok(Some(CommitError::Stale));
        }
    }
    Ok(None)
}
