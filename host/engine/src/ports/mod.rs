//! What the engine needs of the outside world.

mod announcer;
mod connectors;
mod identity;
mod store;

pub use announcer::{Announcement, Announcer, Matter};
pub use connectors::{Attempt, Call, Connectors};
pub use identity::{Identity, IdentityProvider};
pub use store::{
    CommitError, LEASE, RunFilter, Store, StoreError, StoredRecord, TokenChange, Untold,
    Verification,
};
