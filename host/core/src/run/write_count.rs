//! Counts the writes to a connector, so that a step can tell whether anything has been written
//! since an equal write. For example, an agent closes an issue, reopens it, and closes it again.
//! The count has moved since the first close, so the second is not simply reported as its
//! duplicate.
//!
//! A count is the sum of what each run has added, so it needs no clock and writers never conflict
//! on it. A target is the upstream record that a write acts on.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::Add;

use serde_json::json;

use super::commit::{Key, Share};
use super::counter::PreparedWrite;
use super::dedup::DedupKey;
use super::state::{Phase, Run, Step};
use super::status::Status;
use crate::catalog::connector_of;
use crate::{Digest, Timestamp};

/// Two counts in one stored sum: writes in flight in the high bits, and finished ones in the low bits.
/// The second never goes down, so one write cannot hide another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WriteCount(pub i64);

impl WriteCount {
    const ONE_IN_FLIGHT: i64 = 1 << 40;

    pub fn finished(self) -> i64 {
        self.0 % Self::ONE_IN_FLIGHT
    }
}

impl Add for WriteCount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for WriteCount {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), Add::add)
    }
}

impl PreparedWrite<'_> {
    fn counter(self, name: &str) -> Key {
        Digest::of_json(json!([name, self.tenant, connector_of(self.capability)]))
    }

    fn target_counter(self) -> Option<Key> {
        let target = self.proposal.facts.target_key()?;
        Some(Digest::of_json(json!([self.counter("writes to a target"), target])))
    }

    /// The counters whose sum is this write's count. A write that names no target may act on any.
    pub fn watched_counters(self) -> [Key; 2] {
        let targeted = self.target_counter().unwrap_or_else(|| self.counter("targeted writes"));
        [self.counter("untargeted writes"), targeted]
    }

    /// The counters that this write adds to.
    fn own_counters(self) -> Vec<Key> {
        match self.target_counter() {
            Some(target) => vec![self.counter("targeted writes"), target],
            None => vec![self.counter("untargeted writes")],
        }
    }
}

impl Step {
    /// What this step adds to its counters. An uncertain write counts once, and again if it turns
    /// out to have happened, because the time at which it did is unknown.
    pub(super) fn write_count(&self) -> WriteCount {
        let now = match self.phase {
            _ if self.baseline.writes.is_none() => return WriteCount::default(),
            Phase::Dispatching => WriteCount::ONE_IN_FLIGHT,
            Phase::Ended { status: Status::Done, .. } => 1,
            _ => i64::from(self.ended_in_tool_error()),
        };
        WriteCount(now + i64::from(self.was_uncertain))
    }
}

impl Run {
    /// What the run's steps add to the write counts.
    pub(super) fn write_count_shares(&self) -> impl Iterator<Item = (Share, i64)> {
        let counted = self.steps().iter().filter(|step| step.write_count().0 != 0);
        counted.flat_map(|step| {
            let counters =
                self.prepared_write(step).into_iter().flat_map(PreparedWrite::own_counters);
            let share = |counter| Share { counter, until: Timestamp::NEVER, run: None };
            counters.map(move |counter| (share(counter), step.write_count().0))
        })
    }

    /// What the steps after `step` have added to the counters that `step` reads.
    pub(super) fn writes_after(&self, step: usize) -> WriteCount {
        let Some(write) = self.step(step).and_then(|step| self.prepared_write(step)) else {
            return WriteCount::default();
        };
        let watched = write.watched_counters();
        let later = self.steps().iter().skip(step).filter(|later| {
            let counters =
                self.prepared_write(later).map(PreparedWrite::own_counters).unwrap_or_default();
            counters.iter().any(|counter| watched.contains(counter))
        });
        later.map(Step::write_count).sum()
    }
}

/// A write of a script (an agent's JavaScript program), with its counters.
struct ScriptedWrite<'a> {
    call: &'a Run,
    write: PreparedWrite<'a>,
    watched: [Key; 2],
    own: Vec<Key>,
}

impl ScriptedWrite<'_> {
    /// The count that this write read before it was sent.
    fn baseline(&self) -> Option<i64> {
        self.call.current().baseline.writes
    }

    /// Whether this write is sure to have added to the count of `first` after `first` read it.
    fn adds_after(&self, first: &Self) -> bool {
        if self.watched == first.watched {
            // Had this one finished earlier, `first` would have read a higher count than it did.
            return self.baseline() >= first.baseline();
        }
        self.own.iter().any(|counter| first.watched.contains(counter))
            && self.call.call_number() > first.call.call_number()
            && first.call.finished_at().is_some_and(|end| end <= self.call.started_at)
    }
}

impl WriteCount {
    /// Given a script's `calls`, returns its first write on each target whose result can go out of date. Each comes
    /// with the count that it has if only the script has written since, or `None` if its writes are not counted.
    ///
    /// A write of the script that cannot be put in order is left out, so it looks like another run's.
    pub fn expected_after(calls: &[Run]) -> Vec<(PreparedWrite<'_>, Option<Self>)> {
        let mut writes = Vec::new();
        for call in calls {
            if let Some(write) = call.prepared_write(call.current()) {
                writes.push(ScriptedWrite {
                    call,
                    write,
                    watched: write.watched_counters(),
                    own: write.own_counters(),
                });
            }
        }
        let mut firsts = BTreeMap::new();
        for scripted in &writes {
            if scripted.call.status() == Status::Done
                && scripted.write.proposal.dedup.is_some_and(DedupKey::can_go_stale)
            {
                let first = firsts.entry(scripted.watched).or_insert(scripted);
                if scripted.baseline() < first.baseline() {
                    *first = scripted;
                }
            }
        }
        let expected = firsts.into_values().map(|first| {
            let later = writes.iter().filter(|other| other.adds_after(first));
            let added: Self = later.map(|other| other.call.current().write_count()).sum();
            (first.write, first.baseline().map(|before| Self(before) + added))
        });
        expected.collect()
    }
}
