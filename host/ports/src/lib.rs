//! The traits through which the engine reaches the outside world, and the plain data that they exchange.
//!
//! Adapters implement these traits and depend on this crate, so they are built without the engine.

mod chat;
mod client_documents;
pub mod clock;
mod cluster;
mod connectors;
mod error;
mod identity;
mod interpreter;
mod listings;
mod maintenance;
mod notifier;
mod observer;
mod policy;
pub mod precondition;
mod random;
mod search;
mod store;

pub use chat::{Callback, Card, Chat, ChatCall, ChatError, MessageId, Press, Subject, Unverified};
pub use client_documents::ClientDocuments;
pub use clock::{Clock, SystemClock};
pub use cluster::{Cluster, Replica};
pub use connectors::{Attempt, Call, Connectors, Outage, Permit};
pub use error::{CommitError, StoreError};
pub use identity::{Identity, IdentityError, IdentityProvider, SignInAttempt};
pub use interpreter::{Interpreter, InterpreterError, Launch, ScriptSession};
pub use listings::{
    AmountFilter, BadCursor, Cursor, EffectQuery, EffectSum, EffectTotals, Page, RequestCounts,
    RequestQuery, RequestSort, Seek, UnknownSort, Viewer, user_name,
};
pub use maintenance::{KEPT_UNUSED_FOR, KeyFilter, KeyReplacement, Maintenance};
pub use notifier::{BatchTotals, DeliveryError, Notification, NotificationKind, Notifier};
pub use observer::{NoopSpan, Observer, RunSpan, SearchStats, TenantStatus, Trigger, Work};
pub use policy::{Policy, PolicyInput, PolicyReads, TenantPolicies};
pub use random::{Random, SystemRandom};
pub use search::{Search, SearchFailure, SearchRequest, SearchResults};
pub use store::{
    DueFilter, DueRun, LEASE, OutboxEntry, Progress, RunFilter, RunQuery, Store, StoredRecord,
    TokenChange, Verification,
};
