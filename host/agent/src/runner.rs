//! Drives an agent run: does what `decide` says, and stores each event before acting on it.

use std::time::{Duration, Instant};

use purser_core::token::Secret;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::decide::{self, Next, refusal};
use crate::event::{Event, ModelCall, RunConfig, StopReason};
use crate::model::{Client, FaultKind, MAX_ATTEMPTS};
use crate::{Checkpoints, Error, Purser, PurserError, Record, Usd, Watcher, prompts};

/// A token lasts fifteen minutes, and is replaced well before.
const TOKEN_FRESH_FOR: Duration = Duration::from_mins(10);
/// How long this process waits for an unfinished Purser run before it exits, unless `waits` is set. It
/// is longer than the default `call_time`.
const TIMEOUT: Duration = Duration::from_mins(3);
const POLL: Duration = Duration::from_millis(500);

pub struct Runner<'a> {
    pub models: &'a Client,
    pub purser: &'a dyn Purser,
    pub checkpoints: &'a dyn Checkpoints,
    pub watcher: &'a dyn Watcher,
    /// True if the agent keeps running while a step waits for approval.
    pub waits: bool,
}

/// The access token of the active thread (an agent's conversation). It is never stored.
struct ThreadToken {
    thread: usize,
    secret: Secret,
    since: Instant,
}

impl Runner<'_> {
    pub async fn start(&self, config: RunConfig) -> Result<Record, Error> {
        let mut record = Record::new(config.clone());
        self.save(&mut record, vec![Event::Started(config.into())], Instant::now()).await?;
        self.drive(record).await
    }

    /// Resumes a run that was interrupted, is waiting, or stopped at its cost limit or for lack of a
    /// model.
    pub async fn resume(&self, mut record: Record, ceiling: Option<Usd>) -> Result<Record, Error> {
        if matches!(record.stop, Some((StopReason::Done | StopReason::StepCap, _))) {
            return Ok(record);
        }
        let ceiling = ceiling.unwrap_or(record.ledger.ceiling);
        self.save(&mut record, vec![Event::Resumed { ceiling }], Instant::now()).await?;
        self.drive(record).await
    }

    async fn save(
        &self,
        record: &mut Record,
        events: Vec<Event>,
        began: Instant,
    ) -> Result<(), Error> {
        events.iter().for_each(|event| _ = record.apply(event));
        self.checkpoints.append(record, record.version, &events).await?;
        record.version += 1;
        events.iter().for_each(|event| self.watcher.on_event(record, event, began));
        Ok(())
    }

    async fn drive(&self, mut record: Record) -> Result<Record, Error> {
        let (tools, mut token) = (self.purser.tools().await.map_err(Error::Purser)?, None);
        loop {
            match decide::next(&record, &tools) {
                Next::Stop => return Ok(record),
                Next::Store(events) => self.save(&mut record, events, Instant::now()).await?,
                Next::ModelCall(call) => self.ask_model(&mut record, call, &tools).await?,
                Next::ToolCall(thread) => {
                    let began = Instant::now();
                    let Some(result) = self.call(&mut record, thread, &mut token).await? else {
                        return Ok(record);
                    };
                    self.save(&mut record, vec![Event::Returned { thread, result }], began).await?;
                }
            }
        }
    }

    async fn ask_model(
        &self,
        record: &mut Record,
        call: ModelCall,
        tools: &[Value],
    ) -> Result<(), Error> {
        if let Some(fault) = record.faults.last().filter(|it| it.kind != FaultKind::Unreadable) {
            sleep(fault.pause(record.faults.len() as u32)).await;
        }
        self.save(record, vec![Event::ModelCall(call.clone())], Instant::now()).await?;
        let system = prompts::system(&record.config, record.threads[call.thread].role);
        let began = Instant::now();
        let request = decide::request(record, &call, &system, tools);
        let event = match self.models.complete(record.model(&call), &request).await {
            (Ok(completion), usage) => Event::Answered { completion, usage },
            (Err(fault), usage) => Event::Unanswered { fault, usage },
        };
        self.save(record, vec![event], began).await
    }

    /// Makes a thread's next tool call. Returns `None` if the Purser run that it started is still
    /// waiting.
    async fn call(
        &self,
        record: &mut Record,
        thread: usize,
        token: &mut Option<ThreadToken>,
    ) -> Result<Option<Value>, Error> {
        let Some(call) = record.threads[thread].next_call().cloned() else { return Ok(None) };
        let (mut arguments, began) = (call.arguments, Instant::now());
        if !arguments.is_object() {
            let message = "A tool's arguments are one JSON object.";
            return Ok(Some(refusal("failed", "invalid_request", message)));
        }
        if call.name == "execute" {
            // The key is the same after a crash, so Purser returns the first run and starts no other.
            let place = record.threads[thread].calls().count();
            arguments["idempotency_key"] = format!("{}/{thread}/{place}", record.config.id).into();
        }
        loop {
            if let Some(waiting) = &record.waiting {
                arguments = json!({"run_id": waiting["run_id"]});
            }
            let reply = match self.send(record, thread, token, &call.name, &arguments).await {
                // An `execute` may have started a run, so the model must not be told that it failed.
                // The error ends this process's turn instead, and a resumed run uses the same key.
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
            let is_for_person = status == "awaiting_approval";
            if call.name != "execute" || !(is_for_person || matches!(status, "pending" | "running"))
            {
                return Ok(Some(reply));
            }
            let news =
                json!({"run_id": reply["run_id"], "status": status, "approval": reply["approval"]});
            if record.waiting.as_ref() != Some(&news) {
                self.save(record, vec![Event::Waiting { reply: news }], began).await?;
            }
            if !self.waits && (is_for_person || began.elapsed() > TIMEOUT) {
                return Ok(None);
            }
            sleep(if is_for_person { POLL * 4 } else { POLL }).await;
        }
    }

    /// Tries a few times, which the idempotency key makes safe.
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
                Err(Error::Purser(_)) => sleep(POLL * attempt).await,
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
        token.take_if(|it| it.thread != thread || it.since.elapsed() > TOKEN_FRESH_FOR);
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
        self.save(record, vec![event], Instant::now()).await?;
        Ok(ThreadToken { thread, secret: minted.secret, since: Instant::now() })
    }

    /// Purser taints a user who has read untrusted content (a possible prompt injection), and the taint
    /// expires. A checkpoint keeps the content for longer, so it is read again before each `execute`.
    async fn renew_taint(&self, record: &Record) -> Result<(), PurserError> {
        let mut calls = record.threads.iter().flat_map(|it| it.calls());
        let Some((call, reply)) = calls.find(|(_, reply)| reply["warning"].is_string()) else {
            return Ok(());
        };
        // A dry run has no run of its own, and only one page of a script's calls may hold the content.
        let arguments = match reply.get("tainted_by") {
            Some(read) => json!({"run_id": read}),
            None if call.name == "inspect" => call.arguments.clone(),
            None => json!({"run_id": reply["run_id"]}),
        };
        let again = self.purser.call(None, "inspect", &arguments, None).await?;
        again["warning"].is_string().then_some(()).ok_or(PurserError::TaintNotRenewed)
    }
}
