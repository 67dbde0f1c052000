//! Keeps one user's writes in order.
//!
//! Suppose an agent updates an issue, is told that the write is still waiting, and then closes the
//! issue. The close must not overtake the update. This holds for writes on the same target
//! (upstream record), or on the same connector if either names no target.
//!
//! A queue is stored as a counter whose rows (shares) each name a run that has writes to make. They
//! are sorted by the time at which that run's caller may have been told to wait. A step waits for
//! the last run whose time is before the start of the step's own run. So it only ever waits for a
//! run that started earlier, and the waits cannot form a cycle.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;

use super::commit::{Key, KeyWrite, Share};
use super::dedup::DedupKey;
use super::event::Proposal;
use super::input::{Assessment, DedupOutcome};
use super::state::{Phase, Run, Step};
use super::status::Status;
use super::verdict::PolicyDecision;
use crate::catalog::connector_of;
use crate::{Digest, RunId, Timestamp};

/// A caller is never told sooner than this that a run is waiting, unless the run waits for a person
/// or for the end of a pause, or the caller asked for an earlier reply.
pub const EARLIEST_WAITING_REPLY: Duration = Duration::from_millis(3_500);
/// A queued step checks again after this long, in case the run ahead left the queue without waking
/// it.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A share's `until` is the reply time plus this, so that shares sort by reply time and none expires.
const SORT_OFFSET: Duration = Duration::from_hours(100 * 365 * 24);
/// A commit may be stored this long after it was built, and another run may have queued behind it
/// by then.
const COMMIT_MARGIN: Duration = Duration::from_secs(2);

/// Where to look for the run that a step must wait for.
#[derive(Debug, Clone, Copy)]
pub struct QueuePosition {
    /// The queues to search: that of writes with no target, and that of writes whose target may be
    /// the step's.
    pub counters: [Key; 2],
    /// Only the shares whose `until` is no later than this are ahead of the step.
    pub until: Timestamp,
}

/// The store key that a run writes when it leaves a queue, which wakes the steps behind it.
pub fn queue_exit_key(run: &RunId) -> Key {
    Digest::of_json(json!(["departure", run]))
}

impl Assessment {
    /// Whether the step has to wait if an earlier write is ahead of it. It need not if that write cannot
    /// change its outcome, or if it is about to ask an approver, who can answer in the meantime.
    pub fn must_keep_order(&self, run: &Run) -> bool {
        let Self { proposal, verdict, dedup_outcome, .. } = self;
        let step = run.current();
        let needs_approver = matches!(verdict.ruling, PolicyDecision::Ask { satisfied: false, .. })
            || (step.is_repeat(proposal) && run.approvals(step.number).is_empty());
        match dedup_outcome {
            _ if !proposal.risk.is_write() => false,
            DedupOutcome::Declined => false,
            // Setting a state to A, B and A again must end at A, so the third does not join the first.
            DedupOutcome::Unfinished(leader) => {
                proposal.dedup.is_some_and(|dedup| dedup.idempotent)
                    && matches!(leader.status, Status::Pending | Status::Running)
            }
            DedupOutcome::Duplicate(_) => proposal.dedup.is_some_and(DedupKey::can_go_stale),
            DedupOutcome::None | DedupOutcome::PossibleDuplicate(..) => {
                !needs_approver || proposal.facts.objection.is_some()
            }
        }
    }
}

impl Run {
    fn queue_counter(&self, step: &Step, name: &str) -> Key {
        let connector = connector_of(&step.planned.capability);
        Digest::of_json(json!(["queue", self.principal, connector, name]))
    }

    fn target_queue_counter(&self, step: &Step, proposal: &Proposal) -> Option<Key> {
        let target = proposal.facts.target_key()?;
        Some(Digest::of_json(json!([self.queue_counter(step, "target"), target])))
    }

    /// The current step's queue position. Without a `proposal`, the step is assumed to conflict
    /// with any target.
    pub fn queue_position(&self, proposal: Option<&Proposal>) -> QueuePosition {
        let step = self.current();
        let targeted = proposal.and_then(|proposal| self.target_queue_counter(step, proposal));
        let targeted = targeted.unwrap_or_else(|| self.queue_counter(step, "targeted"));
        QueuePosition {
            counters: [self.queue_counter(step, "untargeted"), targeted],
            until: self.submitted_at() + SORT_OFFSET,
        }
    }

    /// The earliest time at which the caller can have been told that this run is waiting.
    fn answered_at(&self) -> Timestamp {
        let asked = self.reply_after_ms.map_or(EARLIEST_WAITING_REPLY, Duration::from_millis);
        let by_deadline = self.submitted_at() + asked.min(EARLIEST_WAITING_REPLY);
        let earliest = self.first_blocked_at.map_or(by_deadline, |at| at.min(by_deadline));
        earliest.max(self.submitted_at() + Duration::from_millis(1))
    }

    /// Whether later writes must wait for this run. They need not if it waits for a person, for another run's
    /// write or for an upstream's decision.
    fn holds_up_later_writes(&self) -> bool {
        let step = self.current();
        let is_with_vendor =
            step.dispatch.as_ref().is_some_and(|dispatch| dispatch.reference.is_some());
        let waits_for_others = matches!(
            step.phase,
            Phase::AwaitingApproval | Phase::Uncertain(_) | Phase::AwaitingEqualWrite(..)
        );
        self.finished_at().is_none() && !waits_for_others && !is_with_vendor
    }

    /// The shares that put this run in its user's queues. A write that has not been prepared yet
    /// may turn out to have any target.
    pub(super) fn queue_shares(&self) -> BTreeSet<Share> {
        if !self.holds_up_later_writes() {
            return BTreeSet::new();
        }
        let remaining = self.steps().iter().filter(|step| step.ended_at().is_none());
        let writes = remaining.filter(|step| step.planned.writes || step.is_write());
        let counters = writes.flat_map(|step| {
            let assessed = step.assessed.as_ref();
            match assessed.and_then(|(proposal, _)| self.target_queue_counter(step, proposal)) {
                Some(target) => vec![self.queue_counter(step, "targeted"), target],
                None => vec![self.queue_counter(step, "untargeted")],
            }
        });
        let until = self.answered_at() + SORT_OFFSET;
        counters.map(|counter| Share { counter, until, run: Some(self.id.clone()) }).collect()
    }

    /// The value to store in order to wake the steps behind this run, if the run has given up one
    /// of its `stored` queue entries. A run that leaves the queue well before its caller's reply
    /// has nobody behind it, and stores nothing.
    pub(super) fn queue_exit_write(
        &self,
        stored: &BTreeSet<Share>,
        version: u32,
        now: Timestamp,
    ) -> Option<KeyWrite> {
        let mut visible =
            stored.iter().filter(|share| share.until <= now + COMMIT_MARGIN + SORT_OFFSET);
        visible.any(|share| !self.queue_shares().contains(share)).then(|| KeyWrite {
            key: queue_exit_key(&self.id),
            value: version.to_string(),
            prunable_from: Some(now),
        })
    }
}
