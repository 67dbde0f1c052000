//! A run's events and their payloads. This is a stored format, and it never holds a token's secret.

use std::collections::BTreeSet;

use purser_core::{Principal, TokenId, TraceParent};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Usd;
use crate::model::{Completion, Fault, Usage};
use crate::prices::Model;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub cost: Usd,
    /// The most tool calls that one worker may make.
    pub tool_calls: u32,
    pub workers: u32,
    /// The most tokens in one prompt.
    pub context_tokens: u64,
    /// The most tokens in one model response.
    pub output_tokens: u32,
}

/// The settings that are fixed when a run starts, prices included.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunConfig {
    pub id: String,
    pub task: String,
    #[serde(flatten)]
    pub principal: Principal,
    pub scopes: Vec<String>,
    /// The URL of the remote Purser that the run uses, or `None` for the local home.
    pub url: Option<String>,
    pub is_solo: bool,
    /// Whether the user declared the task complex, which selects the frontier model.
    pub is_complex: bool,
    pub limits: Limits,
    pub cheap: Model,
    pub frontier: Model,
    pub prices_dated: String,
    pub trace: Option<TraceParent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Solo,
    Supervisor,
    Worker,
    Critic,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        ["solo", "supervisor", "worker", "critic"][self as usize]
    }

    pub(crate) fn has_tools(self) -> bool {
        matches!(self, Self::Solo | Self::Worker)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Done,
    StepCap,
    CostCap,
    ModelUnavailable,
}

impl StopReason {
    pub fn as_str(self) -> &'static str {
        ["done", "step_cap", "cost_cap", "model_unavailable"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub task: String,
    pub scopes: BTreeSet<String>,
    #[serde(default)]
    pub complex: bool,
    /// The number of a worker whose subtask this takes over.
    #[serde(default)]
    pub replaces: Option<usize>,
}

/// How a thread ended, or what is proposed as the answer. A critic succeeds by accepting.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub text: String,
    pub succeeded: bool,
    pub evidence: Vec<Citation>,
    /// Why the thread was ended before its model had finished, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<String>,
}

impl Finding {
    pub(crate) fn cut_short(why: impl Into<String>) -> Self {
        Self { cut_short: Some(why.into()), ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Citation {
    pub run_id: String,
    #[serde(default = "first_step")]
    pub step: u64,
    /// The `id` of the item that is cited. The quote must then be inside that item, so text
    /// from another item of the same list cannot be attributed to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    pub quote: String,
}

fn first_step() -> u64 {
    1
}

/// Why a turn goes to the frontier model. Without one of these, it goes to the cheap one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Escalation {
    DeclaredComplex,
    /// An earlier worker failed at this subtask.
    SubtaskFailed,
    UnreadableAnswer,
    /// In two turns, every tool call was malformed.
    MalformedCalls,
    CriticRejected,
}

/// A model call whose worst-case cost fits under the run's cost limit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelCall {
    pub thread: usize,
    /// Why the call goes to the frontier model, or `None` for the cheap model.
    pub escalation: Option<Escalation>,
    pub worst_case: Usd,
    /// Whether the provider is asked to cache the prompt.
    pub caches: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Started(Box<RunConfig>),
    /// A thread was created: a worker's if it has an assignment, and otherwise a critic's.
    Opened {
        brief: String,
        assignment: Option<Assignment>,
    },
    /// A model call is about to be sent. Storing this first means that a crash cannot hide its cost.
    Asked(ModelCall),
    Answered {
        said: Completion,
        usage: Option<Usage>,
    },
    Unanswered {
        fault: Fault,
        usage: Option<Usage>,
    },
    Told {
        thread: usize,
        text: String,
        is_correction: bool,
    },
    Minted {
        thread: usize,
        token_id: TokenId,
    },
    /// The thread's next tool call started a Purser run that awaits approval or is still running.
    Waiting {
        reply: Value,
    },
    Returned {
        thread: usize,
        result: Value,
    },
    Closed {
        thread: usize,
        finding: Finding,
    },
    /// The supervisor or the solo agent proposed an answer to the whole task.
    Proposed {
        finding: Finding,
    },
    Stopped {
        reason: StopReason,
        detail: String,
    },
    Resumed {
        ceiling: Usd,
    },
}
