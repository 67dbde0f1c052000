//! A tenant's state as a whole: its recent activity, its use of budgets, and whether its writes are paused.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use purser_core::authority::Right;
use purser_core::run::{Counter, KillSwitch, PauseOrigin, PausedBy, Rollback, StatsBucket, Status};
use purser_core::{Principal, Spending, TenantId, Timestamp, TokenId, UserId};
use purser_ports::TenantStatus;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::Instant;

use super::Operator;
use crate::budget::MIB;
use crate::context::Context;
use crate::error::Error;
use crate::{maintenance, refusals, stored};

/// Statistics of the steps that ended in one period of time. A call that a budget refused before it had
/// any step counts as one denied step.
#[derive(Debug, Clone)]
pub struct Period {
    pub from: Timestamp,
    statuses: HashMap<Status, u64>,
    latencies: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone)]
pub struct Activity {
    /// Oldest first. The last period is still in progress.
    pub periods: Vec<Period>,
    /// The sum of all the periods.
    pub whole: Period,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct BudgetUse {
    pub user: UserId,
    /// The budget's name in the configuration.
    pub budget: &'static str,
    /// Present if the budget is a token's, and not a user's.
    pub token: Option<TokenId>,
    pub used: i64,
    pub limit: u32,
}

/// Whether a tenant's writes are paused, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    Off,
    /// This tenant alone is paused.
    Own,
    /// Every tenant is paused, by `purser pause`.
    Everyone,
    /// Every tenant is paused, because the journal has gone back to an earlier state.
    RolledBack(Rollback),
}

impl Period {
    fn new(from: Timestamp) -> Self {
        Self { from, statuses: HashMap::new(), latencies: BTreeMap::new() }
    }

    fn add(&mut self, bucket: StatsBucket, steps: u64) {
        *self.statuses.entry(bucket.status).or_default() += steps;
        if let Some(within_ms) = bucket.within_ms {
            *self.latencies.entry(within_ms).or_default() += steps;
        }
    }

    pub fn steps(&self) -> u64 {
        self.statuses.values().sum()
    }

    /// Returns how many steps ended with each status, in no particular order.
    pub fn statuses(&self) -> Vec<(Status, u64)> {
        self.statuses.iter().map(|(status, steps)| (*status, *steps)).collect()
    }

    pub fn with(&self, status: Status) -> u64 {
        self.statuses.get(&status).copied().unwrap_or(0)
    }

    /// Returns a percentile of the latency of the steps that were sent, as the upper bound of its histogram
    /// bucket.
    pub fn within_ms(&self, percent: u64) -> Option<u32> {
        let threshold = self.latencies.values().sum::<u64>() * percent;
        let mut seen = 0;
        self.latencies.iter().find_map(|(bucket, steps)| {
            seen += steps * 100;
            (seen >= threshold).then_some(*bucket)
        })
    }
}

pub(crate) async fn tenant_statuses(
    context: &Context,
    only: Option<&TenantId>,
) -> Result<Vec<TenantStatus>, Error> {
    let store = context.store.as_ref();
    let rules = context.rules.get();
    let switch = maintenance::switch(store).await?;
    let mut counts = BTreeMap::<_, Vec<_>>::new();
    for (tenant, status, runs) in store.unfinished(only.cloned()).await? {
        counts.entry(tenant).or_default().push((status, runs));
    }
    let tenants = rules.tenants.keys().filter(|tenant| only.is_none_or(|only| only == *tenant));
    let mut statuses = Vec::new();
    for tenant in tenants {
        let catalog = context.connectors.catalog(tenant);
        statuses.push(TenantStatus {
            tenant: tenant.clone(),
            is_paused: switch.is_paused(tenant),
            capabilities: catalog.capabilities().count(),
            connectors: catalog.connectors().cloned().collect(),
            unfinished: counts.remove(tenant).unwrap_or_default(),
            agents: stored::value(store, Spending::key(tenant)).await?.unwrap_or_default(),
        });
    }
    Ok(statuses)
}

impl Operator {
    /// Returns the operator's tenant. Fails unless the operator may see the tenant as a whole.
    pub fn audited_tenant(&self) -> Result<&TenantId, Error> {
        if !self.sees_all() {
            self.require(Right::Audit, "audit or to operate")?;
        }
        Ok(&self.authority.principal.tenant)
    }

    /// Returns the latest `count` periods. `period` must be a multiple of [`StatsBucket::PERIOD`].
    pub async fn activity(&self, period: Duration, count: u32) -> Result<Activity, Error> {
        let since =
            self.context.clock.now().rounded_down(period) - period * count.saturating_sub(1);
        let mut periods: Vec<_> = (0..count).map(|n| Period::new(since + period * n)).collect();
        let mut whole = Period::new(since);
        let tenant = self.audited_tenant()?.clone();
        let store = &*self.context.store;
        let refused = refusals::since(store, &tenant, since, self.context.clock.now()).await?;
        let denials = refused.into_iter().map(|(at, calls)| {
            let from = at.rounded_down(period);
            (StatsBucket { from, status: Status::Denied, within_ms: None }, calls)
        });
        for (bucket, steps) in store.stats(tenant, since, period).await?.into_iter().chain(denials)
        {
            if let Some(period) = periods.iter_mut().find(|period| period.from == bucket.from) {
                period.add(bucket, steps);
                whole.add(bucket, steps);
            }
        }
        Ok(Activity { periods, whole })
    }

    /// Counts the tenant's unfinished runs by status. [`Self::activity`] counts a step only once it has ended.
    pub async fn unfinished_runs(&self) -> Result<Vec<(Status, u64)>, Error> {
        let counts = self.context.store.unfinished(Some(self.audited_tenant()?.clone())).await?;
        Ok(counts.into_iter().map(|(_, status, runs)| (status, runs)).collect())
    }

    /// Returns the budgets that have been used at all, the fullest first.
    pub async fn budget_use(&self) -> Result<Vec<BudgetUse>, Error> {
        let tenant = self.audited_tenant()?;
        let store = &self.context.store;
        let now = self.context.clock.now();
        let budgets = self.context.rules.load().budgets(tenant);
        let mut uses = Vec::new();
        let mut tokens = store.tokens().await?;
        tokens.retain(|token| token.principal.tenant == *tenant);

        for user in tokens.iter().map(|token| &token.principal.user).collect::<BTreeSet<_>>() {
            let principal = &Principal { tenant: tenant.clone(), user: user.clone() };
            let mut note = |budget, used, limit| {
                uses.push(BudgetUse { user: user.clone(), budget, token: None, used, limit })
            };
            if let Some(limit) = budgets.requests_per_minute {
                let spent = self.context.rate_limiter.spent(principal, limit, Instant::now());
                note("requests_per_minute", spent.into(), limit.get());
            }
            for (budget, limit, counter) in [
                ("rows_per_hour", budgets.rows_per_hour, Counter::Rows(principal)),
                (
                    "waiting_approvals",
                    budgets.waiting_approvals,
                    Counter::PendingApprovals(principal),
                ),
            ] {
                let Some(limit) = limit else { continue };
                note(budget, store.total(counter.key(), now).await?, limit.get());
            }
            if let Some(limit) = budgets.journal_mib_per_day {
                let bytes = store.total(Counter::JournalBytes(principal).key(), now).await?;
                note("journal_mib_per_day", bytes.saturating_add(MIB - 1) / MIB, limit.get());
            }
        }
        let live =
            tokens.iter().filter(|token| token.revoked_at.is_none() && !token.has_expired(now));
        let allowances = live.flat_map(|token| {
            token
                .allowances
                .iter()
                .map(|allowance| (&allowance.budget, (&token.principal.user, allowance.calls)))
        });
        for (id, (user, limit)) in allowances.collect::<BTreeMap<_, _>>() {
            let used = store.total(Counter::Calls(id).key(), now).await?;
            let token = Some(id.clone());
            uses.push(BudgetUse { user: user.clone(), budget: "max_calls", token, used, limit });
        }
        uses.retain(|budget| budget.used > 0);
        uses.sort_by_key(|budget| {
            std::cmp::Reverse(budget.used * 10_000 / i64::from(budget.limit.max(1)))
        });
        Ok(uses)
    }

    pub async fn pause(&self) -> Result<Pause, Error> {
        let switch = maintenance::switch(&*self.context.store).await?;
        Ok(match (switch.is_paused(&self.authority.principal.tenant), switch.all) {
            (false, _) => Pause::Off,
            (true, false) => Pause::Own,
            (true, true) => switch.rollback.map_or(Pause::Everyone, Pause::RolledBack),
        })
    }

    /// Pauses or resumes the tenant's writes. It cannot lift a pause of every tenant, such as the one after
    /// a restore.
    pub async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        self.require(Right::Operate, "operate")?;
        let Principal { tenant, user } = &self.authority.principal;
        let change = |switch: &mut KillSwitch| {
            if !paused && switch.all && switch.is_paused(tenant) {
                let message =
                    "writes are paused for every tenant, and only `purser resume` lifts that";
                return Err(Error::refused("not_applicable", message));
            }
            if paused {
                let by = PausedBy::User(user.clone());
                switch.pause(Some(tenant), PauseOrigin { by, at: self.context.clock.now() });
            } else {
                switch.set(Some(tenant), false);
            }
            Ok(())
        };
        maintenance::change_switch(self.context.store.as_ref(), change).await?;
        self.context.wake_scheduler.notify_one();
        tracing::warn!(
            tenant = tenant.as_str(),
            user = user.as_str(),
            paused,
            "the kill switch was set"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_first_bucket_that_holds_its_share() {
        let from = Timestamp::from_millis(0);
        let mut period = Period::new(from);
        assert_eq!(period.within_ms(50), None);
        for (within_ms, steps) in [(Some(2), 50), (Some(20), 45), (Some(500), 5), (None, 900)] {
            period.add(StatsBucket { from, status: Status::Done, within_ms }, steps);
        }
        assert_eq!(
            [50, 51, 95, 96].map(|percent| period.within_ms(percent)),
            [2, 20, 20, 500].map(Some)
        );
    }
}
