//! Counts the runs that the scheduler is driving, by tenant and by capability (operation), so that one
//! backlog cannot crowd out other work.
//!
//! Each tenant is a lane, and so is each of its capabilities. The scheduler leases no run from a full lane,
//! which also keeps memory from growing with a backlog.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use purser_ports::DueRun;

/// How many runs are leased at once. A lane can exceed its limit by one such batch.
pub(super) const LEASE_BATCH: usize = 32;
const MAX_PER_CAPABILITY: usize = 64;
const MAX_PER_TENANT: usize = 256;

/// The number of runs in each lane, and the lane's limit.
#[derive(Default, Clone)]
pub(super) struct Lanes(Arc<Mutex<BTreeMap<String, (usize, usize)>>>);

/// Counts a run in its lanes until it is dropped.
pub(super) struct LaneGuard {
    lanes: Lanes,
    names: [String; 2],
}

impl Lanes {
    pub(super) fn enter(&self, run: &DueRun) -> LaneGuard {
        let names = [run.tenant.to_string(), format!("{}/{}", run.tenant, run.capability)];
        let mut counts = self.0.lock();
        for (name, limit) in names.iter().zip([MAX_PER_TENANT, MAX_PER_CAPABILITY]) {
            counts.entry(name.clone()).or_insert((0, limit)).0 += 1;
        }
        LaneGuard { lanes: self.clone(), names }
    }

    /// Returns the names of the full lanes, as `TENANT` or `TENANT/CAPABILITY`.
    pub(super) fn full(&self) -> Vec<String> {
        let counts = self.0.lock();
        let full = counts.iter().filter(|(_, (count, limit))| count >= limit);
        full.map(|(name, _)| name.clone()).collect()
    }
}

impl Drop for LaneGuard {
    fn drop(&mut self) {
        let mut counts = self.lanes.0.lock();
        for name in &self.names {
            match counts.get_mut(name) {
                Some((count, _)) if *count > 1 => *count -= 1,
                _ => _ = counts.remove(name),
            }
        }
    }
}
