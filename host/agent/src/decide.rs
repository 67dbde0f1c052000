//! Decides what an agent run does next, from its [`Record`] (its state) alone, and enforces every limit.
//! A thread is one agent's conversation: a supervisor's, a worker's, a critic's, or a solo agent's.

use serde_json::{Value, json};

use crate::event::{Event, Finding, ModelCall, Role, StopReason};
use crate::model::{Fault, FaultKind, MAX_ATTEMPTS, Request, ToolCall};
use crate::record::{Record, Thread, Turn};
use crate::replies::{self, Directive};
use crate::{prompts, routing};

/// How many times the same task may be given to a worker.
pub(crate) const MAX_TIMES_ASSIGNED: usize = 2;
pub(crate) const MAX_REVIEWS: usize = 3;
const SUPERVISOR_TURNS: usize = 10;
const CRITIC_TURNS: usize = 2;
/// The most assignments that are read from one reply. Those past the limit on workers are never run.
const MAX_ASSIGNMENTS: usize = 50;

pub(crate) enum Next {
    Store(Vec<Event>),
    ModelCall(ModelCall),
    /// The next tool call of this thread.
    ToolCall(usize),
    Stop,
}

fn store(event: Event) -> Next {
    Next::Store(vec![event])
}

fn stopped(reason: StopReason, detail: impl Into<String>) -> Event {
    Event::Stopped { reason, detail: detail.into() }
}

/// Builds a tool result in the format of Purser's own errors.
pub(crate) fn refusal(status: &str, code: &str, message: &str) -> Value {
    json!({"status": status, "error": {"code": code, "message": message}})
}

/// Returns true if a tool call was not made because its thread had used all its calls.
pub(crate) fn is_skipped(result: &Value) -> bool {
    result["status"] == "skipped"
}

pub(crate) fn next(record: &Record, tools: &[Value]) -> Next {
    if record.stop.is_some() {
        return Next::Stop;
    }
    if let Some((_, true)) = record.last_call {
        let fault = Fault::new(FaultKind::Lost, "the process ended during the call");
        return store(Event::Unanswered { fault, usage: None });
    }
    let index =
        (1..record.threads.len()).find(|it| record.threads[*it].finding.is_none()).unwrap_or(0);
    let thread = &record.threads[index];
    if let Some(event) = worker_refusal(record, index) {
        return store(event);
    }
    match (thread.turns.last(), thread.next_call()) {
        (Some(turn), Some(call)) => match call_refusal(record, thread, turn, call, tools) {
            Some(result) => store(Event::Returned { thread: index, result }),
            None => Next::ToolCall(index),
        },
        (Some(turn), None)
            if turn.completion.calls.is_empty()
                && !turn.completion.is_paused
                && turn.follow_up.is_none() =>
        {
            Next::Store(conclude(record, index))
        }
        _ => ask_model(record, index, tools),
    }
}

/// Returns the refusal that the model gets in place of a result, if this call of its last turn must not be made.
fn call_refusal(
    record: &Record,
    thread: &Thread,
    turn: &Turn,
    call: &ToolCall,
    tools: &[Value],
) -> Option<Value> {
    if thread.calls().count() >= record.config.limits.tool_calls as usize {
        let message = "You have used all your tool calls. Answer with what you have.";
        Some(refusal("skipped", "tool_call_cap", message))
    } else if turn.completion.is_truncated && turn.results.len() + 1 == turn.completion.calls.len()
    {
        let message = "This call ran into the limit on output, and was not made. Write less.";
        Some(refusal("failed", "invalid_request", message))
    } else if !thread.role.has_tools() {
        Some(refusal("failed", "unknown_tool", "You have no tools."))
    } else {
        let message =
            "The tools are discover, execute and inspect. A capability is run through execute.";
        let is_known = tools.iter().any(|tool| tool["name"] == call.name);
        (!is_known).then(|| refusal("failed", "unknown_tool", message))
    }
}

/// Returns the event that keeps a worker from starting, if its assignment breaks a rule.
fn worker_refusal(record: &Record, index: usize) -> Option<Event> {
    let (config, assignment) = (&record.config, record.threads[index].assignment.as_ref()?);
    let refuse =
        |why: String| Some(Event::Closed { thread: index, finding: Finding::cut_short(why) });
    let max_workers = config.limits.workers as usize;
    if record.threads[index].number > max_workers {
        let why = format!("the supervisor wanted more than {max_workers} workers");
        Some(stopped(StopReason::StepCap, why))
    } else if record.times_assigned(index) > MAX_TIMES_ASSIGNED {
        refuse(format!(
            "it was not run: the same task has been assigned {MAX_TIMES_ASSIGNED} times"
        ))
    } else if let Some(scope) = assignment.scopes.iter().find(|it| !config.scopes.contains(it)) {
        refuse(format!("it was not run: {scope:.80} is not one of the scopes that you may give"))
    } else if assignment.scopes.is_empty() {
        refuse("it was not run: it was given no scope".into())
    } else {
        None
    }
}

pub(crate) fn request<'a>(
    record: &'a Record,
    call: &ModelCall,
    system: &'a str,
    tools: &'a [Value],
) -> Request<'a> {
    let thread = &record.threads[call.thread];
    // A provider reads a cached prompt only if the request has a cache breakpoint at the same place.
    let cached = thread
        .turns
        .iter()
        .rposition(|turn| turn.call.caches && record.model(&turn.call) == record.model(call));
    let marked = cached.into_iter().chain(call.caches.then_some(thread.turns.len()));
    Request {
        system,
        tools: if thread.role.has_tools() { tools } else { &[] },
        messages: thread.messages(),
        breakpoints: marked.map(|turn| turn * 2).collect(),
        max_output_tokens: record.config.limits.output_tokens,
    }
}

fn ask_model(record: &Record, index: usize, tools: &[Value]) -> Next {
    let (limits, thread) = (record.config.limits, &record.threads[index]);
    if let Some(why) = exceeded_limit(record, thread) {
        let closed = Event::Closed { thread: index, finding: Finding::cut_short(why.clone()) };
        let stop = (index == 0).then(|| {
            stopped(StopReason::StepCap, format!("the {} was stopped: {why}", thread.name))
        });
        return Next::Store([closed].into_iter().chain(stop).collect());
    }
    if let Some(Fault { kind, message, .. }) = record.faults.last() {
        let why = format!("the model gave no usable answer: {message}");
        // A refusal fails only the worker's subtask, so that the supervisor can report it.
        if *kind == FaultKind::ModelRefusal && thread.role == Role::Worker {
            let finding = Finding::cut_short(why.trim_end_matches('.'));
            return store(Event::Closed { thread: index, finding });
        }
        let is_refused = matches!(kind, FaultKind::Refused | FaultKind::ModelRefusal);
        if is_refused || record.faults.len() >= MAX_ATTEMPTS as usize {
            return store(stopped(StopReason::ModelUnavailable, why));
        }
    }

    let mut call = ModelCall {
        thread: index,
        escalation: routing::escalation(record, index),
        worst_case: Default::default(),
        caches: false,
    };
    let (model, system) = (record.model(&call), prompts::system(&record.config, thread.role));
    let counted = thread
        .turns
        .last()
        .filter(|turn| record.model(&turn.call) == model)
        .and_then(|turn| turn.usage);
    let known = counted.map(|usage| (thread.turns.len() * 2 - 1, usage.prompt() + usage.output));
    let prompt = request(record, &call, &system, tools).max_prompt_tokens(known);
    call.worst_case = model.price.worst_case(prompt, limits.output_tokens.into());
    call.caches = model.price.is_worth_caching(routing::expected_uses(thread, limits.tool_calls));
    if record.ledger.admits(call.worst_case) {
        return Next::ModelCall(call);
    }
    let (worst, spent, ceiling) = (call.worst_case, record.ledger.spent(), record.ledger.ceiling);
    let name = &model.name;
    let why =
        format!("the next call of {name} could cost {worst}, and {spent} of {ceiling} is spent");
    store(stopped(StopReason::CostCap, why))
}

/// Why a thread gets no further turn.
fn exceeded_limit(record: &Record, thread: &Thread) -> Option<String> {
    let limits = record.config.limits;
    let max_turns = match thread.role {
        Role::Supervisor => SUPERVISOR_TURNS,
        Role::Critic => CRITIC_TURNS,
        // Two more turns: one to learn that its calls are skipped, and one to answer.
        Role::Solo | Role::Worker => limits.tool_calls as usize + 2,
    };
    let skips = thread.turns.iter().filter(|turn| turn.results.iter().any(is_skipped)).count();
    let last_usage = thread.turns.last().and_then(|turn| turn.usage);
    if last_usage.is_some_and(|usage| usage.prompt() > limits.context_tokens) {
        Some(format!("its prompt passed {} tokens", limits.context_tokens))
    } else if record.faults.iter().filter(|it| it.kind == FaultKind::Unreadable).count()
        >= MAX_ATTEMPTS as usize
    {
        Some("its tool calls could not be read, and may have run into the limit on output".into())
    } else {
        (thread.turns.len() >= max_turns || skips >= 2).then(|| "it used all its turns".into())
    }
}

/// Returns the events that follow a turn which called no tool, and so is the thread's answer.
fn conclude(record: &Record, index: usize) -> Vec<Event> {
    let thread = &record.threads[index];
    let reply = &thread.turns[thread.turns.len() - 1].completion;
    let close = |finding| Event::Closed { thread: index, finding };
    let correct =
        || Event::FollowUp { thread: index, text: prompts::CORRECTION.into(), is_correction: true };
    match thread.role {
        Role::Worker | Role::Solo if thread.unusable_replies == 0 && replies::is_garbled(reply) => {
            vec![correct()]
        }
        Role::Worker => vec![close(replies::parse_worker(reply))],
        Role::Critic => vec![replies::parse_critic(reply).map_or_else(correct, close)],
        Role::Solo => {
            let finding = replies::parse_worker(reply);
            let (reason, detail) = if reply.is_truncated {
                (StopReason::StepCap, "its answer ran into the limit on output; raise --max-output")
            } else if thread.calls().any(|(_, result)| is_skipped(result)) {
                (StopReason::StepCap, "it answered after some of its tool calls were skipped")
            } else {
                (StopReason::Done, "it answered")
            };
            vec![close(finding.clone()), Event::Proposed { finding }, stopped(reason, detail)]
        }
        Role::Supervisor if record.unreported < record.threads.len() => {
            vec![after_delegation(record)]
        }
        Role::Supervisor => match replies::parse_supervisor(reply) {
            None => vec![correct()],
            Some(Directive::Assign(assignments)) => {
                let open =
                    |it| Event::Opened { brief: prompts::for_worker(&it), assignment: Some(it) };
                assignments.into_iter().take(MAX_ASSIGNMENTS).map(open).collect()
            }
            Some(Directive::Answer(finding)) => {
                let review = Event::Opened {
                    brief: prompts::for_critic(record, &finding),
                    assignment: None,
                };
                let (proposed, mut after) = (Event::Proposed { finding }, record.clone());
                after.apply(&proposed);
                let unchanged = stopped(
                    StopReason::Done,
                    "the answer stopped changing, and the critic never accepted it",
                );
                vec![proposed, if after.is_answer_unchanged() { unchanged } else { review }]
            }
        },
    }
}

/// Returns the event that follows once the supervisor's workers, or its critic, have all finished.
fn after_delegation(record: &Record) -> Event {
    let tell = |text| Event::FollowUp { thread: 0, text, is_correction: false };
    match &record.threads[record.unreported..] {
        [Thread { role: Role::Critic, finding: Some(review), .. }] => match review.succeeded {
            true => stopped(StopReason::Done, "the critic accepted the answer"),
            false if record.with_role(Role::Critic).count() >= MAX_REVIEWS => {
                stopped(StopReason::StepCap, format!("the critic rejected {MAX_REVIEWS} answers"))
            }
            false => tell(prompts::rejection(review)),
        },
        workers => tell(prompts::reports(record, workers)),
    }
}
