//! What a run does next, from its record alone. Every cap is enforced here.

use serde_json::{Value, json};

use crate::event::{Event, Finding, ModelCall, Role, StopReason};
use crate::model::{Fault, FaultKind, MAX_ATTEMPTS, Request, ToolCall};
use crate::record::{Record, Thread, Turn};
use crate::replies::{self, Directive};
use crate::{prompts, routing};

/// How often one assignment is carried out.
pub(crate) const MAX_TIMES_ASSIGNED: usize = 2;
pub(crate) const MAX_REVIEWS: usize = 3;
const SUPERVISOR_TURNS: usize = 10;
const CRITIC_TURNS: usize = 2;
/// Of one reply. Those past the cap on workers are recorded, and never run.
const MAX_ASSIGNMENTS: usize = 50;

pub(crate) enum Next {
    Note(Vec<Event>),
    ModelCall(ModelCall),
    /// The next tool call of this thread.
    ToolCall(usize),
    Rest,
}

fn note(event: Event) -> Next {
    Next::Note(vec![event])
}

fn stopped(reason: StopReason, detail: impl Into<String>) -> Event {
    Event::Stopped { reason, detail: detail.into() }
}

/// In the shape of Purser's own refusals.
pub(crate) fn refusal(status: &str, code: &str, message: &str) -> Value {
    json!({"status": status, "error": {"code": code, "message": message}})
}

/// Whether a tool call was not made because its thread had used all its calls.
pub(crate) fn is_skipped(result: &Value) -> bool {
    result["status"] == "skipped"
}

pub(crate) fn next(record: &Record, tools: &[Value]) -> Next {
    if record.stop.is_some() {
        return Next::Rest;
    }
    if let Some((_, true)) = record.last_ask {
        let fault = Fault::new(FaultKind::Lost, "the process ended during the call");
        return note(Event::Unanswered { fault, usage: None });
    }
    let index =
        (1..record.threads.len()).find(|it| record.threads[*it].finding.is_none()).unwrap_or(0);
    let thread = &record.threads[index];
    if let Some(event) = worker_refusal(record, index) {
        return note(event);
    }
    match (thread.turns.last(), thread.next_call()) {
        (Some(turn), Some(call)) => match call_refusal(record, thread, turn, call, tools) {
            Some(result) => note(Event::Returned { thread: index, result }),
            None => Next::ToolCall(index),
        },
        (Some(turn), None)
            if turn.said.calls.is_empty() && !turn.said.is_paused && turn.told.is_none() =>
        {
            Next::Note(conclude(record, index))
        }
        _ => ask(record, index, tools),
    }
}

/// What the model gets in place of a result, if this call of its last turn must not be made.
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
    } else if turn.said.is_cut && turn.results.len() + 1 == turn.said.calls.len() {
        let message = "This call ran into the limit on output, and was not made. Write less.";
        Some(refusal("failed", "invalid_request", message))
    } else if !thread.role.holds_tools() {
        Some(refusal("failed", "unknown_tool", "You have no tools."))
    } else {
        let message =
            "The tools are discover, execute and inspect. A capability is run through execute.";
        let is_known = tools.iter().any(|tool| tool["name"] == call.name);
        (!is_known).then(|| refusal("failed", "unknown_tool", message))
    }
}

/// Why a worker is not to start.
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
    ask: &ModelCall,
    system: &'a str,
    tools: &'a [Value],
) -> Request<'a> {
    let thread = &record.threads[ask.thread];
    // What has been cached is read only by a request that marks the same place.
    let cached = thread
        .turns
        .iter()
        .rposition(|turn| turn.ask.caches && record.model(&turn.ask) == record.model(ask));
    let marked = cached.into_iter().chain(ask.caches.then_some(thread.turns.len()));
    Request {
        system,
        tools: if thread.role.holds_tools() { tools } else { &[] },
        messages: thread.messages(),
        breakpoints: marked.map(|turn| turn * 2).collect(),
        most_output: record.config.limits.output_tokens,
    }
}

fn ask(record: &Record, index: usize, tools: &[Value]) -> Next {
    let (limits, thread) = (record.config.limits, &record.threads[index]);
    if let Some(why) = exceeded_limit(record, thread) {
        let closed = Event::Closed { thread: index, finding: Finding::cut_short(why.clone()) };
        let stop = (index == 0).then(|| {
            stopped(StopReason::StepCap, format!("the {} was stopped: {why}", thread.name))
        });
        return Next::Note([closed].into_iter().chain(stop).collect());
    }
    if let Some(Fault { kind, message, .. }) = record.faults.last() {
        let why = format!("the model gave no usable answer: {message}");
        // A refusal fails only the worker's subtask, so that the supervisor can report it.
        if *kind == FaultKind::ModelRefusal && thread.role == Role::Worker {
            let finding = Finding::cut_short(why.trim_end_matches('.'));
            return note(Event::Closed { thread: index, finding });
        }
        let is_refused = matches!(kind, FaultKind::Refused | FaultKind::ModelRefusal);
        if is_refused || record.faults.len() >= MAX_ATTEMPTS as usize {
            return note(stopped(StopReason::ModelUnavailable, why));
        }
    }

    let mut ask = ModelCall {
        thread: index,
        escalation: routing::escalation(record, index),
        worst_case: Default::default(),
        caches: false,
    };
    let (model, system) = (record.model(&ask), prompts::system(&record.config, thread.role));
    let counted = thread
        .turns
        .last()
        .filter(|turn| record.model(&turn.ask) == model)
        .and_then(|turn| turn.usage);
    let known = counted.map(|usage| (thread.turns.len() * 2 - 1, usage.prompt() + usage.output));
    let prompt = request(record, &ask, &system, tools).most_tokens(known);
    ask.worst_case = model.price.worst_case(prompt, limits.output_tokens.into());
    ask.caches = model.price.is_worth_caching(routing::expected_uses(thread, limits.tool_calls));
    if record.ledger.admits(ask.worst_case) {
        return Next::ModelCall(ask);
    }
    let (worst, spent, ceiling) = (ask.worst_case, record.ledger.spent(), record.ledger.ceiling);
    let name = &model.name;
    let why =
        format!("the next call of {name} could cost {worst}, and {spent} of {ceiling} is spent");
    note(stopped(StopReason::CostCap, why))
}

/// Why a thread gets no further turn.
fn exceeded_limit(record: &Record, thread: &Thread) -> Option<String> {
    let limits = record.config.limits;
    let most_turns = match thread.role {
        Role::Supervisor => SUPERVISOR_TURNS,
        Role::Critic => CRITIC_TURNS,
        // One in which it is told that its calls are skipped, and one to answer.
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
        (thread.turns.len() >= most_turns || skips >= 2).then(|| "it used all its turns".into())
    }
}

/// A thread's last turn called no tool.
fn conclude(record: &Record, index: usize) -> Vec<Event> {
    let thread = &record.threads[index];
    let said = &thread.turns[thread.turns.len() - 1].said;
    let close = |finding| Event::Closed { thread: index, finding };
    let correct =
        || Event::Told { thread: index, text: prompts::CORRECTION.into(), is_correction: true };
    match thread.role {
        Role::Worker | Role::Solo if thread.unusable_replies == 0 && replies::is_garbled(said) => {
            vec![correct()]
        }
        Role::Worker => vec![close(replies::of_worker(said))],
        Role::Critic => vec![replies::of_critic(said).map_or_else(correct, close)],
        Role::Solo => {
            let finding = replies::of_worker(said);
            let (reason, detail) = if said.is_cut {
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
        Role::Supervisor => match replies::of_supervisor(said) {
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

/// All that the supervisor set going has ended.
fn after_delegation(record: &Record) -> Event {
    let tell = |text| Event::Told { thread: 0, text, is_correction: false };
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
