//! Parses requests and writes responses for the mock model's three APIs. It rejects a request that the real
//! provider would reject.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::model::{Api, Chat, KEY, Reply};
use crate::demo_home::text;
use crate::mock::Request;

const RETIRED_MODELS: [&str; 3] = ["claude-sonnet-4-5", "gpt-5", "gpt-5-mini"];

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.to_owned()) }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn parts(content: &Value) -> Vec<Value> {
    content.as_array().cloned().unwrap_or_else(|| vec![json!({"type": "text", "text": content})])
}

fn is_tool_name(name: &Value) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    name.as_str().is_some_and(|name| !name.is_empty() && name.chars().all(is_allowed))
}

/// Returns a thinking block whose signature holds only at this position in a message.
pub(super) fn thinking(position: usize) -> Value {
    json!({"type": "thinking", "thinking": " Let me see.\n", "signature": format!("signed-at-{position}")})
}

pub(super) fn reasoning(id: &str) -> Value {
    json!({"type": "reasoning", "id": format!("rs_{id}"), "summary": [], "encrypted_content": format!("sealed-{id}")})
}

/// Returns a message item of the Responses API.
pub(super) fn output_message(id: &str, phase: &str, said: &str) -> Value {
    json!({
        "type": "message", "id": format!("msg_{id}"), "role": "assistant", "status": "completed", "phase": phase,
        "content": [{"type": "output_text", "text": said, "annotations": []}],
    })
}

/// Returns the system prompt and the other messages of a valid request.
fn read_anthropic(request: &Request, body: &Value) -> Result<(String, Vec<Value>), String> {
    require(request.uri.path() == "/v1/messages", "the path is wrong")?;
    require(request.header("x-api-key") == KEY, "the key is wrong")?;
    let version = request.header("anthropic-version");
    require(matches!(version, "2023-06-01" | "2026-10-21"), "the version is unknown")?;
    require(body["max_tokens"].is_u64(), "max_tokens is missing")?;
    require(request.body.matches("cache_control").count() <= 4, "there are too many cache marks")?;
    for tool in list(&body["tools"]) {
        require(tool["input_schema"]["type"] == "object", "a tool has no schema")?;
    }
    let messages = list(&body["messages"]);
    for message in messages {
        let blocks = parts(&message["content"]);
        let last = blocks.last().ok_or("a message is empty")?;
        require(last["type"] != "thinking", "a message ends in a thinking block")?;
        for (position, block) in blocks.iter().enumerate() {
            match text(&block["type"]) {
                "text" => require(block["text"] != "", "a text block is empty"),
                "thinking" => {
                    require(*block == thinking(position), "a thinking block was changed or moved")
                }
                "tool_use" => require(
                    is_tool_name(&block["name"]) && block["input"].is_object(),
                    "a tool call is malformed",
                ),
                _ => Ok(()),
            }?;
        }
    }
    let last = messages.last().ok_or("there is no message")?;
    let is_paused =
        list(&last["content"]).last().is_some_and(|block| block["type"] == "server_tool_use");
    require(last["role"] == "user" || is_paused, "this model does not support prefill")?;
    Ok((body["system"].to_string(), messages.to_vec()))
}

/// Returns the system prompt of a valid request, and its items in the form of chat messages.
fn read_responses(request: &Request, body: &Value) -> Result<(String, Vec<Value>), String> {
    require(request.uri.path() == "/v1/responses", "function tools need /v1/responses")?;
    require(request.header("authorization") == format!("Bearer {KEY}"), "the key is wrong")?;
    require(body["max_output_tokens"].is_u64(), "max_output_tokens is missing")?;
    for tool in list(&body["tools"]) {
        require(is_tool_name(&tool["name"]), "a tool has no name")?;
        require(tool["strict"] == false, "strict mode does not allow this schema")?;
    }
    let items = list(&body["input"]);
    let mut messages: Vec<Value> = Vec::new();
    for (index, item) in items.iter().enumerate() {
        if item["role"] == "user" {
            messages.push(item.clone());
            continue;
        }
        if item["type"] == "function_call_output" {
            messages.push(
                json!({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}),
            );
            continue;
        }
        // The mock issues each item after a reasoning item whose id has the same suffix.
        if let Some((_, id)) = item["id"].as_str().and_then(|id| id.split_once('_')) {
            if item["type"] == "reasoning" {
                let next = items.get(index + 1).and_then(|next| next["id"].as_str());
                require(
                    next.is_some_and(|next| next.ends_with(id)),
                    "a reasoning item lacks its following item",
                )?;
            } else {
                require(
                    items[..index].last() == Some(&reasoning(id)),
                    "an item lacks its reasoning item",
                )?;
            }
        }
        if messages.last().is_none_or(|message| message["role"] != "assistant") {
            messages.push(json!({"role": "assistant", "content": "", "tool_calls": []}));
        }
        if item["type"] == "function_call" {
            require(
                is_tool_name(&item["name"]) && item["arguments"].is_string(),
                "a tool call is malformed",
            )?;
            let calls = messages.last_mut().unwrap()["tool_calls"].as_array_mut().unwrap();
            calls.push(json!({"id": item["call_id"]}));
        }
    }
    Ok((body["instructions"].to_string(), messages))
}

/// Returns the system prompt and the other messages of a valid request.
fn read_chat_completions(request: &Request, body: &Value) -> Result<(String, Vec<Value>), String> {
    require(request.uri.path() == "/v1/chat/completions", "the path is wrong")?;
    require(request.header("authorization") == format!("Bearer {KEY}"), "the key is wrong")?;
    let is_gpt = text(&body["model"]).starts_with("gpt-");
    let limit = if is_gpt { "max_completion_tokens" } else { "max_tokens" };
    require(body[limit].is_u64(), "the limit on output is missing")?;
    let (system, messages) = list(&body["messages"]).split_first().ok_or("there is no message")?;
    for call in messages.iter().flat_map(|message| list(&message["tool_calls"])) {
        require(is_tool_name(&call["function"]["name"]), "a tool call is malformed")?;
        let signature = &call["extra_content"]["google"]["thought_signature"];
        let is_gemini = text(&body["model"]).starts_with("gemini-");
        require(!is_gemini || signature.is_string(), "a tool call lacks its thought signature")?;
    }
    Ok((system.to_string(), messages.to_vec()))
}

pub(super) fn read(api: Api, request: &Request) -> Result<Chat, String> {
    let body = request.json();
    require(!RETIRED_MODELS.contains(&text(&body["model"])), "the model has been retired")?;
    let (system, messages) = match api {
        Api::Anthropic => read_anthropic(request, &body),
        Api::Responses => read_responses(request, &body),
        Api::ChatCompletions => read_chat_completions(request, &body),
    }?;
    let mut asked = Vec::new();
    let mut answered = Vec::new();
    let mut results = Vec::new();
    let mut said = Vec::new();
    for message in &messages {
        asked.extend(list(&message["tool_calls"]).iter().map(|call| call["id"].clone()));
        for part in parts(&message["content"]) {
            match (text(&message["role"]), text(&part["type"])) {
                (_, "tool_use") => asked.push(part["id"].clone()),
                (_, "tool_result") => {
                    answered.push(part["tool_use_id"].clone());
                    results.push(part["content"].clone());
                }
                ("tool", _) => {
                    answered.push(message["tool_call_id"].clone());
                    results.push(part["text"].clone());
                }
                ("user", _) => said.push(text(&part["text"]).to_owned()),
                _ => {}
            }
        }
    }
    require(asked == answered, "the tool calls and their results do not match")?;
    let role = [("You supervise", "supervisor"), ("You review", "critic")]
        .into_iter()
        .find(|(phrase, _)| system.contains(phrase));
    Ok(Chat {
        role: role.map_or("worker", |(_, role)| role),
        turn: messages.iter().filter(|message| message["role"] == "assistant").count(),
        results: results.iter().map(|result| serde_json::from_str(text(result)).unwrap()).collect(),
        last: serde_json::from_str(said.last().unwrap()).unwrap_or_default(),
        task: said.swap_remove(0),
        body,
    })
}

/// A tool call's id, name and arguments.
type Call = (String, &'static str, Value);

/// A string is sent as it is, so that a script can send arguments that are not JSON.
fn encoded(arguments: &Value) -> String {
    arguments.as_str().map_or_else(|| arguments.to_string(), Into::into)
}

/// A thinking block precedes each other block.
fn write_anthropic(said: &str, calls: &[Call], fresh: u64) -> Value {
    let prose = (!said.is_empty()).then(|| json!({"type": "text", "text": said}));
    let uses = calls.iter().map(
        |(id, name, input)| json!({"type": "tool_use", "id": id, "name": name, "input": input}),
    );
    let mut content = Vec::new();
    for block in prose.into_iter().chain(uses) {
        content.push(thinking(content.len()));
        content.push(block);
    }
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "content": content,
        "stop_reason": if calls.is_empty() { "end_turn" } else { "tool_use" },
        "usage": {"input_tokens": fresh - 400, "cache_creation_input_tokens": 400, "cache_read_input_tokens": 2_000, "output_tokens": 100},
    })
}

/// A reasoning item precedes each other item.
fn write_responses(turn: usize, said: &str, calls: &[Call], fresh: u64) -> Value {
    let mut output = Vec::new();
    if !said.is_empty() {
        let id = turn.to_string();
        output.extend([reasoning(&id), output_message(&id, "final_answer", said)]);
    }
    for (id, name, input) in calls {
        output.push(reasoning(id));
        output.push(json!({
            "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name,
            "arguments": encoded(input), "status": "completed",
        }));
    }
    json!({
        "id": "resp_1", "object": "response", "status": "completed", "error": null, "output": output,
        "usage": {
            "input_tokens": fresh + 2_000, "input_tokens_details": {"cached_tokens": 2_000, "cache_write_tokens": 400},
            "output_tokens": 100, "output_tokens_details": {"reasoning_tokens": 60}, "total_tokens": fresh + 2_100,
        },
    })
}

fn write_chat_completions(said: &str, calls: &[Call], fresh: u64) -> Value {
    let uses = Vec::from_iter(calls.iter().map(|(id, name, input)| {
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": encoded(input)}})
    }));
    let (message, finish_reason) = if uses.is_empty() {
        (json!({"role": "assistant", "content": said}), "stop")
    } else {
        (json!({"role": "assistant", "content": null, "tool_calls": uses}), "tool_calls")
    };
    json!({
        "id": "chatcmpl-1", "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": fresh + 2_000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 2_000}},
    })
}

/// Returns the body of a response. It reports `fresh` uncached tokens (or those of `WithPromptTokens`), 2,000
/// from the cache and 100 of output. Except over chat completions, 400 of the fresh ones are cache writes.
pub(super) fn body_of(api: Api, chat: &Chat, reply: Reply, fresh: u64) -> Value {
    let (said, calls) = match reply {
        Reply::Raw(_) => panic!("a raw response has no body to change"),
        Reply::WithPromptTokens(tokens, reply) => return body_of(api, chat, *reply, tokens),
        Reply::Text(Value::String(prose)) => (prose, Vec::new()),
        Reply::Text(object) => (object.to_string(), Vec::new()),
        Reply::Calls(calls) => (String::new(), calls),
    };
    let calls: Vec<Call> = calls
        .into_iter()
        .enumerate()
        .map(|(n, (name, input))| (format!("call_{}_{n}", chat.turn), name, input))
        .collect();
    match api {
        Api::Anthropic => write_anthropic(&said, &calls, fresh),
        Api::Responses => write_responses(chat.turn, &said, &calls, fresh),
        Api::ChatCompletions => write_chat_completions(&said, &calls, fresh),
    }
}

pub(super) fn write(api: Api, chat: &Chat, reply: Reply) -> Response {
    match reply {
        Reply::Raw(response) => response,
        other => Json(body_of(api, chat, other, 1_000)).into_response(),
    }
}
