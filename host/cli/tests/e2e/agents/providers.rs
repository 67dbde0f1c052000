//! Tests what each provider's API requires: its models, its reasoning, its cache and its stop reasons.

use axum::Json;
use axum::response::IntoResponse;
use purser_core::Digest;
use serde_json::{Value, json};

use super::formats::{body_of, output_message, reasoning, thinking};
use super::model::{APIS, Api, Chat, Model, Reply, answer, assign, diagnosis, sales_demo, verdict};
use crate::demo_home::text;

const SOLO: [&str; 3] = ["run", "Go.", "--solo"];

fn reads(count: usize) -> Reply {
    let steps = json!({"steps": [{"capability": "crm.accounts.search", "args": {"limit": 1}}]});
    Reply::Calls(vec![("execute", steps); count])
}

fn raw(body: Value) -> Reply {
    Reply::Raw(Json(body).into_response())
}

/// Returns an answer that looks complete, except for its stop reason.
fn stopped_by(reason: &str, api: Api, chat: &Chat, reply: Reply) -> Reply {
    let mut body = body_of(api, chat, reply, 1_000);
    match (api, reason) {
        (Api::Anthropic, _) => body["stop_reason"] = json!(reason),
        (Api::ChatCompletions, _) => body["choices"][0]["finish_reason"] = json!(reason),
        (Api::Responses, "cancelled") => body["status"] = json!(reason),
        (Api::Responses, "refusal") => {
            let mut message = output_message("no", "final_answer", "");
            message["content"] = json!([{"type": "refusal", "refusal": "I cannot help."}]);
            body["output"].as_array_mut().unwrap().push(message);
        }
        (Api::Responses, "server_error" | "bio_policy") => {
            body["status"] = json!("failed");
            body["error"] = json!({"code": reason, "message": "It failed."});
        }
        (Api::Responses, _) => {
            body["status"] = json!("incomplete");
            body["incomplete_details"] = json!({"reason": reason});
        }
    }
    raw(body)
}

#[test]
fn the_default_models_are_current_and_charged_at_their_list_prices() {
    let (demo, token) = sales_demo();
    // The rates are in nanodollars for a token: input, cache write, cache read and output.
    for (api, flags, name, [input, write, read, output]) in [
        (Api::Anthropic, vec![], "claude-haiku-5-5", [100, 125, 10, 500]),
        (Api::Anthropic, vec!["--complex"], "claude-opus-5-6", [4_000, 5_000, 200, 20_000]),
        (Api::Responses, vec![], "gpt-6-luna", [100, 125, 10, 500]),
        (Api::Responses, vec!["--complex"], "gpt-6.2-sol", [2_000, 2_500, 100, 10_000]),
    ] {
        let model = Model::start(api, |_| answer("Yes."));
        let report = model.run(&demo, &token, &[&SOLO[..], &flags[..]].concat());
        assert_eq!(model.chats()[0].body["model"], name);
        let call = &report["cost"]["calls"][0];
        let usage = json!({"input": 600, "cache_write": 400, "cache_read": 2_000, "output": 100});
        let cost: u64 = 600 * input + 400 * write + 2_000 * read + 100 * output;
        assert_eq!(call["usage"], usage, "{name}");
        assert_eq!(call["nanodollars"], cost, "{name}");
    }
}

#[test]
fn a_long_prompt_is_charged_at_the_higher_prices() {
    let (demo, token) = sales_demo();
    let model =
        Model::start(Api::Anthropic, |_| Reply::WithPromptTokens(98_001, answer("Yes.").into()));
    let cost: u64 = 97_601 * 500 + 400 * 625 + 2_000 * 50 + 100 * 2_500;
    assert_eq!(model.run(&demo, &token, &SOLO)["cost"]["nanodollars"], cost);
}

#[test]
fn a_models_name_reaches_the_provider_exactly_as_given() {
    let (demo, token) = sales_demo();
    for api in APIS {
        let provider = if api == Api::Anthropic { "anthropic" } else { "openai" };
        for name in ["mistral-medium", "team::Qwen/qwen3-max"] {
            let entry =
                format!("\"{name}\" = {{ provider = \"{provider}\", input = 0, output = 0 }}");
            demo.write("prices.toml", &format!("dated = \"today\"\n[models]\n{entry}"));
            let model = Model::start(api, |_| answer("Yes."));
            model.run(&demo, &token, &["run", "Go.", "--solo", "--model", name]);
            assert_eq!(model.chats()[0].body["model"], name);
        }
    }
}

#[test]
fn openais_prompt_cache_is_left_on() {
    let (demo, token) = sales_demo();
    for api in [Api::Responses, Api::ChatCompletions] {
        let model = Model::start(api, |_| answer("Yes."));
        model.run(&demo, &token, &SOLO);
        assert!(model.chats()[0].body["prompt_cache_options"].is_null());
    }
}

#[test]
fn reasoning_items_are_resent_from_the_checkpoint_and_openai_stores_nothing() {
    let (demo, token) = sales_demo();
    let outage = Model::start(Api::Responses, |chat| match chat.turn {
        0 => reads(2),
        _ => Reply::Raw(axum::http::StatusCode::UNAUTHORIZED.into_response()),
    });
    let stopped = outage.run(&demo, &token, &SOLO);
    let model = Model::start(Api::Responses, |_| answer("Yes."));
    assert_eq!(model.run(&demo, &token, &["resume", text(&stopped["id"])])["answer"], "Yes.");

    let issued = body_of(Api::Responses, &outage.chats()[0], reads(2), 1_000);
    let sent = model.chats().remove(0).body;
    assert_eq!(json!(sent["input"].as_array().unwrap()[1..5]), issued["output"]);
    assert_eq!(sent["store"], false);
    assert_eq!(sent["include"], json!(["reasoning.encrypted_content"]));
    assert!(sent["previous_response_id"].is_null());
}

#[test]
fn thinking_blocks_are_sent_back_unchanged_and_in_order() {
    let (demo, token) = sales_demo();
    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "inspect", "input": {}});
    let content = json!([
        thinking(0),
        {"type": "text", "text": "I will look twice.\n"},
        call("toolu_1"),
        {"type": "redacted_thinking", "data": "sealed"},
        thinking(4),
        call("toolu_2"),
    ]);
    let first = json!({"content": content, "stop_reason": "tool_use"});
    let model = Model::start(Api::Anthropic, move |chat| match chat.turn {
        0 => raw(first.clone()),
        _ => answer("Yes."),
    });
    assert_eq!(model.run(&demo, &token, &SOLO)["answer"], "Yes.");
    assert_eq!(model.chats()[1].body["messages"][1]["content"], content);
}

#[test]
fn geminis_thought_signatures_are_sent_back_over_chat_completions() {
    let (demo, token) = sales_demo();
    let entry = "gemini-test = { provider = \"openai\", input = 0, output = 0 }";
    demo.write("prices.toml", &format!("dated = \"today\"\n[models]\n{entry}"));
    let signed = || json!({"google": {"thought_signature": "c2lnbmVk"}});
    let model = Model::start(Api::ChatCompletions, move |chat| {
        if chat.turn > 0 {
            return answer("Yes.");
        }
        let mut body = body_of(Api::ChatCompletions, chat, reads(1), 1_000);
        body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signed();
        raw(body)
    });
    let report = model.run(&demo, &token, &["run", "Go.", "--solo", "--model", "gemini-test"]);
    assert_eq!(report["answer"], "Yes.");
    assert_eq!(model.chats()[1].body["messages"][2]["tool_calls"][0]["extra_content"], signed());
}

#[test]
fn one_providers_reasoning_is_not_sent_to_another() {
    let (demo, token) = sales_demo();
    let cheap = Model::start(Api::Anthropic, |_| Reply::Calls(vec![("no_such_tool", json!({}))]));
    let frontier = Model::start(Api::Responses, |_| answer("Yes."));
    let args = ["run", "Go.", "--solo", "--frontier", "gpt-6.2-sol"];
    let mut command = cheap.command(&demo, &token, &args);
    frontier.add_variables(&mut command);
    demo.output_of(&mut command).unwrap().success().unwrap();
    let chat = frontier.chats().remove(0);
    assert_eq!(chat.results.len(), 2);
    assert!(!chat.body.to_string().contains("signed-at"));
}

#[test]
fn a_refused_or_unfinished_answer_is_charged_but_neither_accepted_nor_acted_on() {
    let (demo, token) = sales_demo();
    // A refusal gets one attempt, and any other unfinished answer gets three.
    for (api, reason, attempts) in [
        (Api::Anthropic, "refusal", 1),
        (Api::Anthropic, "schema_enforcement_failed", 3),
        (Api::Anthropic, "a_future_reason", 3),
        (Api::Responses, "refusal", 1),
        (Api::Responses, "content_filter", 1),
        (Api::Responses, "bio_policy", 1),
        (Api::Responses, "server_error", 3),
        (Api::Responses, "max_messages", 3),
        (Api::Responses, "cancelled", 3),
        (Api::ChatCompletions, "content_filter", 1),
        (Api::ChatCompletions, "error", 3),
    ] {
        let model = Model::start(api, move |chat| stopped_by(reason, api, chat, reads(1)));
        let report = model.run(&demo, &token, &SOLO);
        assert_eq!(report["stop_reason"], "model_unavailable", "{api:?} {reason}");
        assert!(text(&report["stop_detail"]).contains(reason), "{report:#}");
        assert!(report["answer"].is_null());
        assert_eq!(model.chats().len(), attempts, "{api:?} {reason}");
        assert_eq!(report["cost"]["calls"][attempts - 1]["usage"]["output"], 100);
    }
    assert_eq!(demo.purser(&["audit", "export"]), "");
}

#[test]
fn a_workers_refusal_fails_its_subtask_and_the_supervisor_is_told() {
    let (demo, token) = sales_demo();
    let model = Model::start(Api::Anthropic, |chat| match (chat.role, chat.turn) {
        ("supervisor", 0) => assign(&[("Look.", "crm.read")]),
        ("supervisor", _) => answer("It is fine."),
        ("critic", _) => verdict(true),
        _ => stopped_by("refusal", Api::Anthropic, chat, answer("It is fine.")),
    });
    let report = model.run(&demo, &token, &["run", "Go."]);
    assert_eq!(diagnosis(&report), ("done", vec!["partial_completion"]));
    let told = model.chats().remove(2).last;
    assert_eq!(told["reports"][0]["succeeded"], false);
    assert!(text(&told["reports"][0]["cut_short"]).contains("refused"));
}

#[test]
fn a_truncated_answer_is_not_final_even_if_it_holds_a_whole_object() {
    let (demo, token) = sales_demo();
    for (api, reason) in [
        (Api::Anthropic, "max_tokens"),
        (Api::Anthropic, "model_context_window_exceeded"),
        (Api::Responses, "max_output_tokens"),
        (Api::ChatCompletions, "length"),
    ] {
        let model = Model::start(api, move |chat| stopped_by(reason, api, chat, answer("Yes.")));
        let report = model.run(&demo, &token, &SOLO);
        assert_eq!(report["stop_reason"], "step_cap", "{report:#}");
        assert_eq!(report["succeeded"], false);
    }
}

#[test]
fn reasoning_that_was_cut_off_is_not_sent_back() {
    let (demo, token) = sales_demo();
    let of_anthropic = json!({"content": [thinking(0)], "stop_reason": "max_tokens"});
    let of_openai = json!({"output": [reasoning("0")], "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}});
    for (api, cut) in [(Api::Anthropic, of_anthropic), (Api::Responses, of_openai)] {
        let model = Model::start(api, move |chat| match (chat.role, chat.turn) {
            ("supervisor", 0) => raw(cut.clone()),
            ("supervisor", _) => answer("Yes."),
            _ => verdict(true),
        });
        let report = model.run(&demo, &token, &["run", "Go."]);
        assert_eq!(diagnosis(&report), ("done", vec![]), "{report:#}");
    }
}

#[test]
fn a_paused_turn_is_sent_back_and_continued() {
    let (demo, token) = sales_demo();
    let content = json!([
        {"type": "text", "text": "I will search."},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25", "input": {"query": "accounts"}},
    ]);
    let paused = json!({"content": content, "stop_reason": "pause_turn"});
    let model = Model::start(Api::Anthropic, move |chat| match chat.turn {
        0 => raw(paused.clone()),
        _ => answer("Found."),
    });
    assert_eq!(model.run(&demo, &token, &SOLO)["answer"], "Found.");
    let sent = model.chats().remove(1).body;
    assert_eq!(sent["messages"][1], json!({"role": "assistant", "content": content}));
    assert!(sent["messages"][2].is_null());
}

#[test]
fn commentary_alone_is_not_an_answer() {
    let (demo, token) = sales_demo();
    let output = [reasoning("0"), output_message("0", "commentary", "I will look.")];
    let commentary = json!({"status": "completed", "output": output});
    let model = Model::start(Api::Responses, move |chat| match chat.turn {
        0 => raw(commentary.clone()),
        _ => answer("Found."),
    });
    assert_eq!(model.run(&demo, &token, &SOLO)["answer"], "Found.");
    assert_eq!(model.chats()[1].body["input"][2]["phase"], "commentary");
}

#[test]
fn a_checkpoint_from_release_0_1_is_resumed() {
    let (demo, token) = sales_demo();
    let price = json!({"input": 1_000_000_000, "output": 2_000_000_000, "cache_write": 1_250_000_000, "cache_read": 100_000_000});
    let haiku = json!({"name": "claude-haiku-4-5", "provider": "anthropic", "price": price});
    let limits = json!({"cost": 500_000_000, "tool_calls": 8, "workers": 8, "context_tokens": 60_000, "output_tokens": 4_096});
    let started = json!({
        "event": "started", "id": "agt_old", "task": "Go.", "tenant": "acme", "user": "sales", "scopes": ["crm.read"],
        "url": null, "is_solo": true, "is_complex": false, "limits": limits, "cheap": haiku, "frontier": haiku,
        "prices_dated": "2026-12-26", "trace": null,
    });
    let asked = json!({"event": "asked", "thread": 0, "escalation": null, "worst_case": 30_000_000, "caches": true});
    let whole = json!([
        {"ThoughtSignature": "old"},
        {"ReasoningContent": "Let me see."},
        {"ToolCall": {"call_id": "toolu_1", "fn_name": "inspect", "fn_arguments": {}}},
    ]);
    let calls = json!([{"id": "toolu_1", "name": "inspect", "arguments": {}}]);
    let said = json!({"text": "", "calls": calls, "is_cut": false, "whole": whole});
    let usage = json!({"input": 1_000, "cache_write": 0, "cache_read": 0, "output": 100});
    let answered = json!({"event": "answered", "said": said, "usage": usage});
    for (number, event) in [started, asked, answered].iter().enumerate() {
        let key = Digest::of_json(json!(["agent", "agt_old", number]));
        let row = (key.0, json!([event]).to_string());
        demo.journal()
            .execute("INSERT INTO keys (key, tenant, value) VALUES (?1, 'acme', ?2)", row)
            .unwrap();
    }

    let model = Model::start(Api::Anthropic, |_| answer("Yes."));
    let report = model.run(&demo, &token, &["resume", "agt_old"]);
    assert_eq!(report["answer"], "Yes.");
    assert_eq!(report["cost"]["calls"][0]["nanodollars"], 1_200_000);
    assert_eq!(model.chats()[0].results.len(), 1);
}
