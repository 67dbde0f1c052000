//! The main job, through the official Python client.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{BINARY, Demo, REFUND, reply_of};

/// clients/relay.py, and the HTTP server it talks to if it does not start its own over stdio.
struct Python {
    relay: Child,
    answers: BufReader<ChildStdout>,
    _server: Option<Server>,
}

impl Python {
    fn connect(demo: &Demo, token: &str, mode: &str, over_http: bool) -> Self {
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut command = Command::new(here.join("../../.tools/venv/bin/python"));
        command.arg(here.join("tests/clients/relay.py")).arg(mode);
        let server = over_http.then(|| demo.serve(&[]).unwrap());
        match &server {
            Some(server) => command.arg(server.url()),
            None => command.args([BINARY, "serve", "--stdio"]),
        };
        command.env("PURSER_HOME", demo.root()).env("PURSER_TOKEN", token);
        let relay = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut relay = relay.expect("the Python client is missing; `make test` installs it");
        let answers = BufReader::new(relay.stdout.take().unwrap());
        let mut python = Self { relay, answers, _server: server };

        let version = if mode == "legacy" { "2025-11-25" } else { mode };
        assert_eq!(
            python.answer(),
            json!({"version": version, "tools": ["discover", "execute", "inspect"]})
        );
        python
    }

    fn answer(&mut self) -> Value {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the Python client failed")
    }

    fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        writeln!(self.relay.stdin.as_ref().unwrap(), "{}", json!([tool, arguments])).unwrap();
        reply_of(self.answer())
    }

    fn run(&mut self, capability: &str, args: &Value) -> Value {
        self.call("execute", &json!({"steps": [{"capability": capability, "args": args}]}))
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // Waiting closes its stdin, upon which it ends its own server.
        self.relay.wait().unwrap();
    }
}

fn a_small_refund_goes_through_and_a_large_one_waits(mode: &str, over_http: bool) {
    let demo = Demo::new();
    let token = demo.token("acme/finance", "mcp").unwrap();
    let mut client = Python::connect(&demo, &token, mode, over_http);

    let found = until("the connectors have loaded", || {
        let found = client.call("discover", &json!({"query": "refund a payment"}));
        Ok(found["loading"].is_null().then_some(found))
    });
    assert_eq!(found.unwrap()["capabilities"][0]["name"], REFUND);
    let accounts = client.run("crm.accounts.search", &json!({"limit": 1}));
    let account = &accounts["steps"][0]["result"]["items"][0]["id"];
    let payments = client.run("billing.payments.list", &json!({"account_id": account}));
    let payment = &payments["steps"][0]["result"]["items"][0]["id"];
    let refund = |cents| json!({"payment_id": payment, "amount_cents": cents, "reason": "Outage"});

    assert_eq!(client.run(REFUND, &refund(5_000))["status"], "done");
    let large = client.run(REFUND, &refund(500_001));
    assert_eq!(large["status"], "awaiting_approval");
    assert_eq!(demo.refunds(), [5_000]);

    drop(client);
    let mut client = Python::connect(&demo, &token, mode, over_http);
    let run = json!({"run_id": large["run_id"]});
    assert_eq!(client.call("inspect", &run), large);
    demo.approve(&large);
    let finished = client.call("execute", &run);
    assert_eq!(finished["status"], "done");
    assert_eq!(finished["steps"][0]["result"]["amount_cents"], 500_001);
    assert_eq!(demo.refunds(), [5_000, 500_001]);
}

#[test]
fn refunds_over_http_in_2026() {
    a_small_refund_goes_through_and_a_large_one_waits("2026-07-28", true);
}

#[test]
fn refunds_over_http_in_2025() {
    a_small_refund_goes_through_and_a_large_one_waits("legacy", true);
}

#[test]
fn refunds_over_stdio_in_2026() {
    a_small_refund_goes_through_and_a_large_one_waits("2026-07-28", false);
}

#[test]
fn refunds_over_stdio_in_2025() {
    a_small_refund_goes_through_and_a_large_one_waits("legacy", false);
}
