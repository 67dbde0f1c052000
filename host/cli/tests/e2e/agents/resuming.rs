//! An agent run that is killed, or that waits for an approval, is resumed in another process.

use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use serde_json::json;

use super::model::{APIS, Api, Chat, Model, Reply, answer, assign, diagnosis, execute, verdict};
use crate::demo_home::{Demo, REFUND, approval_id, array, assert_refused, text, wait_until};
use crate::mock::{Mock, http_args};

/// Returns a script in which the supervisor assigns one task with `scope`, and `work` plays the worker.
fn supervised(
    scope: &'static str,
    work: impl Fn(&Chat) -> Reply + Send + Sync,
) -> impl Fn(&Chat) -> Reply + Send + Sync {
    move |chat| match (chat.role, chat.turn) {
        ("supervisor", 0) => assign(&[("Do it.", scope)]),
        ("supervisor", _) => answer("It is done."),
        ("critic", _) => verdict(true),
        _ => work(chat),
    }
}

#[test]
fn a_run_that_is_killed_in_a_write_and_again_in_a_model_call_repeats_no_effect() {
    for api in APIS {
        let [vendor_gate, model_gate] = [(); 2].map(|()| Arc::new(OnceLock::new()));
        let (gate, other) = (Arc::clone(&vendor_gate), Arc::clone(&model_gate));
        let vendor = Mock::start(move |_| (gate.wait(), "{}").1);
        // The shop does not deduplicate, so only the agent's own idempotency keys prevent a second effect.
        let demo = Demo::with_shop(&vendor.url);
        demo.permit_all();
        let (server, token) = (demo.serve(&[]).unwrap(), demo.mcp_token("acme/admin"));
        let model = Model::start(
            api,
            supervised("shop.write", move |chat| match chat.turn {
                0 if api == Api::Anthropic => {
                    execute(&[("shop.send", http_args("POST", "/orders", None))])
                }
                0 => Reply::Calls(vec![(
                    "execute",
                    json!({"capability": "shop.send", "args": http_args("POST", "/orders", None)}),
                )]),
                _ => (other.wait(), answer(text(&chat.results[0]["status"]))).1,
            }),
        );
        let (url, log) = (server.url(), demo.scratch_path("progress"));
        let spawn = |args: &[&str]| {
            let mut command = model.command(&demo, &token, &[args, &["--url", &url]].concat());
            command
                .stdout(Stdio::null())
                .stderr(std::fs::File::create(&log).unwrap())
                .spawn()
                .unwrap()
        };

        let mut first = spawn(&["run", "Order."]);
        vendor.next();
        first.kill().and_then(|()| first.wait()).unwrap();
        vendor_gate.set(()).unwrap();
        let id = std::fs::read_to_string(&log).unwrap().split(' ').next().unwrap().to_owned();
        let mut second = spawn(&["resume", &id]);
        wait_until("the worker is asked again", || model.chats().len() == 3);
        second.kill().and_then(|()| second.wait()).unwrap();
        model_gate.set(()).unwrap();

        let report = model.run(&demo, &token, &["resume", &id]);
        assert_eq!(
            (diagnosis(&report), &report["workers"][0]["answer"]),
            (("done", vec![]), &json!("done"))
        );
        assert!(vendor.take().is_empty());
        let calls = array(&report["cost"]["calls"]);
        assert_eq!(
            (
                calls.len(),
                calls.iter().filter(|call| call["usage"].is_null()).count(),
                model.chats().len()
            ),
            (6, 1, 6)
        );
    }
}

#[test]
fn a_run_waits_for_its_approval_and_a_decline_is_not_reported_as_success() {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/finance");
    for (api, decision, cents, modes) in [
        (Api::Anthropic, "approve", 600_000, vec![]),
        (Api::ChatCompletions, "decline", 700_000, vec!["partial_completion"]),
    ] {
        let refund = demo.refund_args(cents);
        let model = Model::start(
            api,
            supervised("billing.refund", move |chat| {
                if chat.turn == 0 {
                    execute(&[(REFUND, refund.clone())])
                } else {
                    answer("Refunded.")
                }
            }),
        );
        let waiting = model.run(&demo, &token, &["run", "Refund."]);
        let (id, request) = (text(&waiting["id"]), approval_id(&waiting["waiting"]));
        assert_eq!(
            (model.run(&demo, &token, &["resume", id])["status"].take(), model.chats().len()),
            (json!("waiting"), 2)
        );
        let other = demo.mcp_token("acme/admin");
        assert_refused(
            &demo.output_of(&mut model.command(&demo, &other, &["resume", id])).unwrap(),
            "belongs to acme/finance",
        );

        demo.operate_json("acme/approver", &["approvals", decision, request]);
        assert_eq!(diagnosis(&model.run(&demo, &token, &["resume", id])), ("done", modes));
        assert_eq!(demo.refunds(), [600_000]);
    }
}

#[test]
fn of_two_processes_on_one_run_only_the_later_continues() {
    let (demo, gate) = (Demo::new(), Arc::new(OnceLock::new()));
    let (opened, is_first) = (Arc::clone(&gate), std::sync::Mutex::new(Some(())));
    let model = Model::start(Api::ChatCompletions, move |_| {
        let first = is_first.lock().unwrap().take();
        answer(if first.map(|()| opened.wait()).is_some() { "The first." } else { "The second." })
    });
    let (token, log) = (demo.mcp_token("acme/sales"), demo.scratch_path("progress"));
    let mut first = model
        .command(&demo, &token, &["run", "Go.", "--solo"])
        .stderr(std::fs::File::create(&log).unwrap())
        .spawn()
        .unwrap();
    purser_harness::until("the model is asked", || Ok(model.chats().pop())).unwrap();
    let said = || std::fs::read_to_string(&log).unwrap();
    let id = said().split(' ').next().unwrap().to_owned();
    assert_eq!(model.run(&demo, &token, &["resume", &id])["answer"], "The second.");
    gate.set(()).unwrap();
    assert!(
        !first.wait().unwrap().success()
            && said().contains("another process has taken over the run")
    );
}

#[test]
fn a_write_with_no_response_leaves_the_run_resumable_within_its_original_scopes() {
    let demo = Demo::new();
    let narrow = demo.purser(&["token", "issue", "acme/finance", "--scope", "billing.refund"]);
    let server = demo.serve_with(&[&format!("{REFUND}=crash_after_commit")]);
    let refund = demo.refund_args(100);
    let model = Model::start(Api::ChatCompletions, move |chat| match chat.turn {
        0 => execute(&[(REFUND, refund.clone())]),
        1 => execute(&[("crm.accounts.search", json!({}))]),
        _ => answer(&format!(
            "{} {}",
            text(&chat.results[0]["status"]),
            text(&chat.results[1]["status"])
        )),
    });
    let ended = demo
        .output_of(&mut model.command(
            &demo,
            narrow.trim(),
            &["run", "Go.", "--solo", "--url", &server.url()],
        ))
        .unwrap();
    assert_refused(&ended, "is unfinished; continue it");

    let (id, again) = (ended.stderr.split(' ').next().unwrap(), demo.serve(&[]).unwrap());
    let report =
        model.run(&demo, &demo.mcp_token("acme/finance"), &["resume", id, "--url", &again.url()]);
    assert_eq!((text(&report["answer"]), demo.refunds()), ("done denied", vec![100]));
}
