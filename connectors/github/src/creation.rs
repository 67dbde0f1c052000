//! Opens an issue.

use purser_sdk::{Error, Facts, Found, Operation, Result, capability};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::issues::{Issue, RawIssue};
use crate::{api, marker, repositories};

/// The priority has a default so that a policy rule can always read it, as it can in the demo's
/// connector, where it is required.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
enum Priority {
    P1,
    P2,
    P3,
    #[default]
    #[serde(rename = "none")]
    None,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct CreateIssue {
    /// A repository, as OWNER/NAME.
    #[schemars(regex(pattern = repositories::NAME_PATTERN))]
    project_id: String,
    /// What needs doing, in one line.
    #[schemars(length(min = 1, max = 256))]
    title: String,
    /// It becomes a label. P1 is the most urgent.
    #[serde(default)]
    priority: Priority,
    /// The details, in Markdown.
    #[schemars(length(max = 65_000))]
    body: Option<String>,
    /// Other labels.
    labels: Option<Vec<String>>,
}

impl CreateIssue {
    /// Returns the priority's label, followed by the others.
    fn all_labels(&self) -> Vec<&str> {
        let priority = match self.priority {
            Priority::P1 => Some("P1"),
            Priority::P2 => Some("P2"),
            Priority::P3 => Some("P3"),
            Priority::None => None,
        };
        priority.into_iter().chain(self.labels.iter().flatten().map(String::as_str)).collect()
    }
}

/// Creates an issue in a repository.
#[capability(
    name = "issue.create",
    risk = "write",
    keywords = ["file a bug", "open", "add task", "report", "follow-up", "action item", "raise", "new", "project", "github"],
    ids(project_id = "project"),
    effect = ["project_id", "title"],
    prepare = prepare,
    reconcile = reconcile,
    example = r#"{"project_id": "example/app", "title": "Alert on pool usage", "priority": "P2"}"#,
    counted_by("issues.list", r#"{"project_id": "example/app", "limit": 50}"#, "/items")
)]
pub(crate) fn create(args: CreateIssue, operation: &Operation) -> Result<Issue> {
    let body = marker::append(args.body.as_deref().unwrap_or_default(), operation);
    let issue = json!({"title": args.title, "body": body, "labels": args.all_labels()});
    let request = api::in_repository("POST", &operation.kept::<String>()?).path("/issues");
    verify(api::fetch(request.json(&issue))?, &args)
}

/// Checks that the new issue has every requested label. An issue that lacks one is neither the
/// requested effect nor no effect, so it is reported as an unknown outcome.
fn verify(created: RawIssue, args: &CreateIssue) -> Result<Issue> {
    let issue = Issue::from(created);
    // GitHub uses the spelling of an existing label, whatever the case of the requested one.
    let normalised = |label: &str| label.trim().to_lowercase();
    let mut missing = args.all_labels();
    missing.retain(|label| !issue.labels.iter().any(|own| normalised(own) == normalised(label)));
    if missing.is_empty() {
        return Ok(issue);
    }
    Err(Error::unknown(format!(
        "GitHub created {}, but without these labels: {}.",
        issue.id,
        missing.join(", ")
    )))
}

fn prepare(args: CreateIssue) -> Result<Facts> {
    // Policy checks the `priority` argument, so a priority must not be set through `labels`.
    let is_priority =
        |label: &String| ["p1", "p2", "p3"].contains(&&label.trim().to_lowercase()[..]);
    if args.labels.iter().flatten().any(is_priority) {
        return Err(Error::invalid("P1, P2 and P3 go in priority, and not in labels."));
    }
    let repository = repositories::find(&args.project_id)?;
    let name = &repository.id[..];
    if repository.drops_labels() && !args.all_labels().is_empty() {
        let message = format!(
            "The token's owner has no push access to {name}, so GitHub would drop the priority and \
             the labels. Nothing was sent. Leave them out, or ask an operator for that access."
        );
        return Err(Error::rejected("cannot_label", message));
    }
    let disabled =
        || Error::rejected("issues_disabled", format!("{name} has its issues turned off."));
    // GitHub trims a title, so the deduplication key does too.
    let facts = Facts::about("project", name).effect("title", args.title.trim());
    repository
        .add_write_facts(facts)
        .provided(if repository.has_issues == Some(false) { Err(disabled()) } else { Ok(()) })
        .keep(&name)
}

/// Finds out whether the write took effect. Purser calls this when it does not know the outcome.
fn reconcile(args: CreateIssue, operation: &Operation) -> Result<Found<Issue>> {
    let list = api::in_repository("GET", &operation.kept::<String>()?).path("/issues");
    let list = list.query("state", "all").query("sort", "created").query("direction", "asc");
    match marker::find(list, operation, |issue: &RawIssue| issue.body.as_deref())? {
        Some(created) => verify(created, &args).map(Found::Done),
        None => Ok(Found::Absent),
    }
}
