//! Lists production incidents.

use purser_sdk::sql::Period;
use purser_sdk::{Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::services::Service;

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Sev1,
    Sev2,
    Sev3,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Incident {
    id: String,
    title: String,
    severity: Severity,
    service: Service,
    started_at: String,
    resolved_at: String,
    duration_minutes: u32,
    root_cause: String,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListIncidents {
    /// From this date or UTC time: 2026-09-01 or 2026-09-01T14:00:00Z.
    #[schemars(regex(pattern = Period::BOUND))]
    since: Option<String>,
    /// Only this severity. sev1 is the worst.
    severity: Option<Severity>,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists production incidents with their times and root causes, newest first.
#[capability(
    name = "incidents.list",
    risk = "read",
    keywords = [
        "outage", "downtime", "went down", "postmortem", "service disruption", "reliability",
        "severity", "duration", "timeline", "uptime", "broke", "failure", "sev"
    ],
    example = r#"{"since": "2026-09-01", "severity": "sev1"}"#
)]
pub(crate) fn list(args: ListIncidents) -> Result<Page<Incident>> {
    sql::page(
        "SELECT *, (unixepoch(resolved_at) - unixepoch(started_at)) / 60 AS duration_minutes
         FROM incidents
         WHERE resolved_at >= ?1 AND (?2 IS NULL OR severity = ?2)
         ORDER BY started_at DESC, id",
        (Period::start(args.since.as_deref())?, args.severity),
        &args.paging,
    )
}
