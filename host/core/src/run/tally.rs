//! Counts of the steps that have ended, so that an overview need not read a single run.

use std::time::Duration;

use super::event::{Entry, Event};
use super::state::Run;
use super::status::Status;
use crate::Timestamp;

/// The upper ends of the classes of latency. The last takes all that is longer.
const CLASSES_MS: [u32; 16] =
    [1, 2, 5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000, u32::MAX];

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

impl Entry {
    /// The step that it ends, and how. A plan that is refused whole ends at its flaw.
    pub fn ending(&self) -> Option<(usize, Status)> {
        self.events.iter().find_map(|event| match event {
            Event::Ended { status, .. } => Some((self.step, *status)),
            Event::Started(start) => {
                start.plan_error.as_ref().map(|plan_error| (plan_error.step, plan_error.status))
            }
            _ => None,
        })
    }
}

impl Run {
    /// For one of its own entries.
    pub(super) fn tally(&self, entry: &Entry) -> Option<Tally> {
        let (step, status) = entry.ending()?;
        let is_settled = entry.events.iter().any(|event| matches!(event, Event::Settled { .. }));
        let sent_at = self.step(step)?.dispatch.as_ref().and_then(|it| it.first_sent_at);
        let within_ms = sent_at.filter(|_| !is_settled).map(|at| {
            let took = entry.at.since(at).as_millis();
            CLASSES_MS.into_iter().find(|class| took <= u128::from(*class)).unwrap_or(u32::MAX)
        });
        Some(Tally { from: entry.at.rounded_down(Tally::PERIOD), status, within_ms })
    }
}
