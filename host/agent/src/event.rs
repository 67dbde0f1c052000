//! The events of an agent run. This is a stored format, so it holds no access token. A thread is one
//! agent's conversation, and the frontier model is the more capable and expensive of the run's two
//! models.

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
    /// The limit for each worker.
    pub tool_calls: u32,
    pub workers: u32,
    /// The limit for one prompt.
    pub context_tokens: u64,
    /// The limit for one model response.
    pub output_tokens: u32,
}

/// All that is fixed when a run starts, prices included.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunConfig {
    pub id: String,
    pub task: String,
    #[serde(flatten)]
    pub principal: Principal,
    pub scopes: Vec<String>,
    /// The URL of a remote Purser. `None` means that the run uses the local data directory.
    pub url: Option<String>,
    pub is_solo: bool,
    /// True if the user marked the task as complex, which selects the frontier model.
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
    /// Why the loop ended the thread, if its model did not.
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
    /// The `id` of the item that is cited. The quote must then be within that very item, so one that
    /// merely stands in the same list cannot be cited for it.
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

/// A model call whose worst-case cost fits within the run's budget.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelCall {
    pub thread: usize,
    /// Why it goes to the frontier model, if it does.
    pub escalation: Option<Escalation>,
    pub worst_case: Usd,
    /// True if the provider is asked to cache the prompt.
    pub caches: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Started(Box<RunConfig>),
    /// A worker's thread has an assignment, and a critic's has none.
    Opened {
        brief: String,
        assignment: Option<Assignment>,
    },
    /// Stored before the call, so that the run is charged for a call during which its process dies.
    #[serde(rename = "asked")]
    ModelCall(ModelCall),
    Answered {
        #[serde(rename = "said")]
        completion: Completion,
        usage: Option<Usage>,
    },
    Unanswered {
        fault: Fault,
        usage: Option<Usage>,
    },
    #[serde(rename = "told")]
    FollowUp {
        thread: usize,
        text: String,
        is_correction: bool,
    },
    Minted {
        thread: usize,
        token_id: TokenId,
    },
    /// The thread's tool call has started a Purser run that is awaiting approval, or is still running.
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
    /// An answer to the whole task.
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
