//! The errors of a store.

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// The same call may succeed later.
    #[error("the store is unavailable ({0})")]
    Unavailable(String),
    /// A write may or may not have been stored.
    #[error("the store did not confirm a write ({0})")]
    Unconfirmed(String),
    /// Stored data is corrupt or has been altered, so an operator must step in.
    #[error("{0}")]
    Damaged(String),
}

/// Why a commit failed. After `Stale`, the caller reads again and decides again.
#[derive(Debug, Clone, thiserror::Error)]
pub enum CommitError {
    #[error("the run, or a stored value or counter that it read, has changed")]
    Stale,
    #[error("another worker has the lease")]
    LeaseLost,
    #[error(transparent)]
    Store(#[from] StoreError),
}
