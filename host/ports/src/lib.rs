//! What the engine needs of the outside world.

mod announcer;
pub mod clock;
mod cluster;
mod connectors;
mod identity;
mod maintenance;
mod observer;
mod outage;
mod store;

pub use announcer::{Announcement, Announcer, DeliveryError, Matter};
pub use cluster::{Cluster, Replica};
pub use connectors::{Attempt, Call, Connectors, Permit};
pub use identity::{Identity, IdentityError, IdentityProvider, SignInAttempt};
pub use maintenance::{KEPT_UNUSED_FOR, KeyFilter, KeyReplacement, Maintenance};
pub use observer::{Condition, Leg, Observer, Occasion, Searched, Unobserved, Work};
pub use outage::Outage;
pub use store::{
    CommitError, DueFilter, DueRun, LEASE, Progress, RunFilter, RunQuery, Store, StoreError,
    StoredRecord, TokenChange, Untold, Verification,
};
