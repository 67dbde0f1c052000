//! What the engine needs of the outside world.

mod connectors;
mod store;

pub use connectors::{Attempt, Call, Connectors};
pub use store::{
    CommitError, LEASE, RunFilter, Store, StoreError, StoredRecord, TokenChange, Verification,
};
