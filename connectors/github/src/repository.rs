//! A repository, as GitHub sends it and as agents see it.

use purser_sdk::{Error, Facts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Repository {
    /// OWNER/NAME.
    #[serde(rename(deserialize = "full_name"))]
    pub(crate) id: String,
    // A repository that is not said to be private is treated as public.
    #[serde(default)]
    private: bool,
    /// `public`, `private` or `internal`. GitHub sets `private` for an internal repository too,
    /// although every member of the enterprise can read it.
    #[serde(skip_serializing)]
    visibility: Option<String>,
    #[serde(default)]
    archived: bool,
    pub(crate) has_issues: Option<bool>,
    /// With the open pull requests.
    #[serde(rename(deserialize = "open_issues_count"))]
    open_issues: Option<u64>,
    #[serde(skip_serializing)]
    permissions: Option<Permissions>,
}

/// What the token's owner may do in a repository. The token itself may be allowed less.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Permissions {
    triage: bool,
    push: bool,
}

impl Repository {
    /// Returns true if GitHub says that the token's owner has no more access than the public has.
    pub(crate) fn is_public_without_role(&self) -> bool {
        !self.private
            && self
                .permissions
                .as_ref()
                .is_some_and(|permissions| !permissions.triage && !permissions.push)
    }

    /// Returns true if GitHub would create an issue here and silently leave out its labels.
    pub(crate) fn drops_labels(&self) -> bool {
        self.permissions.as_ref().is_some_and(|permissions| !permissions.push)
    }

    /// Adds the preview lines and the check that apply to every write to this repository. Unless it
    /// is private, the repository is also a destination: somewhere that the write sends data.
    pub(crate) fn add_write_facts(&self, facts: Facts) -> Facts {
        let archived = || {
            Error::rejected("archived", format!("{} is archived, and cannot be changed.", self.id))
        };
        let (seen_by, facts) = match (self.private, self.visibility.as_deref()) {
            (true, None | Some("private")) => ("those with access", facts),
            (true, Some("internal")) => ("everyone in the enterprise", facts.destination(&self.id)),
            _ => ("everyone", facts.destination(&self.id)),
        };
        facts.show("Repository", &self.id).show("Seen by", seen_by).provided(if self.archived {
            Err(archived())
        } else {
            Ok(())
        })
    }
}
