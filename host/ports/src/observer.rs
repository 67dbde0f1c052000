//! The trait through which the engine reports its work, for traces and metrics.
//!
//! A run is one execution of a plan, which is a list of steps. A step is one call of a capability (a
//! connector's operation). The journal is the event log of runs.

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
    /// Something other than the task that advances the run has changed it: an approver answered, someone
    /// cancelled it, an operator recorded whether a write with an unknown outcome happened, or an attempt's
    /// outcome arrived after its sender had lost its lease on the run.
    Intervened(&'a Run),
}

/// A piece of work on a run's current step, and how it ended.
#[derive(Debug, Clone, Copy)]
pub enum Work<'a> {
    /// The connector previewed a write, and changed nothing. This is `Some` if it refused the write or asked
    /// for a delay.
    Prepare(Option<&'a Refusal>),
    /// Policy was evaluated for the step.
    Policy(&'a Verdict),
    /// The connector made the call. The number says which attempt this was.
    Attempt(u32, &'a Outcome),
    /// The connector searched the external service's records to learn whether a write took effect.
    Reconcile(&'a Finding),
}

/// The statistics of one search for capabilities.
#[derive(Debug, Clone, Copy)]
pub struct SearchStats {
    pub took: Duration,
    /// The number of matches, or `None` if the search failed.
    pub found: Option<usize>,
    /// True if the search ranked by embeddings as well as by words.
    pub is_hybrid: bool,
}

/// A tenant's current state, as the metrics report it.
#[derive(Debug, Clone)]
pub struct TenantStatus {
    pub tenant: TenantId,
    pub is_paused: bool,
    pub capabilities: usize,
    pub connectors: Vec<ConnectorName>,
    /// The number of runs that have not ended, by status.
    pub unfinished: Vec<(Status, u64)>,
    /// The totals of the agents that Purser itself runs: how many of their runs have ended, and what their
    /// model calls have cost, in nanodollars.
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
