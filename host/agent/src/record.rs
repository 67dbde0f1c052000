//! The state of an agent run, rebuilt by applying its events in order.

use purser_core::TokenId;
use serde_json::Value;

use crate::event::{Assignment, Event, Finding, ModelCall, Role, RunConfig, StopReason};
use crate::ledger::{Charge, Ledger};
use crate::model::{Completion, Fault, FaultKind, Message, ToolCall, Usage};
use crate::prices::Model;

#[derive(Debug, Clone)]
pub struct Turn {
    pub ask: ModelCall,
    pub said: Completion,
    pub usage: Option<Usage>,
    pub results: Vec<Value>,
    pub told: Option<String>,
}

/// One agent's conversation.
#[derive(Debug, Clone)]
pub struct Thread {
    pub role: Role,
    /// The thread's position among those with the same role, counting from 1.
    pub number: usize,
    /// The name shown in reports, such as `worker 2`.
    pub name: String,
    pub brief: String,
    pub assignment: Option<Assignment>,
    pub turns: Vec<Turn>,
    /// How many of the model's replies could not be parsed.
    pub unusable_replies: u32,
    pub token_ids: Vec<TokenId>,
    pub finding: Option<Finding>,
}

impl Thread {
    fn new(role: Role, number: usize, brief: String, assignment: Option<Assignment>) -> Self {
        let name = match role {
            Role::Solo | Role::Supervisor => role.as_str().into(),
            Role::Worker | Role::Critic => format!("{} {number}", role.as_str()),
        };
        Self {
            role,
            number,
            name,
            brief,
            assignment,
            turns: Vec::new(),
            unusable_replies: 0,
            token_ids: Vec::new(),
            finding: None,
        }
    }

    /// Returns the conversation so far. The model's message of turn `n` is at index `2n + 1`.
    pub(crate) fn messages(&self) -> Vec<Message<'_>> {
        let turns = self.turns.iter().flat_map(|turn| {
            [
                Message::Assistant(&turn.said),
                turn.told.as_deref().map_or(Message::Results(&turn.results), Message::User),
            ]
        });
        [Message::User(&self.brief)].into_iter().chain(turns).collect()
    }

    /// Returns each completed tool call with its result.
    pub fn calls(&self) -> impl Iterator<Item = (&ToolCall, &Value)> {
        self.turns.iter().flat_map(|turn| turn.said.calls.iter().zip(&turn.results))
    }

    pub(crate) fn next_call(&self) -> Option<&ToolCall> {
        self.turns.last().and_then(|turn| turn.said.calls.get(turn.results.len()))
    }

    /// Returns every step in this thread's tool results, with the id of its Purser run.
    pub(crate) fn steps_seen(&self) -> impl Iterator<Item = (&str, &Value)> {
        let replies = self.calls().map(|(_, reply)| reply);
        let runs =
            replies.filter_map(|reply| reply["run_id"].as_str().zip(reply["steps"].as_array()));
        runs.flat_map(|(run, steps)| steps.iter().map(move |step| (run, step)))
    }

    /// Returns the steps of the Purser runs that this thread started, with their run ids.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (&str, &Value)> {
        let is_plan = |call: &ToolCall| {
            call.name == "execute"
                && call.arguments["run_id"].as_str().is_none_or(|id| id.trim().is_empty())
        };
        self.steps_seen().filter(move |(run, _)| {
            self.calls().any(|(call, reply)| is_plan(call) && reply["run_id"] == *run)
        })
    }
}

#[derive(Debug, Clone)]
pub struct Record {
    pub config: RunConfig,
    /// Every agent's thread. The first belongs to the supervisor or the solo agent.
    pub threads: Vec<Thread>,
    pub ledger: Ledger,
    /// The latest model call, and whether its outcome has yet to be recorded.
    pub last_ask: Option<(ModelCall, bool)>,
    /// The attempts that have failed since the last answer.
    pub(crate) faults: Vec<Fault>,
    /// The index of the first thread that has not been reported to the supervisor.
    pub(crate) first_unreported: usize,
    pub(crate) proposals: Vec<Finding>,
    pub waiting: Option<Value>,
    pub stop: Option<(StopReason, String)>,
    /// The number of stored checkpoints.
    pub version: u32,
}

impl Record {
    pub fn new(config: RunConfig) -> Self {
        let role = if config.is_solo { Role::Solo } else { Role::Supervisor };
        Self {
            threads: vec![Thread::new(role, 1, config.task.clone(), None)],
            ledger: Ledger::new(config.limits.cost),
            config,
            last_ask: None,
            faults: Vec::new(),
            first_unreported: 1,
            proposals: Vec::new(),
            waiting: None,
            stop: None,
            version: 0,
        }
    }

    /// Replays checkpoints in order. Returns `None` if their events do not form a valid run.
    pub fn load(checkpoints: &[Vec<Event>]) -> Option<Self> {
        let Some(Event::Started(config)) = checkpoints.first()?.first() else { return None };
        let mut record = Self::new(RunConfig::clone(config));
        checkpoints.iter().flatten().try_for_each(|event| record.apply(event))?;
        Some(Self { version: checkpoints.len().try_into().ok()?, ..record })
    }

    pub fn model(&self, ask: &ModelCall) -> &Model {
        if ask.escalation.is_some() { &self.config.frontier } else { &self.config.cheap }
    }

    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(move |thread| thread.role == role)
    }

    /// Updates the state. Returns `None` if the event cannot follow the earlier ones.
    pub(crate) fn apply(&mut self, event: &Event) -> Option<()> {
        match event.clone() {
            Event::Started(_) => {}
            Event::Opened { brief, assignment } => {
                let role = if assignment.is_some() { Role::Worker } else { Role::Critic };
                let number = self.with_role(role).count() + 1;
                self.threads.push(Thread::new(role, number, brief, assignment));
            }
            Event::Asked(ask) => self.last_ask = Some((ask, true)),
            Event::Answered { said, usage } => {
                let ask = self.finish_call(usage, true)?;
                let turns = &mut self.threads[ask.thread].turns;
                turns.push(Turn { ask, said, usage, results: Vec::new(), told: None });
                self.faults.clear();
            }
            Event::Unanswered { fault, usage } => {
                let ask = self.finish_call(usage, fault.may_be_billed())?;
                self.threads[ask.thread].unusable_replies +=
                    u32::from(fault.kind == FaultKind::Unreadable);
                self.faults.push(fault);
            }
            Event::Told { thread, text, is_correction } => {
                if thread == 0 {
                    self.first_unreported = self.threads.len();
                }
                let thread = self.threads.get_mut(thread)?;
                thread.turns.last_mut()?.told = Some(text);
                thread.unusable_replies += u32::from(is_correction);
            }
            Event::Minted { thread, token_id } => {
                self.threads.get_mut(thread)?.token_ids.push(token_id)
            }
            Event::Waiting { reply } => self.waiting = Some(reply),
            Event::Returned { thread, result } => {
                self.threads.get_mut(thread)?.turns.last_mut()?.results.push(result);
                self.waiting = None;
            }
            Event::Closed { thread, finding } => {
                self.threads.get_mut(thread)?.finding = Some(finding);
                self.faults.clear();
            }
            Event::Proposed { finding } => self.proposals.push(finding),
            Event::Stopped { reason, detail } => self.stop = Some((reason, detail)),
            Event::Resumed { ceiling } => {
                self.ledger.ceiling = ceiling;
                self.stop = None;
                self.faults.clear();
            }
        }
        Some(())
    }

    fn finish_call(&mut self, usage: Option<Usage>, is_billed: bool) -> Option<ModelCall> {
        let (ask, _) = self.last_ask.take().filter(|(_, is_open)| *is_open)?;
        let account = self.threads.get(ask.thread)?.role.as_str();
        let model = self.model(&ask);
        let cost = usage.map_or(ask.worst_case, |usage| model.price.of(usage));
        if is_billed {
            self.ledger.record(Charge { account, model: model.name.clone(), usage, cost });
        }
        self.last_ask = Some((ask.clone(), false));
        Some(ask)
    }
}
