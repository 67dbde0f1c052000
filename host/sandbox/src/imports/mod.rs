//! All that a guest can reach: one module per import, and a WASI with nothing in it.

mod config;
mod http;
mod log;
mod sql;
mod stdio;

use std::time::Instant;

use wasmtime::ResourceLimiter;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::WasiHttpCtx;

pub(crate) use self::config::Settings;
pub(crate) use self::http::Http;
pub(crate) use self::log::Output;
pub(crate) use self::sql::Sql;
use crate::{Limits, bindings, runtime};

/// Streams, pollables and the like that a guest may hold at once. They live in the host's memory.
const MAX_HANDLES: usize = 1_024;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The host's side of one instance.
pub(crate) struct Guest {
    pub(crate) deadline: Instant,
    pub(crate) limits: Limits,
    pub(crate) footprint: Footprint,
    pub(crate) sql: Sql,
    /// It has just got the database for writing, which happens once in a call.
    pub(crate) has_new_turn: bool,
    pub(crate) output: Output,
    pub(crate) http: Http,
    settings: Option<Settings>,
    wasi: WasiCtx,
    wasi_http: WasiHttpCtx,
    handles: ResourceTable,
}

impl Guest {
    pub(crate) fn new(
        limits: Limits,
        deadline: Instant,
        sql: Sql,
        http: Http,
        settings: Option<Settings>,
    ) -> Self {
        let output = Output::new();
        let wasi = WasiCtx::builder()
            .stdout(output.pipe())
            .stderr(output.pipe())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .max_random_size(MAX_RANDOM_BYTES)
            .build();
        let mut handles = ResourceTable::new();
        handles.set_max_capacity(MAX_HANDLES);
        let footprint = Footprint { left: limits.memory_bytes };
        Self {
            deadline,
            limits,
            footprint,
            sql,
            has_new_turn: false,
            output,
            http,
            settings,
            wasi,
            wasi_http: Http::context(),
            handles,
        }
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.handles }
    }
}

impl bindings::purser::connector::types::Host for Guest {}

#[derive(Debug, thiserror::Error)]
#[error("the memory limit was reached")]
pub(crate) struct OutOfMemory;

/// One budget for all of an instance's memories. Passing it ends the call with a clear cause,
/// where a refused `memory.grow` would end in whatever the guest's allocator does.
pub(crate) struct Footprint {
    left: usize,
}

impl ResourceLimiter for Footprint {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.left = self.left.checked_sub(to.saturating_sub(from)).ok_or(OutOfMemory)?;
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, to: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(to <= runtime::TABLE_ELEMENTS)
    }

    fn instances(&self) -> usize {
        runtime::CORE_INSTANCES as usize
    }

    fn tables(&self) -> usize {
        runtime::TABLES as usize
    }

    fn memories(&self) -> usize {
        runtime::MEMORIES as usize
    }
}
