//! The table `tallies`: how many steps ended in each period, by status and latency, for charts.

use std::time::Duration;

use purser_core::run::StatsBucket;
use purser_core::{TenantId, Timestamp};
use rusqlite::{Connection, params};

use super::error::Result;
use super::statements::{Batch, Statements};
use crate::rows;

/// Counts a step in memory. The commits of one batch mostly count in the same row, which [`write()`]
/// stores once.
pub(super) fn increment(batch: &mut Batch, tenant: &TenantId, bucket: StatsBucket) {
    *batch.stats.entry((tenant.clone(), bucket)).or_default() += 1;
}

pub(super) fn write(batch: &Batch) -> Result<()> {
    for ((tenant, StatsBucket { from, status, within_ms }), steps) in &batch.stats {
        batch.connection.run(
            "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET steps = steps + ?5",
            params![tenant.as_str(), from.millis(), status.as_str(), within_ms.unwrap_or(0), steps],
        )?;
    }
    Ok(())
}

pub(super) fn sums(
    connection: &Connection,
    tenant: &TenantId,
    since: Timestamp,
    period: Duration,
) -> Result<Vec<(StatsBucket, u64)>> {
    let select = "SELECT period - period % ?3, status, within_ms, sum(steps) FROM tallies
        WHERE tenant = ?1 AND period >= ?2 GROUP BY 1, 2, 3";
    let arguments = params![tenant.as_str(), since.millis(), period.as_secs() * 1_000];
    connection.rows(select, arguments, |row| rows::stats_bucket(row))
}
