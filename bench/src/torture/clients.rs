//! Clients that re-send everything: each write or script is sent by two of them, and again after each
//! broken connection, until it has had two final replies.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use purser_core::run::{POSSIBLE_DUPLICATE, RETRY_AFTER_UNCERTAIN};
use purser_harness::Client;
use rand::seq::IndexedRandom;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::approvals::Approvals;
use super::job::Jobs;
use super::submission::{Shape, Submission};

/// How long the servers get to answer the remaining writes, once the faults have ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a client waits for a reply while faults are injected. It is short, since the server may
/// be frozen.
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
const CALLS_PER_CONNECTION: usize = 20;

/// What the clients were told about one write, over all its replies.
#[derive(Debug, Default, Clone)]
pub(super) struct Replies {
    /// Some reply said `done` or `duplicate`.
    pub(super) was_acknowledged: bool,
    pub(super) was_denied: bool,
    /// Each run that a reply reported as `done`, and when the reply arrived.
    pub(super) done: Vec<(String, jiff::Timestamp)>,
}

/// The clients' shared state: the servers that they can reach, and the writes that they must
/// re-send.
pub(super) struct ClientPool {
    pub(super) jobs: Box<dyn Jobs>,
    approvals: Approvals,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The live servers. A client picks one at random, as a load balancer would.
    addresses: Vec<SocketAddr>,
    /// The deadline for the remaining writes, which is set when the faults end.
    give_up_at: Option<Instant>,
    to_resend: VecDeque<Submission>,
    submissions: usize,
    /// By the number of the job.
    replies: BTreeMap<usize, Replies>,
    requests: usize,
}

impl ClientPool {
    pub(super) fn new(jobs: Box<dyn Jobs>, approvals: Approvals) -> Self {
        Self { jobs, approvals, state: Mutex::default() }
    }

    pub(super) fn add_server(&self, address: SocketAddr) {
        self.remove_server(address);
        self.state.lock().addresses.push(address);
    }

    /// Stops new connections to a server. Call it before a kill, since another program may then get
    /// the port.
    pub(super) fn remove_server(&self, address: SocketAddr) {
        self.state.lock().addresses.retain(|other| *other != address);
    }

    /// Marks the end of the faults. The clients start no new writes, and re-send the rest.
    pub(super) fn finish(&self) {
        self.state.lock().give_up_at = Some(Instant::now() + DRAIN_TIMEOUT);
    }

    pub(super) fn requests(&self) -> usize {
        self.state.lock().requests
    }

    pub(super) async fn send_everything(self: Arc<Self>) -> Result<BTreeMap<usize, Replies>> {
        let mut clients: JoinSet<_> =
            (0..self.jobs.clients()).map(|n| Arc::clone(&self).client(n % 2 == 0)).collect();
        while let Some(ended) = clients.join_next().await {
            ended??;
        }
        let state = self.state.lock();
        ensure!(
            state.to_resend.is_empty(),
            "{} writes or scripts never had a final answer",
            state.to_resend.len()
        );
        Ok(state.replies.clone())
    }

    async fn client(self: Arc<Self>, starts_writes: bool) -> Result<()> {
        loop {
            let State { give_up_at, .. } = *self.state.lock();
            let Some(mut client) = self.connect().await else {
                ensure!(give_up_at.is_none(), "a server has gone away");
                tokio::time::sleep(Duration::from_millis(3)).await;
                continue;
            };
            for _ in 0..CALLS_PER_CONNECTION {
                let Some(submission) = self.next_submission(starts_writes) else { return Ok(()) };
                let time_limit = if give_up_at.is_some() { DRAIN_TIMEOUT } else { REPLY_TIMEOUT };
                let reply = timeout(time_limit, self.send(&mut client, submission)).await;
                let Ok(Ok(reply)) = reply else {
                    self.state.lock().to_resend.push_back(submission);
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    break;
                };
                self.record_reply(submission, &reply)?;
            }
        }
    }

    /// Calls `execute`, and has the approver decide any request that the reply names.
    async fn send(&self, client: &mut Client, submission: Submission) -> Result<Value> {
        let needs_approval = submission.shape == Shape::Approved;
        client.use_token(match needs_approval {
            true => self.approvals.requester_token.as_str(),
            false => self.jobs.token(submission.jobs().start),
        });
        let arguments = submission.arguments(&*self.jobs);
        let reply = client.call("execute", &arguments).await?["structuredContent"].take();
        if let Some(id) = reply["approval"]["id"].as_str().filter(|_| needs_approval) {
            self.approvals.decide(client, id).await?;
        }
        Ok(reply)
    }

    fn record_reply(&self, submission: Submission, reply: &Value) -> Result<()> {
        let mut state = self.state.lock();
        let is_script = submission.shape != Shape::Step;
        let code = reply["error"]["code"].as_str();
        let step_code = reply["steps"][0]["error"]["code"].as_str();
        let outcomes = match (reply["status"].as_str(), code) {
            (Some("pending" | "running"), _)
            | (_, Some("store_unavailable" | "interpreter_unavailable" | "interrupted")) => None,
            (Some("awaiting_approval"), _) if submission.shape == Shape::Approved => None,
            (Some("uncertain"), _) if is_script || code.is_none() => return Ok(()),
            (Some("done" | "duplicate"), _) if is_script => {
                let outcomes = reply["result"].as_array().into_iter().flatten();
                Some(Vec::from_iter(outcomes.filter_map(Value::as_str)))
            }
            // The script has run before, and other writes have followed. That says nothing of any one write.
            (_, Some(POSSIBLE_DUPLICATE)) if is_script => return Ok(()),
            (Some("failed"), _) if !is_script => Some(Vec::from_iter(step_code)),
            (status, _) => Some(Vec::from_iter(status.filter(|_| !is_script))),
        };
        let Some(outcomes) = outcomes else {
            state.to_resend.push_back(submission);
            return Ok(());
        };
        ensure!(
            outcomes.len() == submission.jobs().len(),
            "{submission:?} should have worked: {reply}"
        );
        for (job, outcome) in submission.jobs().zip(outcomes) {
            let seen = state.replies.get_mut(&job).context("a reply came for no job")?;
            match outcome {
                // After `possible_duplicate` an equal write was done, and other writes followed it. These
                // clients never confirm a repeat.
                "done" | "duplicate" | POSSIBLE_DUPLICATE => {
                    seen.was_acknowledged = true;
                    let run = reply["run_id"].as_str().filter(|_| reply["status"] == "done");
                    seen.done.extend(run.map(|run| (run.to_owned(), jiff::Timestamp::now())));
                }
                "denied" if self.jobs.may_be_denied(job) => seen.was_denied = true,
                "declined" if submission.declined_job() == Some(job) => {}
                // A script keeps what it was told, even if the write's outcome has become known since.
                "uncertain" | RETRY_AFTER_UNCERTAIN if is_script => {}
                _ => bail!("write {job} should have worked: {reply}"),
            }
        }
        Ok(())
    }

    async fn connect(&self) -> Option<Client> {
        let address = *self.state.lock().addresses.choose(&mut rand::rng())?;
        Client::connect(address, "").await.ok()
    }

    fn next_submission(&self, starts_writes: bool) -> Option<Submission> {
        let mut state = self.state.lock();
        let old = match state.give_up_at {
            Some(deadline) if Instant::now() >= deadline => return None,
            Some(_) => Some(state.to_resend.pop_front()?),
            None if starts_writes => None,
            // Alternate between the newest write, to race its first send, and the oldest, to race
            // its recovery.
            None if state.requests.is_multiple_of(2) => state.to_resend.pop_back(),
            None => state.to_resend.pop_front(),
        };
        state.requests += 1;
        Some(old.unwrap_or_else(|| {
            let new = Submission::nth(state.submissions);
            state.submissions += 1;
            state.replies.extend(new.jobs().map(|job| (job, Replies::default())));
            state.to_resend.push_back(new);
            new
        }))
    }
}
