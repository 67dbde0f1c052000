//! Computes a run's shares, which are its contributions to totals that are kept across runs. Shares follow
//! from the run's state, and a commit writes the difference. So a total changes in the same transaction as
//! the decision behind it, and never needs repair.

use std::collections::BTreeMap;
use std::time::Duration;

use super::commit::Share;
use super::counter::Counter;
use super::state::Run;
use crate::{Timestamp, result};

const DAY: Duration = Duration::from_hours(24);
const HOUR: Duration = Duration::from_hours(1);
/// How long a write is shown to the approvers of later writes on its target.
const RELATED_FOR: Duration = Duration::from_hours(90 * 24);

/// The time `span` after `at`, rounded up to the minute so that a busy counter has few rows to sum.
fn expiry_after(at: Timestamp, span: Duration) -> Timestamp {
    Timestamp::from_millis(((at + span).millis() / 60_000 + 1) * 60_000)
}

impl Run {
    pub(super) fn shares(&self) -> BTreeMap<Share, i64> {
        let mut shares = BTreeMap::<Share, i64>::new();
        for (share, amount) in self.write_shares() {
            *shares.entry(share).or_default() += amount;
        }
        let mut add = |counter: Counter, until, amount: i64| {
            let run = matches!(counter, Counter::Writes(_)).then(|| self.id.clone());
            let share = shares.entry(Share { counter: counter.key(), until, run }).or_default();
            *share = share.saturating_add(amount);
        };
        if let Some(request) = self.open_request() {
            add(Counter::Waiting(&self.principal), request.expires_at, 1);
        }
        for step in self.steps() {
            let expiry =
                |span| step.ended_at().map_or(Timestamp::NEVER, |end| expiry_after(end, span));
            for allowance in self.allowances.iter().filter(|_| step.is_charged()) {
                add(Counter::Calls(&allowance.budget), Timestamp::NEVER, 1);
            }
            let Some(subject) = self.subject(step) else {
                if let Some(output) = step.output.as_ref().filter(|_| self.counts_rows) {
                    add(Counter::Rows(&self.principal), expiry(HOUR), result::rows(&output.result));
                }
                continue;
            };
            let facts = &subject.proposal.facts;
            if let Some(money) = facts.amount.as_ref().filter(|_| step.may_have_effect()) {
                add(Counter::TargetTotal(subject, money), Timestamp::NEVER, money.size());
                add(Counter::UserTotal(&self.principal, money), expiry(DAY), money.size());
            }
            if self.was_declined(step) {
                add(Counter::Declines(subject), expiry(DAY), 1);
            }
            if facts.target.is_some() && (step.may_have_effect() || self.was_declined(step)) {
                add(Counter::Writes(subject), self.started_at + RELATED_FOR, 1);
            }
        }
        let named = self.request_share().into_iter().chain(self.queue_shares());
        shares.extend(named.map(|share| (share, 1)));
        shares
    }
}
