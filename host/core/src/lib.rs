//! Purser's rules. Nothing here does I/O, reads a clock or draws a random number, so that serving,
//! recovery, replay and simulation can all run the same code.

pub mod args;
pub mod authority;
pub mod boundary;
pub mod catalog;
pub mod destination;
mod digest;
pub mod excerpt;
pub mod filter;
mod ids;
pub mod manifest;
pub mod mapping;
pub mod media;
pub mod oauth;
pub mod paging;
pub mod plan;
mod pointer;
mod problem;
pub mod reference;
pub mod result;
pub mod run;
mod scope;
pub mod script;
pub mod signature;
mod spending;
mod suggest;
pub mod text;
mod time;
pub mod token;
mod trace;

pub use digest::{BadDigest, Digest};
pub use ids::{
    ApprovalId, BadName, ConnectorName, OperationId, Principal, RepeatHandle, RoleName, RunId,
    SecretName, StandingId, TenantId, TokenId, UserId, WorkerId,
};
pub use problem::Problem;
pub use spending::Spending;
pub use suggest::{closest, misspelling_of};
pub use time::{BadDuration, BadTimeBound, TimeBound, Timestamp, parse_duration};
pub use trace::TraceParent;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
