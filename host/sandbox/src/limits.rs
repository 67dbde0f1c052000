//! The limits on instances and calls.

use std::time::Duration;

use wasmtime::ResourceLimiter;

/// How many instances can exist at once. A call beyond that fails, so callers must queue.
pub const MAX_INSTANCES: u32 = 256;
/// The limits on the parts of one component. A Python guest has 14 core instances and 2 tables.
pub(crate) const MAX_CORE_INSTANCES: u32 = 32;
pub(crate) const MAX_MEMORIES: u32 = 2;
pub(crate) const MAX_TABLES: u32 = 8;
pub(crate) const MAX_TABLE_ELEMENTS: usize = 100_000;

/// The limits on one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// The limit on the whole call, including its waits for an upstream.
    pub time: Duration,
    /// What set `time`, as the error of a call that reaches it says.
    pub time_source: &'static str,
    /// The limit on the time in which the call is not waiting for an upstream.
    pub compute_time: Duration,
    pub memory_bytes: usize,
    /// A longer result is truncated.
    pub result_bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the memory limit was reached")]
pub(crate) struct OutOfMemory;

/// One budget for all of an instance's memories. Passing it ends the call with a clear cause,
/// where a refused `memory.grow` would end in whatever the guest's allocator does.
pub(crate) struct MemoryLimiter {
    pub(crate) bytes_left: usize,
}

impl ResourceLimiter for MemoryLimiter {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.bytes_left =
            self.bytes_left.checked_sub(to.saturating_sub(from)).ok_or(OutOfMemory)?;
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, to: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(to <= MAX_TABLE_ELEMENTS)
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES as usize
    }

    fn tables(&self) -> usize {
        MAX_TABLES as usize
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES as usize
    }
}
