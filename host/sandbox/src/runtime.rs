//! The one wasmtime engine of a process, and the clock that interrupts its guests.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use tokio::sync::Semaphore;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{
    Cache, CacheConfig, Config, Enabled, Engine, InstanceAllocationStrategy,
    PoolingAllocationConfig, WasmBacktraceDetails,
};

use crate::bindings::Connector;
use crate::imports::{Guest, Http};
use crate::pacing::{CpuThrottle, TIME_SLICE};

/// How many instances can exist at once.
const SLOTS: u32 = 256;
/// Of those, the ones that only a tenant's first few calls may take.
const RESERVED_SLOTS: u32 = 64;
/// What one component may be made of. A Python guest has 14 core instances and 2 tables.
pub(crate) const CORE_INSTANCES: u32 = 32;
pub(crate) const MEMORIES: u32 = 2;
pub(crate) const TABLES: u32 = 8;
pub(crate) const TABLE_ELEMENTS: usize = 100_000;

pub(crate) struct Runtime {
    pub(crate) engine: Engine,
    pub(crate) linker: Linker<Guest>,
    pub(crate) throttle: Arc<CpuThrottle>,
    /// Holds a file for each component, which is locked while a process compiles it.
    pub(crate) locks: PathBuf,
    /// A full pool is an error to wasmtime, so calls queue here.
    pub(crate) slots: Arc<Semaphore>,
    /// A call of a tenant that has many under way needs one of these first.
    pub(crate) unreserved: Arc<Semaphore>,
    running: Arc<AtomicUsize>,
    ticker: Thread,
}

/// Keeps the clock ticking while an instance runs.
pub(crate) struct Running<'a> {
    running: &'a AtomicUsize,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.running.fetch_sub(1, Ordering::AcqRel);
    }
}

impl Runtime {
    pub(crate) fn new(compile_cache: &Path) -> wasmtime::Result<Self> {
        let mut cache = CacheConfig::new();
        cache.with_directory(std::path::absolute(compile_cache.join("code"))?);
        let mut config = Config::new();
        config
            .cache(Some(Cache::new(cache)?))
            .epoch_interruption(true)
            .wasm_backtrace_details(WasmBacktraceDetails::Disable)
            .allocation_strategy(pool());
        let engine = Engine::new(&config).or_else(|error| {
            tracing::warn!("calls will be slower: there is no address space for a pool ({error})");
            const SMALL: u64 = 1 << 20;
            config.allocation_strategy(InstanceAllocationStrategy::OnDemand);
            Engine::new(
                config
                    .memory_reservation(SMALL)
                    .memory_reservation_for_growth(2 * SMALL)
                    .memory_guard_size(SMALL / 16),
            )
        })?;

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        Http::link(&mut linker)?;
        Connector::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;

        let running = Arc::new(AtomicUsize::new(0));
        let ticker = start_ticker(&engine, Arc::clone(&running))?;
        let (throttle, locks) = (CpuThrottle::new().into(), compile_cache.join("locks"));
        Ok(Self {
            engine,
            linker,
            throttle,
            locks,
            slots: Semaphore::new(SLOTS as usize).into(),
            unreserved: Semaphore::new((SLOTS - RESERVED_SLOTS) as usize).into(),
            running,
            ticker,
        })
    }

    pub(crate) fn start_clock(&self) -> Running<'_> {
        if self.running.fetch_add(1, Ordering::AcqRel) == 0 {
            self.ticker.unpark();
        }
        Running { running: &self.running }
    }
}

fn pool() -> InstanceAllocationStrategy {
    // Up to this much of a used memory is wiped in place, which is cheaper than a page fault.
    const KEEP_RESIDENT: usize = 2 << 20;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(SLOTS)
        .total_stacks(SLOTS)
        .total_core_instances(SLOTS * CORE_INSTANCES)
        .total_memories(SLOTS * MEMORIES)
        .total_tables(SLOTS * TABLES)
        .max_core_instances_per_component(CORE_INSTANCES)
        .max_memories_per_component(MEMORIES)
        .max_tables_per_component(TABLES)
        .max_tables_per_module(TABLES)
        .table_elements(TABLE_ELEMENTS)
        .linear_memory_keep_resident(KEEP_RESIDENT)
        .table_keep_resident(KEEP_RESIDENT)
        .pagemap_scan(Enabled::Auto);
    InstanceAllocationStrategy::Pooling(pool)
}

/// A thread and not a task, since spinning guests can occupy every one of tokio's threads.
fn start_ticker(engine: &Engine, running: Arc<AtomicUsize>) -> std::io::Result<Thread> {
    let engine = engine.weak();
    let tick = move || {
        while let Some(()) = engine.upgrade().map(|engine| engine.increment_epoch()) {
            if running.load(Ordering::Acquire) == 0 {
                thread::park_timeout(Duration::from_secs(60));
            }
            thread::sleep(TIME_SLICE);
        }
    };
    Ok(thread::Builder::new().name("epoch".into()).spawn(tick)?.thread().clone())
}
