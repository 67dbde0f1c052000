//! A client's cancellation of a tool call, held in memory. It reaches a run that is not in the journal yet.

use std::sync::Arc;

use parking_lot::Mutex;
use purser_core::RunId;

/// Shared by one tool call, the task that advances its run, and whoever may cancel the call.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_requested: bool,
    /// The run that the call has submitted.
    run: Option<RunId>,
}

impl Cancellation {
    /// Keeps the call from starting a step. To stop a run that is waiting, use `Agent::cancel_call`.
    pub fn request(&self) {
        self.0.lock().is_requested = true;
    }

    pub(crate) fn is_requested(&self) -> bool {
        self.0.lock().is_requested
    }

    pub(crate) fn attach(&self, run: &RunId) {
        self.0.lock().run = Some(run.clone());
    }

    pub(crate) fn run(&self) -> Option<RunId> {
        self.0.lock().run.clone()
    }
}
