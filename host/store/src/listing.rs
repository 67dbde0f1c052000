//! Chooses the index that a listing of runs uses. Both databases have the same indexes.

use purser_core::run::Status;
use purser_ports::{RunFilter, RunQuery};

/// An SQL condition that leaves out the calls of scripts, by the form that `RunId::call` gives their ids.
pub(crate) const IS_NOT_SCRIPT_CALL: &str = "id NOT LIKE '%x_____'";

/// An SQL condition that leaves out the calls of scripts, unless the query asks for them.
pub(crate) fn script_calls_condition(query: &RunQuery) -> &'static str {
    if query.includes_script_calls() { "true" } else { IS_NOT_SCRIPT_CALL }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Index {
    Unfinished,
    /// This index leaves out the status `done`.
    Status,
    Escalated,
    Capability,
    User,
    Tenant,
}

impl Index {
    /// Returns the index that is likely to hold the fewest runs that do not match the filter.
    pub(crate) fn for_filter(filter: &RunFilter) -> Self {
        match &filter.query {
            RunQuery { unfinished: true, .. } => Self::Unfinished,
            RunQuery { status: Some(status), .. }
                if *status != Status::Done && (!filter.escalated || !status.is_final()) =>
            {
                Self::Status
            }
            _ if filter.escalated => Self::Escalated,
            RunQuery { capability: Some(_), .. } => Self::Capability,
            RunQuery { user: Some(_), .. } => Self::User,
            _ => Self::Tenant,
        }
    }

    /// Returns true if the index is on a property of a step. Such an index on `runs` misses the
    /// runs that match only through one of their writes, so the same index on `run_writes` must be
    /// read too.
    pub(crate) fn is_also_on_writes(self) -> bool {
        matches!(self, Self::Status | Self::Capability)
    }
}
