//! The shape of a trace. A run's later legs are children of its first, and link to it.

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

pub(crate) fn whose(principal: &Principal) -> [KeyValue; 2] {
    [text("purser.tenant", &principal.tenant), text("purser.user", &principal.user)]
}

fn instant(at: Timestamp) -> SystemTime {
    UNIX_EPOCH + at.since(Timestamp::from_millis(0))
}

pub(crate) fn ago(took: Duration) -> SystemTime {
    SystemTime::now() - took
}

pub(crate) fn trace_id(trace: TraceParent) -> String {
    TraceId::from_bytes(trace.trace_id).to_string()
}

pub(crate) fn remote(trace: TraceParent) -> SpanContext {
    let (trace_id, span_id) =
        (TraceId::from_bytes(trace.trace_id), SpanId::from_bytes(trace.span_id));
    let flags = TraceFlags::default().with_sampled(trace.is_sampled);
    SpanContext::new(trace_id, span_id, flags, true, TraceState::NONE)
}

pub(crate) fn below(parent: Option<TraceParent>) -> Context {
    parent.map_or_else(Context::new, |it| Context::new().with_remote_span_context(remote(it)))
}

pub(crate) fn place_of(context: &Context) -> Option<TraceParent> {
    let span = context.span();
    let own = span.span_context();
    own.is_valid().then(|| TraceParent {
        trace_id: own.trace_id().to_bytes(),
        span_id: own.span_id().to_bytes(),
        is_sampled: own.is_sampled(),
    })
}

pub(crate) fn of_search(
    tracer: &SdkTracer,
    principal: &Principal,
    caller: Option<TraceParent>,
    search: SearchStats,
) {
    let mut span = SpanBuilder::from_name("purser.discover")
        .with_kind(SpanKind::Server)
        .with_start_time(ago(search.took))
        .with_attributes(whose(principal))
        .start_with_context(tracer, &below(caller));
    span.set_attribute(text("purser.search", labels::search(search)));
    match search.found {
        Some(found) => span.set_attribute(number("purser.found", found)),
        None => span.set_status(trace::Status::error("internal_error")),
    }
}

/// The open spans of one leg. They end when it is dropped.
pub(crate) struct OfLeg {
    tracer: SdkTracer,
    run: Context,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// As it was last stored.
    run: Option<(RunId, Status)>,
    steps: BTreeMap<usize, OfStep>,
}

/// It stays open, since a run of reads learns whether its steps count only when it is stored.
struct OfStep {
    span: Context,
    busy_until: SystemTime,
    status: Option<Status>,
}

fn blame(span: &Context, problem: &Problem) {
    span.span().set_attribute(KeyValue::new("error.type", labels::code(problem)));
}

/// A denial or a decline is Purser at work, and no error.
fn conclude(span: &Context, status: Status) {
    span.span().set_attribute(KeyValue::new("purser.status", status.as_str()));
    if matches!(status, Status::Failed | Status::Uncertain) {
        span.span().set_status(trace::Status::error(status.as_str()));
    }
}

impl OfLeg {
    pub(crate) fn begin(tracer: &SdkTracer, trigger: Trigger<'_>) -> Self {
        let (run_span, principal, parent, run) = match trigger {
            Trigger::Submitted(principal, caller) => ("submitted", principal, caller, None),
            Trigger::Resumed(run) => ("resumed", &run.principal, run.trace, Some(run)),
            Trigger::Intervened(run) => ("intervened", &run.principal, run.trace, Some(run)),
        };
        let first = run.and_then(|run| run.trace).map(|it| Link::with_context(remote(it)));
        let span = SpanBuilder::from_name("purser.run")
            .with_kind(if run.is_none() { SpanKind::Server } else { SpanKind::Internal })
            .with_attributes(whose(principal).into_iter().chain([text("purser.leg", run_span)]))
            .with_links(Vec::from_iter(first))
            .start_with_context(tracer, &below(parent));
        let state =
            State { run: run.map(|run| (run.id.clone(), run.status())), ..State::default() };
        Self { tracer: tracer.clone(), run: Context::new().with_span(span), state: state.into() }
    }

    pub(crate) fn trace(&self) -> Option<TraceParent> {
        place_of(&self.run)
    }

    pub(crate) fn repeats(&self, earlier: &RunId) {
        self.run.span().set_attribute(text("purser.run.repeats", earlier));
    }

    fn step<'a>(
        &self,
        state: &'a mut State,
        run: &Run,
        step: usize,
        began: SystemTime,
    ) -> &'a mut OfStep {
        state.steps.entry(step).or_insert_with(|| {
            let capability = labels::capability(run, step).map(|it| text("purser.capability", it));
            let ids = [text("purser.run.id", &run.id), number("purser.step", step)];
            let span = SpanBuilder::from_name("purser.step")
                .with_start_time(began)
                .with_attributes(ids.into_iter().chain(capability))
                .start_with_context(&self.tracer, &self.run);
            OfStep { span: Context::new().with_span(span), busy_until: began, status: None }
        })
    }

    pub(crate) fn worked(&self, run: &Run, work: Work<'_>, took: Duration) {
        let (began, current, (outcome, fault)) = (ago(took), run.current(), labels::outcome(work));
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
            attributes.extend(write.map(|it| text("purser.operation.id", &it.intent.operation_id)));
        }
        attributes.extend(fault.map(|it| KeyValue::new("error.type", labels::code(it))));

        let mut state = self.state.lock();
        let step = self.step(&mut state, run, current.number, began);
        let mut span = SpanBuilder::from_name(name)
            .with_kind(if is_call { SpanKind::Client } else { SpanKind::Internal })
            .with_start_time(began)
            .with_attributes(attributes)
            .start_with_context(&self.tracer, &step.span);
        if fault.is_some() {
            span.set_status(trace::Status::error(outcome));
        }
        span.end();
        step.busy_until = SystemTime::now();
    }

    pub(crate) fn stored(&self, run: &Run, entries: &[Entry]) {
        let (mut state, now) = (self.state.lock(), SystemTime::now());
        state.run = Some((run.id.clone(), run.status()));
        for entry in entries {
            let ending = entry.ending();
            let Some(own) = run.step(ending.map_or(entry.step, |(step, _)| step)) else { continue };
            let step = self.step(&mut state, run, own.number, now);
            step.status = Some(ending.map_or(own.status(), |(_, status)| status));
            if own.number == run.current().number {
                step.busy_until = now;
            }
            for event in &entry.events {
                match event {
                    Event::Ended { error: Some(error), .. } => blame(&step.span, error),
                    Event::Started(start) => {
                        start.plan_error.iter().for_each(|it| blame(&step.span, &it.error))
                    }
                    _ => {}
                }
                self.approval(run, entry, event, &step.span);
            }
        }
    }

    /// The span of an answer covers the wait for it, so it hangs from the run's first span.
    fn approval(&self, run: &Run, entry: &Entry, event: &Event, step: &Context) {
        let (Some((outcome, by)), Some(request)) =
            (labels::approval(event), run.request_for(entry.step))
        else {
            return;
        };
        let ids = [text("purser.run.id", &run.id), text("purser.approval.id", &request.id)];
        let answer = [KeyValue::new("purser.outcome", outcome)].into_iter();
        let span = SpanBuilder::from_name("purser.approval")
            .with_attributes(answer.chain(ids).chain(by.map(|it| text("purser.approver", it))));
        if let Event::ApprovalRequested { .. } = event {
            span.start_with_context(&self.tracer, step).end();
        } else {
            let parent = run.trace.map_or_else(|| step.clone(), |first| below(Some(first)));
            let span = span.with_start_time(instant(request.requested_at));
            span.start_with_context(&self.tracer, &parent).end();
        }
    }
}

impl Drop for OfLeg {
    fn drop(&mut self) {
        let State { run, steps } = std::mem::take(self.state.get_mut());
        for OfStep { span, busy_until, status } in steps.into_values() {
            status.into_iter().for_each(|status| conclude(&span, status));
            span.span().end_with_timestamp(busy_until);
        }
        if let Some((id, status)) = run {
            self.run.span().set_attribute(text("purser.run.id", id));
            conclude(&self.run, status);
        }
        self.run.span().end();
    }
}
