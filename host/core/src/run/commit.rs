//! What a store is asked to check and write, all or nothing.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;

use super::status::Status;
use crate::{ApprovalId, Digest, OperationId, RunId, TenantId, Timestamp, UserId, WorkerId};

/// Names a small value that runs share, such as the claim on an effect.
pub type Key = Digest;

#[derive(Debug, Clone)]
pub struct Commit {
    /// The run after this commit.
    pub summary: Summary,
    /// The fence: how many records the run must have so far. Zero creates it.
    pub expected_version: u32,
    pub lease: Lease,
    /// The run's next record, as JSON. A commit that only gives up the lease has none.
    pub record: Option<String>,
    /// What the decisions read. Each key must still have this value, or still be absent.
    pub expected_keys: Vec<(Key, Option<String>)>,
    /// Writing a key also makes every other run that waits on it due.
    pub keys: Vec<KeyWrite>,
    /// The totals that the decisions read. Each must still be in its range, before this commit.
    pub expected_totals: Vec<Expectation>,
    /// What to add to each share. One that comes to zero or less is removed.
    pub shares: Vec<(Share, i64)>,
    /// What people are to be told of. It is kept until they have been.
    pub topics: Vec<Topic>,
    /// One for each step that ends with this commit.
    pub tallies: Vec<Tally>,
    /// When the run next needs a driver, if nothing wakes it sooner.
    pub wake_at: Option<Timestamp>,
    pub waits_on: Option<Key>,
    /// It must survive a loss of power before it is acknowledged.
    pub flush: bool,
}

/// What a commit needs of the run's lease, and does with it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lease {
    /// The worker must hold it, unless the run is new, and holds it afterwards.
    Keep(WorkerId),
    /// The worker must hold it, unless the run is new, and nobody holds it afterwards.
    Release(WorkerId),
    /// The writer is not driving the run: an approver, say, or a sender with a late outcome.
    Leave,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyWrite {
    pub key: Key,
    pub value: String,
    /// From when it guards nothing and may be pruned. Absent while it must be kept.
    pub idle_from: Option<Timestamp>,
}

/// A place in a counter. Amounts in the same place are stored as one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub counter: Key,
    /// It counts before this instant.
    pub until: Timestamp,
    pub run: Option<RunId>,
}

/// What a decision took a counter's total to be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Expectation {
    pub counter: Key,
    pub at: Timestamp,
    pub range: RangeInclusive<i64>,
}

/// Where a step is counted. This is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tally {
    /// The start of the period in which it ended.
    pub from: Timestamp,
    pub status: Status,
    /// From its first attempt to its end took no longer. Absent if it had none, or a person ended it.
    pub within_ms: Option<u32>,
}

impl Tally {
    pub const PERIOD: Duration = Duration::from_mins(5);
    pub const KEPT_FOR: Duration = Duration::from_hours(35 * 24);
}

/// What listings show of a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub run_id: RunId,
    pub status: Status,
    pub tenant: TenantId,
    pub user: UserId,
    /// The capability of a step that has the run's status: the step that the run has reached, or
    /// the riskiest such write of a run that succeeded. It is empty if the name is not a known one.
    pub capability: String,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// The writes that have taken effect, in step order. The list only grows. It is empty for a
    /// run of one step, which `capability` and `status` describe in full.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<ListedWrite>,
    /// The run has asked for approval or been uncertain, so it concerns approvers.
    #[serde(skip)]
    pub escalated: bool,
}

/// A write that has ended and has taken effect, or may have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ListedWrite {
    /// The step's number, from 1.
    pub step: usize,
    pub capability: String,
    /// `Done`, `Duplicate` or `Uncertain`.
    pub status: Status,
}

impl Summary {
    /// The writes other than the one that `capability` and `status` already describe.
    pub fn other_writes(&self) -> Vec<&ListedWrite> {
        let mut writes = Vec::from_iter(&self.writes);
        let headline = writes
            .iter()
            .rposition(|write| write.status == self.status && write.capability == self.capability);
        if let Some(index) = headline {
            writes.remove(index);
        }
        writes
    }
}

/// Something that waits for a person.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topic {
    Approval(ApprovalId),
    Uncertain(OperationId),
}

impl Topic {
    pub fn id(&self) -> &str {
        match self {
            Self::Approval(id) => id.as_str(),
            Self::Uncertain(id) => id.as_str(),
        }
    }
}

impl std::str::FromStr for Topic {
    type Err = crate::BadName;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        id.parse().map(Self::Approval).or_else(|_| id.parse().map(Self::Uncertain))
    }
}
