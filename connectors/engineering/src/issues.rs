//! Lists and creates issues. An operation id creates at most one issue.
//!
//! An operation id is Purser's idempotency key for one write, and is the same on every attempt.

use purser_sdk::{Error, Facts, Found, Operation, Page, Paging, Result, capability, sql};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TODAY, projects};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
enum Priority {
    P1,
    P2,
    P3,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Open,
    Closed,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Issue {
    id: String,
    project_id: String,
    title: String,
    priority: Priority,
    status: Status,
    created_on: String,
    closed_on: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListIssues {
    /// Such as proj_1.
    project_id: String,
    /// Only issues with this status.
    status: Option<Status>,
    /// Only issues with this priority.
    priority: Option<Priority>,
    #[serde(flatten)]
    paging: Paging,
}

/// Lists a project's issues, open and urgent ones first.
#[capability(
    name = "issues.list",
    risk = "read",
    keywords = [
        "bugs", "tasks", "backlog", "blockers", "work items", "defects", "remaining", "unfinished",
        "left to do", "p1", "p2", "p3"
    ],
    ids(project_id = "project"),
    example = r#"{"project_id": "proj_1", "status": "open"}"#
)]
pub(crate) fn list(args: ListIssues) -> Result<Page<Issue>> {
    projects::require(&args.project_id)?;
    sql::page(
        "SELECT * FROM issues
         WHERE project_id = ?1 AND (?2 IS NULL OR status = ?2) AND (?3 IS NULL OR priority = ?3)
         ORDER BY status DESC, priority, number",
        (&args.project_id, args.status, args.priority),
        &args.paging,
    )
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateIssue {
    /// Such as proj_1.
    project_id: String,
    /// What needs doing, in one line.
    #[schemars(length(min = 1, max = 200))]
    title: String,
    /// P1 is the most urgent.
    priority: Priority,
}

/// Creates an issue in an engineering project.
#[capability(
    name = "issue.create",
    risk = "write",
    keywords = [
        "file a bug", "open", "add task", "report", "follow-up", "action item", "raise", "log",
        "track", "new", "defect"
    ],
    ids(project_id = "project"),
    keyed,
    effect = ["project_id", "title"],
    prepare = prepare,
    reconcile = reconcile,
    example = r#"{"project_id": "proj_1", "title": "Alert on pool usage", "priority": "P2"}"#,
    counted_by("issues.list", r#"{"project_id": "proj_1"}"#)
)]
pub(crate) fn create(args: CreateIssue, operation: &Operation) -> Result<Issue> {
    if let Some(issue) = find_by_operation(operation)? {
        return Ok(issue);
    }
    // Selecting from `projects` checks the id and inserts in one statement.
    let created = sql::first(
        "INSERT INTO issues (project_id, title, priority, status, created_on, operation_id)
         SELECT id, ?2, ?3, 'open', ?4, ?5 FROM projects WHERE id = ?1
         RETURNING *",
        (&args.project_id, &args.title, args.priority, TODAY, operation.id()),
    )?;
    created.ok_or_else(|| Error::not_found("project", &args.project_id))
}

fn prepare(args: CreateIssue) -> Result<Facts> {
    let project = projects::name(&args.project_id)?;
    Ok(Facts::about("project", &args.project_id).show("Project", project))
}

/// Finds out whether the write took effect. Purser calls this when it does not know the outcome.
fn reconcile(_: CreateIssue, operation: &Operation) -> Result<Found<Issue>> {
    find_by_operation(operation).map(Found::from)
}

fn find_by_operation(operation: &Operation) -> Result<Option<Issue>> {
    sql::first("SELECT * FROM issues WHERE operation_id = ?1", [operation.id()])
}
