//! Starts and stops the process of a local MCP server.
//!
//! On Unix the server shares a new process group with a watchdog: a shell that waits for the end of a pipe
//! from Purser, and then kills the group. The kernel closes that pipe however Purser ends, even by SIGKILL.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::environment::{self, Environment};
use super::protected::canonical;
use super::{LocalCommand, ProtectedPaths, StartError};

/// How long a server has to exit after its stdin is closed. It gets as long again after SIGTERM.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(1);
/// The watchdog ignores the signals that its own group may be sent, as when a server reads the terminal.
#[cfg(unix)]
const WATCHDOG: &str =
    "trap '' HUP INT TERM TSTP TTIN TTOU; read _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// Dropping it kills the server.
pub(super) struct Process {
    server: Child,
    /// There is none on Windows.
    watchdog: Option<Child>,
    _temporary_folder: Option<TempDir>,
}

pub(super) struct Streams {
    pub(super) stdin: ChildStdin,
    pub(super) stdout: ChildStdout,
    pub(super) stderr: ChildStderr,
}

impl Process {
    /// Blocks, and must be called within a Tokio runtime. `secrets` has the value of each variable in
    /// `secret_env`.
    pub(super) fn spawn(
        command: &LocalCommand,
        secrets: &BTreeMap<String, String>,
        protected: &ProtectedPaths,
    ) -> Result<(Self, Streams), StartError> {
        protected.review(command)?;
        let mut environment = environment::build(std::env::vars_os(), command, secrets)?;
        let folder = command.working_folder();
        if !folder.is_dir() {
            return Err(StartError::NoFolder(folder));
        }
        let program = which::which_in(&command.program, environment.get("PATH"), &folder)
            .map_err(|_| StartError::NoProgram(command.program.clone()))?;
        let temporary_folder = replace_temporary_folder(protected, &mut environment)?;
        #[cfg(target_os = "linux")]
        super::linux::make_tool_folders(protected, &environment);

        let watchdog = start_watchdog().map_err(StartError::Watchdog)?;
        let launcher = || {
            let mut launcher = Command::new(&program);
            launcher
                .args(command.args_with(secrets))
                .env_clear()
                .envs(&environment)
                .current_dir(&folder);
            launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            #[cfg(unix)]
            launcher
                .process_group(watchdog.as_ref().and_then(Child::id).unwrap_or(0).cast_signed());
            launcher.kill_on_drop(watchdog.is_none());
            launcher
        };
        let cannot_run = |cause| StartError::Spawn(command.program.clone(), cause);
        let mut server = spawn_confined(launcher, command, protected)?.map_err(cannot_run)?;
        let pipes = (server.stdin.take(), server.stdout.take(), server.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(cannot_run(io::ErrorKind::BrokenPipe.into()));
        };
        let process = Self { server, watchdog, _temporary_folder: temporary_folder };
        Ok((process, Streams { stdin, stdout, stderr }))
    }

    pub(super) async fn exited(&mut self) {
        self.server.wait().await.ok();
    }

    /// Ends the server, whose stdin must be closed already, and whatever it has started. Returns its exit
    /// status if it needed no signal.
    pub(super) async fn stop(mut self) -> Option<ExitStatus> {
        let status = timeout(EXIT_GRACE, self.server.wait()).await.ok().and_then(Result::ok);
        drop(self.watchdog.take());
        if timeout(EXIT_GRACE, self.server.wait()).await.is_err() {
            self.server.start_kill().ok();
            timeout(EXIT_GRACE, self.server.wait()).await.ok();
        }
        status
    }
}

/// Gives the server a temporary folder of its own, if the usual one holds a protected path and so is closed.
fn replace_temporary_folder(
    protected: &ProtectedPaths,
    environment: &mut Environment,
) -> Result<Option<TempDir>, StartError> {
    let usual = environment.get("TMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
    if !cfg!(target_os = "linux") || !protected.ancestors.contains(&canonical(&usual)) {
        return Ok(None);
    }
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let own = builder.prefix("purser-server-").tempdir_in(usual);
    let own = own.map_err(StartError::TemporaryFolder)?;
    environment.insert("TMPDIR".into(), own.path().into());
    Ok(Some(own))
}

/// The watchdog starts first, so that there is no moment at which the server has none.
#[cfg(unix)]
fn start_watchdog() -> io::Result<Option<Child>> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", WATCHDOG]).env_clear().current_dir("/").process_group(0);
    // The watchdog is not confined, and a server may write to the user's folders in PATH, so they come last.
    let mut path = std::ffi::OsString::from("/usr/bin:/bin:");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    shell.env("PATH", path);
    let watchdog =
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(Some(watchdog))
}

#[cfg(not(unix))]
fn start_watchdog() -> io::Result<Option<Child>> {
    Ok(None)
}

/// A restriction cannot be lifted, so it is applied to a thread that only starts the server.
#[cfg(target_os = "linux")]
fn spawn_confined(
    launcher: impl Fn() -> Command,
    command: &LocalCommand,
    protected: &ProtectedPaths,
) -> Result<io::Result<Child>, StartError> {
    let listable = protected.ancestors_given_to(command);
    if !listable.is_empty() && super::linux::is_enforced() {
        let mut launcher = launcher();
        super::namespace::confine(&mut launcher, protected, &listable)
            .map_err(StartError::Confinement)?;
        match launcher.spawn() {
            Ok(server) => return Ok(Ok(server)),
            Err(cause) => tracing::warn!(
                "{} got no mount namespace ({cause}), so it cannot list {}; give it the folders below that",
                command.program,
                listable[0].display()
            ),
        }
    }
    let mut launcher = launcher();
    let runtime = tokio::runtime::Handle::current();
    let spawn = move || -> Result<io::Result<Child>, StartError> {
        let _context = runtime.enter();
        super::linux::confine_thread(protected)?;
        Ok(launcher.spawn())
    };
    std::thread::scope(|scope| match std::thread::Builder::new().spawn_scoped(scope, spawn) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(cause) => Ok(Err(cause)),
    })
}

#[cfg(not(target_os = "linux"))]
fn spawn_confined(
    launcher: impl Fn() -> Command,
    _: &LocalCommand,
    _: &ProtectedPaths,
) -> Result<io::Result<Child>, StartError> {
    Ok(launcher().spawn())
}
