//! Garbage collection: expired rows, counters of removed tokens, old WebAssembly files and search vectors.
//!
//! Counts of writes and totals on a target are never collected. A count that started again from zero could
//! look unchanged to a deduplication record.

use std::collections::BTreeSet;
use std::time::Duration;

use purser_core::run::{Counter, Key};
use purser_core::token::Token;
use purser_core::{Digest, TenantId};
use purser_ports::{RunFilter, RunQuery, Store};

use crate::context::Context;
use crate::error::Error;
use crate::{oauth, stored};

/// How long shares and minted tokens are kept after their end.
const KEPT_AFTER_END: Duration = Duration::from_hours(1);

pub(super) async fn collect(context: &Context) {
    if let Err(error) = sweep_rows(context).await {
        tracing::error!("expired counters and tokens could not be removed: {error}");
    }
    // It is not known which components are in use until the connectors have loaded.
    context.connectors.loaded().await;
    match pinned_components(context.store.as_ref()).await {
        Ok(pinned) => context.connectors.collect_components(pinned).await,
        Err(error) => tracing::warn!(
            "old components are kept, because an unfinished run cannot be read and may need one: {error}"
        ),
    }
    context.search.collect_garbage(context.catalogs()).await;
}

async fn sweep_rows(context: &Context) -> Result<(), Error> {
    let before = context.store.tokens().await?;
    context.store.sweep(context.clock.now() - KEPT_AFTER_END).await?;
    let after = context.store.tokens().await?;
    oauth::forget_removed(&*context.store, &before, &after).await?;
    let unused: Vec<Key> =
        budget_counters(&before).difference(&budget_counters(&after)).copied().collect();
    if !unused.is_empty() {
        context.store.remove_counters(unused).await?;
    }
    Ok(())
}

/// Returns the call counters that any of these tokens is charged to.
fn budget_counters(tokens: &[Token]) -> BTreeSet<Key> {
    let allowances = tokens.iter().flat_map(|token| &token.allowances);
    allowances.map(|allowance| Counter::Calls(&allowance.budget).key()).collect()
}

/// Returns the components that the steps of unfinished runs were assessed or sent with, and the
/// interpreters of unfinished scripts.
pub async fn pinned_components(store: &dyn Store) -> Result<BTreeSet<Digest>, Error> {
    let counts = store.unfinished(None).await?;
    let tenants: BTreeSet<TenantId> = counts.into_iter().map(|(tenant, ..)| tenant).collect();
    let mut pinned = BTreeSet::new();
    for tenant in tenants {
        let query = RunQuery { unfinished: true, limit: usize::MAX, ..RunQuery::default() };
        let rows = store.runs(RunFilter { tenant, escalated: false, query }).await?;
        for row in rows {
            let run = stored::run(store, &row.run_id).await?;
            let Some(run) = run else { continue };
            pinned.extend(run.script.as_ref().map(|script| script.program.interpreter));
            for step in run.steps() {
                pinned.extend(step.assessed.as_ref().map(|(proposal, _)| proposal.component));
                pinned.extend(step.dispatch.as_ref().map(|sent| sent.intent.proposal.component));
            }
            // A read from SQLite never yields, so this loop would otherwise starve other tasks.
            tokio::task::yield_now().await;
        }
    }
    Ok(pinned)
}
