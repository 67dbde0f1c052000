//! Counts and logs what a run (a plan of steps) does while this process works on it. A decision is
//! counted only once it is stored, so one that lost a race is not counted.

use std::sync::Arc;
use std::time::Duration;

use purser_core::run::{Entry, Event, Run};
use purser_core::{RunId, TenantId, TraceParent};
use purser_ports::{RunSpan, Work};

use crate::metrics::Metrics;
use crate::{labels, spans};

pub(crate) struct ObservedRunSpan {
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) spans: Option<spans::RunSpans>,
}

impl RunSpan for ObservedRunSpan {
    fn trace(&self) -> Option<TraceParent> {
        self.spans.as_ref().and_then(spans::RunSpans::trace)
    }

    fn record_work(&self, run: &Run, work: Work<'_>, took: Duration) {
        if let Work::Attempt(..) = work {
            let tenant = run.principal.tenant.as_str();
            let connector = labels::connector(run, run.current().number);
            let (outcome, _) = labels::outcome(work);
            self.metrics.attempts.with_label_values(&[tenant, connector, outcome]).inc();
            self.metrics
                .latencies
                .with_label_values(&[tenant, connector])
                .observe(took.as_secs_f64());
        }
        self.spans.iter().for_each(|spans| spans.record_work(run, work, took));
    }

    fn record_entries(&self, run: &Run, entries: &[Entry]) {
        entries.iter().for_each(|entry| self.record(run, entry));
        self.spans.iter().for_each(|spans| spans.record_entries(run, entries));
    }

    fn record_resubmission(&self, tenant: &TenantId, earlier: &RunId) {
        self.metrics.resent.with_label_values(&[tenant.as_str()]).inc();
        self.spans.iter().for_each(|spans| spans.record_resubmission(earlier));
    }
}

impl ObservedRunSpan {
    fn record(&self, run: &Run, entry: &Entry) {
        let metrics = &self.metrics;
        let tenant = run.principal.tenant.as_str();
        macro_rules! log {
            ($level:ident, $step:expr, $($rest:tt)*) => {
                tracing::$level!(
                    tenant,
                    user = run.principal.user.as_str(),
                    run_id = run.id.as_str(),
                    step = $step,
                    capability = labels::capability(run, $step),
                    trace_id = run.trace.map(spans::trace_id),
                    $($rest)*
                )
            };
        }
        for event in &entry.events {
            if let Some((outcome, by)) = labels::approval(event) {
                metrics.approvals.with_label_values(&[tenant, outcome]).inc();
                let approval_id = run.request_for(entry.step).map(|request| request.id.as_str());
                log!(info, entry.step, approval_id, outcome, by, "approval");
            }
            match event {
                Event::Assessed { verdict, .. } => {
                    let decision = labels::decision(&verdict.ruling);
                    metrics.decisions.with_label_values(&[tenant, decision]).inc();
                }
                Event::BecameUncertain { .. } => log!(warn, entry.step, "a step is uncertain"),
                Event::StandingGranted { id, grant } => {
                    let by = grant.by.principal.user.as_str();
                    log!(
                        info,
                        entry.step,
                        standing_id = id.as_str(),
                        by,
                        "a standing approval was granted"
                    )
                }
                Event::StandingRevoked { id, by } => {
                    let by = by.as_ref().map_or("", |user| user.as_str());
                    log!(
                        info,
                        entry.step,
                        standing_id = id.as_str(),
                        by,
                        "a standing approval was revoked"
                    )
                }
                Event::Settled { by, happened, .. } => {
                    log!(info, entry.step, by = by.as_str(), happened, "a step was settled")
                }
                _ => {}
            }
        }
        // A script's calls are counted as steps, and the script is not.
        if let Some((step, status)) = entry.ended_step().filter(|_| run.script.is_none()) {
            let connector = labels::connector(run, step);
            let status = status.as_str();
            metrics.steps.with_label_values(&[tenant, connector, status]).inc();
            log!(debug, step, status, "a step ended");
        }
    }
}
