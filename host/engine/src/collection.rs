//! Garbage collection: lapsed rows, the counters of swept tokens, old components and search vectors.
//!
//! Counts of writes and totals on a target are never collected. A count that started again from zero
//! could look unchanged to a deduplication record.

use std::collections::BTreeSet;
use std::time::Duration;

use purser_core::run::{Counter, Key};
use purser_core::{Digest, TenantId};
use purser_ports::{RunFilter, RunQuery, Store};

use crate::{Engine, Error, maintenance};

/// How long shares and minted tokens are kept after their end.
const KEPT_AFTER_END: Duration = Duration::from_hours(1);

impl Engine {
    pub(crate) async fn collect_garbage(&self) {
        if let Err(error) = self.sweep_rows().await {
            tracing::error!("lapsed counters and tokens could not be removed: {error}");
        }
        // Until then it is not known what is served.
        self.connectors.loaded().await;
        match pinned_components(self.store.as_ref()).await {
            Ok(pinned) => self.connectors.collect_components(pinned).await,
            Err(error) => tracing::warn!(
                "old components are kept, because an unfinished run cannot be read and may need one: {error}"
            ),
        }
        self.search.collect_garbage(self.catalogs()).await;
    }

    async fn sweep_rows(&self) -> Result<(), Error> {
        let before = self.budget_counters().await?;
        self.store.sweep(self.clock.now() - KEPT_AFTER_END).await?;
        let after = self.budget_counters().await?;
        let unused: Vec<Key> = before.difference(&after).copied().collect();
        if !unused.is_empty() {
            self.store.remove_counters(unused).await?;
        }
        Ok(())
    }

    /// The counters of calls that any stored token is charged to.
    async fn budget_counters(&self) -> Result<BTreeSet<Key>, Error> {
        let tokens = self.store.tokens().await?;
        let allowances = tokens.iter().flat_map(|token| &token.allowances);
        Ok(allowances.map(|allowance| Counter::Calls(&allowance.budget).key()).collect())
    }
}

/// The components that the steps of unfinished runs were assessed or sent with.
pub async fn pinned_components(store: &dyn Store) -> Result<BTreeSet<Digest>, Error> {
    let counts = store.unfinished(None).await?;
    let tenants: BTreeSet<TenantId> = counts.into_iter().map(|(tenant, ..)| tenant).collect();
    let mut pinned = BTreeSet::new();
    for tenant in tenants {
        let query = RunQuery { unfinished: true, limit: usize::MAX, ..RunQuery::default() };
        let rows = store.runs(RunFilter { tenant, escalated: false, query }).await?;
        for row in rows {
            let run = maintenance::load(store, &row.run_id).await?;
            let Some(run) = run else { continue };
            for step in run.steps() {
                pinned.extend(step.assessed.as_ref().map(|(proposal, _)| proposal.component));
                pinned.extend(step.dispatch.as_ref().map(|sent| sent.intent.proposal.component));
            }
            // Reading from SQLite never yields.
            tokio::task::yield_now().await;
        }
    }
    Ok(pinned)
}
