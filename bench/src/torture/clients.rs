//! Clients that trust nothing: every write is sent by two of them, and again after each broken
//! connection, until it has had two final answers.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use purser_harness::Client;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::job::Jobs;

/// Half of them start new writes, and half send old ones again.
const CLIENTS: usize = 12;
/// How long the last server gets to answer what is left.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, Default, Clone)]
pub(super) struct Answer {
    /// Some reply said `done` or `duplicate`.
    pub(super) was_acknowledged: bool,
}

pub(super) struct Board {
    pub(super) jobs: Jobs,
    token: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    address: Option<SocketAddr>,
    /// Set once the killing is over.
    give_up_at: Option<Instant>,
    to_resend: VecDeque<usize>,
    answers: BTreeMap<usize, Answer>,
    requests: usize,
}

impl Board {
    pub(super) fn new(jobs: Jobs, token: String) -> Self {
        Self { jobs, token, state: Mutex::default() }
    }

    pub(super) fn serve_at(&self, address: SocketAddr) {
        self.state.lock().address = Some(address);
    }

    /// Names the server that will not be killed. No new write starts from here on.
    pub(super) fn finish_at(&self, address: SocketAddr) {
        let mut state = self.state.lock();
        (state.address, state.give_up_at) = (Some(address), Some(Instant::now() + PATIENCE));
    }

    pub(super) fn requests(&self) -> usize {
        self.state.lock().requests
    }

    pub(super) async fn send_everything(self: Arc<Self>) -> Result<BTreeMap<usize, Answer>> {
        let clients: JoinSet<_> =
            (0..CLIENTS).map(|n| Arc::clone(&self).client(n % 2 == 0)).collect();
        clients.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(self.state.lock().answers.clone())
    }

    async fn client(self: Arc<Self>, starts_writes: bool) -> Result<()> {
        loop {
            let State { address, give_up_at, .. } = *self.state.lock();
            ensure!(address.is_some() || give_up_at.is_none(), "the last server has gone away");
            let Some(mut client) = self.connect(address).await else {
                tokio::time::sleep(Duration::from_millis(3)).await;
                continue;
            };
            loop {
                let Some(job) = self.next_job(starts_writes) else { return Ok(()) };
                let (capability, args) = self.jobs.call(job);
                let reply = client.execute(capability, args).await;
                let mut state = self.state.lock();
                match reply.as_ref().ok().and_then(|reply| reply["status"].as_str()) {
                    Some("done" | "duplicate") => {
                        state.answers.entry(job).or_default().was_acknowledged = true
                    }
                    Some("uncertain") => {}
                    Some("pending" | "running") => state.to_resend.push_back(job),
                    Some(_) => bail!("write {job} should have worked: {reply:?}"),
                    None => {
                        state.to_resend.push_back(job);
                        break;
                    }
                }
            }
        }
    }

    /// An address is forgotten as soon as it refuses, since its port may go to another program.
    async fn connect(&self, address: Option<SocketAddr>) -> Option<Client> {
        let client = Client::connect(address?, &self.token).await.ok();
        if client.is_none() {
            self.state.lock().address.take_if(|current| Some(*current) == address);
        }
        client
    }

    fn next_job(&self, starts_writes: bool) -> Option<usize> {
        let mut state = self.state.lock();
        let old = match state.give_up_at {
            Some(deadline) => {
                Some(state.to_resend.pop_front().filter(|_| Instant::now() < deadline)?)
            }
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
