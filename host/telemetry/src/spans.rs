//! Builds the OpenTelemetry spans of searches and of runs (plans of steps). A run may stop to wait,
//! and gets a new span for each leg (a period in which one process works on it). The spans of later
//! legs are children of the first, and also link to it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use opentelemetry::trace::{
    self, Link, Span, SpanBuilder, SpanContext, SpanId, SpanKind, TraceContextExt, TraceFlags,
    TraceId, TraceState,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;
use parking_lot::Mutex;
use purser_core::run::{Entry, Event, Run, Status};
use purser_core::{Principal, Problem, RunId, Timestamp, TraceParent};
use purser_ports::{SearchStats, Trigger, Work};

use crate::labels;

pub(crate) fn text(key: &'static str, value: impl ToString) -> KeyValue {
    KeyValue::new(key, value.to_string())
}

pub(crate) fn number(key: &'static str, value: impl TryInto<i64>) -> KeyValue {
    KeyValue::new(key, value.try_into().unwrap_or(i64::MAX))
}

pub(crate) fn principal_attributes(principal: &Principal) -> [KeyValue; 2] {
    [text("purser.tenant", &principal.tenant), text("purser.user", &principal.user)]
}

fn system_time(at: Timestamp) -> SystemTime {
    UNIX_EPOCH + at.since(Timestamp::from_millis(0))
}

pub(crate) fn ago(took: Duration) -> SystemTime {
    SystemTime::now() - took
}

pub(crate) fn trace_id(trace: TraceParent) -> String {
    TraceId::from_bytes(trace.trace_id).to_string()
}

pub(crate) fn remote_span_context(trace: TraceParent) -> SpanContext {
    let trace_id = TraceId::from_bytes(trace.trace_id);
    let span_id = SpanId::from_bytes(trace.span_id);
    let flags = TraceFlags::default().with_sampled(trace.is_sampled);
    SpanContext::new(trace_id, span_id, flags, true, TraceState::NONE)
}

pub(crate) fn parent_context(parent: Option<TraceParent>) -> Context {
    parent.map_or_else(Context::new, |parent| {
        Context::new().with_remote_span_context(remote_span_context(parent))
    })
}

pub(crate) fn trace_parent_of(context: &Context) -> Option<TraceParent> {
    let span = context.span();
    let ids = span.span_context();
    ids.is_valid().then(|| TraceParent {
        trace_id: ids.trace_id().to_bytes(),
        span_id: ids.span_id().to_bytes(),
        is_sampled: ids.is_sampled(),
    })
}

pub(crate) fn record_search(
    tracer: &SdkTracer,
    principal: &Principal,
    caller: Option<TraceParent>,
    search: SearchStats,
) {
    let mut span = SpanBuilder::from_name("purser.discover")
        .with_kind(SpanKind::Server)
        .with_start_time(ago(search.took))
        .with_attributes(principal_attributes(principal))
        .start_with_context(tracer, &parent_context(caller));
    span.set_attribute(text("purser.search", labels::search(search)));
    match search.found {
        Some(found) => span.set_attribute(number("purser.found", found)),
        None => span.set_status(trace::Status::error("internal_error")),
    }
}

/// A run's span and the spans of its steps. All of them end when this value is dropped.
pub(crate) struct RunSpans {
    tracer: SdkTracer,
    run_span: Context,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_stored: Option<(RunId, Status)>,
    steps: BTreeMap<usize, StepSpan>,
}

/// A step's span stays open until the run's span ends. The engine may store a read together with
/// later steps, and only a stored status is final.
struct StepSpan {
    span: Context,
    ended_at: SystemTime,
    status: Option<Status>,
}

fn set_error_type(span: &Context, problem: &Problem) {
    span.span().set_attribute(KeyValue::new("error.type", labels::code(problem)));
}

/// Sets the status of a run's or a step's span. `denied` (by policy) and `declined` (by an
/// approver) show Purser working as intended, so neither is an error.
fn set_span_status(span: &Context, status: Status) {
    span.span().set_attribute(KeyValue::new("purser.status", status.as_str()));
    if matches!(status, Status::Failed | Status::Uncertain) {
        span.span().set_status(trace::Status::error(status.as_str()));
    }
}

impl RunSpans {
    pub(crate) fn begin(tracer: &SdkTracer, trigger: Trigger<'_>) -> Self {
        let (trigger_name, principal, parent, run) = match trigger {
            Trigger::Submitted(principal, caller) => ("submitted", principal, caller, None),
            Trigger::Resumed(run) => ("resumed", &run.principal, run.trace, Some(run)),
            // An input came from outside the run, such as an approval or a cancellation.
            Trigger::Intervened(run) => ("intervened", &run.principal, run.trace, Some(run)),
        };
        let first = run
            .and_then(|run| run.trace)
            .map(|first| Link::with_context(remote_span_context(first)));
        let span = SpanBuilder::from_name("purser.run")
            .with_kind(if run.is_none() { SpanKind::Server } else { SpanKind::Internal })
            .with_attributes(
                principal_attributes(principal)
                    .into_iter()
                    .chain([text("purser.leg", trigger_name)]),
            )
            .with_links(Vec::from_iter(first))
            .start_with_context(tracer, &parent_context(parent));
        let last_stored = run.map(|run| (run.id.clone(), run.status()));
        let state = Mutex::new(State { last_stored, ..State::default() });
        Self { tracer: tracer.clone(), run_span: Context::new().with_span(span), state }
    }

    pub(crate) fn trace(&self) -> Option<TraceParent> {
        trace_parent_of(&self.run_span)
    }

    pub(crate) fn record_resubmission(&self, earlier: &RunId) {
        self.run_span.span().set_attribute(text("purser.run.repeats", earlier));
    }

    fn step_span<'a>(
        &self,
        state: &'a mut State,
        run: &Run,
        step: usize,
        started_at: SystemTime,
    ) -> &'a mut StepSpan {
        state.steps.entry(step).or_insert_with(|| {
            let capability =
                labels::capability(run, step).map(|name| text("purser.capability", name));
            let ids = [text("purser.run.id", &run.id), number("purser.step", step)];
            let span = SpanBuilder::from_name("purser.step")
                .with_start_time(started_at)
                .with_attributes(ids.into_iter().chain(capability))
                .start_with_context(&self.tracer, &self.run_span);
            StepSpan { span: Context::new().with_span(span), ended_at: started_at, status: None }
        })
    }

    /// Records a policy check or a connector call. The call is a prepare (which previews a step), an
    /// attempt, or a reconcile (which asks the upstream whether an attempt took effect).
    pub(crate) fn record_work(&self, run: &Run, work: Work<'_>, took: Duration) {
        let started_at = ago(took);
        let current = run.current();
        let (outcome, error) = labels::outcome(work);
        let mut attributes = Vec::new();
        let name = match work {
            Work::Policy(verdict) => {
                attributes.push(KeyValue::new("purser.decision", outcome));
                attributes.push(text("purser.rules", verdict.rules.join(",")));
                "purser.policy"
            }
            Work::Prepare(_) => "purser.connector.prepare",
            Work::Reconcile(_) => "purser.connector.reconcile",
            Work::Attempt(attempt, _) => {
                attributes.push(number("purser.attempt", attempt));
                "purser.connector.attempt"
            }
        };
        let is_call = !matches!(work, Work::Policy(_));
        if is_call {
            attributes.push(text("purser.connector", labels::connector(run, current.number)));
            attributes.push(KeyValue::new("purser.outcome", outcome));
            let write = current.dispatch.as_ref().filter(|_| current.is_write());
            attributes
                .extend(write.map(|write| text("purser.operation.id", &write.intent.operation_id)));
        }
        attributes.extend(error.map(|problem| KeyValue::new("error.type", labels::code(problem))));

        let mut state = self.state.lock();
        let step = self.step_span(&mut state, run, current.number, started_at);
        let mut span = SpanBuilder::from_name(name)
            .with_kind(if is_call { SpanKind::Client } else { SpanKind::Internal })
            .with_start_time(started_at)
            .with_attributes(attributes)
            .start_with_context(&self.tracer, &step.span);
        if error.is_some() {
            span.set_status(trace::Status::error(outcome));
        }
        span.end();
        step.ended_at = SystemTime::now();
    }

    pub(crate) fn record_entries(&self, run: &Run, entries: &[Entry]) {
        let mut state = self.state.lock();
        let now = SystemTime::now();
        state.last_stored = Some((run.id.clone(), run.status()));
        for entry in entries {
            let ending = entry.ended_step();
            let Some(run_step) = run.step(ending.map_or(entry.step, |(step, _)| step)) else {
                continue;
            };
            let step = self.step_span(&mut state, run, run_step.number, now);
            step.status = Some(ending.map_or(run_step.status(), |(_, status)| status));
            if run_step.number == run.current().number {
                step.ended_at = now;
            }
            for event in &entry.events {
                match event {
                    Event::Ended { error: Some(error), .. } => set_error_type(&step.span, error),
                    Event::Started(start) => start
                        .plan_error
                        .iter()
                        .for_each(|invalid| set_error_type(&step.span, &invalid.error)),
                    _ => {}
                }
                self.record_approval(run, entry, event, &step.span);
            }
        }
    }

    /// Records a span for an approval event. The span of an approver's decision covers the whole
    /// wait, which may outlast this leg, so its parent is the run's first span.
    fn record_approval(&self, run: &Run, entry: &Entry, event: &Event, step: &Context) {
        let (Some((outcome, by)), Some(request)) =
            (labels::approval(event), run.request_for(entry.step))
        else {
            return;
        };
        let ids = [text("purser.run.id", &run.id), text("purser.approval.id", &request.id)];
        let decision = [KeyValue::new("purser.outcome", outcome)].into_iter();
        let span = SpanBuilder::from_name("purser.approval").with_attributes(
            decision.chain(ids).chain(by.map(|user| text("purser.approver", user))),
        );
        if let Event::ApprovalRequested { .. } = event {
            span.start_with_context(&self.tracer, step).end();
        } else {
            let parent =
                run.trace.map_or_else(|| step.clone(), |first| parent_context(Some(first)));
            let span = span.with_start_time(system_time(request.requested_at));
            span.start_with_context(&self.tracer, &parent).end();
        }
    }
}

impl Drop for RunSpans {
    fn drop(&mut self) {
        let State { last_stored, steps } = std::mem::take(self.state.get_mut());
        for StepSpan { span, ended_at, status } in steps.into_values() {
            status.into_iter().for_each(|status| set_span_status(&span, status));
            span.span().end_with_timestamp(ended_at);
        }
        if let Some((id, status)) = last_stored {
            self.run_span.span().set_attribute(text("purser.run.id", id));
            set_span_status(&self.run_span, status);
        }
        self.run_span.span().end();
    }
}
