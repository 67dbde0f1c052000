//! Keeps a script (an agent's JavaScript program) from making a write on the strength of a result that the
//! database has lost.
//!
//! A read is stored without waiting for the disk. If PostgreSQL crashes while Purser survives, the script holds
//! a result that a replay would not find. SQLite runs in this process, so it cannot crash alone.

use std::collections::BTreeSet;

use purser_core::Timestamp;
use purser_core::run::{Commit, Lease, PendingRun, Run};

use super::Break;
use crate::context::Context;
use crate::stored;

/// The number and start time of each read that the script has been given, and that may not be on disk. The time
/// tells a read from one that another worker has made in its place.
#[derive(Default)]
pub(super) struct UnflushedReads(BTreeSet<(u32, Timestamp)>);

impl UnflushedReads {
    /// Notes that the script is given the outcome of `call`. A write is always flushed.
    pub(super) fn note(&mut self, call: &Run) {
        if let Some(number) = call.call_number().filter(|_| !call.is_write_call()) {
            self.0.insert((number, call.started_at));
        }
    }

    /// Makes the reads durable. If one has been lost, this fails so that the script runs again from its start.
    pub(super) async fn flush(
        &mut self,
        context: &Context,
        script: &PendingRun,
    ) -> Result<(), Break> {
        let reads = std::mem::take(&mut self.0);
        let (Some(&(first, _)), Some(&(last, _))) = (reads.first(), reads.last()) else {
            return Ok(());
        };
        if context.store.cluster().is_none() {
            return Ok(());
        }
        // A flush covers every earlier commit, so a read that is found afterwards is on disk.
        let commit = script.commit(Lease::Keep(context.worker_id.clone()), context.clock.now());
        context.store.commit(Commit { flush: true, ..commit }).await?;
        let count = (last - first + 1) as usize;
        let rows =
            stored::call_summaries(&*context.store, &script.run().id, first - 1, count).await?;
        let found: BTreeSet<(u32, Timestamp)> = rows
            .iter()
            .filter_map(|row| Some((row.run_id.script_call()?.1, row.started_at)))
            .collect();
        if reads.is_subset(&found) { Ok(()) } else { Err(Break::Stale) }
    }
}
