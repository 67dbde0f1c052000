//! OpenAI's Responses API, used statelessly: each request carries the whole conversation.
//!
//! Requests set no cache options, so OpenAI places its own cache breakpoint.

use serde_json::{Value, json};

use super::wire::{self, Stop, count, elements, text_of};
use super::{Api, Completion, Fault, Message, Original, Request, ToolCall, Usage};

pub(super) fn encode(model: &str, request: &Request<'_>) -> Value {
    let mut input = Vec::new();
    let mut calls: &[ToolCall] = &[];
    for message in request.messages.iter().copied() {
        match message {
            Message::User(text) => input.push(json!({"role": "user", "content": text})),
            Message::Assistant(reply) => {
                calls = reply.calls.as_slice();
                input.extend(assistant_items(reply));
            }
            Message::Results(results) => {
                input.extend(calls.iter().zip(results).map(|(call, result)| {
                    json!({"type": "function_call_output", "call_id": call.id, "output": result.to_string()})
                }));
            }
        }
    }
    let mut body = json!({
        "model": model,
        "max_output_tokens": request.max_output_tokens,
        "store": false,
        "instructions": request.system,
        "input": input,
    });
    // OpenAI stores nothing, so the reasoning has to travel with the conversation. The GPT-4
    // models do not reason.
    if !model.starts_with("gpt-4") {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool_definition).collect();
    }
    body
}

/// Strict mode is off, because it allows neither optional fields nor free-form objects.
fn tool_definition(tool: &Value) -> Value {
    json!({
        "type": "function",
        "name": tool["name"],
        "description": text_of(&tool["description"]),
        "parameters": tool["inputSchema"],
        "strict": false,
    })
}

/// Each reasoning item must go back together with the item that followed it.
fn assistant_items(reply: &Completion) -> Vec<Value> {
    if let Some(items) = reply.original_parts(Api::Responses) {
        return items.to_vec();
    }
    let message = reply.text_to_send().map(|text| json!({"role": "assistant", "content": text}));
    let calls = reply.calls.iter().map(|call| {
        let arguments = call.arguments_to_send().to_string();
        json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    });
    message.into_iter().chain(calls).collect()
}

fn stop_reason(body: &Value) -> Result<Stop, Fault> {
    let explanation = wire::error_message(body);
    match text_of(&body["status"]) {
        "completed" => Ok(Stop::Finished),
        "incomplete" => match body["incomplete_details"]["reason"].as_str().unwrap_or("incomplete")
        {
            "max_output_tokens" => Ok(Stop::Limit),
            "content_filter" => Err(wire::refusal("content_filter", explanation)),
            other => Err(wire::unfinished(other, explanation)),
        },
        "failed" => match body["error"]["code"].as_str().unwrap_or("failed") {
            code @ ("invalid_prompt" | "bio_policy" | "misalignment_policy_violation") => {
                Err(wire::refusal(code, explanation))
            }
            other => Err(wire::unfinished(other, explanation)),
        },
        "" => Err(wire::no_message(body)),
        other => Err(wire::unfinished(other, explanation)),
    }
}

pub(super) fn decode(body: &Value) -> Result<Completion, Fault> {
    let mut stop = stop_reason(body)?;
    let mut text = String::new();
    let mut calls = Vec::new();
    let mut parts = Vec::new();
    for item in elements(&body["output"]) {
        let mut part = item.clone();
        match text_of(&item["type"]) {
            "message" => {
                for content in elements(&item["content"]) {
                    if content["type"] == "refusal" {
                        return Err(wire::refusal("refusal", text_of(&content["refusal"])));
                    }
                    // Commentary is a progress note, and no part of the answer.
                    if item["phase"] != "commentary" {
                        text.push_str(text_of(&content["text"]));
                    }
                }
            }
            "function_call" => {
                let arguments = wire::parse_arguments(&item["arguments"])?;
                let call = ToolCall::read(&item["call_id"], &item["name"], arguments)?;
                part["name"] = json!(call.name);
                if !call.arguments.is_object() {
                    part["arguments"] = json!("{}");
                }
                calls.push(call);
            }
            _ => {}
        }
        parts.push(part);
    }
    // OpenAI refuses a reasoning item that no other item follows.
    while parts.last().is_some_and(|part| part["type"] == "reasoning") {
        parts.pop();
    }
    let has_commentary = parts.iter().any(|part| part["phase"] == "commentary");
    if stop == Stop::Finished && has_commentary && text.is_empty() && calls.is_empty() {
        stop = Stop::Paused;
    }
    Completion::read(stop, text, calls, Original { api: Api::Responses, parts })
}

pub(super) fn usage(reported: &Value) -> Usage {
    wire::openai_usage(
        count(&reported["input_tokens"]),
        &reported["input_tokens_details"],
        count(&reported["output_tokens"]),
        count(&reported["total_tokens"]),
    )
}
