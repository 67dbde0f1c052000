//! Reports a production service's deploys, errors and metrics over a period.

use purser_sdk::sql::Period;
use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Service {
    Api,
    Auth,
    Ingest,
    Notifications,
    Search,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ServicePeriod {
    /// The production service.
    service: Service,
    #[serde(flatten)]
    period: Period,
    #[serde(flatten)]
    paging: Paging,
}

impl ServicePeriod {
    /// Runs a query with the service as `?1`, and the period from `?2` to `?3`.
    fn page<T: DeserializeOwned>(&self, statement: &str) -> Result<Page<T>> {
        let (first, last) = self.period.bounds()?;
        sql::page(statement, (self.service, first, last), &self.paging)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Deploy {
    id: String,
    service: Service,
    deployed_at: String,
    author: String,
    summary: String,
}

/// Lists a service's deploys and rollbacks in a period, newest first.
#[capability(
    name = "deploys.list",
    risk = "read",
    keywords = [
        "releases", "deployments", "shipped", "changed", "rollout", "rolled out", "rolled back",
        "pushed", "version", "production", "went out"
    ],
    example = r#"{"service": "api", "since": "2026-09-14", "until": "2026-09-14"}"#
)]
pub(crate) fn deploys(args: ServicePeriod) -> Result<Page<Deploy>> {
    args.page(
        "SELECT * FROM deploys
         WHERE service = ?1 AND deployed_at BETWEEN ?2 AND ?3
         ORDER BY deployed_at DESC, id",
    )
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct LoggedError {
    /// The error's signature, as runbooks list it.
    id: String,
    message: String,
    occurrences: u64,
    first_seen_at: String,
    last_seen_at: String,
}

/// Sums a service's error logs in a period by error signature, most frequent first.
#[capability(
    name = "logs.errors",
    risk = "read",
    keywords = [
        "exceptions", "failures", "crashes", "diagnose", "debug", "5xx", "500", "stack trace",
        "error messages", "throwing", "timeouts"
    ],
    example = r#"{"service": "api", "since": "2026-09-14", "until": "2026-09-14"}"#
)]
pub(crate) fn errors(args: ServicePeriod) -> Result<Page<LoggedError>> {
    args.page(
        "SELECT signature AS id, min(message) AS message, sum(occurrences) AS occurrences,
                min(logged_at) AS first_seen_at, max(logged_at) AS last_seen_at
         FROM error_logs
         WHERE service = ?1 AND logged_at BETWEEN ?2 AND ?3
         GROUP BY signature
         ORDER BY sum(occurrences) DESC, signature",
    )
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Hour {
    /// When the hour began.
    id: String,
    requests: u64,
    error_rate_pct: f64,
    p95_latency_ms: u32,
    cpu_pct: u8,
    memory_pct: u8,
    /// The share of database connections in use.
    db_pool_pct: u8,
}

/// Gives a service's hourly traffic, error rate, latency and resource use in a period, newest
/// first.
#[capability(
    name = "metrics.get",
    risk = "read",
    keywords = [
        "performance", "slow", "monitoring", "cpu", "memory", "connections", "diagnose",
        "response time", "throughput", "load", "graphs", "p95", "p99"
    ],
    example = r#"{"service": "api", "since": "2026-09-14T12:00:00Z", "until": "2026-09-14"}"#
)]
pub(crate) fn metrics(args: ServicePeriod) -> Result<Page<Hour>> {
    // An hour is included even if the period begins in the middle of it.
    args.page(
        "SELECT *, started_at AS id, round(100.0 * errors / max(requests, 1), 2) AS error_rate_pct
         FROM metrics
         WHERE service = ?1 AND started_at BETWEEN strftime('%Y-%m-%dT%H:00:00Z', ?2) AND ?3
         ORDER BY started_at DESC",
    )
}
