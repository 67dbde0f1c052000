//! Counts the calls that a budget refused before they became runs, so that the overview's denials include them.
//!
//! A flood of refused calls must not become a flood of writes. So a process adds them up in memory, and stores
//! the sums at most once a second, in one store key (a small stored value) for each tenant and day.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::run::{Key, StatsBucket};
use purser_core::{Digest, TenantId, Timestamp};
use purser_ports::Store;
use serde_json::json;

use crate::context::Context;
use crate::error::Error;
use crate::stored;

const FLUSH_DELAY: Duration = Duration::from_secs(1);
const DAY: Duration = Duration::from_hours(24);

/// One day's counts, by the start of each [`StatsBucket::PERIOD`]. This is a stored format.
type DayCounts = BTreeMap<Timestamp, u64>;

/// The counts that are not stored yet, by tenant and the start of the period.
#[derive(Default)]
pub(crate) struct UnstoredRefusals(Arc<Mutex<BTreeMap<(TenantId, Timestamp), u64>>>);

fn key(tenant: &TenantId, day: Timestamp) -> Key {
    Digest::of_json(json!(["refusals", tenant, day]))
}

/// Counts one refused call. The first of a batch starts the task that stores the batch.
pub(crate) fn count(context: &Context, tenant: &TenantId) {
    let period = context.clock.now().rounded_down(StatsBucket::PERIOD);
    let mut counts = context.refusals.0.lock();
    let is_first = counts.is_empty();
    *counts.entry((tenant.clone(), period)).or_default() += 1;
    drop(counts);
    if !is_first {
        return;
    }
    let unstored = Arc::clone(&context.refusals.0);
    let store = Arc::clone(&context.store);
    let stopping = context.stopping.clone();
    context.tasks.spawn(async move {
        stopping.run_until_cancelled(tokio::time::sleep(FLUSH_DELAY)).await;
        let batch = std::mem::take(&mut *unstored.lock());
        for ((tenant, period), calls) in batch {
            if let Err(error) = add(&*store, &tenant, period, calls).await {
                tracing::warn!("{calls} refused calls are missing from the overview: {error}");
            }
        }
    });
}

async fn add(
    store: &dyn Store,
    tenant: &TenantId,
    period: Timestamp,
    calls: u64,
) -> Result<(), Error> {
    let day = period.rounded_down(DAY);
    let key = key(tenant, day);
    let change = |counts: Option<DayCounts>| {
        let mut counts = counts.unwrap_or_default();
        *counts.entry(period).or_default() += calls;
        (Some(stored::key_write(key, counts, Some(day + StatsBucket::KEPT_FOR))), ())
    };
    stored::update(store, Some(tenant), key, change).await
}

/// Returns the stored counts of the periods that began at `from` or later.
pub(crate) async fn since(
    store: &dyn Store,
    tenant: &TenantId,
    from: Timestamp,
    now: Timestamp,
) -> Result<Vec<(Timestamp, u64)>, Error> {
    let mut found = Vec::new();
    let mut day = from.rounded_down(DAY);
    while day <= now {
        let counts: Option<DayCounts> = stored::value(store, key(tenant, day)).await?;
        found.extend(counts.into_iter().flatten().filter(|(period, _)| *period >= from));
        day = day + DAY;
    }
    Ok(found)
}
