//! Has the Linux kernel keep a local MCP server (a program that Purser runs) out of the protected paths,
//! chiefly the home (Purser's data directory).
//!
//! Landlock can only allow, and what it allows in a folder holds for everything below. So "all but the
//! home" is one rule for each other entry of each folder above the home.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use caps::{CapSet, Capability};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus,
};
use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::environment::Environment;
use super::protected::canonical;
use super::{ProtectedPaths, StartError};

/// The first version that restricts truncation.
const FULL_VERSION: ABI = ABI::V3;
/// The first version that lets a file be moved between folders, as every package manager does.
const USABLE_VERSION: ABI = ABI::V2;
/// With any of these, a server that runs as root could read Purser's environment or memory despite Landlock.
const INSPECTING: [Capability; 4] = [
    Capability::CAP_PERFMON,
    Capability::CAP_SYS_ADMIN,
    Capability::CAP_SYS_PTRACE,
    Capability::CAP_SYS_RAWIO,
];
/// What npx, uvx and the like create in the OS user's folder on their first run.
const TOOL_FOLDERS: [&str; 6] =
    [".cache", ".config", ".npm", ".local/bin", ".local/share/uv", ".local/state"];

pub(super) type Failure = Box<dyn std::error::Error + Send + Sync>;

fn supports(version: ABI) -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::from_all(version)).and_then(Ruleset::create).is_ok()
}

pub(super) fn is_enforced() -> bool {
    supports(FULL_VERSION)
}

/// Makes the folders that package managers need, where the server could not make them itself.
pub(super) fn make_tool_folders(protected: &ProtectedPaths, environment: &Environment) {
    let user = environment.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
    let usual = user.iter().flat_map(|user| TOOL_FOLDERS.map(|folder| user.join(folder)));
    let moved = environment.get("XDG_DATA_HOME").map(|data| Path::new(data).join("uv"));
    for folder in usual.chain(moved) {
        let existing = folder.ancestors().find(|above| above.exists());
        if existing.is_some_and(|above| protected.ancestors.contains(&canonical(above))) {
            // A server that needs a folder which cannot be made says so itself.
            fs::create_dir_all(&folder).ok();
        }
    }
}

/// Restricts the calling thread for good, and with it every process that the thread starts.
pub(super) fn confine_thread(
    protected: &ProtectedPaths,
    read_only: &[PathBuf],
) -> Result<(), StartError> {
    try_confine_thread(protected, read_only).map_err(StartError::Confinement)
}

fn try_confine_thread(protected: &ProtectedPaths, read_only: &[PathBuf]) -> Result<(), Failure> {
    // Landlock hides Purser's other threads from the server, but not this one, which shares their memory.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    if !supports(USABLE_VERSION) {
        return Ok(());
    }
    restrict(ruleset(protected, &[], read_only)?)
}

/// Returns the rules that allow all but the protected paths, and the listing of the folders in `listable`.
/// The files in `read_only`, and the folders on the way to them, can be read but not changed.
pub(super) fn ruleset(
    protected: &ProtectedPaths,
    listable: &[PathBuf],
    read_only: &[PathBuf],
) -> Result<RulesetCreated, Failure> {
    let mut ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(FULL_VERSION))?.create()?;
    // A rule belongs to an inode, so a bind mount or a hard link of a protected path must get none.
    let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
    let excluded = protected.roots.iter().chain(&protected.ancestors);
    let excluded: BTreeSet<_> =
        excluded.filter_map(|path| Some(identity(&fs::metadata(path).ok()?))).collect();
    let frozen = BTreeSet::from_iter(read_only.iter().flat_map(|file| file.ancestors()));
    let mut folders = frozen.clone();
    folders.extend(protected.ancestors.iter().map(PathBuf::as_path));
    let listings = folders.iter().filter_map(|folder| fs::read_dir(folder).ok());
    for path in listings.flatten().flatten().map(|entry| entry.path()) {
        // An entry that has just gone needs no rule.
        let Some((file, metadata)) = open_entry(&path) else { continue };
        // What a symbolic link leads to is allowed, or not, where it really is.
        if metadata.is_symlink()
            || excluded.contains(&identity(&metadata))
            || protected.contains(&path)
        {
            continue;
        }
        let mut access = if metadata.is_dir() {
            AccessFs::from_all(FULL_VERSION)
        } else {
            AccessFs::from_file(FULL_VERSION)
        };
        if frozen.contains(path.as_path()) {
            access &= AccessFs::from_read(FULL_VERSION);
        }
        // The kernel takes no rule for an entry of its internal file systems, which then stays out of reach.
        (&mut ruleset).add_rule(PathBeneath::new(file, access)).ok();
    }
    for (folder, _) in listable.iter().filter_map(|folder| open_entry(folder)) {
        (&mut ruleset).add_rule(PathBeneath::new(folder, AccessFs::ReadDir))?;
    }
    Ok(ruleset)
}

/// Applies the rules to the calling thread.
pub(super) fn restrict(ruleset: RulesetCreated) -> Result<(), Failure> {
    for capability in INSPECTING {
        caps::drop(None, CapSet::Effective, capability)?;
        caps::drop(None, CapSet::Permitted, capability)?;
    }
    // This also sets `no_new_privs`, so root does not get those capabilities back when it runs a program.
    match ruleset.restrict_self()?.ruleset {
        RulesetStatus::NotEnforced => Err("the kernel did not apply the Landlock rules".into()),
        RulesetStatus::FullyEnforced | RulesetStatus::PartiallyEnforced => Ok(()),
    }
}

/// Opens a path only to name it, and does not follow it if it is a symbolic link.
fn open_entry(path: &Path) -> Option<(File, Metadata)> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let metadata = file.metadata().ok()?;
    Some((file, metadata))
}
