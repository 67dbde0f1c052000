//! Decides what a draft stands for. A draft is a Cedar file or folder anywhere on disk, and the live files are
//! those in the policies folder of the home (Purser's data directory).

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use purser_core::TenantId;
use purser_policy::PolicyFile;
use serde::Serialize;

use crate::config::policies;
use crate::disk;
use crate::error::{Refusal, Result, require};
use crate::home::Home;

#[derive(Debug, Clone)]
pub struct Draft {
    pub path: PathBuf,
    /// If this is absent, the draft's name and rules decide.
    pub mode: Option<Mode>,
    /// The tenant among whose own files the draft goes.
    pub tenant: Option<TenantId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The draft replaces every live file, or all of one tenant's own.
    Whole,
    /// The draft replaces the live files that have its name or one of its `@id`s.
    Edit,
    /// The draft replaces nothing.
    Addition,
}

/// What a draft was taken to stand for.
#[derive(Debug, Clone, Serialize)]
pub struct Placement {
    pub path: String,
    pub mode: Mode,
    pub tenant: Option<TenantId>,
    /// The live files that it replaces.
    pub replaces: Vec<String>,
    /// The `@id`s that those files have and the draft lacks.
    pub removes: BTreeSet<String>,
}

/// The files of the policy as it would be with a draft in force.
pub(super) struct Combined {
    pub(super) placement: Placement,
    pub(super) kept: Vec<PolicyFile>,
    pub(super) drafted: Vec<PolicyFile>,
}

impl Draft {
    pub(super) fn combine(&self, home: &Home, live: Vec<PolicyFile>) -> Result<Combined> {
        let path = self.path.display().to_string();
        if self.path.is_dir() {
            let is_whole =
                self.tenant.is_none() && self.mode.is_none_or(|mode| mode == Mode::Whole);
            require!(is_whole, Refusal::DraftFolderIsWhole(path));
            let drafted = policies::read_from(&self.path, path.trim_end_matches('/'))?;
            require!(!drafted.is_empty(), Refusal::EmptyDraftFolder(path));
            let placement = Placement::new(path, Mode::Whole, None, &live, &drafted);
            return Ok(Combined { placement, kept: Vec::new(), drafted });
        }
        let text = disk::read_text(&self.path)?;
        let mut file = PolicyFile { name: path.clone(), tenant: self.tenant.clone(), text };
        let originals = self.originals(home, &file, &live);
        let mode = self.mode.unwrap_or_else(|| match originals[..] {
            [] if file.permits_everything() => Mode::Whole,
            [] => Mode::Addition,
            _ => Mode::Edit,
        });
        let names = Vec::from_iter(originals.iter().map(|original| original.name.clone()));
        if let (Mode::Edit, Some(first)) = (mode, originals.first()) {
            let has_one_owner = originals.iter().all(|original| original.tenant == first.tenant);
            require!(has_one_owner, Refusal::AmbiguousDraft { draft: path, files: names });
            file.tenant.clone_from(&first.tenant);
        }
        let (replaced, kept): (Vec<_>, Vec<_>) = live.into_iter().partition(|other| match mode {
            Mode::Whole => file.tenant.is_none() || other.tenant == file.tenant,
            Mode::Edit => names.contains(&other.name),
            Mode::Addition => false,
        });
        let tenant = file.tenant.clone();
        let drafted = vec![file];
        let placement = Placement::new(path, mode, tenant, &replaced, &drafted);
        Ok(Combined { placement, kept, drafted })
    }

    /// Returns the live files of which the draft is a version. A tenant's own files are considered only if
    /// that tenant was named, or no shared file matches.
    fn originals<'a>(
        &self,
        home: &Home,
        draft: &PolicyFile,
        live: &'a [PolicyFile],
    ) -> Vec<&'a PolicyFile> {
        let in_scope =
            live.iter().filter(|file| self.tenant.is_none() || file.tenant == self.tenant);
        let location = self.path.canonicalize().ok();
        let itself = in_scope.clone().find(|file| {
            location.is_some() && home.root().join(&file.name).canonicalize().ok() == location
        });
        if let Some(itself) = itself {
            return vec![itself];
        }
        let ids = draft.ids();
        let matching = in_scope.filter(|file| {
            Path::new(&file.name).file_name() == self.path.file_name()
                || !file.ids().is_disjoint(&ids)
        });
        let (shared, own): (Vec<_>, Vec<_>) = matching.partition(|file| file.tenant.is_none());
        if shared.is_empty() { own } else { shared }
    }
}

impl Placement {
    fn new(
        path: String,
        mode: Mode,
        tenant: Option<TenantId>,
        replaced: &[PolicyFile],
        drafted: &[PolicyFile],
    ) -> Self {
        let ids =
            |files: &[PolicyFile]| BTreeSet::from_iter(files.iter().flat_map(PolicyFile::ids));
        let replaces = replaced.iter().map(|file| file.name.clone()).collect();
        Self { path, mode, tenant, replaces, removes: &ids(replaced) - &ids(drafted) }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, mode, tenant, replaces, removes } = self;
        write!(f, "The draft {path} is read as ")?;
        match (mode, tenant) {
            (Mode::Whole, None) => f.write_str("the whole policy")?,
            (Mode::Whole, Some(tenant)) => write!(f, "all of {tenant}'s own rules")?,
            (Mode::Edit, _) => write!(f, "a replacement for {}", replaces.join(", "))?,
            (Mode::Addition, None) => f.write_str("an addition to the live policy")?,
            (Mode::Addition, Some(tenant)) => write!(f, "an addition to {tenant}'s own rules")?,
        }
        if !removes.is_empty() {
            let removes = Vec::from_iter(removes.iter().map(String::as_str));
            write!(f, ", which removes {}", removes.join(", "))?;
        }
        f.write_str(".")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: &str = r#"@id("all") permit (principal, action, resource);"#;
    const NEW: &str = r#"@id("new") forbid (principal, action, resource);"#;
    const OWN: &str = r#"@id("own") forbid (principal, action, resource);"#;

    /// Returns what a draft is read as, or the error.
    fn reading(name: &str, text: &str, mode: Option<Mode>, tenant: Option<&str>) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        let file = |name: &str, tenant: Option<&str>, text: &str| PolicyFile {
            name: format!("policies/{name}"),
            tenant: tenant.map(|tenant| tenant.parse().unwrap()),
            text: text.into(),
        };
        let live = vec![
            file("base.cedar", None, &format!("{BASE}\n{}", NEW.replace("new", "old"))),
            file("broken.cedar", None, r#"@id("unfinished") forbid ("#),
            file("one/own.cedar", Some("one"), OWN),
            file("two/own.cedar", Some("two"), OWN),
        ];
        let draft = Draft { path, mode, tenant: tenant.map(|tenant| tenant.parse().unwrap()) };
        match draft.combine(&Home::at(folder.path()).unwrap(), live) {
            Ok(combined) => format!("{} {} kept", combined.placement, combined.kept.len()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_draft_replaces_the_file_that_has_its_name_or_an_id_of_its() {
        let repaired = NEW.replace("new", "unfinished");
        for (name, text, wanted) in [
            ("draft.cedar", BASE, "for policies/base.cedar, which removes old. 3 kept"),
            ("base.cedar", NEW, "for policies/base.cedar, which removes all, old. 3 kept"),
            ("draft.cedar", repaired.as_str(), "for policies/broken.cedar. 3 kept"),
            ("draft.cedar", OWN, "--tenant"),
        ] {
            let read = reading(name, text, None, None);
            assert!(read.contains(wanted), "{read}");
        }
        let read = reading("draft.cedar", OWN, None, Some("two"));
        assert!(read.ends_with("for policies/two/own.cedar. 3 kept"), "{read}");
    }

    #[test]
    fn an_unrelated_draft_is_the_whole_policy_only_if_it_permits_everything_or_is_said_to_be() {
        let unlimited = "permit (principal, action, resource);";
        let limited = "permit (principal, action, resource) when { context.repeat };";
        for (text, mode, wanted) in [
            (unlimited, None, "0 kept"),
            (limited, None, "4 kept"),
            (NEW, None, "an addition to the live policy. 4 kept"),
            (limited, Some(Mode::Whole), "0 kept"),
            (unlimited, Some(Mode::Addition), "4 kept"),
        ] {
            let read = reading("draft.cedar", text, mode, None);
            assert!(read.ends_with(wanted), "{read}");
        }
    }
}
