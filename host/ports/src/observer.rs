//! The trait through which the engine reports its work, for traces and metrics.

use std::time::Duration;

use purser_core::Spending;
use purser_core::boundary::{Finding, Outcome, Refusal};
use purser_core::run::{Entry, Run, Status, Verdict};
use purser_core::{ConnectorName, Principal, RunId, TenantId, TraceParent};

/// Why this process has started to work on a run.
#[derive(Debug, Clone, Copy)]
pub enum Trigger<'a> {
    /// A plan was submitted. The caller's span is included if it sent one.
    Submitted(&'a Principal, Option<TraceParent>),
    /// A stored run was resumed, after a delay, an approval or a restart.
    Resumed(&'a Run),
    /// The run got an input from outside its driver: an approver's answer, a cancellation, a settlement or
    /// a late outcome.
    Intervened(&'a Run),
}

/// A piece of work on a run's current step, and how it ended.
#[derive(Debug, Clone, Copy)]
pub enum Work<'a> {
    Prepare(Option<&'a Refusal>),
    Policy(&'a Verdict),
    Attempt(u32, &'a Outcome),
    Reconcile(&'a Finding),
}

#[derive(Debug, Clone, Copy)]
pub struct SearchStats {
    pub took: Duration,
    /// The number of matches, or `None` if the search failed.
    pub found: Option<usize>,
    pub is_hybrid: bool,
}

/// A tenant's current state, as the metrics report it.
#[derive(Debug, Clone)]
pub struct TenantStatus {
    pub tenant: TenantId,
    pub is_paused: bool,
    pub capabilities: usize,
    pub connectors: Vec<ConnectorName>,
    pub unfinished: Vec<(Status, u64)>,
    pub agents: Spending,
}

/// Receives reports of what the engine does. It is on the path of every call, so it must never block.
pub trait Observer: Send + Sync {
    fn run_span(&self, trigger: Trigger<'_>) -> Box<dyn RunSpan>;

    fn searched(&self, principal: &Principal, caller: Option<TraceParent>, search: SearchStats);

    /// Reports an agent's call that was refused before any run began, with one of Purser's own error codes.
    fn refused(&self, tenant: Option<&TenantId>, code: &str);
}

/// One period of work on a run, in one process. It ends when it is dropped.
pub trait RunSpan: Send + Sync {
    /// Returns this span's trace context, which a new run records so that later spans can link to it.
    fn trace(&self) -> Option<TraceParent> {
        None
    }

    fn record_work(&self, _run: &Run, _work: Work<'_>, _took: Duration) {}

    /// Reports entries that have been stored in the journal. `run` already includes them.
    fn record_entries(&self, _run: &Run, _entries: &[Entry]) {}

    /// Reports a submission that starts no run, because it repeats the one that started `earlier`.
    fn record_resubmission(&self, _tenant: &TenantId, _earlier: &RunId) {}
}

/// The span of a dry run, which records nothing.
pub struct NoopSpan;

impl RunSpan for NoopSpan {}
