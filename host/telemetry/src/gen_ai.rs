//! The built-in agent's spans, which follow OpenTelemetry's conventions for generative AI. No span
//! holds a prompt or a model's response.

use std::time::Instant;

use opentelemetry::Context;
use opentelemetry::trace::{Link, Span, SpanBuilder, SpanKind, Status, TraceContextExt};
use opentelemetry_sdk::trace::SdkTracer;
use purser_core::{Principal, TraceParent};

use crate::Telemetry;
use crate::spans::{
    ago, number, parent_context, principal_attributes, remote_span_context, text, trace_parent_of,
};

/// One attempt to call a model.
#[derive(Debug, Clone, Copy)]
pub struct ModelCall<'a> {
    pub provider: &'static str,
    pub model: &'a str,
    pub role: &'static str,
    pub started_at: Instant,
    /// Token counts: the whole prompt, the part of it written to the cache, the part of it read
    /// from the cache, and the output.
    pub tokens: Option<[u64; 4]>,
    pub error_type: Option<&'static str>,
}

/// The span for the part of an agent's run that one process carries out. Dropping it ends the span.
pub struct AgentSpan {
    tracer: SdkTracer,
    span: Context,
}

impl Telemetry {
    /// Starts an agent's span, or returns `None` if export is off. For a resumed run, `first` is
    /// the span in which the run started.
    pub fn agent_span(
        &self,
        id: &str,
        principal: &Principal,
        first: Option<TraceParent>,
    ) -> Option<AgentSpan> {
        let tracer = self.export.as_ref()?.tracer.clone();
        let attributes = [
            text("gen_ai.operation.name", "invoke_agent"),
            text("gen_ai.agent.name", "purser"),
            text("gen_ai.conversation.id", id),
        ];
        let span = SpanBuilder::from_name("invoke_agent purser")
            .with_attributes(attributes.into_iter().chain(principal_attributes(principal)))
            .with_links(Vec::from_iter(
                first.map(|first| Link::with_context(remote_span_context(first))),
            ))
            .start_with_context(&tracer, &parent_context(first));
        Some(AgentSpan { tracer, span: Context::new().with_span(span) })
    }
}

impl AgentSpan {
    pub fn trace(&self) -> Option<TraceParent> {
        trace_parent_of(&self.span)
    }

    pub fn set_stop_reason(&self, reason: &'static str) {
        self.span.span().set_attribute(text("purser.stop_reason", reason));
    }

    pub fn record_model_call(&self, call: ModelCall<'_>) {
        let counts = [
            "gen_ai.usage.input_tokens",
            "gen_ai.usage.cache_creation.input_tokens",
            "gen_ai.usage.cache_read.input_tokens",
            "gen_ai.usage.output_tokens",
        ];
        let counts = counts
            .into_iter()
            .zip(call.tokens.into_iter().flatten())
            .map(|(key, count)| number(key, count));
        let attributes = [
            text("gen_ai.operation.name", "chat"),
            text("gen_ai.provider.name", call.provider),
            text("gen_ai.request.model", call.model),
            text("purser.role", call.role),
        ];
        let mut span = SpanBuilder::from_name(format!("chat {}", call.model))
            .with_kind(SpanKind::Client)
            .with_start_time(ago(call.started_at.elapsed()))
            .with_attributes(
                attributes
                    .into_iter()
                    .chain(counts)
                    .chain(call.error_type.map(|kind| text("error.type", kind))),
            )
            .start_with_context(&self.tracer, &self.span);
        if let Some(kind) = call.error_type {
            span.set_status(Status::error(kind));
        }
    }
}
