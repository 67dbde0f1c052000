//! The agent's caps on tool calls and cost, its prices, and how it handles a model or a tool that fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::model::{APIS, Api, KEY, Model, Reply, answer, diagnosis, execute, sales_demo};
use crate::demo_home::{array, assert_refused, outcome, text};
use crate::mock::hang_up;

fn read() -> Reply {
    execute(&[("crm.account.get", json!({"account_id": "acc_001"}))])
}

fn spent(report: &Value) -> u64 {
    report["cost"]["nanodollars"].as_u64().unwrap()
}

#[test]
fn calls_past_the_cap_are_skipped() {
    for api in APIS {
        let (demo, token) = sales_demo();
        let steps = json!({"steps": [{"capability": "crm.accounts.search", "args": {"limit": 1}}]});
        let model = Model::start(api, move |chat| {
            if chat.turn == 0 {
                Reply::Calls(vec![("execute", steps.clone()); 10])
            } else {
                answer("Enough.")
            }
        });
        let report = model.run(&demo, &token, &["run", "Go.", "--solo"]);
        assert_eq!(
            (diagnosis(&report), &report["answer"]),
            (("step_cap", vec![]), &json!("Enough."))
        );
        let statuses = Vec::from_iter(
            model.chats()[1].results.iter().map(|result| text(&result["status"]).to_owned()),
        );
        assert_eq!(statuses, [vec!["done"; 8], vec!["skipped"; 2]].concat());
        assert_eq!(demo.purser(&["audit", "export"]).lines().count(), 8);

        // A model that keeps calling tools is stopped, and its results so far are reported.
        let report = Model::start(api, |_| read()).run(
            &demo,
            &token,
            &["run", "Go.", "--solo", "--max-tool-calls", "2"],
        );
        assert_eq!(
            (text(&report["stop_reason"]), array(&report["cost"]["calls"]).len()),
            ("step_cap", 4)
        );
        assert_eq!(report["workers"][0]["steps"][1]["result"]["id"], "acc_001");
    }
}

#[test]
fn a_model_call_that_could_exceed_the_cost_cap_is_neither_made_nor_recorded() {
    for api in APIS {
        let (demo, token) = sales_demo();
        let model =
            Model::start(api, |chat| if chat.turn < 7 { read() } else { answer("At last.") });
        let report = model.run(&demo, &token, &["run", "Go.", "--solo", "--max-cost", "0.001"]);
        assert_eq!(
            (text(&report["stop_reason"]), spent(&report), model.chats().len()),
            ("cost_cap", 0, 0)
        );

        let id = text(&report["id"]);
        let report = model.run(&demo, &token, &["resume", id, "--max-cost", "0.0032"]);
        let calls = array(&report["cost"]["calls"]).len();
        assert!(
            report["stop_reason"] == "cost_cap"
                && (1..8).contains(&calls)
                && spent(&report) <= 3_200_000,
            "{report:#}"
        );
        assert_eq!(model.chats().len(), calls);
        assert_eq!(
            model.run(&demo, &token, &["resume", id, "--max-cost", "1"])["answer"],
            "At last."
        );
        assert_eq!(model.chats().len(), 8);
    }
}

#[test]
fn a_model_outage_is_retried_and_ends_in_a_report_of_the_results_so_far() {
    for api in APIS {
        let (demo, token) = sales_demo();
        let is_back = Arc::new(AtomicBool::new(false));
        let works = Arc::clone(&is_back);
        let model = Model::start(api, move |chat| match chat.turn {
            0 => read(),
            _ if works.load(Ordering::SeqCst) => answer("Back."),
            _ => Reply::Raw(
                (StatusCode::from_u16(529).unwrap(), [("retry-after", "0")], "Overloaded")
                    .into_response(),
            ),
        });
        let report = model.run(&demo, &token, &["run", "Go.", "--solo"]);
        assert_eq!((diagnosis(&report), model.chats().len()), (("model_unavailable", vec![]), 4));
        assert_eq!(
            (
                array(&report["cost"]["calls"]).len(),
                &report["workers"][0]["steps"][0]["result"]["id"]
            ),
            (1, &json!("acc_001"))
        );
        is_back.store(true, Ordering::SeqCst);
        assert_eq!(model.run(&demo, &token, &["resume", text(&report["id"])])["answer"], "Back.");

        // A 401 is not retried, and an API key that it quotes is redacted.
        let refusal = json!({"error": {"message": format!("{KEY} is wrong")}});
        let model = Model::start(api, move |_| {
            Reply::Raw((StatusCode::UNAUTHORIZED, Json(refusal.clone())).into_response())
        });
        let report = model.run(&demo, &token, &["run", "Go."]);
        assert!(
            text(&report["stop_detail"]).contains("401. [key] is wrong")
                && model.chats().len() == 1
        );

        // A lost response may have been billed, so it is charged at the worst case.
        let first = Mutex::new(Some(()));
        let model = Model::start(api, move |_| {
            if { first.lock().unwrap().take() }.is_some() {
                Reply::Raw(hang_up())
            } else {
                answer("Yes.")
            }
        });
        let calls = model.run(&demo, &token, &["run", "Go.", "--solo"])["cost"]["calls"].take();
        assert!(
            calls[0]["usage"].is_null()
                && calls[0]["nanodollars"].as_u64() > calls[1]["nanodollars"].as_u64(),
            "{calls}"
        );
    }
}

#[test]
fn an_unknown_tool_or_a_failing_one_gives_an_error_result() {
    for api in APIS {
        let (demo, token) = sales_demo();
        let model = Model::start(api, |chat| match chat.turn {
            0 => Reply::Calls(vec![("crm.account.get", json!({})), ("execute", json!([1]))]),
            1 => execute(&[("crm.account.get", json!({"id": 1}))]),
            2 => execute(&[("crm.account.get", json!({"account_id": "acc_999"}))]),
            _ => answer("No such account."),
        });
        let report = model.run(&demo, &token, &["run", "Go.", "--solo"]);
        assert_eq!(
            (diagnosis(&report), &report["escalations"][0]["reason"]),
            (("done", vec![]), &json!("malformed_calls"))
        );
        let results = model.chats().pop().unwrap().results;
        let codes = Vec::from_iter(results.iter().map(|result| outcome(result).1));
        assert_eq!(codes, ["unknown_tool", "invalid_request", "invalid_arguments", "not_found"]);
    }
    // Arguments that are not JSON are paid for, and the frontier model is asked instead.
    let model = Model::start(Api::ChatCompletions, |chat| {
        if chat.body["model"] == "gpt-6.2-sol" {
            answer("Yes.")
        } else {
            Reply::Calls(vec![("execute", "{\"ste".into())])
        }
    });
    let (demo, token) = sales_demo();
    assert_eq!(spent(&model.run(&demo, &token, &["run", "Go.", "--solo"])), 170_000 + 3_200_000);
}

#[test]
fn a_model_needs_a_key_and_a_price() {
    let (demo, token) = sales_demo();
    let model = Model::start(Api::ChatCompletions, |_| answer("Yes."));
    assert_refused(
        &demo.run(Some(&token), &["agent", "run", "Go."]).unwrap(),
        "set ANTHROPIC_API_KEY or OPENAI_API_KEY",
    );
    let run_with_model = |name| {
        demo.output_of(&mut model.command(
            &demo,
            &token,
            &["run", "Go.", "--solo", "--model", name],
        ))
        .unwrap()
    };
    assert_refused(&run_with_model("local"), r#""local" has no price"#);
    assert_refused(&run_with_model("claude-haiku-4-5"), "needs ANTHROPIC_API_KEY");

    let table = demo.purser(&["agent", "prices"]);
    demo.write(
        "prices.toml",
        &format!("{table}local = {{ provider = \"openai\", inptu = 1, output = 2 }}"),
    );
    assert_refused(
        &run_with_model("local"),
        &format!("prices.toml:{}: unknown field `inptu`", table.lines().count() + 1),
    );
    assert!(model.chats().is_empty());
    demo.edit("prices.toml", "inptu = 1", "input = 0.1");
    assert_eq!(
        spent(&serde_json::from_str(&run_with_model("local").success().unwrap()).unwrap()),
        3_000 * 100 + 100 * 2_000
    );
}

#[test]
fn malformed_model_responses_are_neither_run_nor_undercharged() {
    let (demo, token) = sales_demo();
    let attempts = Mutex::new(0);
    let model = Model::start(Api::ChatCompletions, move |chat| {
        let call = |name: &str, arguments: String, finish: &str| {
            let call = json!({"id": format!("c{}", chat.turn), "type": "function", "function": {"name": name, "arguments": arguments}});
            json!({"choices": [{"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": finish}],
                   "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 4_100}})
        };
        let mut attempts = attempts.lock().unwrap();
        *attempts += 1;
        let body = match *attempts {
            1 => json!({"error": {"message": "The upstream failed."}}),
            2 => {
                call("execute", json!({"capability": "crm.accounts.search"}).to_string(), "length")
            }
            3 => call("crm.accounts.search", "{}".into(), "tool_calls"),
            4 => call(
                "execute",
                format!("{{\"steps\": {}{}}}", "[".repeat(122), "]".repeat(122)),
                "tool_calls",
            ),
            _ => return answer("Enough."),
        };
        Reply::Raw(Json(body).into_response())
    });
    let report = model.run(&demo, &token, &["run", "Go.", "--solo"]);
    assert_eq!(
        (&report["answer"], &report["cost"]["calls"][1]["usage"]["output"]),
        (&json!("Enough."), &json!(4_000))
    );
    assert_eq!(
        model.chats()[4].body["messages"][4]["tool_calls"][0]["function"]["name"],
        "crm_accounts_search"
    );
    assert_eq!(demo.purser(&["audit", "export"]), "");
    demo.purser(&["agent", "report", text(&report["id"])]);
}
