//! One call of a model, over Anthropic's Messages API, OpenAI's Responses API or Chat Completions.
//!
//! Nothing is tried again here, since each attempt must first be checked against the run's budget.

mod anthropic;
mod chat;
mod client;
mod responses;
mod wire;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::client::Client;

/// How many times a model call is attempted.
pub const MAX_ATTEMPTS: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Anthropic,
    OpenAi,
}

impl Provider {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
        }
    }
}

/// A wire format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    Messages,
    Responses,
    ChatCompletions,
}

/// Tokens, as the provider reported them. None is counted twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Prompt tokens that were neither read from the cache nor written to it.
    pub input: u64,
    pub cache_write: u64,
    pub cache_read: u64,
    pub output: u64,
}

impl Usage {
    pub fn prompt(self) -> u64 {
        self.input + self.cache_write + self.cache_read
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Completion {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// True if the response reached the limit on output tokens.
    #[serde(rename = "is_cut")]
    pub is_truncated: bool,
    /// The model has not answered yet, and continues when this message is sent back.
    #[serde(default)]
    pub is_paused: bool,
    /// If this is absent, as in an older checkpoint, the message is rebuilt from `text` and `calls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
}

/// A model's message in its provider's format. Later requests send the message back unchanged, because it
/// may hold signed or encrypted reasoning.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Original {
    pub api: Api,
    /// Anthropic's content blocks, OpenAI's output items, or one chat message.
    pub parts: Vec<Value>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub enum Message<'a> {
    User(&'a str),
    Assistant(&'a Completion),
    /// The results of the previous message's calls, in order. A paused message may have none.
    Results(&'a [Value]),
}

#[derive(Debug, Clone)]
pub struct Request<'a> {
    pub system: &'a str,
    /// The tools, in MCP's format. Anthropic hides one with `defer_loading` until a search finds it.
    pub tools: &'a [Value],
    pub messages: Vec<Message<'a>>,
    /// The messages at which a prefix is to be cached, or was.
    pub breakpoints: Vec<usize>,
    pub max_output_tokens: u32,
}

impl Request<'_> {
    /// Returns an upper bound on the prompt's tokens: a token is at least a byte, and the provider adds
    /// framing. `known` is a message's index, and this model's real count through that message.
    pub fn max_prompt_tokens(&self, known: Option<(usize, u64)>) -> u64 {
        const FRAMING: u64 = 1_000;
        let bytes = |value: Value| value.to_string().len() as u64;
        FRAMING
            + match known {
                Some((index, tokens)) => tokens + bytes(json!(self.messages.get(index + 1..))),
                None => bytes(json!([self.system, self.tools, self.messages])),
            }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// The provider did not accept the request, but a retry may work.
    Unavailable,
    /// The provider rejected the request, and would reject it again.
    Refused,
    /// No finished answer arrived, but the call may have been billed.
    Lost,
    /// The response cannot be used, for example because a tool call's arguments are not JSON.
    Unreadable,
    /// The model or the provider's content filter refused to answer. The call is not retried.
    ModelRefusal,
}

impl FaultKind {
    pub fn as_str(self) -> &'static str {
        ["unavailable", "refused", "lost", "unreadable", "model_refusal"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: message.as_ref().trim().to_owned(), retry_after: None }
    }

    pub fn may_be_billed(&self) -> bool {
        matches!(self.kind, FaultKind::Lost | FaultKind::Unreadable | FaultKind::ModelRefusal)
    }

    /// How long to wait after this many failures in a row.
    pub fn pause(&self, failures: u32) -> Duration {
        self.retry_after
            .unwrap_or(Duration::from_millis(250 << failures.min(5)))
            .min(Duration::from_secs(30))
    }
}
