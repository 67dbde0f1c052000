//! What the engine needs of the outside world.

pub mod clock;
mod cluster;
mod connectors;
mod identity;
mod maintenance;
mod notifier;
mod observer;
mod outage;
pub mod precondition;
mod store;

pub use cluster::{Cluster, Replica};
pub use connectors::{Attempt, Call, Connectors, Permit};
pub use identity::{Identity, IdentityError, IdentityProvider, SignInAttempt};
pub use maintenance::{KEPT_UNUSED_FOR, KeyFilter, KeyReplacement, Maintenance};
pub use notifier::{DeliveryError, Matter, Notification, Notifier};
pub use observer::{Condition, Observer, RunSpan, Searched, Trigger, Unobserved, Work};
pub use outage::Outage;
pub use store::{
    CommitError, DueFilter, DueRun, LEASE, OutboxEntry, Progress, RunFilter, RunQuery, Store,
    StoreError, StoredRecord, TokenChange, Verification,
};
