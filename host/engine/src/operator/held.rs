//! Says who paused a tenant's writes, and which writes the pause holds, so that an operator knows what resuming
//! will release.

use purser_core::boundary::{Money, Target};
use purser_core::run::{PauseOrigin, SCRIPT, Status, totals_by_currency};
use purser_core::{RunId, UserId};
use purser_ports::{RunFilter, RunQuery};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Operator;
use crate::error::Error;
use crate::maintenance;

/// How many runs are loaded to describe the held writes.
const MAX_LOADED: usize = 200;

/// A write that waits for the end of a pause.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct HeldWrite {
    pub run_id: RunId,
    pub user: UserId,
    pub capability: String,
    pub target: Option<Target>,
    pub amount: Option<Money>,
    /// How many steps of its plan come after it.
    pub later_steps: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct HeldWrites {
    /// Oldest first.
    pub writes: Vec<HeldWrite>,
    /// The amounts of `writes`, by currency.
    pub totals: Vec<Money>,
    /// How many newer runs are in progress and were not examined. They may be held too.
    pub unexamined: usize,
}

impl Operator {
    /// Returns who paused the tenant's writes and when, if they are paused and that is known.
    pub async fn pause_origin(&self) -> Result<Option<PauseOrigin>, Error> {
        let switch = maintenance::switch(&*self.context.store).await?;
        Ok(switch.origin_for(&self.authority.principal.tenant).cloned())
    }

    /// Returns the writes that a pause holds, including the calls of scripts.
    pub async fn held_writes(&self) -> Result<HeldWrites, Error> {
        let tenant = self.audited_tenant()?.clone();
        let mut rows = Vec::new();
        for status in [Status::Pending, Status::Running] {
            // A query by capability includes the calls of scripts.
            let query = RunQuery {
                status: Some(status),
                capability: Some("*".into()),
                limit: usize::MAX,
                ..RunQuery::default()
            };
            let filter = RunFilter { tenant: tenant.clone(), escalated: false, query };
            rows.extend(self.context.store.runs(filter).await?);
        }
        rows.retain(|row| row.capability != SCRIPT);
        rows.sort_by(|left, right| left.run_id.cmp(&right.run_id));
        rows.dedup_by(|left, right| left.run_id == right.run_id);
        let mut writes = Vec::new();
        for row in rows.iter().take(MAX_LOADED) {
            let Some(run) = self.load_unless_damaged(&row.run_id).await? else { continue };
            let step = run.current();
            if !step.is_held() {
                continue;
            }
            let facts = step.assessed.as_ref().map(|(proposal, _)| &proposal.facts);
            writes.push(HeldWrite {
                run_id: run.id.clone(),
                user: run.principal.user.clone(),
                capability: row.capability.clone(),
                target: facts.and_then(|facts| facts.target.clone()),
                amount: facts.and_then(|facts| facts.amount.clone()),
                later_steps: run.steps().len() - step.number,
            });
        }
        let totals = totals_by_currency(writes.iter().filter_map(|write| write.amount.as_ref()));
        Ok(HeldWrites { writes, totals, unexamined: rows.len().saturating_sub(MAX_LOADED) })
    }
}
