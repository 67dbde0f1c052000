//! Supervises one process of a local MCP server, from its start to its end. This runs as a task of its own,
//! so a slow start goes on even if the call that caused it gives up.

use std::collections::BTreeMap;
use std::future::pending;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::{join, maybe_done};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::connection::{Connection, Outgoing};
use super::handshake::Handshake;
use super::process::{EXIT_GRACE, Process, Streams};
use super::{LocalCommand, LogSink, ProtectedPaths, StartError};
use crate::Egress;
use crate::scrub::Scrubber;

/// A shorter line or word of a secret is not scrubbed on its own, since it may be ordinary text.
const MIN_SECRET_PART: usize = 16;

/// What a process is started with, besides its command. If this changes, the process is replaced.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Inputs {
    /// The value of each variable in `secret_env`.
    pub(super) secrets: BTreeMap<String, String>,
    pub(super) secret_files: Vec<PathBuf>,
    /// The files of MCP clients, which the server must not change.
    pub(super) client_files: Vec<PathBuf>,
    /// When each client file that the server is given was last saved. A file that its client or an editor has
    /// replaced is not read-only until the server starts again.
    pub(super) client_files_saved_at: Vec<Option<SystemTime>>,
}

#[derive(Clone)]
pub(super) enum Phase {
    Starting,
    Running(Arc<Handshake>),
    Ended(Ending),
}

#[derive(Clone)]
pub(super) struct Ending {
    pub(super) at: Instant,
    pub(super) kind: EndingKind,
    /// A clause such as "it ended with exit status: 1", with no secret in it.
    pub(super) cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EndingKind {
    FailedToStart,
    /// It exited before it had answered any call.
    Crashed,
    /// It had answered a call, or Purser stopped it.
    Finished,
}

/// Dropping it stops the process.
pub(super) struct Child {
    pub(super) inputs: Inputs,
    /// How many processes in a row had failed before this one.
    pub(super) earlier_failures: u32,
    pub(super) connection: Arc<Connection>,
    pub(super) phase: watch::Receiver<Phase>,
    _stop: DropGuard,
}

/// When a process may start.
#[derive(Default)]
pub(super) struct Turn {
    pub(super) delay: Duration,
    pub(super) earlier_failures: u32,
    /// The process that this one replaces, which may hold a lock or a port until it has ended.
    pub(super) previous: Option<watch::Receiver<Phase>>,
}

pub(super) async fn ended(mut phase: watch::Receiver<Phase>) {
    phase.wait_for(|phase| matches!(phase, Phase::Ended(_))).await.ok();
}

/// Lists the texts to scrub: each secret, as it is in JSON within JSON, and the parts that a server may print alone.
fn texts_to_scrub(secrets: &BTreeMap<String, String>) -> Vec<String> {
    let mut texts = Vec::new();
    for secret in secrets.values() {
        let quoted = json!(secret).to_string();
        texts.extend([secret.clone(), quoted[1..quoted.len() - 1].to_owned()]);
        let parts = secret.split(|letter: char| letter.is_whitespace() || letter == '"');
        texts.extend(parts.filter(|part| part.len() >= MIN_SECRET_PART).map(str::to_owned));
        // A password that is also the user or the scheme, such as `postgres`, is an ordinary word.
        let url = Url::parse(secret).ok();
        let password = url.as_ref().and_then(|url| {
            url.password().filter(|word| *word != url.username() && *word != url.scheme())
        });
        // The URL has it percent-encoded, and a server that has parsed the URL prints it decoded.
        texts.extend(password.into_iter().flat_map(|word| {
            [word.to_owned(), percent_decode_str(word).decode_utf8_lossy().into_owned()]
        }));
    }
    texts
}

impl Child {
    pub(super) fn start(
        egress: &Egress,
        command: &LocalCommand,
        inputs: Inputs,
        log: &LogSink,
        turn: Turn,
    ) -> Result<Self, StartError> {
        let scrubber = Scrubber::new(&texts_to_scrub(&inputs.secrets), &["Bearer"])
            .map_err(StartError::Scrubber)?;
        let stop = egress.stopping.child_token();
        let stopped = stop.clone();
        let log = Arc::clone(log);
        // A server may be stopped because its tenant was erased, and must not then bring its log back.
        let log: LogSink = Arc::new(move |line: &str| {
            if !stopped.is_cancelled() {
                log(line);
            }
        });
        let (connection, queued) = Connection::new(scrubber, log);
        let connection = Arc::new(connection);
        let (announcer, phase) = watch::channel(Phase::Starting);
        let earlier_failures = turn.earlier_failures;
        let supervisor = Supervisor {
            command: command.clone(),
            inputs: inputs.clone(),
            home: egress.home.clone(),
            connection: Arc::clone(&connection),
            phase: announcer,
            stop: stop.clone(),
        };
        egress.local_servers.spawn(supervisor.run(turn, queued));
        Ok(Self { inputs, earlier_failures, connection, phase, _stop: stop.drop_guard() })
    }
}

struct Supervisor {
    command: LocalCommand,
    inputs: Inputs,
    /// Purser's data directory.
    home: PathBuf,
    connection: Arc<Connection>,
    phase: watch::Sender<Phase>,
    stop: CancellationToken,
}

enum StopReason {
    /// The process has exited, or has closed its stdin or stdout.
    Gone,
    Idle,
    Unwanted,
    Failed(StartError),
}

impl Supervisor {
    async fn run(self, turn: Turn, queued: mpsc::Receiver<Outgoing>) {
        let (reason, exit) = match self.stop.run_until_cancelled(self.spawn(turn)).await {
            Some(Ok((process, streams))) => self.serve(process, streams, queued).await,
            Some(Err(error)) => (StopReason::Failed(error), None),
            None => (StopReason::Unwanted, None),
        };
        self.connection.close();
        let mut cause = match (&reason, exit) {
            (StopReason::Gone, Some(status)) => format!("it ended with {status}"),
            (StopReason::Gone, None) => "it closed its stdin or stdout".to_owned(),
            (StopReason::Idle, _) => "it was idle".to_owned(),
            (StopReason::Unwanted, _) => "Purser stopped it".to_owned(),
            (StopReason::Failed(error), _) => error.to_string(),
        };
        self.connection.note(&format!("the server is not running: {cause}"));
        let last_stderr = self.connection.last_stderr().join("\n");
        if matches!(reason, StopReason::Gone | StopReason::Failed(_)) && !last_stderr.is_empty() {
            cause += &format!(". Its stderr ends with {last_stderr:?}");
        }
        let phase = self.phase.borrow().clone();
        let kind = match (reason, phase) {
            (StopReason::Idle | StopReason::Unwanted, _) => EndingKind::Finished,
            (_, Phase::Running(handshake))
                if self.connection.responses() > handshake.responses() =>
            {
                EndingKind::Finished
            }
            (_, Phase::Running(_)) => EndingKind::Crashed,
            _ => EndingKind::FailedToStart,
        };
        self.connection.fail_pending(&cause);
        self.phase.send_replace(Phase::Ended(Ending { at: Instant::now(), kind, cause }));
    }

    async fn spawn(&self, turn: Turn) -> Result<(Process, Streams), StartError> {
        sleep(turn.delay).await;
        if let Some(previous) = turn.previous {
            timeout(EXIT_GRACE * 3, ended(previous)).await.ok();
        }
        let command = self.command.clone();
        let inputs = self.inputs.clone();
        let home = self.home.clone();
        let spawned = tokio::task::spawn_blocking(move || {
            let protected = ProtectedPaths::find(&home, &inputs.secret_files)
                .with_client_files(&inputs.client_files);
            Process::spawn(&command, &inputs.secrets, &protected)
        });
        spawned
            .await
            .map_err(|cause| StartError::Spawn(self.command.program.clone(), cause.into()))?
    }

    /// Returns once the process has ended, with its exit status if it ended by itself.
    async fn serve(
        &self,
        mut process: Process,
        Streams { stdin, stdout, stderr }: Streams,
        queued: mpsc::Receiver<Outgoing>,
    ) -> (StopReason, Option<std::process::ExitStatus>) {
        let connection = &self.connection;
        connection.note(&format!("started {}", self.command.program));
        let mut stdout = pin!(maybe_done(connection.read_stdout(stdout)));
        let mut stderr = pin!(maybe_done(connection.read_stderr(stderr)));
        let reason = tokio::select! {
            reason = self.use_until_idle() => reason,
            () = self.stop.cancelled() => StopReason::Unwanted,
            () = process.exited() => StopReason::Gone,
            () = connection.write_stdin(stdin, queued) => StopReason::Gone,
            () = stdout.as_mut() => StopReason::Gone,
            // A server may close its stderr and go on.
            (_, reason) = join(stderr.as_mut(), pending::<StopReason>()) => reason,
        };
        connection.close();
        // A response, or the cause of a crash, may still be in the pipes.
        let (exit, _) = join(process.stop(), timeout(EXIT_GRACE * 2, join(stdout, stderr))).await;
        (reason, exit)
    }

    async fn use_until_idle(&self) -> StopReason {
        let limit = self.command.start_limit();
        match timeout(limit, Handshake::make(&self.connection)).await {
            Ok(Some(Ok(handshake))) => {
                self.phase.send_replace(Phase::Running(handshake.into()));
                self.connection.close_when_idle(self.command.idle_limit()).await;
                StopReason::Idle
            }
            Ok(Some(Err(error))) => StopReason::Failed(error),
            Ok(None) => StopReason::Gone,
            Err(_) => StopReason::Failed(StartError::TimedOut(limit)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_password_in_a_url_is_scrubbed_however_the_url_spells_it() {
        for url in ["postgres://me:hush%5Ehush@db/main", "postgres://me:hush^hush@db/main"] {
            let secrets = BTreeMap::from([("DATABASE_URL".to_owned(), url.to_owned())]);
            let scrubber = Scrubber::new(&texts_to_scrub(&secrets), &[]).unwrap();
            assert_eq!(scrubber.scrubbed(b"tried hush^hush").unwrap(), b"tried [secret]");
        }
    }
}
