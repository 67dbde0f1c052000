//! Decides which repositories agents may use.
//!
//! The GitHub token cannot decide that alone, because every token can read every public repository.
//! The setting `repositories` lists the allowed ones. Without it, they are the private repositories
//! that the token can see, and the public ones in which the token's owner has a role.

use purser_sdk::{Error, Result, Setting};

use crate::api;
use crate::repository::Repository;

const SETTING_NAME: &str = "repositories";
pub(crate) const SETTING: Setting = Setting::new(
    SETTING_NAME,
    "The only repositories that agents may use, as OWNER/NAME or OWNER/*, separated by commas",
);

/// A search names each repository in its URL, whose length is limited.
const MAX_SEARCHED_REPOSITORIES: usize = 100;
/// The token's repositories must be listed within the time limit of one call.
const MAX_LISTED_PAGES: usize = 5;

/// One repository, or all of one owner's. GitHub ignores case in names, and so does a pattern.
#[derive(Clone)]
pub(crate) struct Pattern {
    owner: String,
    /// `None` stands for every repository of the owner.
    name: Option<String>,
}

impl Pattern {
    /// Reads `OWNER/NAME` or `OWNER/*`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_name = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        let (owner, name) = text.split_once('/')?;
        (is_name(owner) && (name == "*" || is_name(name)))
            .then(|| Self { owner: owner.to_owned(), name: (name != "*").then(|| name.to_owned()) })
    }

    /// Returns true if the pattern covers `repository`, which is `OWNER/NAME`.
    pub(crate) fn matches(&self, repository: &str) -> bool {
        repository.split_once('/').is_some_and(|(owner, name)| {
            self.owner.eq_ignore_ascii_case(owner)
                && self.name.as_deref().is_none_or(|own| own.eq_ignore_ascii_case(name))
        })
    }

    /// Returns the search qualifier that selects these repositories.
    pub(crate) fn qualifier(&self) -> String {
        match &self.name {
            Some(name) => format!("repo:{}/{name}", self.owner),
            None => format!("user:{}", self.owner),
        }
    }

    fn belongs_to(&self, owner: Option<&str>) -> bool {
        owner.is_none_or(|owner| self.owner.eq_ignore_ascii_case(owner))
    }
}

pub(crate) enum Allowlist {
    /// The operator has set `repositories`.
    Configured(Vec<Pattern>),
    /// The setting is missing or blank, so the role of the token's owner decides.
    ByRole,
}

impl Allowlist {
    /// Reads the setting. An invalid entry fails every call, so that a typing error allows nothing.
    pub(crate) fn load() -> Result<Self> {
        let setting = purser_sdk::setting(SETTING_NAME).unwrap_or_default();
        if setting.trim().is_empty() {
            return Ok(Self::ByRole);
        }
        let patterns = setting.split(',').map(str::trim).map(|entry| {
            Pattern::parse(entry).ok_or_else(|| {
                let message = format!(
                    "The connector's setting `repositories` has the entry {entry:?}, which is neither \
                     OWNER/NAME nor OWNER/*. An operator must correct it."
                );
                Error::rejected("invalid_setting", message)
            })
        });
        patterns.collect::<Result<Vec<_>>>().map(Self::Configured)
    }

    /// Returns true if the name alone rules a repository out, so that GitHub need not be asked.
    pub(crate) fn excludes_name(&self, name: &str) -> bool {
        match self {
            Self::Configured(patterns) => !patterns.iter().any(|pattern| pattern.matches(name)),
            Self::ByRole => false,
        }
    }

    pub(crate) fn allows(&self, repository: &Repository) -> bool {
        match self {
            Self::Configured(_) => !self.excludes_name(&repository.id),
            Self::ByRole => !repository.is_public_without_role(),
        }
    }

    /// Returns the error for a repository, or an `OWNER/*`, that is not allowed.
    pub(crate) fn refusal(&self, name: &str) -> Error {
        let reason = match self {
            Self::Configured(_) => "the connector's setting `repositories` does not list it",
            Self::ByRole => {
                "the connector is limited to the token's private repositories and to public ones in \
                 which the token's owner has a role"
            }
        };
        let message = format!(
            "{name} is not allowed, because {reason}. Choose one from projects.list, or ask an \
             operator to list it in the setting `repositories`."
        );
        Error::rejected("repository_not_allowed", message)
    }

    /// Returns the repositories to search when the agent names none. The list is never empty,
    /// because a search with no qualifier covers all of GitHub.
    pub(crate) fn search_scope(&self, owner: Option<&str>) -> Result<Vec<Pattern>> {
        let mut scope = match self {
            Self::Configured(patterns) => patterns.clone(),
            Self::ByRole => self.list_allowed()?,
        };
        scope.retain(|pattern| pattern.belongs_to(owner));
        if scope.is_empty() {
            return Err(self.refusal(&format!("A search of {}/*", owner.unwrap_or("*"))));
        }
        if scope.len() > MAX_SEARCHED_REPOSITORIES {
            return Err(too_many_repositories());
        }
        Ok(scope)
    }

    /// Returns a pattern for each of the token's repositories that is allowed.
    fn list_allowed(&self) -> Result<Vec<Pattern>> {
        let mut allowed = Vec::new();
        let mut request = api::request("GET", "/user/repos").query("per_page", 100);
        for _ in 0..MAX_LISTED_PAGES {
            let response = api::send(request)?;
            let listed: Vec<Repository> = response.json()?;
            let usable = listed.iter().filter(|repository| self.allows(repository));
            allowed.extend(usable.filter_map(|repository| Pattern::parse(&repository.id)));
            match response.next_link() {
                Some(url) => request = api::request("GET", url),
                None => return Ok(allowed),
            }
        }
        Err(too_many_repositories())
    }
}

fn too_many_repositories() -> Error {
    let message = "There are too many repositories to search at once. Give project_id, or ask an \
         operator to use OWNER/* in the connector's setting `repositories`.";
    Error::rejected("too_many_repositories", message)
}
