//! One call of a model, over Anthropic's Messages API, OpenAI's Responses API or Chat Completions.
//!
//! Nothing is tried again here, since each attempt has to be admitted by the ledger.

mod anthropic;
mod chat;
mod client;
mod responses;
mod wire;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::client::Client;

/// How many attempts one answer gets.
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
    /// Of the prompt, neither read from the cache nor written to it.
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
    /// It ran into the limit on output.
    pub is_cut: bool,
    /// The model has not answered yet, and continues when this message is sent back.
    #[serde(default)]
    pub is_paused: bool,
    /// If this is absent, as in an older checkpoint, the message is rebuilt from `text` and `calls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
}

/// A model's message in its provider's format. Later requests send it back as it is, because it may
/// hold signed or encrypted reasoning.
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
    /// Each as MCP lists it. On Anthropic, one with `defer_loading` is shown only once a search finds it.
    pub tools: &'a [Value],
    pub messages: Vec<Message<'a>>,
    /// The messages at which a prefix is to be cached, or was.
    pub breakpoints: Vec<usize>,
    pub most_output: u32,
}

impl Request<'_> {
    /// No fewer than its prompt's tokens: a token is at least a byte, and the provider adds its own
    /// framing. `known` gives the real count up to a message, with that message, on this very model.
    pub fn most_tokens(&self, known: Option<(usize, u64)>) -> u64 {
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
    /// The request was not taken, and may be later.
    Unavailable,
    /// It will not be taken as it is.
    Refused,
    /// No finished answer arrived, but the call may have been billed.
    Lost,
    /// It was answered with what cannot be used, such as arguments that are not JSON.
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
