//! Ends a local MCP server (a program that Purser runs) and all that it has started, even if Purser is killed.
//!
//! On Unix the server shares a new process group with a shell, which waits for the end of a pipe from Purser and
//! then kills the group. The kernel closes that pipe however Purser ends.
//!
//! A daemon leaves its group, so on Linux the server also has a *mark*: a random number as its limit on file
//! locks. The kernel ignores that limit, passes it on through `fork` and `exec`, and shows it in `/proc`. Unlike a
//! variable, it survives a cleared environment, and unlike a PID namespace it needs no privilege.
//!
//! On Windows the server is in a job object, whose processes the kernel kills when its last handle is closed.

use std::io;

use tokio::process::{Child, Command};

/// Dropping it ends the processes that it watches.
#[cfg(unix)]
pub(super) struct Watchdog {
    shell: Child,
    #[cfg(target_os = "linux")]
    pub(super) mark: u64,
}

#[cfg(unix)]
impl Watchdog {
    /// The watchdog starts first, so that there is no moment at which the server has none.
    pub(super) fn start() -> io::Result<Self> {
        use std::process::Stdio;

        // This is far above any limit that a person would set, and below the number that means no limit.
        let mark: u64 = (1 << 62) | (rand::random::<u64>() >> 2);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", include_str!("watchdog.sh"), "purser-watchdog"]).arg(mark.to_string());
        shell.env_clear().current_dir("/").process_group(0);
        // The watchdog is not confined, and a server may write to the user's folders in PATH, so they come last.
        let mut path = std::ffi::OsString::from("/usr/bin:/bin:");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        shell.env("PATH", path).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self {
            shell: shell.spawn()?,
            #[cfg(target_os = "linux")]
            mark,
        })
    }

    pub(super) fn spawn(&self, launcher: &mut Command) -> io::Result<Child> {
        launcher.process_group(self.shell.id().unwrap_or(0).cast_signed()).spawn()
    }
}

/// Dropping it ends the processes that it watches.
#[cfg(windows)]
pub(super) struct Watchdog(win32job::Job);

#[cfg(windows)]
impl Watchdog {
    pub(super) fn start() -> io::Result<Self> {
        let mut limits = win32job::ExtendedLimitInfo::new();
        limits.limit_kill_on_job_close();
        Ok(Self(win32job::Job::create_with_limit_info(&limits)?))
    }

    pub(super) fn spawn(&self, launcher: &mut Command) -> io::Result<Child> {
        let server = launcher.kill_on_drop(true).spawn()?;
        if let Some(handle) = server.raw_handle() {
            self.0.assign_process(handle as isize)?;
        }
        Ok(server)
    }
}
