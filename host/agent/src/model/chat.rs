//! The Chat Completions API, as OpenAI-compatible servers and gateways offer it.

use serde_json::{Value, json};

use super::wire::{self, Stop, count, elements, text_of};
use super::{Api, Completion, Fault, Message, Original, Request, ToolCall, Usage};

/// The fields in which servers put reasoning that they need back, on a message or on a tool call.
/// Gemini's thought signatures are in `extra_content`.
const REASONING_FIELDS: [&str; 3] = ["extra_content", "reasoning_content", "reasoning_details"];

/// OpenAI's reasoning models refuse `max_tokens`, while many other servers know no other name.
const REASONING_MODEL_PREFIXES: [&str; 5] = ["gpt-5", "gpt-6", "o1", "o3", "o4"];

pub(super) fn encode(model: &str, request: &Request<'_>) -> Value {
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    let mut calls: &[ToolCall] = &[];
    for message in request.messages.iter().copied() {
        match message {
            Message::User(text) => messages.push(json!({"role": "user", "content": text})),
            Message::Assistant(completion) => {
                calls = completion.calls.as_slice();
                match completion.original_parts(Api::ChatCompletions) {
                    Some(original) => messages.extend_from_slice(original),
                    None => messages.push(assistant_message(completion.text_to_send(), calls)),
                }
            }
            Message::Results(results) => {
                messages.extend(calls.iter().zip(results).map(|(call, result)| {
                    json!({"role": "tool", "tool_call_id": call.id, "content": result.to_string()})
                }));
            }
        }
    }
    let mut body = json!({"model": model, "stream": false, "messages": messages});
    let is_reasoning_model =
        REASONING_MODEL_PREFIXES.iter().any(|prefix| model.starts_with(*prefix));
    let limit_field = if is_reasoning_model { "max_completion_tokens" } else { "max_tokens" };
    body[limit_field] = json!(request.max_output_tokens);
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool_definition).collect();
    }
    body
}

fn tool_definition(tool: &Value) -> Value {
    json!({"type": "function", "function": {
        "name": tool["name"],
        "description": text_of(&tool["description"]),
        "parameters": tool["inputSchema"],
    }})
}

fn assistant_message(text: Option<&str>, calls: &[ToolCall]) -> Value {
    let mut message = json!({"role": "assistant", "content": text.unwrap_or_default()});
    if !calls.is_empty() {
        message["tool_calls"] = calls.iter().map(encode_call).collect();
    }
    message
}

fn encode_call(call: &ToolCall) -> Value {
    let arguments = call.arguments_to_send().to_string();
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
}

fn decode_call(call: &Value) -> Result<ToolCall, Fault> {
    let arguments = wire::parse_arguments(&call["function"]["arguments"])?;
    ToolCall::read(&call["id"], &call["function"]["name"], arguments)
}

fn copy_reasoning(from: &Value, to: &mut Value) {
    for field in REASONING_FIELDS {
        if !from[field].is_null() {
            to[field] = from[field].clone();
        }
    }
}

fn stop_reason(choice: &Value) -> Result<Stop, Fault> {
    let refusal = text_of(&choice["message"]["refusal"]);
    if !refusal.is_empty() {
        return Err(wire::refusal("refusal", refusal));
    }
    // Compatible servers have their own words for a normal end, and some give no reason at all.
    match text_of(&choice["finish_reason"]).to_ascii_lowercase().as_str() {
        "" | "stop" | "tool_calls" | "function_call" | "eos" | "eos_token" | "end_turn"
        | "stop_sequence" | "tool_use" => Ok(Stop::Finished),
        "length" | "max_tokens" | "model_length" | "model_context_window_exceeded" => {
            Ok(Stop::Limit)
        }
        reason if reason == "refusal" || reason.starts_with("content_filter") => {
            Err(wire::refusal(reason, ""))
        }
        other => Err(wire::unfinished(other, wire::error_message(choice))),
    }
}

pub(super) fn decode(body: &Value) -> Result<Completion, Fault> {
    let choice = &body["choices"][0];
    if choice.is_null() {
        return Err(wire::no_message(body));
    }
    let stop = stop_reason(choice)?;
    let received = &choice["message"];
    let text: String = match &received["content"] {
        Value::Array(chunks) => chunks
            .iter()
            .filter(|chunk| chunk["type"] == "text")
            .map(|chunk| text_of(&chunk["text"]))
            .collect(),
        content => text_of(content).to_owned(),
    };
    let received_calls = elements(&received["tool_calls"]);
    let calls = received_calls.iter().map(decode_call).collect::<Result<Vec<_>, _>>()?;

    // Servers refuse some of their own output fields as input, so only the known ones are kept.
    let mut message = assistant_message(Some(text.as_str()), &calls);
    copy_reasoning(received, &mut message);
    for (index, call) in received_calls.iter().enumerate() {
        copy_reasoning(call, &mut message["tool_calls"][index]);
    }
    Completion::read(
        stop,
        text,
        calls,
        Original { api: Api::ChatCompletions, parts: vec![message] },
    )
}

pub(super) fn usage(reported: &Value) -> Usage {
    wire::openai_usage(
        count(&reported["prompt_tokens"]),
        &reported["prompt_tokens_details"],
        count(&reported["completion_tokens"]),
        count(&reported["total_tokens"]),
    )
}
