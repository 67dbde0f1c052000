//! Statistics of the steps that have ended, so that the console's overview need not read any run.

use super::commit::StatsBucket;
use super::event::{Entry, Event};
use super::state::Run;

/// The upper bounds of the latency buckets.
const LATENCY_BUCKETS_MS: [u32; 16] =
    [1, 2, 5, 10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 30_000, 60_000, u32::MAX];

impl Run {
    /// The statistics entry for the step that `entry` ends, if it ends one.
    pub(super) fn stats_bucket(&self, entry: &Entry) -> Option<StatsBucket> {
        // A script's calls are counted, and not the step that stands for the script.
        let (step, status) = entry.ended_step().filter(|_| self.script.is_none())?;
        let is_settled = entry.events.iter().any(|event| matches!(event, Event::Settled { .. }));
        let sent_at =
            self.step(step)?.dispatch.as_ref().and_then(|dispatch| dispatch.first_sent_at);
        let within_ms = sent_at.filter(|_| !is_settled).map(|at| {
            let took = entry.at.since(at).as_millis();
            LATENCY_BUCKETS_MS
                .into_iter()
                .find(|bound| took <= u128::from(*bound))
                .unwrap_or(u32::MAX)
        });
        Some(StatsBucket { from: entry.at.rounded_down(StatsBucket::PERIOD), status, within_ms })
    }
}
