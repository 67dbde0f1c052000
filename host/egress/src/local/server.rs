//! The local MCP server (a program that Purser runs) of one connector in one tenant. It has at most one
//! current process, which is started on first use, and started again with backoff.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use purser_core::boundary::{Delay, Refusal};
use purser_core::{ConnectorName, Problem, TenantId};
use tokio::sync::watch;

use super::child::{Child, EndingKind, Inputs, Phase, Turn, ended};
use super::handshake::Handshake;
use super::{LocalCommand, LogSink, Message, RequestError};
use crate::Secrets;

/// After a failed start, calls get the same error for this long.
const FIRST_START_BACKOFF: Duration = Duration::from_secs(1);
/// After a crash, calls wait this long for the next process.
const FIRST_CRASH_BACKOFF: Duration = Duration::from_millis(100);
/// Each of those times doubles with every failure in a row, this many times at most.
const MAX_DOUBLINGS: u32 = 5;

/// Dropping it stops the process, once the calls that are using it have ended.
pub struct LocalServer {
    command: LocalCommand,
    secrets: Secrets,
    log: LogSink,
    current: Mutex<Option<Arc<Child>>>,
}

/// The latest process of each connector in each tenant. A changed grant makes a new [`LocalServer`], whose first
/// process waits for that one to end.
#[derive(Default)]
pub(crate) struct LastProcesses(Mutex<BTreeMap<(TenantId, ConnectorName), watch::Receiver<Phase>>>);

/// A process that has made its handshake.
pub(crate) struct RunningServer {
    child: Arc<Child>,
    handshake: Arc<Handshake>,
}

fn cannot_start(cause: impl Display) -> Refusal {
    let message = format!("The local server cannot be started: {cause}.");
    Refusal::Rejected(Problem::new("connector_unavailable", message))
}

fn has_stopped(cause: &str) -> Refusal {
    let message = format!("The local server stopped before it was called: {cause}.");
    Refusal::Retry(Delay { after_ms: None, cause: Problem::new("vendor_unreachable", message) })
}

impl LocalServer {
    pub fn new(command: LocalCommand, secrets: Secrets, log: LogSink) -> Self {
        Self { command, secrets, log, current: Mutex::default() }
    }

    /// Returns once the server can take a call. Dropping the future does not interrupt a start.
    pub async fn start(&self) -> Result<(), Refusal> {
        self.running().await.map(drop)
    }

    /// Stops the process, and waits for its end. No call may be using it.
    pub async fn stop(&self) {
        let phase = self.current.lock().take().map(|child| child.phase.clone());
        if let Some(phase) = phase {
            ended(phase).await;
        }
    }

    pub(crate) async fn running(&self) -> Result<RunningServer, Refusal> {
        let mut secrets = BTreeMap::new();
        for (variable, name) in &self.command.secret_env {
            secrets.insert(variable.clone(), self.secrets.read(name.as_str()).await?);
        }
        let inputs = self.inputs(secrets);
        let mut child = self.child(&inputs)?;
        if !child.connection.keep_open() {
            ended(child.phase.clone()).await;
            child = self.child(&inputs)?;
        }
        let mut phase = child.phase.clone();
        phase.wait_for(|phase| !matches!(phase, Phase::Starting)).await.ok();
        let phase = child.phase.borrow().clone();
        match phase {
            Phase::Running(handshake) => Ok(RunningServer { child, handshake }),
            Phase::Ended(ending) if ending.kind == EndingKind::FailedToStart => {
                Err(cannot_start(ending.cause))
            }
            Phase::Ended(ending) => Err(has_stopped(&ending.cause)),
            Phase::Starting => Err(has_stopped("Purser is shutting down")),
        }
    }

    fn inputs(&self, secrets: BTreeMap<String, String>) -> Inputs {
        let egress = &self.secrets.egress;
        let secret_files = egress.secret_files.lock().clone();
        let client_files = egress.client_files.lock().clone();
        // A file that is directly in a folder above the home stays hidden when it is replaced.
        let is_hidden =
            |file: &Path| file.parent().is_some_and(|folder| egress.home.starts_with(folder));
        let given = client_files.iter().filter(|file| {
            cfg!(target_os = "linux") && !is_hidden(file) && self.command.is_given(file)
        });
        let client_files_saved_at =
            given.map(|file| file.metadata().ok()?.modified().ok()).collect();
        Inputs { secrets, secret_files, client_files, client_files_saved_at }
    }

    /// Returns the current process, or starts one if there is none that has these inputs.
    fn child(&self, inputs: &Inputs) -> Result<Arc<Child>, Refusal> {
        let mut current = self.current.lock();
        let last_processes = &self.secrets.egress.last_processes.0;
        let key = || (self.secrets.tenant.clone(), self.secrets.connector.clone());
        let turn = match current.as_ref() {
            None => {
                Turn { previous: last_processes.lock().get(&key()).cloned(), ..Turn::default() }
            }
            Some(old) if old.inputs != *inputs => {
                Turn { previous: Some(old.phase.clone()), ..Turn::default() }
            }
            Some(old) => match next_turn(old) {
                Some(turn) => turn,
                None => return Ok(Arc::clone(old)),
            },
        };
        let child =
            Child::start(&self.secrets.egress, &self.command, inputs.clone(), &self.log, turn);
        let child = Arc::new(child.map_err(cannot_start)?);
        let mut last_processes = last_processes.lock();
        last_processes.retain(|_, phase| !matches!(*phase.borrow(), Phase::Ended(_)));
        last_processes.insert(key(), child.phase.clone());
        *current = Some(Arc::clone(&child));
        Ok(child)
    }
}

/// Returns `None` if `old` is not to be replaced yet.
fn next_turn(old: &Child) -> Option<Turn> {
    let Phase::Ended(ending) = old.phase.borrow().clone() else { return None };
    let backoff = |first: Duration| {
        (first * 2_u32.pow(old.earlier_failures.min(MAX_DOUBLINGS)))
            .saturating_sub(ending.at.elapsed())
    };
    let failed =
        Turn { earlier_failures: old.earlier_failures.saturating_add(1), ..Turn::default() };
    match ending.kind {
        EndingKind::FailedToStart => backoff(FIRST_START_BACKOFF).is_zero().then_some(failed),
        EndingKind::Crashed => Some(Turn { delay: backoff(FIRST_CRASH_BACKOFF), ..failed }),
        EndingKind::Finished => Some(Turn::default()),
    }
}

impl RunningServer {
    /// Returns the response to a request that Purser answers itself, and `None` for one that is for the server.
    pub(crate) fn answer(&self, method: &str, is_modern: bool) -> Option<(StatusCode, Message)> {
        self.handshake.answer(method, is_modern)
    }

    /// Dropping the future tells the server to cancel the request.
    pub(crate) async fn request(&self, request: &Message) -> Result<Message, RequestError> {
        self.child.connection.request(request).await
    }

    pub(crate) fn scrubbed(&self, text: String) -> Vec<u8> {
        self.child.connection.scrubbed(text)
    }
}
