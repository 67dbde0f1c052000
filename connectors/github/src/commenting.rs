//! Adds a comment to an issue.

use purser_sdk::{Facts, Found, Operation, Result, capability};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::comment::{AddedComment, Comment, RawComment};
use crate::{api, issues, marker};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct AddComment {
    /// As OWNER/NAME#NUMBER.
    #[schemars(regex(pattern = issues::ID_PATTERN))]
    issue_id: String,
    /// In Markdown.
    #[schemars(length(min = 1, max = 65_000))]
    body: String,
}

/// Adds a comment to an issue.
#[capability(
    name = "issue.comment",
    risk = "write",
    keywords = ["reply", "note", "update", "respond", "post", "bug", "github"],
    ids(issue_id = "issue"),
    effect = ["issue_id", "body"],
    prepare = prepare,
    reconcile = reconcile,
    example = r#"{"issue_id": "example/app#1", "body": "It happened again today."}"#,
    counted_by("issue.get", r#"{"issue_id": "example/app#1"}"#, "/comment_count")
)]
pub(crate) fn comment(args: AddComment, operation: &Operation) -> Result<AddedComment> {
    let request = issues::request("POST", &operation.kept::<String>()?).path("/comments");
    let raw: RawComment =
        api::fetch(request.json(&json!({"body": marker::append(&args.body, operation)})))?;
    Ok(Comment::from(raw).added)
}

fn prepare(args: AddComment) -> Result<Facts> {
    let (issue, repository) = issues::find(&args.issue_id)?;
    let facts = repository.add_write_facts(Facts::about("issue", &issue.id()));
    facts.show("Title they gave", format_args!("{:.100}", issue.title)).keep(&issue.id())
}

/// Finds out whether the write took effect. Purser calls this when it does not know the outcome.
fn reconcile(_: AddComment, operation: &Operation) -> Result<Found<AddedComment>> {
    let list = issues::request("GET", &operation.kept::<String>()?).path("/comments");
    let found = marker::find(list, operation, |comment: &RawComment| comment.body.as_deref())?;
    Ok(found.map(|raw| Comment::from(raw).added).into())
}
