//! Budgets. All but the rate are counters in the store, so they hold across processes and races.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::run::{Counter, PendingRun};
use purser_core::{Principal, Problem};
use tokio::time::Instant;

use crate::read_set::ReadSet;
use crate::{Engine, Error};

const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const MIB: i64 = 1 << 20;

/// What each user of a tenant may do. An absent limit is off.
#[derive(Debug, Clone, Copy, Default)]
pub struct Budgets {
    pub requests_per_minute: Option<NonZeroU32>,
    pub rows_per_hour: Option<NonZeroU32>,
    pub waiting_approvals: Option<NonZeroU32>,
    pub journal_mib_per_day: Option<NonZeroU32>,
}

/// For each user, when their minute's worth of requests will be whole again.
#[derive(Default)]
pub(crate) struct Rates(Mutex<HashMap<Principal, Instant>>);

impl Rates {
    /// Fails, and charges nothing, with the time until there is room.
    fn charge(
        &self,
        principal: &Principal,
        limit: NonZeroU32,
        now: Instant,
    ) -> Result<(), Duration> {
        let mut whole_at = self.0.lock();
        if whole_at.len() == whole_at.capacity() {
            whole_at.retain(|_, at| *at > now);
        }
        let next = whole_at.get(principal).map_or(now, |at| now.max(*at)) + MINUTE / limit.get();
        if next > now + MINUTE {
            return Err(next - now - MINUTE);
        }
        whole_at.insert(principal.clone(), next);
        Ok(())
    }

    /// How much of a minute's worth a user has spent.
    pub(crate) fn spent(&self, principal: &Principal, limit: NonZeroU32, now: Instant) -> u32 {
        let owed = self.0.lock().get(principal).map(|at| at.saturating_duration_since(now));
        (owed.unwrap_or_default().div_duration_f64(MINUTE) * f64::from(limit.get())).round() as u32
    }
}

/// Absent if the budget has room.
type Refusal = Option<Problem>;

impl Engine {
    pub(crate) fn charge_request(&self, principal: &Principal) -> Result<(), Error> {
        let budgets = self.rules.load().budgets(&principal.tenant);
        let Some(limit) = budgets.requests_per_minute else { return Ok(()) };
        self.rates.charge(principal, limit, Instant::now()).map_err(|wait| {
            let message = format!(
                "{principal} has used the budget of {limit} requests a minute (requests_per_minute). \
                 This call did nothing. Try again in {} s.",
                wait.as_secs() + 1
            );
            let problem = Problem::new("rate_budget_exhausted", message);
            self.observer.refused(Some(&principal.tenant), &problem.code);
            Error::OverBudget(problem)
        })
    }

    /// Refuses a new run, and stores nothing of it. A run that has begun is never stopped by this
    /// budget, since its outcome must be recorded.
    pub(crate) async fn check_journal_bytes(&self, principal: &Principal) -> Result<(), Error> {
        let budgets = self.rules.load().budgets(&principal.tenant);
        let Some(limit) = budgets.journal_mib_per_day else { return Ok(()) };
        let used =
            self.store.total(Counter::JournalBytes(principal).key(), self.clock.now()).await?;
        if used < i64::from(limit.get()) * MIB {
            return Ok(());
        }
        let message = format!(
            "{principal} has used the budget of {limit} MiB added to the journal in a day \
             (journal_mib_per_day). This call did nothing. Do not retry; tell the user."
        );
        let problem = Problem::new("journal_budget_exhausted", message);
        self.observer.refused(Some(&principal.tenant), &problem.code);
        Err(Error::OverBudget(problem))
    }

    /// Whether `more` fits under `limit`, with what the draft has yet to store.
    async fn fits(
        &self,
        pending_run: &PendingRun,
        counter: Counter<'_>,
        more: i64,
        limit: u32,
        read_set: &mut ReadSet,
    ) -> Result<bool, Error> {
        let key = counter.key();
        let most = i64::from(limit) - more - pending_run.unstored_share(key);
        read_set.is_at_most(self.store.as_ref(), key, self.clock.now(), most).await
    }

    pub(crate) async fn check_calls(
        &self,
        pending_run: &PendingRun,
        read_set: &mut ReadSet,
    ) -> Result<Refusal, Error> {
        let run = pending_run.run();
        for allowance in run.allowances.iter().filter(|_| !run.current().is_charged()) {
            if !self
                .fits(pending_run, Counter::Calls(&allowance.budget), 1, allowance.calls, read_set)
                .await?
            {
                let message = format!(
                    "This token has used its budget of {} calls (max_calls). Do not retry; tell the user.",
                    allowance.calls
                );
                return Ok(Some(Problem::new("call_budget_exhausted", message)));
            }
        }
        Ok(None)
    }

    /// Whether the token could make one call more than the rest of this run needs.
    pub(crate) async fn has_call_to_spare(&self, pending_run: &PendingRun) -> Result<bool, Error> {
        let run = pending_run.run();
        let wanted = run.steps()[run.current().number - 1..].len() as i64 + 1;
        for allowance in &run.allowances {
            let calls = Counter::Calls(&allowance.budget);
            if !self
                .fits(pending_run, calls, wanted, allowance.calls, &mut ReadSet::default())
                .await?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) async fn check_rows(
        &self,
        pending_run: &PendingRun,
        rows: i64,
        read_set: &mut ReadSet,
    ) -> Result<Refusal, Error> {
        let principal = &pending_run.run().principal;
        let budgets = self.rules.load().budgets(&principal.tenant);
        let Some(limit) = budgets.rows_per_hour else { return Ok(None) };
        let fits =
            self.fits(pending_run, Counter::Rows(principal), rows, limit.get(), read_set).await?;
        Ok((!fits).then(|| {
            let message = format!(
                "This would take {principal} over the budget of {limit} rows read in an hour \
                 (rows_per_hour). Do not go on paging; ask for less, or tell the user."
            );
            Problem::new("row_budget_exhausted", message)
        }))
    }

    pub(crate) async fn check_waiting(
        &self,
        pending_run: &PendingRun,
        read_set: &mut ReadSet,
    ) -> Result<Refusal, Error> {
        let principal = &pending_run.run().principal;
        let budgets = self.rules.load().budgets(&principal.tenant);
        let Some(limit) = budgets.waiting_approvals else { return Ok(None) };
        let fits =
            self.fits(pending_run, Counter::Waiting(principal), 1, limit.get(), read_set).await?;
        Ok((!fits).then(|| {
            let message = format!(
                "This needs approval, and {principal} has used the budget of {limit} waiting requests \
                 (waiting_approvals). Submit it again when one has been decided or cancelled."
            );
            Problem::new("approval_budget_exhausted", message)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_worth_may_come_at_once_and_refusals_cost_nothing() {
        let (rates, start, user) = (Rates::default(), Instant::now(), "t/u".parse().unwrap());
        let charge = |secs| {
            rates.charge(&user, NonZeroU32::new(3).unwrap(), start + Duration::from_secs(secs))
        };
        let wait = |secs| Err(Duration::from_secs(secs));
        let answers = [0, 0, 0, 0, 15, 20, 20].map(charge);
        assert_eq!(answers, [Ok(()), Ok(()), Ok(()), wait(20), wait(5), Ok(()), wait(20)]);
        let spent = |secs| {
            rates.spent(&user, NonZeroU32::new(3).unwrap(), start + Duration::from_secs(secs))
        };
        assert_eq!([20, 60, 100].map(spent), [3, 1, 0]);
    }
}
