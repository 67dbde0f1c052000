//! Sets up the process of a local MCP server (a program that Purser runs) between `fork` and `exec`: its mount
//! namespace, if it needs one, and the mark by which its [watchdog](super::watchdog) finds it.
//!
//! What Landlock allows in a folder holds for everything below it, so two cases need mounts:
//! - The server must list a folder that holds the home (Purser's data directory). An empty file system then
//!   covers each protected folder. Landlock still guards the files.
//! - The server must work in a folder that holds an MCP client's file. That file is then mounted read-only, and
//!   each folder on the way to it becomes a mount point, which cannot be renamed.

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null;

use rustix::fs::{Mode, OFlags};
use rustix::process::{
    DumpableBehavior, Resource, Rlimit, getegid, geteuid, getrlimit, set_dumpable_behavior,
    setrlimit,
};
use tokio::process::Command;

use super::linux::{self, Failure};
use super::{LocalCommand, ProtectedPaths};

/// Moves the calling process into a new namespace, and confines it. It fails on a system that allows none.
pub(super) struct Enter(Box<dyn FnMut() -> io::Result<()> + Send + Sync>);

/// Makes `launcher` give its process the watchdog's `mark`, and then `enter` a namespace.
#[expect(unsafe_code, reason = "a process must be set up before it runs the server's code")]
pub(super) fn before_exec(launcher: &mut Command, mark: u64, mut enter: Option<Enter>) {
    let has_hard_limit = getrlimit(Resource::Locks).maximum.is_some();
    if has_hard_limit {
        tracing::warn!(
            "a daemon that a local server starts will not be stopped, because Purser runs with a hard limit on \
             file locks; remove `locks` from limits.conf, or `LimitLOCKS` from the service"
        );
    }
    let set_up = move || -> io::Result<()> {
        if !has_hard_limit {
            setrlimit(Resource::Locks, Rlimit { current: Some(mark), maximum: None })?;
        }
        enter.as_mut().map_or(Ok(()), |Enter(enter)| enter())
    };
    // SAFETY: between `fork` and `exec`, `set_up` makes only system calls. It takes no lock, and allocates
    // only for an error that is then dropped.
    unsafe { launcher.pre_exec(set_up) };
}

fn c_paths<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Vec<CString>, Failure> {
    paths.map(|path| Ok(CString::new(path.as_os_str().as_bytes())?)).collect()
}

#[expect(unsafe_code, reason = "only a process with one thread can enter a user namespace")]
pub(super) fn prepare(
    protected: &ProtectedPaths,
    command: &LocalCommand,
) -> Result<Enter, Failure> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let mut ruleset = Some(linux::ruleset(protected, &protected.ancestors_given_to(command), &[])?);
    let folders = c_paths(protected.roots.iter().filter(|root| root.is_dir()))?;
    let read_only = c_paths(protected.client_files_given_to(command).iter())?;
    let pinned = c_paths(protected.folders_to_pin(command).iter())?;
    let is_root = geteuid().is_root();
    let user_map = format!("{0} {0} 1", geteuid().as_raw());
    let group_map = format!("{0} {0} 1", getegid().as_raw());
    let enter = move || -> io::Result<()> {
        let kinds =
            if is_root { libc::CLONE_NEWNS } else { libc::CLONE_NEWNS | libc::CLONE_NEWUSER };
        // SAFETY: the call takes no pointer.
        succeeded(unsafe { libc::unshare(kinds) })?;
        if !is_root {
            // Only a dumpable process may write its own maps.
            set_dumpable_behavior(DumpableBehavior::Dumpable)?;
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &user_map)?;
            write(c"/proc/self/gid_map", &group_map)?;
            set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        }
        let mount = |source: &CStr, target: &CStr, flags| {
            // The kernel ignores the type of a mount that makes no new file system.
            let kind = c"tmpfs".as_ptr();
            // SAFETY: each pointer is null or to a C string that outlives the call.
            succeeded(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), kind, flags, null()) })
        };
        // Without this, the mounts would also cover the home for Purser.
        mount(c"none", c"/", libc::MS_REC | libc::MS_SLAVE)?;
        // A folder inside another comes after it in its list, and must be mounted before it.
        folders.iter().rev().try_for_each(|folder| mount(c"tmpfs", folder, libc::MS_RDONLY))?;
        for file in &read_only {
            // In a user namespace, a remount must keep whichever of these the file system has.
            let kept = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
            mount(file, file, libc::MS_BIND)?;
            mount(file, file, libc::MS_BIND | libc::MS_REMOUNT | libc::MS_RDONLY | kept)?;
        }
        for folder in pinned.iter().rev() {
            mount(folder, folder, libc::MS_BIND | libc::MS_REC)?;
        }
        let ruleset = ruleset.take().ok_or(io::ErrorKind::InvalidInput)?;
        linux::restrict(ruleset).map_err(|_| io::ErrorKind::PermissionDenied.into())
    };
    Ok(Enter(Box::new(enter)))
}

fn succeeded(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
