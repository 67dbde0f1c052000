//! Builds a commit's record for the journal (the event log), and charges its size to the user's budget.

use std::borrow::Cow;
use std::time::Duration;

use super::commit::Share;
use super::counter::Counter;
use super::event::{Entry, Event};
use super::state::{Run, Step};
use super::status::Status;
use crate::{Timestamp, excerpt};

/// The approximate storage that a record takes besides its text: its HMAC, its run's row and their indexes.
const OVERHEAD_BYTES: i64 = 512;
const CHARGED_FOR: Duration = Duration::from_hours(24);
/// Charges are summed by this period, so that a day of them is few rows.
const CHARGE_PERIOD: Duration = Duration::from_hours(1);

impl Step {
    /// Whether the journal may keep only an excerpt of the step: it was neither dispatched nor
    /// matched with an earlier write. A step with references is kept whole, since they say where
    /// its untrusted content came from.
    fn is_abridgeable(&self) -> bool {
        self.dispatch.is_none() && self.earlier.is_none() && self.references().is_empty()
    }
}

impl Run {
    /// The entries as the journal keeps them. If they are the whole of a run that was denied or
    /// failed, a step that never ran is kept as an excerpt.
    pub(super) fn entries_to_store<'a>(&self, entries: &'a [Entry]) -> Cow<'a, [Entry]> {
        let first = entries.first().and_then(|entry| entry.events.first());
        let is_refused = matches!(self.status(), Status::Denied | Status::Failed);
        if !is_refused || !matches!(first, Some(Event::Started(_))) || !self.requests().is_empty() {
            return Cow::Borrowed(entries);
        }
        let is_abridgeable = |number: usize| self.step(number).is_some_and(Step::is_abridgeable);
        let mut entries = entries.to_vec();
        for entry in &mut entries {
            for event in &mut entry.events {
                match event {
                    Event::Started(start) => {
                        let steps = start.plan.iter_mut().zip(1..);
                        steps
                            .filter(|(_, number)| is_abridgeable(*number))
                            .for_each(|(planned, _)| planned.abridge());
                    }
                    Event::Assessed { proposal, .. } if is_abridgeable(entry.step) => {
                        proposal.args.abridge();
                    }
                    Event::Ended { error: Some(error), .. } if is_abridgeable(entry.step) => {
                        excerpt::shorten(&mut error.message, excerpt::MAX_MESSAGE_BYTES);
                    }
                    _ => {}
                }
            }
        }
        Cow::Owned(entries)
    }

    /// What a journal record adds to its user's total of journal bytes. Unlike a run's other
    /// amounts in counters, this one follows from what is written and not from the run's state, and
    /// is never taken back.
    pub(super) fn journal_bytes_share(&self, record: &str, now: Timestamp) -> Option<(Share, i64)> {
        self.counts_bytes.then(|| {
            let counter = Counter::JournalBytes(&self.principal).key();
            let until = now.rounded_down(CHARGE_PERIOD) + CHARGED_FOR;
            (Share { counter, until, run: None }, record.len() as i64 + OVERHEAD_BYTES)
        })
    }
}
