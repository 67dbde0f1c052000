//! The `Observer` port, as OpenTelemetry spans, Prometheus metrics and structured logs.
//!
//! All that leaves through here is an id, a name that an operator has configured or granted, or one of
//! a fixed set of words. `labels` is where a run is reduced to those.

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

use self::export::Export;
pub use self::export::probe;
pub use self::gen_ai::{AgentSpan, ModelCall};
use self::metrics::Metrics;
use self::run_span::ObservedRunSpan;

pub struct Telemetry {
    metrics: Arc<Metrics>,
    export: Option<Export>,
}

impl Telemetry {
    /// Exports spans if the standard variables ask for that. If they are wrong it says so and goes on,
    /// since they must not keep anyone from the kill switch. Call it outside an async runtime.
    pub fn from_env() -> Self {
        let export = Export::from_env().unwrap_or_else(|why| {
            tracing::error!("no spans are exported: {why}");
            None
        });
        Self { metrics: Arc::new(Metrics::new()), export }
    }

    /// In Prometheus's text format. With `only`, no other tenant's series appears.
    pub fn metrics(
        &self,
        conditions: &[TenantStatus],
        is_store_up: bool,
        only: Option<&TenantId>,
    ) -> String {
        self.metrics.render(conditions, is_store_up, only)
    }

    /// Sends the spans that are left, if the collector takes them at once.
    pub fn shut_down(&self) {
        self.export.iter().for_each(Export::shut_down);
    }
}

impl Observer for Telemetry {
    fn run_span(&self, trigger: Trigger<'_>) -> Box<dyn RunSpan> {
        let spans = self.export.as_ref().map(|it| spans::OfLeg::begin(&it.tracer, trigger));
        Box::new(ObservedRunSpan { metrics: Arc::clone(&self.metrics), spans })
    }

    fn searched(&self, principal: &Principal, caller: Option<TraceParent>, search: SearchStats) {
        let labels = [principal.tenant.as_str(), labels::search(search)];
        self.metrics.searches.with_label_values(&labels).observe(search.took.as_secs_f64());
        if let Some(export) = &self.export {
            spans::of_search(&export.tracer, principal, caller, search);
        }
    }

    fn refused(&self, tenant: Option<&TenantId>, code: &str) {
        self.metrics.refusals.with_label_values(&[tenant.map_or("", TenantId::as_str), code]).inc();
    }
}
