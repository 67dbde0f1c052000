//! An OTLP receiver on loopback, which decodes exports with OpenTelemetry's own definitions.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};
use prost::Message;
use purser_harness::until;

use crate::demo_home::RUNTIME;

pub(crate) struct Collector {
    url: String,
    bodies: Arc<Mutex<Vec<Bytes>>>,
}

/// Returns an attribute's value as text, or an empty string if there is no such attribute.
pub(crate) fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|it| it.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}

impl Collector {
    pub(crate) fn start() -> Self {
        let bodies = Arc::<Mutex<Vec<_>>>::default();
        let kept = Arc::clone(&bodies);
        let receive =
            axum::routing::post(move |body: Bytes| async move { kept.lock().unwrap().push(body) });
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        RUNTIME.spawn(
            axum::serve(listener, axum::Router::new().route("/v1/traces", receive)).into_future(),
        );
        Self { url, bodies }
    }

    pub(crate) fn variables(&self) -> [(&str, &str); 2] {
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url), ("OTEL_BSP_SCHEDULE_DELAY", "20")]
    }

    /// Returns every export received so far, undecoded.
    pub(crate) fn raw(&self) -> String {
        String::from_utf8_lossy(&self.bodies.lock().unwrap().concat()).into_owned()
    }

    pub(crate) fn exports(&self) -> Vec<ResourceSpans> {
        let bodies = self.bodies.lock().unwrap().clone();
        bodies
            .into_iter()
            .flat_map(|body| ExportTraceServiceRequest::decode(body).unwrap().resource_spans)
            .collect()
    }

    /// Waits for this many `purser.run` spans, which end after their children, and returns all spans.
    pub(crate) fn spans(&self, runs: usize) -> Vec<Span> {
        let enough = || {
            let scopes = self.exports().into_iter().flat_map(|export| export.scope_spans);
            let spans: Vec<_> = scopes.flat_map(|scope| scope.spans).collect();
            Ok((spans.iter().filter(|it| it.name == "purser.run").count() >= runs).then_some(spans))
        };
        until("the spans have come", enough).unwrap()
    }
}
