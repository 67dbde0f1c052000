//! Clients that re-send everything: each write is sent by two of them, and again after each broken
//! connection, until it has had two final replies.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use purser_core::run::POSSIBLE_DUPLICATE;
use purser_harness::Client;
use rand::seq::IndexedRandom;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::job::Jobs;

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
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The live servers. A client picks one at random, as a load balancer would.
    addresses: Vec<SocketAddr>,
    /// The deadline for the remaining writes, which is set when the faults end.
    give_up_at: Option<Instant>,
    to_resend: VecDeque<usize>,
    replies: BTreeMap<usize, Replies>,
    requests: usize,
}

impl ClientPool {
    pub(super) fn new(jobs: Box<dyn Jobs>) -> Self {
        Self { jobs, state: Mutex::default() }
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
        let clients: JoinSet<_> =
            (0..self.jobs.clients()).map(|n| Arc::clone(&self).client(n % 2 == 0)).collect();
        clients.join_all().await.into_iter().collect::<Result<()>>()?;
        let state = self.state.lock();
        ensure!(
            state.to_resend.is_empty(),
            "{} writes never had a final answer",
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
                let Some(job) = self.next_job(starts_writes) else { return Ok(()) };
                let (capability, args) = self.jobs.call(job);
                client.use_token(self.jobs.token(job));
                let time_limit = if give_up_at.is_some() { DRAIN_TIMEOUT } else { REPLY_TIMEOUT };
                let reply = timeout(time_limit, client.execute(capability, args)).await;
                let Ok(Ok(reply)) = reply else {
                    self.state.lock().to_resend.push_back(job);
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    break;
                };
                self.record_reply(job, &reply)?;
            }
        }
    }

    fn record_reply(&self, job: usize, reply: &Value) -> Result<()> {
        let mut state = self.state.lock();
        match (reply["status"].as_str(), reply["error"]["code"].as_str()) {
            (Some(status @ ("done" | "duplicate")), _) => {
                let seen = state.replies.entry(job).or_default();
                seen.was_acknowledged = true;
                let run = reply["run_id"].as_str().filter(|_| status == "done");
                seen.done.extend(run.map(|run| (run.to_owned(), jiff::Timestamp::now())));
            }
            // An equal write was done, and other writes followed it. These clients never confirm a
            // repeat.
            (Some("failed"), _) if reply["steps"][0]["error"]["code"] == POSSIBLE_DUPLICATE => {
                state.replies.entry(job).or_default().was_acknowledged = true
            }
            (Some("pending" | "running"), _) | (_, Some("store_unavailable" | "interrupted")) => {
                state.to_resend.push_back(job)
            }
            (Some("uncertain"), None) => {}
            (Some("denied"), _) if self.jobs.may_be_denied(job) => {
                state.replies.entry(job).or_default().was_denied = true
            }
            _ => bail!("write {job} should have worked: {reply}"),
        }
        Ok(())
    }

    async fn connect(&self) -> Option<Client> {
        let address = *self.state.lock().addresses.choose(&mut rand::rng())?;
        Client::connect(address, "").await.ok()
    }

    fn next_job(&self, starts_writes: bool) -> Option<usize> {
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
            let new = state.replies.len();
            state.replies.insert(new, Replies::default());
            state.to_resend.push_back(new);
            new
        }))
    }
}
