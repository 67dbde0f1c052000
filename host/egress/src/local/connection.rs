//! The JSON-RPC connection to one process of a local MCP server. Concurrent calls share it, so each request
//! gets an id of the connection's own. It knows whether a request was written to the server, which decides
//! whether a failed write (a call that changes something) can have had an effect.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};

use super::LogSink;
use super::message::{EDGE_BYTES, Line, Message, read_line};
use crate::scrub::Scrubber;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// More is read than is logged, so that a secret is scrubbed before the line is shortened.
const MAX_STDERR_LINE_BYTES: usize = 64 << 10;
const MAX_LOGGED_CHARS: usize = 2_000;
/// How much of the end of stderr an error quotes.
const QUOTED_LINES: usize = 8;
const MAX_QUOTED_CHARS: usize = 200;
const MAX_QUEUED: usize = 1_024;
/// Ids start far from the server's own, so that an echo of either side's messages is not taken for the other's.
const FIRST_ID: u64 = 7_000_001;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("{0}")]
    NotSent(String),
    /// The request may have arrived.
    #[error("{0}")]
    Lost(String),
    #[error("its response is longer than {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
}

pub(super) enum Outgoing {
    /// The id of a pending request.
    Request(u64),
    Line(String),
}

struct Pending {
    /// The request, until any of it may have been written.
    unwritten: Option<String>,
    answer: oneshot::Sender<Result<Message, RequestError>>,
}

struct State {
    next_id: u64,
    pending: HashMap<u64, Pending>,
    last_used: Instant,
    responses: usize,
    is_closed: bool,
    last_stderr: VecDeque<String>,
}

pub(super) struct Connection {
    queue: mpsc::Sender<Outgoing>,
    state: Mutex<State>,
    scrubber: Scrubber,
    log: LogSink,
}

/// Withdraws a request whose caller has stopped waiting, as at a call's time limit.
struct CancelOnDrop<'a>(&'a Connection, u64);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Self(connection, id) = *self;
        if connection.take(id).is_some_and(|request| request.unwritten.is_none()) {
            let params = json!({"requestId": id, "reason": "The time limit has passed."});
            let notice =
                json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
            connection.notify(notice.to_string());
        }
    }
}

impl Connection {
    /// Also returns the queue for [`Self::write_stdin`].
    pub(super) fn new(scrubber: Scrubber, log: LogSink) -> (Self, mpsc::Receiver<Outgoing>) {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        let state = State {
            next_id: FIRST_ID,
            pending: HashMap::new(),
            last_used: Instant::now(),
            responses: 0,
            is_closed: false,
            last_stderr: VecDeque::new(),
        };
        (Self { queue, state: state.into(), scrubber, log }, queued)
    }

    pub(super) async fn request(&self, request: &Message) -> Result<Message, RequestError> {
        let (answer, answered) = oneshot::channel();
        let id = {
            let mut state = self.state.lock();
            if state.is_closed {
                return Err(RequestError::NotSent("it has just stopped".into()));
            }
            let id = state.next_id;
            state.next_id += 1;
            let unwritten = Some(request.with_id(&id.to_string()) + "\n");
            state.pending.insert(id, Pending { unwritten, answer });
            id
        };
        let _cancel = CancelOnDrop(self, id);
        if self.queue.try_send(Outgoing::Request(id)).is_err() {
            return Err(RequestError::NotSent("it is not reading its requests".into()));
        }
        answered.await.unwrap_or_else(|_| Err(RequestError::Lost("it was stopped".into())))
    }

    /// Sends a message that needs no response. It is dropped if the server is not reading.
    pub(super) fn notify(&self, line: String) {
        self.queue.try_send(Outgoing::Line(line + "\n")).ok();
    }

    fn take(&self, id: u64) -> Option<Pending> {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        state.pending.remove(&id)
    }

    /// Returns when the server has closed its stdin.
    pub(super) async fn write_stdin(
        &self,
        mut stdin: ChildStdin,
        mut queued: mpsc::Receiver<Outgoing>,
    ) {
        while let Some(outgoing) = queued.recv().await {
            let (id, line) = match outgoing {
                Outgoing::Request(id) => (Some(id), self.swap_unwritten(id, None)),
                Outgoing::Line(line) => (None, Some(line)),
            };
            let Some(line) = line else { continue };
            let Ok(written) = stdin.write(line.as_bytes()).await else {
                // The server got none of it.
                if let Some(id) = id {
                    self.swap_unwritten(id, Some(line));
                }
                return;
            };
            let rest = &line.as_bytes()[written..];
            if stdin.write_all(rest).await.is_err() || stdin.flush().await.is_err() {
                return;
            }
        }
    }

    fn swap_unwritten(&self, id: u64, line: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.state.lock().pending.get_mut(&id)?.unwritten, line)
    }

    pub(super) async fn read_stdout(&self, stdout: ChildStdout) {
        let mut stdout = BufReader::new(stdout);
        while let Some(Line { text, is_cut }) = read_line(&mut stdout, MAX_MESSAGE_BYTES).await {
            if is_cut {
                self.on_overlong(&text);
            } else {
                self.on_line(&text);
            }
            // A server that prints without pause must not keep the other streams waiting.
            tokio::task::yield_now().await;
        }
    }

    fn on_line(&self, line: &str) {
        let whole = Message::parse(line.as_bytes()).filter(Message::is_rpc);
        let whole = whole.map(|message| ("", message));
        let Some((stray, message)) = whole.or_else(|| Message::response_within(line)) else {
            self.log_line("stdout", line);
            return;
        };
        self.log_line("stdout", stray);
        let own_id = message.id().and_then(|id| id.trim_matches('"').parse::<u64>().ok());
        if message.is_response() {
            // The response to a cancelled request has no caller.
            if let Some(request) = own_id.and_then(|id| self.take(id)) {
                self.state.lock().responses += 1;
                request.answer.send(Ok(message)).ok();
            }
            return;
        }
        let is_echo = own_id.is_some_and(|id| self.state.lock().pending.contains_key(&id));
        // Purser declares no client capabilities, so it has no roots, sampling or elicitation.
        if let Some(id) = message.id().filter(|_| !is_echo) {
            let answer = match message.method().as_deref() {
                Some("ping") => ("result", json!({})),
                _ => ("error", json!({"code": -32601, "message": "Method not found"})),
            };
            self.notify(Message::of([answer]).with_id(id));
        }
    }

    /// Fails the request whose id is at either end of the line, so that it does not wait in vain.
    fn on_overlong(&self, line: &str) {
        self.note(&format!("a line of stdout is longer than {} MiB", MAX_MESSAGE_BYTES >> 20));
        let head = &line[..line.floor_char_boundary(EDGE_BYTES)];
        let tail = &line[line.floor_char_boundary(line.len().saturating_sub(EDGE_BYTES))..];
        let is_named = |id: &u64| [head, tail].iter().any(|edge| edge.contains(&id.to_string()));
        let named = self.state.lock().pending.keys().copied().find(is_named);
        if let Some(request) = named.and_then(|id| self.take(id)) {
            request.answer.send(Err(RequestError::TooLarge)).ok();
        }
    }

    pub(super) async fn read_stderr(&self, stderr: ChildStderr) {
        let mut stderr = BufReader::new(stderr);
        while let Some(line) = read_line(&mut stderr, MAX_STDERR_LINE_BYTES).await {
            self.on_stderr(&line.text);
            tokio::task::yield_now().await;
        }
    }

    fn on_stderr(&self, line: &str) {
        let logged = self.log_line("stderr", line);
        let logged = logged.trim();
        // The frames of a stack trace would crowd out the message above them.
        if !logged.is_empty() && !logged.starts_with("at ") {
            let mut state = self.state.lock();
            state.last_stderr.push_back(format!("{logged:.MAX_QUOTED_CHARS$}"));
            if state.last_stderr.len() > QUOTED_LINES {
                state.last_stderr.pop_front();
            }
        }
    }

    /// Logs a line unless it is empty, and returns it without secrets.
    fn log_line(&self, source: &str, line: &str) -> String {
        let clean = self.scrubbed_error(line);
        if !clean.is_empty() {
            (self.log)(&format!("{source}: {clean:.MAX_LOGGED_CHARS$}"));
        }
        clean
    }

    /// Logs a line that Purser, and not the server, has written.
    pub(super) fn note(&self, line: &str) {
        self.log_line("host", line);
    }

    pub(super) fn scrubbed(&self, text: String) -> Vec<u8> {
        self.scrubber.scrubbed(text.as_bytes()).unwrap_or_else(|| text.into_bytes())
    }

    pub(super) fn scrubbed_error(&self, text: &str) -> String {
        let scrubbed = self.scrubber.scrubbed_error(text.as_bytes());
        String::from_utf8_lossy(scrubbed.as_deref().unwrap_or(text.as_bytes())).into_owned()
    }

    pub(super) fn last_stderr(&self) -> Vec<String> {
        self.state.lock().last_stderr.iter().cloned().collect()
    }

    pub(super) fn responses(&self) -> usize {
        self.state.lock().responses
    }

    /// Postpones the idle timeout. Returns false if the connection is closed.
    pub(super) fn keep_open(&self) -> bool {
        let mut state = self.state.lock();
        state.last_used = Instant::now();
        !state.is_closed
    }

    /// Closes the connection, and returns, once it has had no request for `limit`.
    pub(super) async fn close_when_idle(&self, limit: Duration) {
        loop {
            let left = {
                let mut state = self.state.lock();
                let is_busy = !state.pending.is_empty();
                let idle = if is_busy { Duration::ZERO } else { state.last_used.elapsed() };
                if idle >= limit {
                    state.is_closed = true;
                    return;
                }
                limit - idle
            };
            tokio::time::sleep(left).await;
        }
    }

    /// Refuses new requests. Those that are pending may still be answered.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
    }

    pub(super) fn fail_pending(&self, cause: &str) {
        let pending = std::mem::take(&mut self.state.lock().pending);
        for Pending { unwritten, answer } in pending.into_values() {
            let error = match unwritten {
                Some(_) => RequestError::NotSent(cause.into()),
                None => RequestError::Lost(cause.into()),
            };
            answer.send(Err(error)).ok();
        }
    }
}
