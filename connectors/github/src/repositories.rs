//! Finds and lists the repositories that agents may use.

use purser_sdk::{Error, Page, Paging, Result, capability};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::allowlist::Allowlist;
use crate::api;
use crate::repository::Repository;

pub(crate) const NAME_PATTERN: &str = r"^[A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+$";

/// Fetches a repository that agents may use. Every call that names a repository starts here.
pub(crate) fn find(name: &str) -> Result<Repository> {
    let allowlist = Allowlist::load()?;
    if allowlist.excludes_name(name) {
        return Err(allowlist.refusal(name));
    }
    let repository: Repository = api::fetch(api::in_repository("GET", name))?;
    require_canonical_name(name, &repository.id)?;
    if allowlist.allows(&repository) { Ok(repository) } else { Err(allowlist.refusal(name)) }
}

/// Refuses a name that differs from GitHub's own. GitHub also accepts a former name and any letter
/// case, and either would bypass a policy rule on the name.
pub(crate) fn require_canonical_name(given: &str, canonical: &str) -> Result<()> {
    if given == canonical {
        Ok(())
    } else {
        Err(Error::rejected("other_name", format!("GitHub calls that {canonical}. Use that name.")))
    }
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListProjects {
    #[serde(flatten)]
    paging: Paging,
}

/// Lists the repositories that can be worked in, the latest pushed to first. One's id is the
/// project_id of other calls.
///
/// A page may be short and still have a next_cursor.
#[capability(
    name = "projects.list",
    risk = "read",
    keywords = ["repos", "code", "engineering", "github"],
    looks_up = "project",
    example = r#"{"limit": 5}"#
)]
pub(crate) fn list(args: ListProjects) -> Result<Page<Repository>> {
    let allowlist = Allowlist::load()?;
    let request = api::request("GET", "/user/repos").query("sort", "pushed");
    let (mut items, next) = api::page::<Vec<Repository>>(request, &args.paging.numbered()?)?;
    items.retain(|repository| allowlist.allows(repository));
    Ok(Page::new(items, next))
}
