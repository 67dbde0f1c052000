//! Searches a tenant's runs as a person asks for them, and says of each what it acted on and who approved it.

use std::collections::BTreeSet;

use purser_core::boundary::{Money, Target};
use purser_core::run::{Run, SCRIPT, Status, Summary, totals_by_currency};
use purser_core::{RunId, Timestamp, UserId};
use purser_ports::{EffectQuery, RunQuery, Viewer, user_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Operator;
use crate::error::Error;

/// Which runs to list. Case is ignored.
#[derive(Debug, Clone, Default)]
pub struct RunSearch {
    pub status: Option<Status>,
    /// `USER` or `TENANT/USER`.
    pub user: Option<String>,
    /// A [`CapabilityPattern`](purser_core::filter::CapabilityPattern).
    pub capability: Option<String>,
    /// Only runs that started at this time or later. A script's call counts from its script's start.
    pub since: Option<Timestamp>,
    /// Only runs that started before this time.
    pub until: Option<Timestamp>,
    /// Gives the page of runs that are just older than this one.
    pub before: Option<RunId>,
    /// Gives the page of runs that are just newer than this one. It is ignored if `before` is set.
    pub after: Option<RunId>,
}

/// A run in a listing.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunRow {
    #[serde(flatten)]
    pub summary: Summary,
    /// The totals of the writes that have the run's status, so that a step which was refused is not added to
    /// one that happened. Of a script, these are its writes that have happened.
    pub amounts: Vec<Money>,
    /// The targets of the same writes, each once. A script has none.
    pub targets: Vec<Target>,
    /// Who has approved any step, or granted the standing approval that covered it.
    pub approvers: Vec<UserId>,
    /// Those of the approvers who took part only through a standing approval.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub standing_approvers: Vec<UserId>,
}

/// A page of runs, newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    pub rows: Vec<RunRow>,
    /// The value of [`RunSearch::after`] for the newer page, if there is one.
    pub newer: Option<RunId>,
    /// The value of [`RunSearch::before`] for the older page, if there is one.
    pub older: Option<RunId>,
}

impl RunRow {
    /// Names the approvers for a person to read, as in `ann` or `ann (standing)`.
    pub fn approver_labels(&self) -> Vec<String> {
        let label = |user: &UserId| {
            let mark = if self.standing_approvers.contains(user) { " (standing)" } else { "" };
            format!("{user}{mark}")
        };
        self.approvers.iter().map(label).collect()
    }

    fn add_details(&mut self, run: &Run) {
        let writes = run.steps().iter().filter(|step| step.status() == run.status());
        let assessed = writes.filter_map(|step| step.assessed.as_ref());
        let facts = Vec::from_iter(assessed.map(|(proposal, _)| &proposal.facts));
        self.amounts = totals_by_currency(facts.iter().filter_map(|facts| facts.amount.as_ref()));
        for target in facts.iter().filter_map(|facts| facts.target.as_ref()) {
            if !self.targets.contains(target) {
                self.targets.push(target.clone());
            }
        }
        let approvals = run.steps().iter().flat_map(|step| run.approvals(step.number));
        let decisions = run.batches().iter().flat_map(|batch| &batch.decisions);
        let of_batches = decisions.filter(|made| !made.approved.is_empty()).map(|made| &made.by);
        let in_advance = run.steps().iter().filter_map(|step| Some(&step.standing_use()?.by));
        let approvers = approvals.map(|approval| &approval.by).chain(of_batches);
        let direct = BTreeSet::from_iter(approvers.map(|by| by.principal.user.clone()));
        let standing = BTreeSet::from_iter(in_advance.map(|by| by.principal.user.clone()));
        self.approvers = direct.union(&standing).cloned().collect();
        self.standing_approvers = standing.difference(&direct).cloned().collect();
    }
}

impl Operator {
    /// Returns a page of the runs that this operator may see.
    pub async fn search_runs(&self, search: &RunSearch, limit: usize) -> Result<RunPage, Error> {
        let mut user = None;
        if let Some(typed) = &search.user {
            user = self.user_with_runs(typed).await?;
            if user.is_none() {
                return Ok(RunPage::default());
            }
        }
        let whole = RunQuery {
            status: search.status,
            user,
            capability: search.capability.clone(),
            before: search.until.map(RunId::lower_bound),
            after: search.since.map(RunId::lower_bound),
            ..RunQuery::default()
        };
        let older_than = |id: &RunId, limit| RunQuery {
            before: whole.before.iter().chain([id]).min().cloned(),
            limit,
            ..whole.clone()
        };
        let newer_than = |id: &RunId, limit| RunQuery {
            after: whole.after.iter().chain([id]).max().cloned(),
            oldest_first: true,
            limit,
            ..whole.clone()
        };
        // One run more than the page shows whether there is another page in that direction.
        let wanted = limit.saturating_add(1);
        let query = match (&search.before, &search.after) {
            (Some(id), _) => older_than(id, wanted),
            (None, Some(id)) => newer_than(id, wanted),
            (None, None) => RunQuery { limit: wanted, ..whole.clone() },
        };
        let is_backwards = query.oldest_first;
        let mut runs = self.runs(query).await?;
        let has_more = runs.len() > limit;
        runs.truncate(limit);
        if is_backwards {
            runs.reverse();
        }
        let mut newer = runs.first().map(|run| run.run_id.clone());
        let mut older = runs.last().map(|run| run.run_id.clone());
        let has_newer = match &newer {
            Some(id) if search.before.is_some() => !self.runs(newer_than(id, 1)).await?.is_empty(),
            _ => is_backwards && has_more,
        };
        let has_older = match &older {
            Some(id) if is_backwards => !self.runs(older_than(id, 1)).await?.is_empty(),
            _ => has_more,
        };
        newer = newer.filter(|_| has_newer);
        older = older.filter(|_| has_older);
        let mut rows = Vec::new();
        for summary in runs {
            rows.push(self.run_row(summary).await?);
        }
        Ok(RunPage { rows, newer, older })
    }

    /// Finds the user whom a person means. A name in exactly that case is preferred.
    async fn user_with_runs(&self, typed: &str) -> Result<Option<UserId>, Error> {
        let tenant = &self.authority.principal.tenant;
        let name = user_name(tenant, typed);
        let users = self.context.store.users_with_runs(tenant).await?;
        let exact = users.iter().find(|user| user.as_str() == name);
        let similar = || users.iter().find(|user| user.as_str().eq_ignore_ascii_case(name));
        Ok(exact.or_else(similar).cloned())
    }

    async fn run_row(&self, summary: Summary) -> Result<RunRow, Error> {
        let catalog = self.context.connectors.catalog(&summary.tenant);
        let declared = catalog.get(&summary.capability).map(|(_, found)| found.declared.risk);
        // A read has nothing to add, and its result may be large.
        let is_read = declared.is_some_and(|risk| !risk.is_write());
        let has_details = !is_read || summary.escalated || !summary.writes.is_empty();
        let mut row = RunRow {
            summary,
            amounts: Vec::new(),
            targets: Vec::new(),
            approvers: Vec::new(),
            standing_approvers: Vec::new(),
        };
        if has_details && let Some(run) = self.load_unless_damaged(&row.summary.run_id).await? {
            row.add_details(&run);
        }
        if row.summary.capability == SCRIPT {
            let of_calls =
                EffectQuery { run: Some(row.summary.run_id.clone()), ..EffectQuery::default() };
            // Whoever sees a script sees the amounts of all its calls.
            let viewer = Viewer { only_user: None, ..self.viewer() };
            let totals = self.context.store.effect_totals(&viewer, &of_calls).await?;
            row.amounts = totals.happened.amounts;
        }
        Ok(row)
    }
}
