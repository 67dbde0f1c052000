//! Implements the `Observer` port with OpenTelemetry spans, Prometheus metrics and structured logs.
//!
//! Every value that this crate emits is an id, a name that an operator has configured or granted,
//! or one of a fixed set of words. The `labels` module reduces a run to those.

mod env;
mod export;
mod gen_ai;
mod labels;
pub mod logs;
mod metrics;
mod run_span;
mod spans;
mod tls;

use std::sync::Arc;

use purser_core::{Principal, TenantId, TraceParent};
use purser_ports::{Observer, RunSpan, SearchStats, TenantStatus, Trigger};

pub use self::env::SettingError;
use self::export::Export;
pub use self::export::{ExportError, probe};
pub use self::gen_ai::{AgentSpan, ModelCall};
use self::metrics::Metrics;
use self::run_span::ObservedRunSpan;

pub struct Telemetry {
    metrics: Arc<Metrics>,
    export: Option<Export>,
}

impl Default for Telemetry {
    /// Keeps metrics, and exports no spans.
    fn default() -> Self {
        Self { metrics: Arc::new(Metrics::new()), export: None }
    }
}

impl Telemetry {
    /// Starts metrics, and exports spans if the standard environment variables ask for that.
    /// Invalid variables are logged and are not fatal, because they must not keep an operator from
    /// the kill switch. Call this outside an async runtime.
    pub fn from_env() -> Self {
        let export = Export::from_env().unwrap_or_else(|why| {
            tracing::error!("no spans are exported: {why}");
            None
        });
        Self { metrics: Arc::new(Metrics::new()), export }
    }

    /// Renders the metrics in Prometheus's text format. `only` leaves out other tenants' series.
    pub fn metrics(
        &self,
        statuses: &[TenantStatus],
        is_store_up: bool,
        only: Option<&TenantId>,
    ) -> String {
        self.metrics.render(statuses, is_store_up, only)
    }

    /// Sends the spans that are still queued, and waits at most a second for the collector.
    pub fn shut_down(&self) {
        self.export.iter().for_each(Export::shut_down);
    }
}

impl Observer for Telemetry {
    fn run_span(&self, trigger: Trigger<'_>) -> Box<dyn RunSpan> {
        let spans =
            self.export.as_ref().map(|export| spans::RunSpans::begin(&export.tracer, trigger));
        Box::new(ObservedRunSpan { metrics: Arc::clone(&self.metrics), spans })
    }

    fn searched(&self, principal: &Principal, caller: Option<TraceParent>, search: SearchStats) {
        let labels = [principal.tenant.as_str(), labels::search(search)];
        self.metrics.searches.with_label_values(&labels).observe(search.took.as_secs_f64());
        if let Some(export) = &self.export {
            spans::record_search(&export.tracer, principal, caller, search);
        }
    }

    fn refused(&self, tenant: Option<&TenantId>, code: &str) {
        self.metrics.refusals.with_label_values(&[tenant.map_or("", TenantId::as_str), code]).inc();
    }
}
