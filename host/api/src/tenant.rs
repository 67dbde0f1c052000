//! Operations on the caller's tenant as a whole: its activity, and the *kill switch*, which holds agents' writes
//! before they are sent.

use std::collections::BTreeMap;
use std::time::Duration;

use purser_core::authority::Right;
use purser_core::run::{PauseOrigin, Rollback, Status};
use purser_core::{RoleName, TenantId, Timestamp, UserId};
use purser_engine::{BudgetUse, Error, HeldWrites, Operator, Pause, Period};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::{Caller, Operation, Route};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub tenant: TenantId,
    pub user: UserId,
    pub roles: Vec<RoleName>,
    pub rights: Vec<Right>,
}

/// Show whose token this is, with their roles and rights.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetCaller {}

impl Operation for GetCaller {
    const ROUTE: Route = Route::get("get_caller", "/me");

    type Output = Identity;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        let authority = caller.operator.authority();
        let rights = [Right::Approve, Right::Settle, Right::Audit, Right::Operate];
        Ok(Identity {
            tenant: authority.principal.tenant.clone(),
            user: authority.principal.user.clone(),
            roles: authority.roles().iter().cloned().collect(),
            rights: rights.into_iter().filter(|right| authority.has_right(*right)).collect(),
        })
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SwitchState {
    pub tenant: TenantId,
    pub paused: bool,
    /// Whether the pause is one of every tenant, which only `purser resume` on the server's home lifts.
    pub every_tenant: bool,
    /// Who paused the writes and when, if that is known.
    pub origin: Option<PauseOrigin>,
    /// Present if writes are paused because the journal has gone back to an earlier state.
    pub rollback: Option<Rollback>,
}

async fn switch_state(operator: &Operator) -> Result<SwitchState, Error> {
    let pause = operator.pause().await?;
    let origin = operator.pause_origin().await?;
    Ok(SwitchState {
        tenant: operator.authority().principal.tenant.clone(),
        paused: pause != Pause::Off,
        every_tenant: matches!(pause, Pause::Everyone | Pause::RolledBack(_)),
        origin,
        rollback: if let Pause::RolledBack(rollback) = pause { Some(rollback) } else { None },
    })
}

/// Show whether the tenant's writes are paused.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetKillSwitch {}

impl Operation for GetKillSwitch {
    const ROUTE: Route = Route::get("get_kill_switch", "/kill-switch");

    type Output = SwitchState;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        switch_state(&caller.operator).await
    }
}

/// Hold every write of the tenant before it is sent. Reads continue.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PauseWrites {}

impl Operation for PauseWrites {
    const ROUTE: Route = Route::post("pause_writes", "/kill-switch/pause");

    type Output = SwitchState;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.set_paused(true).await?;
        switch_state(&caller.operator).await
    }
}

/// Release the tenant's held writes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ResumeWrites {}

impl Operation for ResumeWrites {
    const ROUTE: Route = Route::post("resume_writes", "/kill-switch/resume");

    type Output = SwitchState;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.set_paused(false).await?;
        switch_state(&caller.operator).await
    }
}

/// List the writes that resuming would release.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ListHeldWrites {}

impl Operation for ListHeldWrites {
    const ROUTE: Route = Route::get("list_held_writes", "/kill-switch/held");

    type Output = HeldWrites;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        caller.operator.held_writes().await
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum Range {
    #[serde(rename = "2h")]
    TwoHours,
    #[serde(rename = "24h")]
    Day,
    #[serde(rename = "7d")]
    Week,
    #[serde(rename = "30d")]
    Month,
}

/// The steps that ended in one period.
#[derive(Debug, Serialize, JsonSchema)]
pub struct PeriodCounts {
    pub from: Timestamp,
    pub steps: u64,
    pub by_status: BTreeMap<String, u64>,
    /// Half of the steps that were sent took no longer than this.
    pub p50_ms: Option<u32>,
    pub p95_ms: Option<u32>,
}

impl PeriodCounts {
    fn new(period: &Period) -> Self {
        Self {
            from: period.from,
            steps: period.steps(),
            by_status: by_name(period.statuses()),
            p50_ms: period.within_ms(50),
            p95_ms: period.within_ms(95),
        }
    }
}

fn by_name(counts: Vec<(Status, u64)>) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(status, count)| (status.to_string(), count)).collect()
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Overview {
    /// Oldest first. The last period is still in progress.
    pub periods: Vec<PeriodCounts>,
    pub whole: PeriodCounts,
    /// The numbers of unfinished runs, by status.
    pub unfinished: BTreeMap<String, u64>,
    /// The budgets that have been used at all, the fullest first.
    pub budgets: Vec<BudgetUse>,
}

/// Show what the tenant's agents have done lately, and how much of their budgets they have used.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct GetOverview {
    /// How far back to look. The default is 24h.
    pub range: Option<Range>,
}

impl Operation for GetOverview {
    const ROUTE: Route = Route::get("get_overview", "/overview");

    type Output = Overview;

    async fn run(self, caller: &Caller) -> Result<Self::Output, Error> {
        let (minutes, count) = match self.range.unwrap_or(Range::Day) {
            Range::TwoHours => (5, 24),
            Range::Day => (60, 24),
            Range::Week => (6 * 60, 28),
            Range::Month => (24 * 60, 30),
        };
        let operator = &caller.operator;
        let activity = operator.activity(Duration::from_mins(minutes), count).await?;
        let unfinished = by_name(operator.unfinished_runs().await?);
        let budgets = operator.budget_use().await?;
        Ok(Overview {
            periods: activity.periods.iter().map(PeriodCounts::new).collect(),
            whole: PeriodCounts::new(&activity.whole),
            unfinished,
            budgets,
        })
    }
}
