//! The state of an agent run, which is rebuilt by applying its events in order.

use purser_core::TokenId;
use serde_json::Value;

use crate::event::{Assignment, Event, Finding, ModelCall, Role, RunConfig, StopReason};
use crate::ledger::{Charge, Ledger};
use crate::model::{Completion, Fault, FaultKind, Message, ToolCall, Usage};
use crate::prices::Model;
use crate::scripts;

#[derive(Debug, Clone)]
pub struct Turn {
    pub call: ModelCall,
    pub completion: Completion,
    pub usage: Option<Usage>,
    pub results: Vec<Value>,
    /// For each of `results`, the steps that stand for it if it is about a script.
    script_steps: Vec<Vec<Value>>,
    pub follow_up: Option<String>,
}

/// One agent's conversation.
#[derive(Debug, Clone)]
pub struct Thread {
    pub role: Role,
    /// Its place among the threads of its role, from 1.
    pub number: usize,
    /// Such as `worker 2`.
    pub name: String,
    pub brief: String,
    pub assignment: Option<Assignment>,
    pub turns: Vec<Turn>,
    /// How many of the model's responses could not be used.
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

    /// Returns the conversation. The model's message of turn `n` is at the index `2n + 1`.
    pub(crate) fn messages(&self) -> Vec<Message<'_>> {
        let turns = self.turns.iter().flat_map(|turn| {
            [
                Message::Assistant(&turn.completion),
                turn.follow_up.as_deref().map_or(Message::Results(&turn.results), Message::User),
            ]
        });
        [Message::User(&self.brief)].into_iter().chain(turns).collect()
    }

    /// The tool calls that have their results.
    pub fn calls(&self) -> impl Iterator<Item = (&ToolCall, &Value)> {
        self.turns.iter().flat_map(|turn| turn.completion.calls.iter().zip(&turn.results))
    }

    pub(crate) fn next_call(&self) -> Option<&ToolCall> {
        self.turns.last().and_then(|turn| turn.completion.calls.get(turn.results.len()))
    }

    /// The steps that its calls reported, each with its run's id.
    pub(crate) fn steps_seen(&self) -> impl Iterator<Item = (&str, &Value)> {
        let replies =
            self.turns.iter().flat_map(|turn| turn.results.iter().zip(&turn.script_steps));
        replies.flat_map(|(reply, script_steps)| {
            let reported = reply["steps"].as_array().into_iter().flatten();
            let steps =
                script_steps.iter().chain(reported.filter(|step| !scripts::is_listed_call(step)));
            steps.filter_map(move |step| Some((reply["run_id"].as_str()?, step)))
        })
    }

    /// Like [`Self::steps_seen`], but only for the Purser runs that this thread started.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (&str, &Value)> {
        let is_plan = |call: &ToolCall| {
            call.name == "execute"
                && call.arguments["run_id"].as_str().is_none_or(|it| it.trim().is_empty())
        };
        self.steps_seen().filter(move |(run, _)| {
            self.calls().any(|(call, reply)| is_plan(call) && reply["run_id"] == *run)
        })
    }
}

#[derive(Debug, Clone)]
pub struct Record {
    pub config: RunConfig,
    /// The first is the supervisor's, or the only one.
    pub threads: Vec<Thread>,
    pub ledger: Ledger,
    /// The latest model call, and true if its outcome has not been recorded yet.
    pub last_call: Option<(ModelCall, bool)>,
    /// The attempts that have failed since the last answer.
    pub(crate) faults: Vec<Fault>,
    /// The threads from this one on have not been reported to the supervisor.
    pub(crate) unreported: usize,
    pub(crate) proposals: Vec<Finding>,
    pub waiting: Option<Value>,
    pub stop: Option<(StopReason, String)>,
    /// How many checkpoints (batches of events) have been stored.
    pub version: u32,
}

impl Record {
    pub fn new(config: RunConfig) -> Self {
        let role = if config.is_solo { Role::Solo } else { Role::Supervisor };
        Self {
            threads: vec![Thread::new(role, 1, config.task.clone(), None)],
            ledger: Ledger::new(config.limits.cost),
            config,
            last_call: None,
            faults: Vec::new(),
            unreported: 1,
            proposals: Vec::new(),
            waiting: None,
            stop: None,
            version: 0,
        }
    }

    /// Replays checkpoints in order. Returns `None` if they are not a valid history of a run.
    pub fn load(checkpoints: &[Vec<Event>]) -> Option<Self> {
        let Some(Event::Started(config)) = checkpoints.first()?.first() else { return None };
        let mut record = Self::new(RunConfig::clone(config));
        checkpoints.iter().flatten().try_for_each(|event| record.apply(event))?;
        Some(Self { version: checkpoints.len().try_into().ok()?, ..record })
    }

    pub fn model(&self, call: &ModelCall) -> &Model {
        if call.escalation.is_some() { &self.config.frontier } else { &self.config.cheap }
    }

    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(move |it| it.role == role)
    }

    /// Returns `None` for an event that cannot follow those before it.
    pub(crate) fn apply(&mut self, event: &Event) -> Option<()> {
        match event.clone() {
            Event::Started(_) => {}
            Event::Opened { brief, assignment } => {
                let role = if assignment.is_some() { Role::Worker } else { Role::Critic };
                let number = self.with_role(role).count() + 1;
                self.threads.push(Thread::new(role, number, brief, assignment));
            }
            Event::ModelCall(call) => self.last_call = Some((call, true)),
            Event::Answered { completion, usage } => {
                let call = self.end_model_call(usage, true)?;
                let turns = &mut self.threads[call.thread].turns;
                turns.push(Turn {
                    call,
                    completion,
                    usage,
                    results: Vec::new(),
                    script_steps: Vec::new(),
                    follow_up: None,
                });
                self.faults.clear();
            }
            Event::Unanswered { fault, usage } => {
                let call = self.end_model_call(usage, fault.may_be_billed())?;
                self.threads[call.thread].unusable_replies +=
                    u32::from(fault.kind == FaultKind::Unreadable);
                self.faults.push(fault);
            }
            Event::FollowUp { thread, text, is_correction } => {
                self.unreported = if thread == 0 { self.threads.len() } else { self.unreported };
                let thread = self.threads.get_mut(thread)?;
                thread.turns.last_mut()?.follow_up = Some(text);
                thread.unusable_replies += u32::from(is_correction);
            }
            Event::Minted { thread, token_id } => {
                self.threads.get_mut(thread)?.token_ids.push(token_id)
            }
            Event::Waiting { reply } => self.waiting = Some(reply),
            Event::Returned { thread, result } => {
                let turn = self.threads.get_mut(thread)?.turns.last_mut()?;
                turn.script_steps.push(scripts::steps_of(&result));
                turn.results.push(result);
                self.waiting = None;
            }
            Event::Closed { thread, finding } => {
                self.threads.get_mut(thread)?.finding = Some(finding);
                self.faults.clear();
            }
            Event::Proposed { finding } => self.proposals.push(finding),
            Event::Stopped { reason, detail } => self.stop = Some((reason, detail)),
            Event::Resumed { ceiling } => {
                (self.ledger.ceiling, self.stop, self.faults) = (ceiling, None, Vec::new())
            }
        }
        Some(())
    }

    fn end_model_call(&mut self, usage: Option<Usage>, is_billed: bool) -> Option<ModelCall> {
        let (call, _) = self.last_call.take().filter(|(_, is_open)| *is_open)?;
        let (account, model) = (self.threads.get(call.thread)?.role.as_str(), self.model(&call));
        let cost = usage.map_or(call.worst_case, |usage| model.price.cost(usage));
        if is_billed {
            self.ledger.record(Charge { account, model: model.name.clone(), usage, cost });
        }
        self.last_call = Some((call.clone(), false));
        Some(call)
    }
}
