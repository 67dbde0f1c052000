//! Helpers that the three LLM API formats share, to parse a model's response or send one back.

use purser_core::result::is_too_deep;
use serde_json::{Value, json};

use super::{Api, Completion, Fault, FaultKind, Original, ToolCall, Usage};

/// A stop reason after which the answer can be used. Every other reason is a [`Fault`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// The model ended its turn, with an answer or with tool calls.
    Finished,
    /// The model reached a token limit.
    Limit,
    /// The model has not answered yet, and continues when its message is sent back.
    Paused,
}

/// Returns the elements of an array, and none for any other value.
pub(super) fn elements(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Returns the text of a string, and an empty text for any other value.
pub(super) fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Reads a token count. The upper bound keeps sums of counts from overflowing.
pub(super) fn count(tokens: &Value) -> u64 {
    tokens.as_u64().unwrap_or(0).min(u64::from(u32::MAX))
}

/// Reads usage in OpenAI's convention, where the prompt's count includes cache reads and writes.
pub(super) fn openai_usage(prompt: u64, details: &Value, output: u64, total: u64) -> Usage {
    let cache_read = count(&details["cached_tokens"]).min(prompt);
    // Some gateways use the second name.
    let written =
        count(&details["cache_write_tokens"]).max(count(&details["cache_creation_tokens"]));
    let cache_write = written.min(prompt - cache_read);
    Usage {
        input: prompt - cache_read - cache_write,
        cache_write,
        cache_read,
        // OpenAI counts reasoning as output, but some compatible servers count it only in the total.
        output: output.max(total.saturating_sub(prompt)),
    }
}

/// Returns the provider's description of an error. Google wraps its error object in an array.
pub(super) fn error_message(body: &Value) -> &str {
    text_of(&body.get(0).unwrap_or(body)["error"]["message"])
}

/// Some gateways report a failure with the status 200.
pub(super) fn no_message(body: &Value) -> Fault {
    Fault::new(FaultKind::Lost, format!("it answered with no message. {}", error_message(body)))
}

pub(super) fn refusal(reason: &str, explanation: &str) -> Fault {
    let message = format!("it refused to answer ({reason}). {explanation}");
    Fault::new(FaultKind::ModelRefusal, message)
}

/// This covers unknown stop reasons too, so a new one is never taken for a finished answer.
pub(super) fn unfinished(reason: &str, explanation: &str) -> Fault {
    let message = format!("it stopped before it had finished ({reason}). {explanation}");
    Fault::new(FaultKind::Lost, message)
}

fn malformed_call() -> Fault {
    Fault::new(FaultKind::Unreadable, "its answer has a malformed tool call")
}

/// Reads a call's arguments, which OpenAI sends as JSON text and some compatible servers as an object.
pub(super) fn parse_arguments(arguments: &Value) -> Result<Value, Fault> {
    match arguments {
        Value::String(text) => serde_json::from_str(text).map_err(|_| malformed_call()),
        Value::Object(_) => Ok(arguments.clone()),
        _ => Err(malformed_call()),
    }
}

impl ToolCall {
    /// Replaces a name that a provider would refuse in the next request, and arguments that are
    /// nested too deeply to be read back from a checkpoint.
    pub(super) fn read(id: &Value, name: &Value, arguments: Value) -> Result<Self, Fault> {
        let id = id.as_str().ok_or_else(malformed_call)?;
        let name = name.as_str().filter(|name| !name.is_empty()).ok_or_else(malformed_call)?;
        let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        Ok(Self {
            id: id.to_owned(),
            name: name.chars().take(64).map(allowed).collect(),
            arguments: if is_too_deep(&arguments) { Value::Null } else { arguments },
        })
    }

    /// Providers accept only an object as the arguments of an earlier call.
    pub(super) fn arguments_to_send(&self) -> Value {
        if self.arguments.is_object() { self.arguments.clone() } else { json!({}) }
    }
}

impl Completion {
    pub(super) fn read(
        stop: Stop,
        text: String,
        calls: Vec<ToolCall>,
        original: Original,
    ) -> Result<Self, Fault> {
        // Providers refuse a message that ends in reasoning, as an empty or a cut answer may.
        let can_be_sent_back = match stop {
            Stop::Finished => !calls.is_empty() || !text.trim().is_empty(),
            Stop::Limit => !calls.is_empty(),
            Stop::Paused => !original.parts.is_empty(),
        };
        let is_kept = can_be_sent_back && !original.parts.iter().any(is_too_deep);
        if stop == Stop::Paused && !is_kept {
            return Err(unfinished("paused", "Its message cannot be sent back."));
        }
        Ok(Self {
            text,
            calls,
            is_truncated: stop == Stop::Limit,
            is_paused: stop == Stop::Paused,
            original: is_kept.then_some(original),
        })
    }

    /// Returns the message as the provider sent it, unless it is in another API's format.
    pub(super) fn original_parts(&self, api: Api) -> Option<&[Value]> {
        let original = self.original.as_ref().filter(|original| original.api == api)?;
        Some(original.parts.as_slice())
    }

    /// Returns the text for a message that is rebuilt without its original. Providers refuse an
    /// empty message, so one with neither text nor calls gets a placeholder.
    pub(super) fn text_to_send(&self) -> Option<&str> {
        match self.text.trim() {
            "" => self.calls.is_empty().then_some("(nothing)"),
            text => Some(text),
        }
    }
}
