#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// It may work later.
    #[error("the store is unavailable ({0})")]
    Unavailable(String),
    /// A write may or may not have been stored.
    #[error("the store did not confirm a write ({0})")]
    Unconfirmed(String),
    /// It needs an operator.
    #[error("{0}")]
    Damaged(String),
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum CommitError {
    #[error("the run, a key or a total has changed")]
    Stale,
    #[error("another worker has the lease")]
    LeaseLost,
    #[error(transparent)]
    Store(#[from] StoreError),
}
