//! Starts and stops the process of a local MCP server.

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
use super::watchdog::Watchdog;
use super::{LocalCommand, ProtectedPaths, StartError};

/// How long a server has to exit after its stdin is closed. It gets as long again after SIGTERM.
pub(super) const EXIT_GRACE: Duration = Duration::from_secs(1);

/// Dropping it kills the server.
pub(super) struct Process {
    server: Child,
    watchdog: Watchdog,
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

        let watchdog = Watchdog::start().map_err(StartError::Watchdog)?;
        let launcher = || {
            let mut launcher = Command::new(&program);
            launcher
                .args(command.args_with(secrets))
                .env_clear()
                .envs(&environment)
                .current_dir(&folder);
            launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            launcher
        };
        let cannot_run = |cause| StartError::Spawn(command.program.clone(), cause);
        let mut server =
            spawn_confined(launcher, &watchdog, command, protected)?.map_err(cannot_run)?;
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
        drop(self.watchdog);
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

/// A restriction cannot be lifted, so it is applied to the new process, or to a thread that only starts it.
#[cfg(target_os = "linux")]
fn spawn_confined(
    launcher: impl Fn() -> Command,
    watchdog: &Watchdog,
    command: &LocalCommand,
    protected: &ProtectedPaths,
) -> Result<io::Result<Child>, StartError> {
    use super::{linux, namespace};

    let listable = protected.ancestors_given_to(command);
    let read_only = protected.client_files_given_to(command);
    if !(listable.is_empty() && read_only.is_empty()) && linux::is_enforced() {
        let mut launcher = launcher();
        let enter = namespace::prepare(protected, command).map_err(StartError::Confinement)?;
        namespace::before_exec(&mut launcher, watchdog.mark, Some(enter));
        let cause = match watchdog.spawn(&mut launcher) {
            Ok(server) => return Ok(Ok(server)),
            Err(cause) => cause,
        };
        let limit = match listable.first() {
            Some(folder) => format!("cannot list {}", folder.display()),
            None => {
                format!("cannot add, replace or remove files beside {}", read_only[0].display())
            }
        };
        tracing::warn!(
            "{} got no mount namespace ({cause}), so it {limit}; give it the folders below that",
            command.program
        );
    }
    let mut launcher = launcher();
    namespace::before_exec(&mut launcher, watchdog.mark, None);
    let runtime = tokio::runtime::Handle::current();
    let spawn = move || -> Result<io::Result<Child>, StartError> {
        let _context = runtime.enter();
        linux::confine_thread(protected, &read_only)?;
        Ok(watchdog.spawn(&mut launcher))
    };
    std::thread::scope(|scope| match std::thread::Builder::new().spawn_scoped(scope, spawn) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(cause) => Ok(Err(cause)),
    })
}

#[cfg(not(target_os = "linux"))]
fn spawn_confined(
    launcher: impl Fn() -> Command,
    watchdog: &Watchdog,
    _: &LocalCommand,
    _: &ProtectedPaths,
) -> Result<io::Result<Child>, StartError> {
    Ok(watchdog.spawn(&mut launcher()))
}
