use std::time::Duration;

use purser_core::Spending;
use purser_core::boundary::{Finding, Outcome, Refusal};
use purser_core::run::{Entry, Run, Status, Verdict};
use purser_core::{ConnectorName, Principal, RunId, TenantId, TraceParent};

/// Why this process turns to a run.
#[derive(Debug, Clone, Copy)]
pub enum Trigger<'a> {
    /// With the caller's span, if it sent one.
    Submitted(&'a Principal, Option<TraceParent>),
    /// After a wait, an approval or a restart.
    Resumed(&'a Run),
    /// From outside its driver: an answer, a cancellation, a settlement or a late outcome.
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
    /// Absent if the search failed.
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

/// Is told what the engine does. It is on the path of every call, so it must never wait.
pub trait Observer: Send + Sync {
    fn run_span(&self, trigger: Trigger<'_>) -> Box<dyn RunSpan>;

    fn searched(&self, principal: &Principal, caller: Option<TraceParent>, search: SearchStats);

    /// A request was turned away with one of the host's own codes, before any run.
    fn refused(&self, tenant: Option<&TenantId>, code: &str);
}

/// One stretch of a run in one process. It ends when it is dropped.
pub trait RunSpan: Send + Sync {
    /// Its span, which a new run records so that later spans can be linked to it.
    fn trace(&self) -> Option<TraceParent> {
        None
    }

    fn worked(&self, _run: &Run, _work: Work<'_>, _took: Duration) {}

    /// These entries are in the journal now, and `run` includes them.
    fn stored(&self, _run: &Run, _entries: &[Entry]) {}

    /// The submission is one that was sent before, and starts no run.
    fn repeats(&self, _tenant: &TenantId, _earlier: &RunId) {}
}

/// Records nothing. A dry run uses it.
pub struct NoopSpan;

impl RunSpan for NoopSpan {}
