//! The paths that a local MCP server (a program that Purser runs) must not reach: the home (Purser's data
//! directory), whatever its symbolic links lead to, and the secret files that purser.toml names. A server must
//! not change a *client file* either: the configuration of an MCP client, which says what that client starts.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{LocalCommand, StartError};

/// These may have a daemon do their work, which is outside any restriction on Purser's child.
const CONTAINER_TOOLS: [&str; 3] = ["docker", "nerdctl", "podman"];

/// All its paths are canonical.
#[derive(Default)]
pub struct ProtectedPaths {
    pub(super) roots: BTreeSet<PathBuf>,
    /// The folders on the way to those paths. A server must not change their entries either, or it could
    /// put another home in this one's place.
    pub(super) ancestors: BTreeSet<PathBuf>,
    /// The client files that are read-only for a server that is given a folder above them.
    client_files: Vec<PathBuf>,
}

/// Resolves symbolic links in as much of the path as exists.
pub(super) fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => canonical(parent).join(name),
        None => path.to_owned(),
    })
}

#[cfg(target_os = "linux")]
use super::linux::is_enforced;

#[cfg(not(target_os = "linux"))]
fn is_enforced() -> bool {
    false
}

fn is_container(command: &LocalCommand) -> bool {
    let stem = Path::new(&command.program).file_stem().and_then(|stem| stem.to_str());
    stem.is_some_and(|stem| CONTAINER_TOOLS.contains(&stem))
}

impl LocalCommand {
    /// Returns true if the command names `path`, which is canonical, or a folder above it.
    pub(super) fn is_given(&self, path: &Path) -> bool {
        self.given_paths().iter().any(|given| path.starts_with(canonical(given)))
    }

    /// Returns true if the server is given a client's file, and this system cannot make that read-only.
    pub fn could_change(&self, client_file: &Path) -> bool {
        self.is_given(client_file) && (is_container(self) || !is_enforced())
    }
}

impl ProtectedPaths {
    /// The path of a secret file is absolute, or starts at `home`.
    pub fn find(home: &Path, secret_files: &[PathBuf]) -> Self {
        let mut found = Self::default();
        found.add(home);
        secret_files.iter().for_each(|file| found.add(&home.join(file)));
        let mut ancestors = std::mem::take(&mut found.ancestors);
        ancestors.retain(|folder| !found.contains(folder));
        Self { ancestors, ..found }
    }

    /// Adds client files, whose paths are canonical. One that is directly in a folder above the home is hidden
    /// from every server, because the entries of such a folder cannot be changed anyway.
    pub(super) fn with_client_files(mut self, files: &[PathBuf]) -> Self {
        for file in files.iter().filter(|file| file.is_file()) {
            if file.parent().is_some_and(|folder| self.ancestors.contains(folder)) {
                self.roots.insert(file.clone());
            } else if !self.contains(file) {
                self.client_files.push(file.clone());
            }
        }
        self
    }

    #[cfg(target_os = "linux")]
    pub(super) fn client_files_given_to(&self, command: &LocalCommand) -> Vec<PathBuf> {
        self.client_files.iter().filter(|file| command.is_given(file)).cloned().collect()
    }

    /// Returns the folders between those that a command is given and a client file. A server that could rename
    /// one could put another file in that file's place.
    #[cfg(target_os = "linux")]
    pub(super) fn folders_to_pin(&self, command: &LocalCommand) -> BTreeSet<PathBuf> {
        let above = self.client_files.iter().flat_map(|file| file.ancestors().skip(1));
        let is_movable =
            |parent: &Path| !self.ancestors.contains(parent) && command.is_given(parent);
        above.filter(|folder| folder.parent().is_some_and(is_movable)).map(Path::to_owned).collect()
    }

    fn add(&mut self, path: &Path) {
        let real = canonical(path);
        // A log may be a link to /dev/null.
        if real.exists() && !real.is_file() && !real.is_dir() {
            return;
        }
        self.ancestors.extend(path.ancestors().skip(1).map(canonical));
        self.ancestors.extend(real.ancestors().skip(1).map(Path::to_owned));
        if self.contains(&real) {
            return;
        }
        // SQLite keeps a database's latest changes beside the file that a link leads to.
        if path.extension().is_some_and(|extension| extension == "db") {
            self.roots.extend(["-wal", "-shm"].map(|suffix| {
                let mut name = real.clone().into_os_string();
                name.push(suffix);
                PathBuf::from(name)
            }));
        }
        self.roots.insert(real.clone());
        self.add_links_in(&real);
    }

    fn add_links_in(&mut self, folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => self.add(&entry.path()),
                Ok(kind) if kind.is_dir() => self.add_links_in(&entry.path()),
                _ => {}
            }
        }
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// Returns the folders that a command is given and that hold a protected path.
    #[cfg(target_os = "linux")]
    pub(super) fn ancestors_given_to(&self, command: &LocalCommand) -> Vec<PathBuf> {
        let given = command.given_paths().into_iter().map(|path| canonical(&path));
        given.filter(|path| self.ancestors.contains(path)).collect()
    }

    /// Refuses a command that could expose a protected path, or that needs one. Otherwise returns warnings
    /// about what the server will be unable to do.
    pub fn review(&self, command: &LocalCommand) -> Result<Vec<String>, StartError> {
        self.review_if(is_enforced(), command)
    }

    fn review_if(
        &self,
        is_enforced: bool,
        command: &LocalCommand,
    ) -> Result<Vec<String>, StartError> {
        let program = Path::new(&command.program);
        let why_exposed = if is_container(command) {
            Some("Purser cannot restrict a container")
        } else {
            (!is_enforced).then_some("only Linux 6.2 or later, with Landlock, can keep it out")
        };
        let given = BTreeSet::from_iter(command.given_paths().iter().map(|path| canonical(path)));
        let own =
            command.cwd.as_deref().into_iter().chain(program.is_absolute().then_some(program));
        let mut used = own.map(canonical).chain(given.iter().cloned());
        if let Some(path) = used.find(|path| self.contains(path)) {
            return Err(StartError::ProtectedPath(path));
        }

        let mut warnings = Vec::new();
        for path in given {
            let holds_home = self.roots.iter().any(|root| root.starts_with(&path));
            let is_loose_file = !path.is_dir()
                && path.parent().is_some_and(|folder| {
                    // A word such as `/v1` is rarely a file.
                    folder.parent().is_some() && self.ancestors.contains(folder)
                });
            match why_exposed {
                Some(why) if holds_home => return Err(StartError::HoldsHome(path, why)),
                None if self.ancestors.contains(&path) => warnings.push(format!(
                    "{} holds Purser's home or one of its secret files. The server can use the other \
                     files and folders in it, but cannot add or remove entries directly in it. A server that \
                     saves a file by replacing it cannot change the files directly in it either.",
                    path.display()
                )),
                None if is_loose_file => warnings.push(format!(
                    "The server cannot create, replace or remove {}, because that folder holds Purser's \
                     home or one of its secret files. If it must, move the file into a folder of its own.",
                    path.display()
                )),
                _ => {}
            }
        }
        Ok(warnings)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_holds_the_home_is_refused_unless_the_kernel_keeps_the_server_out() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        for folder in ["user/home", "user/notes", "disk/data", "run"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink(top.join("disk/data"), top.join("user/home/data")).unwrap();
        std::os::unix::fs::symlink(top.join("user"), top.join("alias")).unwrap();
        let protected = ProtectedPaths::find(&top.join("user/home"), &[top.join("run/key")]);
        let review = |is_enforced, program: &str, argument: &str| {
            let command = LocalCommand {
                program: program.into(),
                args: vec![argument.replace("TOP", top.to_str().unwrap())],
                cwd: Some(top.join("user/notes")),
                ..LocalCommand::default()
            };
            protected.review_if(is_enforced, &command)
        };

        for holder in ["/", "..", "TOP/alias", "--root=TOP/disk", "TOP/run", "TOP/user:/work"] {
            assert!(
                matches!(review(false, "npx", holder), Err(StartError::HoldsHome(..))),
                "{holder}"
            );
            assert!(matches!(review(true, "docker", holder), Err(StartError::HoldsHome(..))));
            assert!(!review(true, "npx", holder).unwrap().is_empty(), "{holder}");
        }
        for inside in ["../home", "TOP/disk/data/new.db", "TOP/run/key"] {
            assert!(matches!(review(true, "npx", inside), Err(StartError::ProtectedPath(_))));
        }
        for harmless in [".", "-y", "@scope/server", "https://a.example/"] {
            assert!(review(false, "npx", harmless).unwrap().is_empty(), "{harmless}");
            assert!(review(true, "npx", harmless).unwrap().is_empty(), "{harmless}");
        }
        assert!(review(true, "npx", "TOP/user/memory.json").unwrap()[0].contains("cannot create"));
    }
}
