//! Tests the model driver against a mock of Anthropic's Messages API on loopback.

use std::process::Command;
use std::sync::Arc;

use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{Scratch, assert_refused, bench, command, expect_exit};

struct Mock {
    url: String,
    requests: Arc<Mutex<Vec<Value>>>,
    _runtime: Runtime,
}

fn search_blocks() -> [Value; 2] {
    let found = json!({"type": "tool_search_tool_search_result", "tool_references": [{"type": "tool_reference", "tool_name": "crm__accounts__search"}]});
    [
        json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25", "input": {"query": "account"}}),
        json!({"type": "tool_search_tool_result", "tool_use_id": "srvtoolu_1", "content": found}),
    ]
}

/// The mock model's next message. It looks up who owns the account that the task names, on either
/// surface.
fn reply(request: &Value) -> Vec<Value> {
    let messages = request["messages"].as_array().unwrap();
    if let [_, _, results] = &messages[..] {
        let result: Value =
            serde_json::from_str(results["content"][0]["content"].as_str().unwrap()).unwrap();
        return vec![
            json!({"type": "text", "text": format!("ANSWER: {}", result["steps"][0]["result"]["items"][0]["owner"])}),
        ];
    }
    let task = messages[0].to_string();
    let args =
        json!({"query": task.split_once("looks after ").unwrap().1.split_once('?').unwrap().0});
    let call =
        |name, input| json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": input});
    match request["tools"][0]["name"].as_str().unwrap() {
        "tool_search_tool_bm25" => {
            [&search_blocks()[..], &[call("crm__accounts__search", args)]].concat()
        }
        _ => vec![call(
            "execute",
            json!({"steps": [{"capability": "crm.accounts.search", "args": args}]}),
        )],
    }
}

impl Mock {
    /// Each response reports 50,000 input and 2,000 output tokens, which cost $0.06 on this model.
    fn start() -> Self {
        Self::stopping_with("end_turn")
    }

    fn stopping_with(stop_reason: &'static str) -> Self {
        let runtime = Runtime::new().unwrap();
        let requests = Arc::<Mutex<Vec<Value>>>::default();
        let kept = Arc::clone(&requests);
        let answer = async move |Json(request): Json<Value>| {
            kept.lock().push(request.clone());
            Json(
                json!({"type": "message", "role": "assistant", "model": request["model"], "content": reply(&request),
                        "stop_reason": stop_reason, "usage": {"input_tokens": 50_000, "output_tokens": 2_000}}),
            )
        };
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(
            axum::serve(listener, Router::new().route("/v1/messages", post(answer))).into_future(),
        );
        Self { url, requests, _runtime: runtime }
    }

    fn run(&self, args: &[&str]) -> Command {
        let mut run = command(&[&["run", "--model", "claude-haiku-4-5"], args].concat());
        run.env("ANTHROPIC_API_KEY", "key-of-the-mock").env("ANTHROPIC_BASE_URL", &self.url);
        run
    }
}

#[test]
fn a_model_stops_at_its_spending_limit_and_resumes_when_it_is_raised() {
    let mock = Mock::start();
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let run = |ceiling| mock.run(&["account_owner", "--out", &out, "--max-cost", ceiling]);
    // Spending is saved, so the second run gets no further than the first.
    for _ in 0..2 {
        assert_refused(&mut run("0.13"), "$0.12 of $0.13 is spent");
        assert_eq!(mock.requests.lock().len(), 2);
    }
    let summary = &expect_exit(&mut run("1"), 0).0["summary"];
    assert_eq!(mock.requests.lock().len(), 4);
    assert_eq!(
        [&summary["passed"], &summary["billed_input_tokens"], &summary["billed_dollars"]],
        [&json!(2), &json!(100_000.0), &json!(0.12)]
    );
    bench(&["report", &out]);
    let report = std::fs::read_to_string(format!("{out}/report.md")).unwrap();
    assert!(
        report.contains("model claude-haiku-4-5") && !report.contains("No model was run"),
        "{report}"
    );
}

#[test]
fn a_refusal_fails_the_trial_and_is_not_retried() {
    let mock = Mock::stopping_with("refusal");
    let scratch = Scratch::new();
    let (output, _) =
        expect_exit(&mut mock.run(&["account_owner-1", "--out", &scratch.path("out")]), 0);
    assert_eq!(output["summary"]["passed"], 0);
    assert_eq!(mock.requests.lock().len(), 1);
}

#[test]
fn tool_search_defers_every_capability_and_sends_the_search_blocks_back() {
    let mock = Mock::start();
    let scratch = Scratch::new();
    let args = ["account_owner-1", "--surface", "tool_search", "--out", &scratch.path("out")];
    assert_refused(&mut command(&[&["run"], &args[..]].concat()), "tool_search is not run");
    assert_refused(
        &mut command(&[&["run", "--model", "claude-haiku-4-5"], &args[..]].concat()),
        "set ANTHROPIC_API_KEY",
    );

    let summary = &expect_exit(&mut mock.run(&args), 0).0["summary"];
    assert!(
        summary["passed"] == 1 && summary["tool_list_tokens"].as_f64() < Some(300.0),
        "{summary}"
    );
    let last = &mock.requests.lock()[1];
    let tools = last["tools"].as_array().unwrap();
    let loaded = Vec::from_iter(
        tools.iter().filter(|tool| tool["defer_loading"] != true).map(|tool| &tool["name"]),
    );
    assert_eq!(loaded, ["tool_search_tool_bm25", "inspect", "wait"]);
    assert!(tools.len() > 20 && tools[0]["type"] == "tool_search_tool_bm25_20251119");
    assert_eq!(last["messages"][1]["content"].as_array().unwrap()[..2], search_blocks());
}
