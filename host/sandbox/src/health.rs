//! Whether the sandbox can run anything at all.

use purser_ports::Outage;
use wasmtime::{Memory, MemoryType, Store};

use crate::Sandbox;

/// In pages of 64 KiB: about what a small instance needs for its memory and its stack.
const PROBE_PAGES: u32 = 64;

impl Sandbox {
    pub(crate) fn find_outage(&self) -> Option<Outage> {
        let mut store = Store::new(&self.shared_state.runtime.engine, ());
        if Memory::new(&mut store, MemoryType::new(PROBE_PAGES, None)).is_err() {
            return Some(Outage::OutOfMemory);
        }
        let served = self.served.load();
        let deployments =
            || served.deployments.values().flat_map(|deployments| deployments.values());
        // A grant whose file has yet to be installed says nothing about the sandbox.
        let has_failure =
            deployments().any(|deployment| deployment.has_failed && deployment.place.is_some());
        let serves_nothing = deployments().all(|deployment| deployment.serving.is_none());
        (has_failure && serves_nothing).then_some(Outage::NothingLoaded)
    }
}
