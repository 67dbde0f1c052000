//! Assesses a step: collects everything that `purser-core` needs to decide whether the step may go ahead.

mod accounts;
mod assessor;
mod destinations;
mod duplicates;
mod explain;
mod halt;
mod order;
mod prepare_cache;
mod siblings;
mod standing;
mod trial;

pub(crate) use accounts::missing_account;
pub(crate) use assessor::Assessor;
pub(crate) use destinations::{new_destinations, remember_destinations};
pub(crate) use duplicates::Duplicates;
pub(crate) use explain::explain;
pub use explain::{Citation, Explanation};
pub(crate) use halt::Halt;
pub(crate) use order::WriteOrder;
pub(crate) use prepare_cache::{PrepareCache, RetryLocks};
pub(crate) use standing::{
    StandingCheck, indexed_standing_approvals, last_loss, standing_approval,
};
pub use trial::Decision;
pub(crate) use trial::Trial;
