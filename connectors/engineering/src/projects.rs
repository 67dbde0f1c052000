//! Lists projects, and estimates whether each will meet its deadline.

use purser_sdk::{Error, Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::TODAY;

/// The number of days over which the rate of closing issues is measured.
const RECENT_DAYS: i64 = 28;

pub(crate) fn name(id: &str) -> Result<String> {
    sql::by_id("project", id, "SELECT name FROM projects WHERE id = ?1")
}

/// Fails with `not_found` if the project does not exist, so that a mistyped id does not look like a
/// project with no issues.
pub(crate) fn require(id: &str) -> Result<()> {
    name(id).map(drop)
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListProjects {
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Project {
    id: String,
    name: String,
    lead: String,
    due_on: String,
    open_issues: u32,
}

/// Lists engineering projects with their due dates and open issue counts, soonest due first.
#[capability(
    name = "projects.list",
    risk = "read",
    keywords = [
        "roadmap", "initiatives", "deadlines", "milestones", "working on", "in flight", "portfolio"
    ],
    lists = "project",
    example = "{}"
)]
pub(crate) fn list(args: ListProjects) -> Result<Page<Project>> {
    sql::page(
        "SELECT p.*,
                (SELECT count(*) FROM issues WHERE project_id = p.id AND status = 'open')
                    AS open_issues
         FROM projects p
         ORDER BY p.due_on, p.id",
        (),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct AssessProject {
    /// Such as proj_1.
    project_id: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Risk {
    /// The project's id.
    id: String,
    name: String,
    due_on: String,
    days_left: i64,
    open_issues: u32,
    open_p1_issues: u32,
    /// Over the last four weeks.
    closed_per_week: f64,
    /// To close every open issue at that rate. Null if the rate is zero.
    days_needed: Option<u32>,
}

/// Shows whether a project will be late: days left, open P1 issues and the recent closing rate.
#[capability(
    name = "project.risk",
    risk = "read",
    keywords = [
        "on track", "on time", "behind schedule", "slip", "deadline", "velocity", "delay", "ship",
        "finish", "miss", "delivery", "forecast", "due date"
    ],
    ids(project_id = "project"),
    example = r#"{"project_id": "proj_1"}"#
)]
pub(crate) fn risk(args: AssessProject) -> Result<Risk> {
    let found = sql::first(
        "WITH counts AS (
             SELECT count(*) FILTER (WHERE status = 'open') AS open_issues,
                    count(*) FILTER (WHERE status = 'open' AND priority = 'P1') AS open_p1_issues,
                    count(*) FILTER (WHERE closed_on >= date(?2, printf('-%d days', ?3))) AS closed
             FROM issues WHERE project_id = ?1
         )
         SELECT p.*, open_issues, open_p1_issues,
                (unixepoch(p.due_on) - unixepoch(?2)) / 86400 AS days_left,
                closed * 7.0 / ?3 AS closed_per_week,
                open_issues * ?3 / nullif(closed, 0) AS days_needed
         FROM projects p, counts
         WHERE p.id = ?1",
        (&args.project_id, TODAY, RECENT_DAYS),
    )?;
    found.ok_or_else(|| Error::not_found("project", &args.project_id))
}
