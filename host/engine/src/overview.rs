//! A tenant as a whole: what its agents have done, what is left of its budgets, and its kill switch.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use purser_core::authority::Right;
use purser_core::run::{Counter, Rollback, Status, Switch, Tally, read_key};
use purser_core::{Principal, Spending, TenantId, Timestamp, TokenId, UserId};
use purser_ports::TenantStatus;
use tokio::time::Instant;

use crate::budget::MIB;
use crate::{Engine, Error, Operator, maintenance};

/// The steps that ended in a stretch of time.
#[derive(Debug, Clone)]
pub struct Period {
    pub from: Timestamp,
    statuses: HashMap<Status, u64>,
    latencies: BTreeMap<u32, u64>,
}

#[derive(Debug, Clone)]
pub struct Activity {
    /// Oldest first. The last is not over.
    pub periods: Vec<Period>,
    pub whole: Period,
}

#[derive(Debug, Clone)]
pub struct BudgetUse {
    pub user: UserId,
    /// As the configuration names it.
    pub budget: &'static str,
    /// For a token's own budget.
    pub token: Option<TokenId>,
    pub used: i64,
    pub limit: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    Off,
    /// For this tenant.
    Own,
    /// For all, by the home's owner.
    Everyone,
    /// For all, because the journal has gone back to an earlier state.
    RolledBack(Rollback),
}

impl Period {
    fn new(from: Timestamp) -> Self {
        Self { from, statuses: HashMap::new(), latencies: BTreeMap::new() }
    }

    fn add(&mut self, tally: Tally, steps: u64) {
        *self.statuses.entry(tally.status).or_default() += steps;
        if let Some(class) = tally.within_ms {
            *self.latencies.entry(class).or_default() += steps;
        }
    }

    pub fn steps(&self) -> u64 {
        self.statuses.values().sum()
    }

    pub fn with(&self, status: Status) -> u64 {
        self.statuses.get(&status).copied().unwrap_or(0)
    }

    /// The class of latency within which this many in a hundred of the steps that left ended.
    pub fn within_ms(&self, percent: u64) -> Option<u32> {
        let (wanted, mut seen) = (self.latencies.values().sum::<u64>() * percent, 0);
        self.latencies.iter().find_map(|(class, steps)| {
            seen += steps * 100;
            (seen >= wanted).then_some(*class)
        })
    }
}

impl Engine {
    /// Of one tenant, or of each.
    pub async fn tenant_statuses(
        &self,
        only: Option<&TenantId>,
    ) -> Result<Vec<TenantStatus>, Error> {
        let (rules, switch) = (self.rules(), self.kill_switch().await?);
        let mut counts = BTreeMap::<_, Vec<_>>::new();
        for (tenant, status, runs) in self.store.unfinished(only.cloned()).await? {
            counts.entry(tenant).or_default().push((status, runs));
        }
        let tenants = rules.tenants.keys().filter(|it| only.is_none_or(|only| only == *it));
        let mut conditions = Vec::new();
        for tenant in tenants {
            let catalog = self.connectors.catalog(tenant);
            conditions.push(TenantStatus {
                tenant: tenant.clone(),
                is_paused: switch.holds(tenant),
                capabilities: catalog.capabilities().count(),
                connectors: catalog.connectors().cloned().collect(),
                unfinished: counts.remove(tenant).unwrap_or_default(),
                agents: read_key(self.store.key(Spending::key(tenant)).await?.as_deref())?
                    .unwrap_or_default(),
            });
        }
        Ok(conditions)
    }
}

impl Operator {
    /// Fails unless it may see the tenant as a whole.
    pub fn audited_tenant(&self) -> Result<&TenantId, Error> {
        if !self.sees_all() {
            self.require(Right::Audit, "audit or to operate")?;
        }
        Ok(&self.authority.principal.tenant)
    }

    /// The latest `count` periods. `period` is a multiple of [`Tally::PERIOD`].
    pub async fn activity(&self, period: Duration, count: u32) -> Result<Activity, Error> {
        let since = self.engine.clock.now().rounded_down(period) - period * count.saturating_sub(1);
        let mut periods: Vec<_> = (0..count).map(|n| Period::new(since + period * n)).collect();
        let (mut whole, tenant) = (Period::new(since), self.audited_tenant()?.clone());
        for (tally, steps) in self.engine.store.tallies(tenant, since, period).await? {
            if let Some(period) = periods.iter_mut().find(|it| it.from == tally.from) {
                period.add(tally, steps);
                whole.add(tally, steps);
            }
        }
        Ok(Activity { periods, whole })
    }

    /// The budgets that have been drawn on, the fullest first.
    pub async fn budget_use(&self) -> Result<Vec<BudgetUse>, Error> {
        let (tenant, store, now) =
            (self.audited_tenant()?, &self.engine.store, self.engine.clock.now());
        let (budgets, mut uses) = (self.engine.rules().budgets(tenant), Vec::new());
        let mut tokens = store.tokens().await?;
        tokens.retain(|token| token.principal.tenant == *tenant);

        for user in tokens.iter().map(|token| &token.principal.user).collect::<BTreeSet<_>>() {
            let principal = &Principal { tenant: tenant.clone(), user: user.clone() };
            let mut note = |budget, used, limit| {
                uses.push(BudgetUse { user: user.clone(), budget, token: None, used, limit })
            };
            if let Some(limit) = budgets.requests_per_minute {
                let spent = self.engine.rates.spent(principal, limit, Instant::now());
                note("requests_per_minute", spent.into(), limit.get());
            }
            for (budget, limit, counter) in [
                ("rows_per_hour", budgets.rows_per_hour, Counter::Rows(principal)),
                ("waiting_approvals", budgets.waiting_approvals, Counter::Waiting(principal)),
            ] {
                let Some(limit) = limit else { continue };
                note(budget, store.total(counter.key(), now).await?, limit.get());
            }
            if let Some(limit) = budgets.journal_mib_per_day {
                let bytes = store.total(Counter::JournalBytes(principal).key(), now).await?;
                note("journal_mib_per_day", bytes.saturating_add(MIB - 1) / MIB, limit.get());
            }
        }
        let live = tokens.iter().filter(|it| it.revoked_at.is_none() && !it.has_expired(now));
        let allowances = live.flat_map(|token| {
            token.allowances.iter().map(|it| (&it.budget, (&token.principal.user, it.calls)))
        });
        for (id, (user, limit)) in allowances.collect::<BTreeMap<_, _>>() {
            let used = store.total(Counter::Calls(id).key(), now).await?;
            let (user, token) = (user.clone(), Some(id.clone()));
            uses.push(BudgetUse { user, budget: "max_calls", token, used, limit });
        }
        uses.retain(|it| it.used > 0);
        uses.sort_by_key(|it| std::cmp::Reverse(it.used * 10_000 / i64::from(it.limit.max(1))));
        Ok(uses)
    }

    pub async fn pause(&self) -> Result<Pause, Error> {
        let switch = self.engine.kill_switch().await?;
        Ok(match (switch.holds(&self.authority.principal.tenant), switch.all) {
            (false, _) => Pause::Off,
            (true, false) => Pause::Own,
            (true, true) => switch.rollback.map_or(Pause::Everyone, Pause::RolledBack),
        })
    }

    /// A tenant's operator cannot lift a pause of every tenant, such as the one after a restore.
    pub async fn set_paused(&self, paused: bool) -> Result<(), Error> {
        self.require(Right::Operate, "operate")?;
        let Principal { tenant, user } = &self.authority.principal;
        let change = |switch: &mut Switch| {
            if !paused && switch.all && switch.holds(tenant) {
                let message =
                    "writes are paused for every tenant, and only `purser resume` lifts that";
                return Err(Error::refused("not_applicable", message));
            }
            switch.set(Some(tenant), paused);
            Ok(())
        };
        maintenance::change_switch(self.engine.store.as_ref(), change).await?;
        self.engine.nudge.notify_one();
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
    fn a_percentile_is_the_first_class_that_holds_its_share() {
        let from = Timestamp::from_millis(0);
        let mut period = Period::new(from);
        assert_eq!(period.within_ms(50), None);
        for (within_ms, steps) in [(Some(2), 50), (Some(20), 45), (Some(500), 5), (None, 900)] {
            period.add(Tally { from, status: Status::Done, within_ms }, steps);
        }
        assert_eq!([50, 51, 95, 96].map(|it| period.within_ms(it)), [2, 20, 20, 500].map(Some));
    }
}
