//! Exports spans by OTLP over HTTP, as configured by the standard environment variables.
//!
//! Spans wait in a bounded queue for a background thread, and are dropped when the queue is full.
//! So no call ever waits for the collector.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::{ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};

use crate::env::{SettingError, otlp, variable};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{name} must be a URL such as http://localhost:4318")]
    Endpoint { name: String },
    #[error("{0}")]
    Build(ExporterBuildError),
    #[error("a setting is ignored: {0}")]
    Ignored(SettingError),
    #[error(
        "the collector at {name} does not take spans ({cause}); check its scheme, host and OTLP/HTTP \
         port, and for a private certificate authority set OTEL_EXPORTER_OTLP_CERTIFICATE"
    )]
    Unreachable { name: String, cause: OTelSdkError },
    #[error("{}", Vec::from_iter(.0.iter().map(ToString::to_string)).join("; "))]
    Several(Vec<ExportError>),
}

pub(crate) struct Export {
    provider: SdkTracerProvider,
    pub(crate) tracer: SdkTracer,
}

/// Builds the exporter, or returns `None` if no variable asks for one. That differs from the SDK,
/// which exports by default. Unusable settings are added to `ignored`.
fn exporter(
    ignored: &mut Vec<SettingError>,
) -> Result<Option<opentelemetry_otlp::SpanExporter>, ExportError> {
    let listed = variable("OTEL_TRACES_EXPORTER").unwrap_or_default();
    let names = Vec::from_iter(listed.split(',').map(str::trim).filter(|name| !name.is_empty()));
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value == "true") || names.contains(&"none")
    {
        return Ok(None);
    }
    if names.iter().any(|name| *name != "otlp") {
        ignored.push(SettingError::Exporter);
    }
    if !names.contains(&"otlp") && otlp("ENDPOINT").is_none() {
        return Ok(None);
    }
    if let Some((name, url)) = otlp("ENDPOINT")
        && !url.starts_with("http://")
        && !url.starts_with("https://")
    {
        return Err(ExportError::Endpoint { name });
    }
    let protocol = match otlp("PROTOCOL") {
        Some((_, protocol)) if protocol == "http/json" => Protocol::HttpJson,
        Some((name, protocol)) if protocol != "http/protobuf" => {
            ignored.push(SettingError::Protocol { name });
            Protocol::HttpBinary
        }
        _ => Protocol::HttpBinary,
    };
    let mut builder =
        opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol);
    if let Some(client) = crate::tls::client(ignored) {
        builder = builder.with_http_client(client);
    }
    builder.build().map(Some).map_err(ExportError::Build)
}

/// Checks the export settings by sending the collector an empty batch. Returns false if export is
/// not configured. This function blocks, so call it outside an async runtime.
pub fn probe() -> Result<bool, ExportError> {
    let mut ignored = Vec::new();
    let exporter = exporter(&mut ignored)?;
    let mut errors = Vec::from_iter(ignored.into_iter().map(ExportError::Ignored));
    if let Some(exporter) = &exporter
        && let Err(cause) = futures_executor::block_on(exporter.export(Vec::new()))
    {
        let name = otlp("ENDPOINT").map_or("localhost:4318".into(), |(name, _)| name);
        errors.push(ExportError::Unreachable { name, cause });
    }
    if errors.is_empty() { Ok(exporter.is_some()) } else { Err(ExportError::Several(errors)) }
}

impl Export {
    pub(crate) fn from_env() -> Result<Option<Self>, ExportError> {
        let mut ignored = Vec::new();
        let exporter = exporter(&mut ignored)?;
        for setting in ignored {
            tracing::warn!("{}", ExportError::Ignored(setting));
        }
        let Some(exporter) = exporter else { return Ok(None) };
        let name = Resource::builder().build().get(&Key::new("service.name"));
        let mut resource = Resource::builder()
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        if name.is_none_or(|name| name.as_str().starts_with("unknown_service")) {
            resource = resource.with_service_name("purser");
        }
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(LoggingExporter { exporter, is_failing: AtomicBool::new(false) })
            .build();
        Ok(Some(Self { tracer: provider.tracer("purser"), provider }))
    }

    pub(crate) fn shut_down(&self) {
        self.provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT).ok();
    }
}

/// Logs when the collector becomes unavailable and when it recovers. The log omits the error, which
/// may quote a URL with a key in it.
#[derive(Debug)]
struct LoggingExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.exporter.export(batch).await;
        match (self.is_failing.swap(sent.is_err(), Ordering::Relaxed), sent.is_err()) {
            (false, true) => tracing::warn!("spans are being dropped; `purser doctor` says why"),
            (true, false) => tracing::info!("the collector accepts spans again"),
            _ => {}
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
