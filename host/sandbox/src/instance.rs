//! Calls a connector's exports, each in a fresh instance. `prepare` says what a write would do, `invoke`
//! performs a read or a write, and `reconcile` finds out whether an earlier write took effect.

use std::sync::Arc;
use std::time::{Duration, Instant};

use purser_core::Problem;
use purser_core::boundary::{Facts, Finding, Outcome, Refusal};
use purser_ports::Attempt;
use wasmtime::{Store, Trap};

use crate::bindings::exports::purser::connector::handler::Guest as Handler;
use crate::clock::CallClock;
use crate::imports::Guest;
use crate::limits::OutOfMemory;
use crate::{Component, Imports, Limits, Log, Pacer, Request, Sql, envelope, filter};

/// The most that one call may copy out of the guest at once, as a result or an import's argument.
const MAX_TRANSFER: usize = 32 << 20;

/// An export did not return. Nothing that it wrote to its database is kept.
#[derive(Debug, Clone, thiserror::Error)]
pub enum CallError {
    #[error("it was still running at its time limit of {limit:?}, which is set by {set_by}")]
    TimedOut { limit: Duration, set_by: &'static str },
    #[error(
        "it was still running at its time limit of {0:?} for computing, which is set by limits.compute_time"
    )]
    ComputedTooLong(Duration),
    #[error("it asked for more than its {0} MiB of memory")]
    OutOfMemory(usize),
    #[error("it crashed ({0})")]
    Trapped(String),
}

impl CallError {
    fn new(error: &wasmtime::Error, limits: Limits) -> Self {
        match error.downcast_ref::<Trap>() {
            _ if error.is::<OutOfMemory>() => Self::OutOfMemory(limits.memory_bytes >> 20),
            Some(trap) => Self::Trapped(trap.to_string()),
            None => Self::Trapped(error.root_cause().to_string().chars().take(200).collect()),
        }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::TimedOut { .. } | Self::ComputedTooLong(_) => "connector_timeout",
            Self::OutOfMemory(_) => "connector_memory",
            Self::Trapped(_) => "connector_trap",
        }
    }
}

/// How a call ended. What it wrote to its database is kept only if `sql` is committed.
pub struct CallResult<T> {
    pub result: Result<T, CallError>,
    pub sql: Sql,
    pub log: Log,
}

/// An instance that is yet to be created. Each method creates it, and calls the export of that name.
pub struct Instance<'a> {
    pub component: &'a Component,
    pub imports: Imports,
    pub limits: Limits,
    pub deadline: Instant,
    pub pacer: Arc<Pacer>,
}

impl Instance<'_> {
    /// Returns the manifest, as JSON.
    pub async fn describe(self) -> CallResult<String> {
        self.run(async |handler, store| handler.call_describe(store).await).await
    }

    /// A migration has no network, whatever the imports.
    pub async fn migrate(mut self) -> CallResult<Result<(), Problem>> {
        self.imports.outbound = None;
        self.run(async |handler, store| {
            Ok(handler.call_migrate(store).await?.map_err(envelope::problem))
        })
        .await
    }

    pub async fn prepare(self, request: &Request) -> CallResult<Result<Facts, Refusal>> {
        self.run(async |handler, store| {
            handler.call_prepare(store, &request.call).await.map(envelope::prepared)
        })
        .await
    }

    /// `attempt` is `None` for a read. If a read's result is too large, the fields in `select` are kept
    /// first.
    pub async fn invoke(
        self,
        request: &Request,
        attempt: Option<Attempt<'_>>,
        select: &[String],
    ) -> CallResult<Outcome> {
        let attempt = attempt.map(envelope::attempt);
        let limit = self.limits.result_bytes;
        self.run(async |handler, store| {
            let outcome = handler.call_invoke(store, &request.call, attempt.as_ref()).await?;
            let outcome = filter::outcome(&request.filter, outcome);
            let mut outcome = envelope::outcome(outcome, attempt.is_some(), limit, select);
            if let Outcome::Done(output) = &mut outcome {
                output.hidden.clone_from(&request.filter.hide);
            }
            Ok(outcome)
        })
        .await
    }

    pub async fn reconcile(self, request: &Request, attempt: Attempt<'_>) -> CallResult<Finding> {
        let attempt = envelope::attempt(attempt);
        let limit = self.limits.result_bytes;
        self.run(async |handler, store| {
            let finding = handler.call_reconcile(store, &request.call, &attempt).await?;
            let mut finding = envelope::finding(filter::finding(&request.filter, finding), limit);
            if let Finding::Found(output) = &mut finding {
                output.hidden.clone_from(&request.filter.hide);
            }
            Ok(finding)
        })
        .await
    }

    /// `options` and the manifest that it returns are JSON.
    pub async fn import_manifest(
        self,
        document: Option<&[u8]>,
        options: String,
    ) -> CallResult<Result<String, Refusal>> {
        self.run(async |handler, store| {
            let imported = handler.call_import_manifest(store, document, &options).await?;
            Ok(imported.map_err(envelope::refusal))
        })
        .await
    }

    /// Calls no export, and sleeps until a time limit. This is for fault injection.
    pub async fn hang<T>(self) -> CallResult<T> {
        self.run(async |_, _| std::future::pending().await).await
    }

    async fn run<T>(
        self,
        export: impl AsyncFnOnce(&Handler, &mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> CallResult<T> {
        let Self { component, imports, limits, deadline, pacer } = self;
        let _running = component.runtime.start_clock();
        let clock = CallClock::start(limits, deadline);
        let mut store = Store::new(&component.runtime.engine, Guest::new(imports, limits, &clock));
        store.limiter(|guest| &mut guest.limiter);
        store.set_hostcall_fuel(MAX_TRANSFER.max(limits.result_bytes));
        // The guest spent its slice waiting for the write lock. If it yielded while holding the lock, every
        // other writer would wait too.
        pacer.attach(&mut store, |guest| std::mem::take(&mut guest.sql.has_just_locked));

        let call = async {
            let instance = component.linked.instantiate_async(&mut store).await?;
            export(instance.purser_connector_handler(), &mut store).await
        };
        let result = clock.limit(call).await;
        let result = result.and_then(|ended| ended.map_err(|error| CallError::new(&error, limits)));
        let Guest { sql, log, .. } = store.into_data();
        CallResult { result, sql, log }
    }
}
