//! Performs the actions that `decide` chooses, and stores each event before acting on it.

use std::time::{Duration, Instant};

use purser_core::token::Secret;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::decide::{self, Next, refusal};
use crate::event::{Event, ModelCall, RunConfig, StopReason};
use crate::model::{Client, FaultKind, MAX_ATTEMPTS};
use crate::{Checkpoints, Error, Purser, PurserError, Record, Usd, Watcher, prompts};

/// The age at which a token is replaced, well before it expires at fifteen minutes.
const MAX_TOKEN_AGE: Duration = Duration::from_mins(10);
/// How long to poll an unfinished Purser run before returning, unless `Runner::waits` is set.
const WAIT_TIMEOUT: Duration = Duration::from_mins(1);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Runner<'a> {
    pub models: &'a Client,
    pub purser: &'a dyn Purser,
    pub checkpoints: &'a dyn Checkpoints,
    pub watcher: &'a dyn Watcher,
    /// Whether to keep polling while a step awaits approval or runs long, instead of returning.
    pub waits: bool,
}

/// The active thread's token. Its secret is kept only in memory.
struct ThreadToken {
    thread: usize,
    secret: Secret,
    minted_at: Instant,
}

impl Runner<'_> {
    pub async fn start(&self, config: RunConfig) -> Result<Record, Error> {
        let mut record = Record::new(config.clone());
        self.append(&mut record, vec![Event::Started(config.into())], Instant::now()).await?;
        self.drive(record).await
    }

    /// Continues a run that was interrupted, is waiting, reached its cost limit or lost its model.
    pub async fn resume(&self, mut record: Record, ceiling: Option<Usd>) -> Result<Record, Error> {
        if matches!(record.stop, Some((StopReason::Done | StopReason::StepCap, _))) {
            return Ok(record);
        }
        let ceiling = ceiling.unwrap_or(record.ledger.ceiling);
        self.append(&mut record, vec![Event::Resumed { ceiling }], Instant::now()).await?;
        self.drive(record).await
    }

    async fn append(
        &self,
        record: &mut Record,
        events: Vec<Event>,
        began: Instant,
    ) -> Result<(), Error> {
        events.iter().for_each(|event| _ = record.apply(event));
        self.checkpoints.append(record, record.version, &events).await?;
        record.version += 1;
        events.iter().for_each(|event| self.watcher.noted(record, event, began));
        Ok(())
    }

    async fn drive(&self, mut record: Record) -> Result<Record, Error> {
        let tools = self.purser.tools().await.map_err(Error::Purser)?;
        let mut token = None;
        loop {
            match decide::next(&record, &tools) {
                Next::Stop => return Ok(record),
                Next::Append(events) => self.append(&mut record, events, Instant::now()).await?,
                Next::ModelCall(ask) => self.ask(&mut record, ask, &tools).await?,
                Next::ToolCall(thread) => {
                    let began = Instant::now();
                    let Some(result) = self.call(&mut record, thread, &mut token).await? else {
                        return Ok(record);
                    };
                    self.append(&mut record, vec![Event::Returned { thread, result }], began)
                        .await?;
                }
            }
        }
    }

    async fn ask(&self, record: &mut Record, ask: ModelCall, tools: &[Value]) -> Result<(), Error> {
        if let Some(fault) =
            record.faults.last().filter(|fault| fault.kind != FaultKind::Unreadable)
        {
            sleep(fault.pause(record.faults.len() as u32)).await;
        }
        self.append(record, vec![Event::Asked(ask.clone())], Instant::now()).await?;
        let system = prompts::system(&record.config, record.threads[ask.thread].role);
        let began = Instant::now();
        let request = decide::request(record, &ask, &system, tools);
        let event = match self.models.complete(record.model(&ask), &request).await {
            (Ok(said), usage) => Event::Answered { said, usage },
            (Err(fault), usage) => Event::Unanswered { fault, usage },
        };
        self.append(record, vec![event], began).await
    }

    /// Makes a thread's next tool call. Returns `None` if the Purser run is left waiting.
    async fn call(
        &self,
        record: &mut Record,
        thread: usize,
        token: &mut Option<ThreadToken>,
    ) -> Result<Option<Value>, Error> {
        let Some(call) = record.threads[thread].next_call().cloned() else { return Ok(None) };
        let mut arguments = call.arguments;
        let began = Instant::now();
        if !arguments.is_object() {
            let message = "A tool's arguments are one JSON object.";
            return Ok(Some(refusal("failed", "invalid_request", message)));
        }
        if call.name == "execute" {
            // The key is the same after a crash, so Purser returns the first run and starts no other.
            let index = record.threads[thread].calls().count();
            arguments["idempotency_key"] = format!("{}/{thread}/{index}", record.config.id).into();
        }
        loop {
            if let Some(waiting) = &record.waiting {
                arguments = json!({"run_id": waiting["run_id"]});
            }
            let reply = match self.send(record, thread, token, &call.name, &arguments).await {
                // An `execute` may have started a run, so the model must not be told that it failed.
                // The error is returned instead, and a resumed run uses the same key.
                Err(Error::Purser(why)) if call.name != "execute" => {
                    let message = format!("Purser gave no answer: {why}");
                    return Ok(Some(refusal("failed", "purser_unavailable", &message)));
                }
                reply => reply?,
            };
            if record.waiting.is_some() && reply["run_id"].is_null() {
                let code = reply["error"]["code"].clone();
                return Err(Error::Purser(PurserError::RunUnavailable { code }));
            }
            let status = reply["status"].as_str().unwrap_or_default();
            let needs_approval = status == "awaiting_approval";
            let is_unfinished = needs_approval || matches!(status, "pending" | "running");
            if call.name != "execute" || !is_unfinished {
                return Ok(Some(reply));
            }
            let progress =
                json!({"run_id": reply["run_id"], "status": status, "approval": reply["approval"]});
            if record.waiting.as_ref() != Some(&progress) {
                self.append(record, vec![Event::Waiting { reply: progress }], began).await?;
            }
            if !self.waits && (needs_approval || began.elapsed() > WAIT_TIMEOUT) {
                return Ok(None);
            }
            sleep(if needs_approval { POLL_INTERVAL * 4 } else { POLL_INTERVAL }).await;
        }
    }

    /// Sends a tool call with retries, which the idempotency key makes safe.
    async fn send(
        &self,
        record: &mut Record,
        thread: usize,
        token: &mut Option<ThreadToken>,
        tool: &str,
        arguments: &Value,
    ) -> Result<Value, Error> {
        for attempt in 1..MAX_ATTEMPTS {
            match self.send_once(record, thread, token, tool, arguments).await {
                Err(Error::Purser(_)) => sleep(POLL_INTERVAL * attempt).await,
                outcome => return outcome,
            }
        }
        self.send_once(record, thread, token, tool, arguments).await
    }

    async fn send_once(
        &self,
        record: &mut Record,
        thread: usize,
        token: &mut Option<ThreadToken>,
        tool: &str,
        arguments: &Value,
    ) -> Result<Value, Error> {
        token.take_if(|token| token.thread != thread || token.minted_at.elapsed() > MAX_TOKEN_AGE);
        let ThreadToken { secret, .. } = match token {
            Some(token) => token,
            None => token.insert(self.mint(record, thread).await?),
        };
        if tool == "execute" && record.waiting.is_none() {
            self.renew_taint(record).await.map_err(Error::Purser)?;
        }
        let reply = self.purser.call(Some(secret), tool, arguments, self.watcher.trace()).await;
        let reply = reply.map_err(Error::Purser)?;
        match reply["error"]["code"].as_str() {
            Some(code @ ("interrupted" | "store_unavailable" | "rate_budget_exhausted")) => {
                Err(Error::Purser(PurserError::Transient { code: code.into() }))
            }
            _ => Ok(reply),
        }
    }

    /// A thread's token never has more scopes than the run began with, whatever token resumes the run.
    async fn mint(&self, record: &mut Record, thread: usize) -> Result<ThreadToken, Error> {
        let scopes = match &record.threads[thread].assignment {
            Some(assignment) => Vec::from_iter(assignment.scopes.iter().cloned()),
            None => record.config.scopes.clone(),
        };
        let minted = self.purser.mint(&scopes).await.map_err(Error::Purser)?;
        let event = Event::Minted { thread, token_id: minted.id };
        self.append(record, vec![event], Instant::now()).await?;
        Ok(ThreadToken { thread, secret: minted.secret, minted_at: Instant::now() })
    }

    /// Untrusted content stays in the conversation after the user's taint expires. Reading it again
    /// before each plan renews the taint, so policy knows that the agent still has that content.
    async fn renew_taint(&self, record: &Record) -> Result<(), PurserError> {
        let mut calls = record.threads.iter().flat_map(|thread| thread.calls());
        let Some((_, tainting)) = calls.find(|(_, reply)| reply["warning"].is_string()) else {
            return Ok(());
        };
        let again =
            self.purser.call(None, "inspect", &json!({"run_id": tainting["run_id"]}), None).await?;
        again["warning"].is_string().then_some(()).ok_or(PurserError::TaintNotRenewed)
    }
}
