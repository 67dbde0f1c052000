//! Prometheus metrics. A label is a configured tenant, a connector in service or one of a fixed set
//! of words, so no caller can add a series. The gauges and the agents' counters are read from the
//! store. The other metrics count only what this process has done.

use prometheus::core::Collector;
use prometheus::proto::Metric;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, TextEncoder,
};
use purser_core::run::Status;
use purser_core::{ConnectorName, TenantId};
use purser_ports::TenantStatus;

use crate::labels;

const BUCKETS: [f64; 11] = [0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];
const VALID_NAMES: &str = "the names are fixed, and valid";

pub(crate) struct Metrics {
    pub(crate) steps: IntCounterVec,
    pub(crate) resent: IntCounterVec,
    pub(crate) decisions: IntCounterVec,
    pub(crate) approvals: IntCounterVec,
    pub(crate) attempts: IntCounterVec,
    pub(crate) refusals: IntCounterVec,
    pub(crate) latencies: HistogramVec,
    pub(crate) searches: HistogramVec,
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("purser")
}

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    IntCounterVec::new(options(name, help), labels).expect(VALID_NAMES)
}

fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    IntGaugeVec::new(options(name, help), labels).expect(VALID_NAMES)
}

fn histogram(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let options = HistogramOpts::from(options(name, help)).buckets(BUCKETS.into());
    HistogramVec::new(options, labels).expect(VALID_NAMES)
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            steps: counter(
                "steps_total",
                "Steps that have ended.",
                &["tenant", "connector", "status"],
            ),
            resent: counter(
                "resent_plans_total",
                "Plans answered with an earlier run.",
                &["tenant"],
            ),
            decisions: counter(
                "policy_decisions_total",
                "Policy decisions on steps.",
                &["tenant", "decision"],
            ),
            approvals: counter(
                "approvals_total",
                "Requests for approval, and their answers.",
                &["tenant", "outcome"],
            ),
            attempts: counter(
                "connector_attempts_total",
                "Calls of a connector.",
                &["tenant", "connector", "outcome"],
            ),
            refusals: counter(
                "refusals_total",
                "Requests refused because of their token or a budget.",
                &["tenant", "code"],
            ),
            latencies: histogram(
                "connector_attempt_seconds",
                "How long a call of a connector took.",
                &["tenant", "connector"],
            ),
            searches: histogram(
                "discover_seconds",
                "How long a search took.",
                &["tenant", "search"],
            ),
        }
    }

    /// Creates a tenant's series at zero. Prometheus sees no increase in a series that first appears at one.
    fn declare(&self, tenant_status: &TenantStatus) {
        let tenant = tenant_status.tenant.as_str();
        self.resent.with_label_values(&[tenant]);
        for (family, tenant, values) in [
            (&self.decisions, tenant, &labels::DECISIONS[..]),
            (&self.approvals, tenant, &labels::APPROVAL_OUTCOMES[..]),
            (&self.refusals, tenant, &labels::BUDGET_REFUSALS[..]),
            (&self.refusals, "", &labels::TOKEN_REFUSALS[..]),
        ] {
            for &value in values {
                family.with_label_values(&[tenant, value]);
            }
        }
        for search in labels::SEARCHES {
            self.searches.with_label_values(&[tenant, search]);
        }
        // A step whose capability is not known has no connector.
        self.steps.with_label_values(&[tenant, "", Status::Failed.as_str()]);
        for connector in tenant_status.connectors.iter().map(ConnectorName::as_str) {
            for status in Status::all().filter(|status| status.is_success() || status.is_error()) {
                self.steps.with_label_values(&[tenant, connector, status.as_str()]);
            }
            for outcome in labels::ATTEMPT_OUTCOMES {
                self.attempts.with_label_values(&[tenant, connector, outcome]);
            }
            self.latencies.with_label_values(&[tenant, connector]);
        }
    }

    pub(crate) fn render(
        &self,
        statuses: &[TenantStatus],
        is_store_up: bool,
        only: Option<&TenantId>,
    ) -> String {
        let store =
            gauge("store_up", "0 while the store's gauges show their last known values.", &[]);
        store.with_label_values(&[""; 0]).set(is_store_up.into());
        let build = gauge("build_info", "Always 1.", &["version"]);
        let runs = gauge("runs_unfinished", "Runs that have not ended.", &["tenant", "status"]);
        let paused = gauge("writes_paused", "1 while the kill switch holds writes.", &["tenant"]);
        let offered = gauge("capabilities", "Capabilities that are served.", &["tenant"]);
        let stops = counter("agent_stops_total", "Stops of agents' runs.", &["tenant", "reason"]);
        let spend = options("agent_spend_dollars_total", "What agents' model calls have cost.");
        let spend = CounterVec::new(spend, &["tenant", "role"]).expect(VALID_NAMES);
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        for tenant_status in statuses {
            let tenant = tenant_status.tenant.as_str();
            self.declare(tenant_status);
            for reason in labels::AGENT_STOPS {
                stops.with_label_values(&[tenant, reason]);
            }
            for role in labels::AGENT_ROLES {
                spend.with_label_values(&[tenant, role]);
            }
            paused.with_label_values(&[tenant]).set(tenant_status.is_paused.into());
            offered.with_label_values(&[tenant]).set(tenant_status.capabilities as i64);
            for (reason, count) in &tenant_status.agents.stops {
                stops.with_label_values(&[tenant, reason]).inc_by(*count);
            }
            for (role, nanodollars) in &tenant_status.agents.nanodollars {
                spend.with_label_values(&[tenant, role]).inc_by(*nanodollars as f64 / 1e9);
            }
            for status in Status::all().filter(|status| !status.is_final()) {
                let count = tenant_status.unfinished.iter().find(|(counted, _)| *counted == status);
                runs.with_label_values(&[tenant, status.as_str()])
                    .set(count.map_or(0, |(_, count)| *count as i64));
            }
        }

        let Self { steps, resent, decisions, approvals, attempts, refusals, latencies, searches } =
            self;
        let all: [&dyn Collector; 15] = [
            &build, &store, &runs, &paused, &offered, &stops, &spend, steps, resent, decisions,
            approvals, attempts, refusals, latencies, searches,
        ];
        let is_shown = |series: &Metric| {
            let tenant = series
                .get_label()
                .iter()
                .find(|label| label.name() == "tenant")
                .map(|label| label.value());
            tenant
                .zip(only)
                .is_none_or(|(tenant, only)| tenant.is_empty() || tenant == only.as_str())
        };
        let mut families: Vec<_> = all.into_iter().flat_map(Collector::collect).collect();
        families.iter_mut().for_each(|family| family.mut_metric().retain(is_shown));
        families.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&families).expect("each family has a name and a series")
    }
}
