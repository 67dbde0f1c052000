//! Clients that trust nothing: every write is sent by two of them, and again after each broken
//! connection, until it has had two final answers.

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

/// How long the last servers get to answer what is left.
const TIMEOUT: Duration = Duration::from_secs(300);
/// While there are faults, a client waits no longer for an answer, since its server may be frozen.
const IMPATIENCE: Duration = Duration::from_secs(2);
const CALLS_PER_CONNECTION: usize = 20;

#[derive(Debug, Default, Clone)]
pub(super) struct Answer {
    /// Some reply said `done` or `duplicate`.
    pub(super) was_acknowledged: bool,
    pub(super) was_denied: bool,
    /// The runs that a reply called `done`, and when.
    pub(super) done: Vec<(String, jiff::Timestamp)>,
}

pub(super) struct Board {
    pub(super) jobs: Box<dyn Jobs>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// A client picks one at random, as a load balancer would.
    addresses: Vec<SocketAddr>,
    /// Set once the killing is over.
    give_up_at: Option<Instant>,
    to_resend: VecDeque<usize>,
    answers: BTreeMap<usize, Answer>,
    requests: usize,
}

impl Board {
    pub(super) fn new(jobs: Box<dyn Jobs>) -> Self {
        Self { jobs, state: Mutex::default() }
    }

    pub(super) fn serve_at(&self, address: SocketAddr) {
        self.withdraw(address);
        self.state.lock().addresses.push(address);
    }

    /// A dead server's port may go to another program.
    pub(super) fn withdraw(&self, address: SocketAddr) {
        self.state.lock().addresses.retain(|it| *it != address);
    }

    /// The faults are over. No new write starts from here on.
    pub(super) fn finish(&self) {
        self.state.lock().give_up_at = Some(Instant::now() + TIMEOUT);
    }

    pub(super) fn requests(&self) -> usize {
        self.state.lock().requests
    }

    pub(super) async fn send_everything(self: Arc<Self>) -> Result<BTreeMap<usize, Answer>> {
        let clients: JoinSet<_> =
            (0..self.jobs.clients()).map(|n| Arc::clone(&self).client(n % 2 == 0)).collect();
        clients.join_all().await.into_iter().collect::<Result<()>>()?;
        let state = self.state.lock();
        ensure!(
            state.to_resend.is_empty(),
            "{} writes never had a final answer",
            state.to_resend.len()
        );
        Ok(state.answers.clone())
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
                let time_limit = if give_up_at.is_some() { TIMEOUT } else { IMPATIENCE };
                let reply = timeout(time_limit, client.execute(capability, args)).await;
                let Ok(Ok(reply)) = reply else {
                    self.state.lock().to_resend.push_back(job);
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    break;
                };
                self.note(job, &reply)?;
            }
        }
    }

    fn note(&self, job: usize, reply: &Value) -> Result<()> {
        let mut state = self.state.lock();
        match (reply["status"].as_str(), reply["error"]["code"].as_str()) {
            (Some(status @ ("done" | "duplicate")), _) => {
                let answer = state.answers.entry(job).or_default();
                answer.was_acknowledged = true;
                let run = reply["run_id"].as_str().filter(|_| status == "done");
                answer.done.extend(run.map(|run| (run.to_owned(), jiff::Timestamp::now())));
            }
            // An equal write was made, and others have followed it. These clients never confirm one.
            (Some("failed"), _) if reply["steps"][0]["error"]["code"] == POSSIBLE_DUPLICATE => {
                state.answers.entry(job).or_default().was_acknowledged = true
            }
            (Some("pending" | "running"), _) | (_, Some("store_unavailable" | "interrupted")) => {
                state.to_resend.push_back(job)
            }
            (Some("uncertain"), None) => {}
            (Some("denied"), _) if self.jobs.may_be_denied(job) => {
                state.answers.entry(job).or_default().was_denied = true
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
            // The newest, to race with its first sending; or the oldest, to meet its recovery.
            None if state.requests.is_multiple_of(2) => state.to_resend.pop_back(),
            None => state.to_resend.pop_front(),
        };
        state.requests += 1;
        Some(old.unwrap_or_else(|| {
            let new = state.answers.len();
            state.answers.insert(new, Answer::default());
            state.to_resend.push_back(new);
            new
        }))
    }
}
