//! One call into one fresh instance, and the ways it can break.

use std::sync::Arc;

use purser_core::Problem;
use purser_core::boundary::{Delay, Refusal};
use tokio::time::{Instant, timeout_at};
use wasmtime::{Store, Trap, UpdateDeadline};

use crate::Limits;
use crate::bindings::ConnectorPre;
use crate::bindings::exports::purser::connector::handler::Guest as Handler;
use crate::imports::{Guest, OutOfMemory};
use crate::pacing::{FREE_SLICES, Pacer};
use crate::runtime::Runtime;

/// The most that one call may copy out of the guest at once, as a result or an import's argument.
const MAX_TRANSFER: usize = 32 << 20;
/// The first tick can come at once, and a short call should not have to yield.
const FIRST_TICKS: u64 = 2;

/// An export did not return. Nothing that it wrote to its database is kept.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum CallError {
    #[error("it was still running at its time limit")]
    TimedOut,
    #[error("it asked for more than its {0} MiB of memory")]
    OutOfMemory(usize),
    #[error("it crashed ({0})")]
    Trapped(String),
    #[error("too many calls were ahead of this one")]
    Queued,
}

impl CallError {
    fn of(error: &wasmtime::Error, limits: Limits) -> Self {
        match error.downcast_ref::<Trap>() {
            _ if error.is::<OutOfMemory>() => Self::OutOfMemory(limits.memory_bytes >> 20),
            Some(trap) => Self::Trapped(trap.to_string()),
            None => Self::Trapped(error.root_cause().to_string().chars().take(200).collect()),
        }
    }

    pub(crate) fn code(&self) -> &'static str {
        match self {
            Self::TimedOut => "connector_timeout",
            Self::OutOfMemory(_) => "connector_memory",
            Self::Trapped(_) => "connector_trap",
            Self::Queued => "connector_busy",
        }
    }
}

/// For a call that no write has left.
impl From<CallError> for Refusal {
    fn from(call_error: CallError) -> Self {
        let message = format!("The connector failed, and the call had no effect: {call_error}.");
        let cause = Problem::new(call_error.code(), message);
        match call_error {
            CallError::Queued => Self::Retry(Delay { after_ms: None, cause }),
            _ => Self::Rejected(cause),
        }
    }
}

/// Instantiates the component and runs `export` in it. The guest's state comes back whatever
/// happens, since it holds the transaction and the output. The caller holds a permit for the instance.
pub(crate) async fn run<T>(
    runtime: &Runtime,
    component: &ConnectorPre<Guest>,
    guest: Guest,
    pacer: Arc<Pacer>,
    export: impl AsyncFnOnce(&Handler, &mut Store<Guest>) -> wasmtime::Result<T>,
) -> (Result<T, CallError>, Guest) {
    let (deadline, limits) = (Instant::from_std(guest.deadline), guest.limits);
    let _running = runtime.start_clock();
    let mut store = Store::new(&runtime.engine, guest);
    store.limiter(|guest| &mut guest.footprint);
    store.set_hostcall_fuel(MAX_TRANSFER.max(limits.result_bytes));
    store.set_epoch_deadline(FIRST_TICKS);
    // wasmtime's own yield reschedules at once and starves tokio's timers, the deadline among them.
    let mut slices = 0;
    store.epoch_deadline_callback(move |mut store| {
        // Its slice went on waiting for the database. If it yielded now, every other writer would wait too.
        if std::mem::take(&mut store.data_mut().has_new_turn) {
            return Ok(UpdateDeadline::Continue(FIRST_TICKS));
        }
        slices += 1;
        Ok(match slices {
            ..=FREE_SLICES => UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())),
            _ => UpdateDeadline::YieldCustom(1, Box::pin(Arc::clone(&pacer).next_slice())),
        })
    });

    let call = async {
        let instance = component.instantiate_async(&mut store).await?;
        export(instance.purser_connector_handler(), &mut store).await
    };
    let result = match timeout_at(deadline, call).await {
        Ok(result) => result.map_err(|error| CallError::of(&error, limits)),
        Err(_) => Err(CallError::TimedOut),
    };
    (result, store.into_data())
}
