//! Lets a local MCP server (a program that Purser runs) list a folder that holds the home (Purser's data
//! directory), without seeing the names of the home's files.
//!
//! Landlock's leave to list a folder holds for everything below it. So such a server gets a mount namespace of
//! its own, in which an empty file system covers each protected folder. Landlock still guards the files.

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::null;

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, getegid, geteuid, set_dumpable_behavior};
use tokio::process::Command;

use super::ProtectedPaths;
use super::linux::{self, Failure};

/// Makes `launcher` confine its process, with leave to list `listable`. Spawning then fails on a system that
/// allows no such namespace.
#[expect(unsafe_code, reason = "only a process with one thread can enter a user namespace")]
pub(super) fn confine(
    launcher: &mut Command,
    protected: &ProtectedPaths,
    listable: &[PathBuf],
) -> Result<(), Failure> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let mut ruleset = Some(linux::ruleset(protected, listable)?);
    let folders = protected.roots.iter().filter(|root| root.is_dir());
    let folders = folders.map(|folder| CString::new(folder.as_os_str().as_bytes()));
    let folders = folders.collect::<Result<Vec<_>, _>>()?;
    let is_root = geteuid().is_root();
    let user_map = format!("{0} {0} 1", geteuid().as_raw());
    let group_map = format!("{0} {0} 1", getegid().as_raw());
    let enter = move || {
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
        let mount = |target: &CStr, flags| {
            let kind = c"tmpfs".as_ptr();
            // SAFETY: each pointer is null or to a C string that outlives the call.
            succeeded(unsafe { libc::mount(kind, target.as_ptr(), kind, flags, null()) })
        };
        // Without this, the mounts would also cover the home for Purser.
        mount(c"/", libc::MS_REC | libc::MS_SLAVE)?;
        // A folder inside another comes after it in the list, and must be covered before it.
        folders.iter().rev().try_for_each(|folder| mount(folder, libc::MS_RDONLY))?;
        let ruleset = ruleset.take().ok_or(io::ErrorKind::InvalidInput)?;
        linux::restrict(ruleset).map_err(|_| io::ErrorKind::PermissionDenied.into())
    };
    // SAFETY: between `fork` and `exec`, `enter` makes only system calls. It takes no lock, and allocates
    // only for an error that is then dropped.
    unsafe { launcher.pre_exec(enter) };
    Ok(())
}

fn succeeded(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, text.as_bytes())?;
    Ok(())
}
