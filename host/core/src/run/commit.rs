//! A commit: the preconditions that the database checks, and the changes to a run that it then writes in one
//! transaction. A driver is the task that advances a run, and it holds a lease on the run meanwhile.

use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::listing_changes::ListingChange;
use super::status::Status;
use crate::{ApprovalId, Digest, OperationId, RunId, TenantId, Timestamp, UserId, WorkerId};

/// A store key: the name of a small value in the database's key-value table, such as a
/// deduplication record or the kill switch. Counters are named in the same way.
pub type Key = Digest;

/// One transaction on one run. Nothing is written unless every `expected_*` field holds.
#[derive(Debug, Clone)]
pub struct Commit {
    /// The run's summary after this commit.
    pub summary: Summary,
    /// How many journal records the run must have so far. Zero creates the run.
    pub expected_version: u32,
    pub lease: Lease,
    /// The run's next journal record, as JSON. A commit that only gives up the lease has none.
    pub record: Option<String>,
    /// The store keys that were read. Each must still have this value, or still be absent.
    pub expected_keys: Vec<(Key, Option<String>)>,
    /// The values to store. Writing one also wakes every other run that waits for it to change.
    pub keys: Vec<KeyWrite>,
    /// The read set of counters. Each total must still be in its range, before this commit's
    /// changes.
    pub expected_totals: Vec<ExpectedTotal>,
    /// The amount to add to each share. A share that comes to zero or less is removed.
    pub shares: Vec<(Share, i64)>,
    /// The outbox entries to add. Each is kept until its notification has been delivered.
    pub outbox: Vec<OutboxTopic>,
    /// One statistics entry for each step that ends with this commit.
    pub stats: Vec<StatsBucket>,
    /// The changes to the inbox and to the listing of effects, in order.
    pub listings: Vec<ListingChange>,
    /// When the run next needs a driver, if nothing wakes it sooner.
    pub wake_at: Option<Timestamp>,
    /// The store key whose next write wakes the run.
    pub waits_on: Option<Key>,
    /// True if the commit must reach the disk before it is acknowledged, so that it survives a loss
    /// of power.
    pub flush: bool,
}

/// What a commit requires of the run's lease, and what it does with the lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lease {
    /// The worker must hold the lease, unless the run is new, and holds it afterwards.
    Keep(WorkerId),
    /// The worker must hold the lease, unless the run is new, and nobody holds it afterwards.
    Release(WorkerId),
    /// Reserves the lease that `from` holds for `to`. If `to` does not take it up, it expires as usual.
    Pass { from: WorkerId, to: WorkerId },
    /// The lease is neither checked nor changed. The writer is not driving the run: it is an
    /// approver, say, or a sender whose attempt returned after it had lost the lease.
    Leave,
}

/// A value to put in the key-value table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyWrite {
    pub key: Key,
    pub value: String,
    /// The time from which the value is not needed and may be pruned. `None` while it must be kept.
    pub prunable_from: Option<Timestamp>,
}

/// One row of a counter, to which runs add amounts. A counter's total is the sum of its unexpired
/// rows. Amounts with the same counter, expiry and run are stored in one row.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub counter: Key,
    /// When the share expires and stops counting.
    pub until: Timestamp,
    /// The run that the share belongs to, for counters that are used to find runs.
    pub run: Option<RunId>,
}

/// A precondition: at the time `at`, the counter's total is within the range that a decision
/// assumed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExpectedTotal {
    pub counter: Key,
    pub at: Timestamp,
    pub range: RangeInclusive<i64>,
}

/// The statistics bucket in which an ended step is counted. This is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StatsBucket {
    /// The start of the period in which the step ended.
    pub from: Timestamp,
    pub status: Status,
    /// The upper bound of the latency bucket, measured from the first attempt to the end. `None` if
    /// the step had no attempt, or an operator settled it.
    pub within_ms: Option<u32>,
}

impl StatsBucket {
    pub const PERIOD: Duration = Duration::from_mins(5);
    pub const KEPT_FOR: Duration = Duration::from_hours(35 * 24);
}

/// What listings show of a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<ListedWrite>,
    /// True if the run has needed an approval or been uncertain, and so concerns approvers.
    #[serde(skip)]
    pub escalated: bool,
}

/// A write that has ended and has taken effect, or may have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

/// What a notification is about: an approval request or an uncertain write that waits for a person.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OutboxTopic {
    Approval(ApprovalId),
    Uncertain(OperationId),
    /// An approval request was made or has changed, so its chat message must be posted or updated.
    Changed(RequestChange),
}

/// Names one change of an approval request. Each has an outbox entry of its own, so that finishing one entry cannot
/// drop a change that was committed meanwhile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestChange {
    pub request: ApprovalId,
    /// `REQUEST@VERSION`, with the run's version before the change.
    id: String,
}

impl RequestChange {
    pub(super) fn new(request: &ApprovalId, version: u32) -> Self {
        Self { request: request.clone(), id: format!("{request}@{version}") }
    }
}

impl OutboxTopic {
    pub fn id(&self) -> &str {
        match self {
            Self::Approval(id) => id.as_str(),
            Self::Uncertain(id) => id.as_str(),
            Self::Changed(change) => &change.id,
        }
    }
}

impl std::str::FromStr for OutboxTopic {
    type Err = crate::BadName;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        if let Some((request, _)) = id.split_once('@') {
            return Ok(Self::Changed(RequestChange { request: request.parse()?, id: id.into() }));
        }
        id.parse().map(Self::Approval).or_else(|_| id.parse().map(Self::Uncertain))
    }
}
