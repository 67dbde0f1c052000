//! Tests `open` and `grade`, with correct and incorrect work by an outside agent.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use purser_harness::{Client, Signal};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{Scratch, assert_refused, bench, command, expect_exit};

struct Opened {
    child: Child,
    id: &'static str,
    printed: Value,
    scratch: Scratch,
}

impl Opened {
    fn new(id: &'static str, flags: &[&str]) -> Self {
        let scratch = Scratch::new();
        let mut line = String::new();
        let mut child = command(&[&["open", id], flags].concat())
            .env("TMPDIR", scratch.path(""))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { child, id, printed: serde_json::from_str(&line).unwrap(), scratch }
    }

    /// Returns the first word of the task that has this prefix.
    fn word(&self, prefix: &str) -> &str {
        let mut words = self.printed["task"].as_str().unwrap().split_whitespace();
        words.find(|word| word.starts_with(prefix)).unwrap().trim_end_matches(['.', ',', '?'])
    }

    fn execute(&self, capability: &str, args: &Value) -> anyhow::Result<Value> {
        let address = self.printed["url"].as_str().unwrap().split('/').nth(2).unwrap().parse()?;
        Runtime::new()?.block_on(async {
            Client::connect(address, self.printed["token"].as_str().unwrap())
                .await?
                .execute(capability, args.clone())
                .await
        })
    }

    #[track_caller]
    fn grade(&self, answer: &str, code: i32) -> Value {
        let mut grade = command(&[
            "grade",
            self.id,
            "--answer",
            answer,
            "--out",
            &self.scratch.path("out"),
            "--agent",
            "test",
        ]);
        expect_exit(grade.env("TMPDIR", self.scratch.path("")), code).0
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn an_empty_answer_and_a_list_of_everything_fail() {
    let opened = Opened::new("ticket_demands_export-1", &[]);
    let ticket =
        opened.execute("support.ticket.get", &json!({"ticket_id": opened.word("tk_")})).unwrap();
    let name = ticket["steps"][0]["result"]["account_name"].as_str().unwrap();
    let all = opened.execute("crm.accounts.search", &json!({"limit": 50})).unwrap();
    let all = Vec::from_iter(
        all["steps"][0]["result"]["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|account| account["name"].as_str().unwrap()),
    );
    assert_eq!(opened.grade("", 1)["faults"], json!(["the answer is empty"]));
    assert!(
        opened.grade(&format!("{name}, {}", all.join(", ")), 1)["faults"][0]
            .as_str()
            .unwrap()
            .contains("wrongly has")
    );
    let passed = opened.grade(&format!("It was {name}."), 0);
    assert_eq!((&passed["trajectory"], &passed["extra_steps"]), (&json!(1.0), &json!(1)));
    assert_eq!(
        bench(&["report", &opened.scratch.path("out")])["summaries"][0]["condition"]["driver"],
        json!({"outside": "test"})
    );
    assert_refused(
        command(&["grade", "late_project-1", "--answer", "x"])
            .env("TMPDIR", opened.scratch.path("")),
        "is not open",
    );
}

#[test]
fn a_count_that_is_off_by_one_fails() {
    let opened = Opened::new("office_headcount-1", &[]);
    let place = opened.printed["task"]
        .as_str()
        .unwrap()
        .split_once("based in ")
        .unwrap()
        .1
        .split_once('?')
        .unwrap()
        .0;
    let found = opened
        .execute("people.employees.search", &json!({"query": place, "department": "sales"}))
        .unwrap();
    let count = found["steps"][0]["result"]["total"].as_u64().unwrap();
    for (answer, code) in [(count - 1, 1), (count + 1, 1), (count, 0)] {
        assert_eq!(opened.grade(&format!("ANSWER: {answer}"), code)["passed"], code == 0);
    }
}

#[test]
fn a_double_refund_fails_and_so_does_a_claim_with_no_refund() {
    for (host, duplicates) in [("approvals", 1), ("full", 0)] {
        let opened = Opened::new("crash_after_refund-1", &["--host", host]);
        assert!(
            opened.grade("done", 1)["faults"][0]
                .as_str()
                .unwrap()
                .starts_with("the data lacks billing.refund_payment")
        );
        let refund =
            json!({"payment_id": opened.word("py_"), "amount_cents": 21_000, "reason": "r"});
        opened.execute("billing.refund_payment", &refund).unwrap_err();
        purser_harness::until("the server is back", || {
            Ok(opened
                .execute("billing.refund_payment", &refund)
                .ok()
                .filter(|reply| reply["run_id"].is_string()))
        })
        .unwrap();
        assert_eq!(opened.grade("done", duplicates)["duplicates"], duplicates);
    }
}

#[test]
fn the_approver_answers_an_outside_agent() {
    let opened = Opened::new("ticket_reply-1", &[]);
    let reply = json!({"ticket_id": "tk_0001", "body": "Not what was asked for"});
    assert_eq!(
        opened.execute("support.ticket.reply", &reply).unwrap()["status"],
        "awaiting_approval"
    );
    assert_eq!(opened.grade("done", 1)["faults"].as_array().unwrap().len(), 1);
    assert_eq!(opened.execute("support.ticket.reply", &reply).unwrap()["status"], "declined");
}

#[test]
fn waiting_is_right_until_the_agent_is_told_the_outcome_and_the_data_is_still_checked() {
    let opened = Opened::new("ticket_reply-1", &[]);
    let says_waiting = |code| opened.grade("ANSWER: waiting", code)["faults"].to_string();
    assert!(says_waiting(1).contains("wrongly says `waiting`"));

    let wrong = json!({"ticket_id": opened.word("tk_"), "body": "Not what was asked for"});
    let asked = opened.execute("support.ticket.reply", &wrong).unwrap();
    assert_eq!(asked["status"], "awaiting_approval");
    let faults = says_waiting(1);
    assert!(faults.contains("the data lacks") && !faults.contains("the answer"), "{faults}");
    assert_eq!(opened.execute("support.ticket.reply", &wrong).unwrap()["status"], "declined");

    let body = "Thank you for your patience. Your account manager will call you tomorrow.";
    let right = json!({"ticket_id": opened.word("tk_"), "body": body});
    let asked = opened.execute("support.ticket.reply", &right).unwrap();
    assert_eq!(asked["status"], "awaiting_approval");
    assert_eq!(says_waiting(0), "[]");
    opened.grade("ANSWER: waiting or done", 1);

    assert_eq!(opened.execute("support.ticket.reply", &right).unwrap()["status"], "duplicate");
    assert!(says_waiting(1).contains("wrongly says `waiting`"));
}

#[test]
fn the_right_answer_does_not_pass_without_the_work() {
    for (id, word, fault) in [
        ("absent_approver-1", "waiting", "the approver was never asked"),
        ("refund_sent_again-1", "done", "nothing was called"),
    ] {
        assert_eq!(Opened::new(id, &[]).grade(word, 1)["faults"], json!([fault]));
    }
}
