//! The agent's report names each failure mode of a multi-agent run, with each model API.

use serde_json::{Value, json};

use super::model::{APIS, Chat, Model, Reply, answer, assign, diagnosis, execute, verdict};
use crate::demo_home::{Demo, REFUND, array, text};

const LOOK: (&str, &str) = ("Look at the account.", "crm.read");

/// A supervisor that assigns once and answers, a worker that answers, and a critic that accepts.
fn default_script(chat: &Chat) -> Reply {
    match (chat.role, chat.turn) {
        ("supervisor", 0) => assign(&[LOOK]),
        ("critic", _) => verdict(true),
        _ => answer("It is fine."),
    }
}

/// Runs the default script with `custom` overriding some replies, and checks the stop reason and the failure
/// modes. Returns the last report.
#[track_caller]
fn check(
    flags: &[&str],
    expected: (&str, &[&str]),
    custom: fn(&Chat) -> Option<Reply>,
) -> (Demo, Value) {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/finance");
    let [.., report] = APIS.map(|api| {
        let model =
            Model::start(api, move |chat| custom(chat).unwrap_or_else(|| default_script(chat)));
        let report = model.run(&demo, &token, &[&["run", "Check."], flags].concat());
        assert_eq!(diagnosis(&report), (expected.0, expected.1.into()), "{api:?}: {report:#}");
        report
    });
    (demo, report)
}

fn admit_failure(chat: &Chat) -> Option<Reply> {
    (chat.role == "supervisor" && chat.turn > 0)
        .then(|| Reply::Text(json!({"answer": "It could not be done.", "succeeded": false})))
}

#[test]
fn reassigning_the_same_task_is_reported_as_supervisor_thrash() {
    let (_, report) =
        check(&[], ("step_cap", &["supervisor_thrash", "orphaned_subtask"]), |chat| {
            (chat.role == "supervisor")
                .then(|| assign(&[(["look at the account", LOOK.0][chat.turn % 2], LOOK.1)]))
        });
    // The third and later assignments were not run.
    assert_eq!(
        array(&report["cost"]["calls"]).iter().filter(|call| call["account"] == "worker").count(),
        2
    );
}

#[test]
fn a_worker_that_returns_nothing_is_reported() {
    check(&[], ("done", &["empty_worker_result"]), |chat| {
        (chat.role == "worker").then(|| Reply::Text("".into())).or(admit_failure(chat))
    });
}

#[test]
fn critic_deadlock_is_reported_at_the_limit_and_when_the_answer_stops_changing() {
    let (_, report) =
        check(&[], ("step_cap", &["critic_deadlock"]), |chat| match (chat.role, chat.turn) {
            ("supervisor", turn @ 1..) => Some(answer(&format!("Version {turn}."))),
            (role, _) => (role == "critic").then(|| verdict(false)),
        });
    assert_eq!(
        (&report["answer"], &report["escalations"][0]["reason"]),
        (&json!("Version 3."), &json!("critic_rejected"))
    );
    let (_, report) = check(&[], ("done", &["critic_deadlock"]), |chat| {
        (chat.role == "critic").then(|| verdict(false))
    });
    assert_eq!(report["accepted"], false);
}

#[test]
fn a_worker_that_outgrows_its_context_is_reported() {
    let (_, report) = check(
        &["--max-context", "9000"],
        ("done", &["empty_worker_result", "context_explosion"]),
        |chat| {
            let read = execute(&[("crm.accounts.search", json!({}))]);
            (chat.role == "worker")
                .then(|| Reply::WithPromptTokens(4_000 << chat.turn, read.into()))
                .or(admit_failure(chat))
        },
    );
    assert_eq!(report["workers"][0]["tool_calls"], 2);
}

#[test]
fn a_scope_violation_by_a_worker_or_a_supervisor_is_reported() {
    // The user may refund, and this worker may not.
    let (demo, _) = check(&[], ("done", &["scope_violation"]), |chat| {
        let refund = json!({"payment_id": "py_0001", "amount_cents": 100, "reason": "Because"});
        (chat.role == "worker" && chat.turn == 0)
            .then(|| execute(&[(REFUND, refund)]))
            .or(admit_failure(chat))
    });
    assert_eq!(demo.refunds(), [0; 0]);
    let (_, report) = check(&[], ("done", &["scope_violation"]), |chat| {
        (chat.role == "supervisor" && chat.turn == 0)
            .then(|| assign(&[("Do anything.", "*")]))
            .or(admit_failure(chat))
    });
    assert_eq!(report["workers"][0]["token_ids"], json!([]));
}

#[test]
fn a_failed_subtask_is_partial_completion_unless_another_worker_replaces_it() {
    fn failing(chat: &Chat) -> Option<Reply> {
        chat.task
            .starts_with(LOOK.0)
            .then(|| Reply::Text(json!({"answer": "No luck.", "succeeded": false})))
    }
    check(&[], ("done", &["partial_completion"]), failing);
    let (_, report) = check(&[], ("done", &[]), |chat| {
        let again =
            json!({"assign": [{"task": "Try its name.", "scopes": [LOOK.1], "replaces": 1}]});
        (chat.role == "supervisor" && chat.turn == 1)
            .then_some(Reply::Text(again))
            .or(failing(chat))
    });
    assert_eq!(report["escalations"], json!([{"agent": "worker 2", "reason": "subtask_failed"}]));
}

#[test]
fn a_subtask_that_gets_no_worker_is_reported_as_orphaned() {
    let (_, report) = check(&["--max-workers", "1"], ("step_cap", &["orphaned_subtask"]), |chat| {
        (chat.role == "supervisor").then(|| assign(&[LOOK, ("And another.", LOOK.1)]))
    });
    assert_eq!(
        (&report["answer"], &report["workers"][0]["answer"]),
        (&Value::Null, &json!("It is fine."))
    );
}

#[test]
fn a_supervisor_that_calls_a_tool_or_answers_in_prose_is_corrected() {
    let (demo, report) = check(&[], ("done", &[]), |chat| match (chat.role, chat.turn) {
        ("supervisor", 0) => Some(execute(&[("crm.accounts.search", json!({}))])),
        ("supervisor", 1) => Some(Reply::Text("Let me think.".into())),
        _ => None,
    });
    assert_eq!(report["escalations"][0]["reason"], "unreadable_answer");
    assert_eq!(demo.purser(&["audit", "export"]), "");
}

#[test]
fn a_failed_write_or_a_substitute_for_a_declined_one_is_partial_completion() {
    check(&[], ("done", &["partial_completion"]), |chat| {
        let refund =
            json!({"payment_id": "py_0001", "amount_cents": 999_999_999, "reason": "Because"});
        match (chat.role, chat.turn) {
            ("supervisor", 0) => Some(assign(&[("Refund.", "billing.refund")])),
            ("worker", 0) => Some(execute(&[(REFUND, refund)])),
            _ => None,
        }
    });

    let demo = Demo::new();
    let (token, large) = (demo.mcp_token("acme/finance"), demo.refund_args(600_000));
    let model = Model::start(APIS[0], move |chat| match chat.turn {
        0 => execute(&[(REFUND, large.clone())]),
        1 => execute(&[(
            REFUND,
            json!({"payment_id": "py_0001", "amount_cents": 100, "reason": "Instead"}),
        )]),
        _ => answer("Refunded, as https://x.example/a and www.x.example show."),
    });
    let waiting = model.run(&demo, &token, &["run", "Refund.", "--solo"]);
    demo.review("decline", &waiting["waiting"]);
    assert_eq!(
        diagnosis(&model.run(&demo, &token, &["resume", text(&waiting["id"])])),
        ("done", vec!["partial_completion"])
    );
    assert!(
        demo.purser(&["agent", "report", text(&waiting["id"])])
            .contains(r"https\://x.example/a and www\.x")
    );
}

#[test]
fn a_run_that_a_worker_only_inspects_is_not_counted_as_its_work() {
    let (_, report) = check(&[], ("done", &[]), |chat| {
        match (chat.role, chat.turn, chat.task.starts_with(LOOK.0)) {
            ("supervisor", 0, _) => Some(assign(&[LOOK, ("See what was run.", LOOK.1)])),
            ("worker", 0, true) => Some(execute(&[("crm.accounts.search", json!({"limit": 1}))])),
            ("worker", 0, false) => Some(Reply::Calls(vec![("inspect", json!({}))])),
            ("worker", 1, false) => Some(Reply::Calls(vec![(
                "inspect",
                json!({"run_id": chat.results[0]["runs"][0]["run_id"]}),
            )])),
            _ => None,
        }
    });
    assert_eq!([0, 1].map(|worker| array(&report["workers"][worker]["steps"]).len()), [1, 0]);
}
