//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::wire::{self, Stop, count, elements, text_of};
use super::{Api, Completion, Fault, Message, Original, Request, ToolCall, Usage};

pub(super) const API_VERSION: &str = "2026-10-21";

pub(super) fn encode(model: &str, request: &Request<'_>) -> Value {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    let mut calls: &[ToolCall] = &[];
    for (index, message) in request.messages.iter().copied().enumerate() {
        match message {
            Message::User(text) => messages.push(("user", vec![text_block(text)])),
            Message::Assistant(completion) => {
                calls = completion.calls.as_slice();
                messages.push(("assistant", assistant_blocks(completion)));
            }
            // A paused turn has no results. The model continues if no user message follows it.
            Message::Results([]) => {}
            Message::Results(results) => {
                let blocks = calls.iter().zip(results).map(|(call, result)| {
                    json!({"type": "tool_result", "tool_use_id": call.id, "content": result.to_string()})
                });
                messages.push(("user", blocks.collect()));
            }
        }
        // The cache mark goes on a user message, because the model's own must go back unchanged.
        if request.breakpoints.contains(&index)
            && let Some((_, blocks)) = messages.iter_mut().rfind(|(role, _)| *role == "user")
            && let Some(block) = blocks.last_mut()
        {
            block["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    let messages: Vec<Value> =
        messages.iter().map(|(role, blocks)| json!({"role": role, "content": blocks})).collect();
    let mut body = json!({
        "model": model,
        "max_tokens": request.max_output_tokens,
        "system": request.system,
        "messages": messages,
    });
    if !request.tools.is_empty() {
        body["tools"] = Value::Array(tool_definitions(request.tools));
    }
    body
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Thinking blocks are signed, so they must go back unchanged and in their original positions.
fn assistant_blocks(completion: &Completion) -> Vec<Value> {
    if let Some(blocks) = completion.original_parts(Api::Messages) {
        return blocks.to_vec();
    }
    let calls = completion.calls.iter().map(|call| {
        json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments_to_send()})
    });
    completion.text_to_send().map(text_block).into_iter().chain(calls).collect()
}

/// Adds Anthropic's search tool if any tool is deferred until a search finds it.
fn tool_definitions(tools: &[Value]) -> Vec<Value> {
    let is_deferred = |tool: &Value| tool["defer_loading"] == true;
    let mut definitions = Vec::new();
    if tools.iter().any(is_deferred) {
        definitions.push(
            json!({"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}),
        );
    }
    for tool in tools {
        let mut definition = json!({
            "name": tool["name"],
            "description": text_of(&tool["description"]),
            "input_schema": tool["inputSchema"],
        });
        if is_deferred(tool) {
            definition["defer_loading"] = Value::Bool(true);
        }
        definitions.push(definition);
    }
    definitions
}

pub(super) fn decode(body: &Value) -> Result<Completion, Fault> {
    if !body["content"].is_array() {
        return Err(wire::no_message(body));
    }
    let stop = match body["stop_reason"].as_str().unwrap_or("no stop reason") {
        "end_turn" | "stop_sequence" | "tool_use" => Stop::Finished,
        "max_tokens" | "model_context_window_exceeded" => Stop::Limit,
        "pause_turn" => Stop::Paused,
        "refusal" => {
            return Err(wire::refusal("refusal", text_of(&body["stop_details"]["explanation"])));
        }
        other => return Err(wire::unfinished(other, "")),
    };
    let mut text = String::new();
    let mut calls = Vec::new();
    let mut parts = Vec::new();
    for block in elements(&body["content"]) {
        let mut part = block.clone();
        match text_of(&block["type"]) {
            // Anthropic may send an empty text block, but refuses to take one back.
            "text" if text_of(&block["text"]).is_empty() => continue,
            "text" => text.push_str(text_of(&block["text"])),
            "tool_use" => {
                let call = ToolCall::read(&block["id"], &block["name"], block["input"].clone())?;
                part["name"] = json!(call.name);
                part["input"] = call.arguments_to_send();
                calls.push(call);
            }
            _ => {}
        }
        parts.push(part);
    }
    // Whatever follows the last tool call of a cut answer is incomplete.
    while stop == Stop::Limit && parts.last().is_some_and(|part| part["type"] != "tool_use") {
        parts.pop();
    }
    Completion::read(stop, text, calls, Original { api: Api::Messages, parts })
}

/// `input_tokens` leaves out cache reads and writes, and `output_tokens` includes thinking.
pub(super) fn usage(reported: &Value) -> Usage {
    Usage {
        input: count(&reported["input_tokens"]),
        cache_write: count(&reported["cache_creation_input_tokens"]),
        cache_read: count(&reported["cache_read_input_tokens"]),
        output: count(&reported["output_tokens"]),
    }
}
