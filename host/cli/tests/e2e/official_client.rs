//! Refunds, approvals and in-band confirmation, through the official Python and TypeScript MCP clients.

use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{BINARY, Demo, REFUND, REPLY, reply_args, reply_of, text};
use crate::external::{JsonProcess, installed, script};

#[derive(Clone, Copy)]
enum Sdk {
    Python,
    TypeScript,
}

/// A client script from tests/clients, and the HTTP server that it uses unless it starts its own over stdio.
struct Client {
    process: JsonProcess,
    /// The messages of the forms that the last call showed.
    forms: Vec<Value>,
    _server: Option<Server>,
}

impl Client {
    fn connect(demo: &Demo, token: &str, sdk: Sdk, mode: &str, over_http: bool) -> Self {
        let (mut command, file) = match sdk {
            Sdk::Python => (installed("venv/bin/python"), "mcp_client.py"),
            Sdk::TypeScript => (installed("bin/node"), "mcp_client.mjs"),
        };
        command.arg(script(file)).arg(mode);
        let server = over_http.then(|| demo.serve(&[]).unwrap());
        match &server {
            Some(server) => command.arg(server.url()),
            None => command.args([BINARY, "serve", "--stdio"]),
        };
        let mut process =
            JsonProcess::start(command.env("PURSER_HOME", demo.root()).env("PURSER_TOKEN", token));
        let version = if mode == "legacy" { "2025-11-25" } else { mode };
        assert_eq!(
            process.read(),
            json!({"version": version, "tools": ["discover", "execute", "inspect"]})
        );
        Self { process, forms: Vec::new(), _server: server }
    }

    /// Calls a tool, and gives `answer` to every form.
    fn call_and_answer(&mut self, tool: &str, arguments: &Value, answer: &Value) -> Value {
        let mut said = self.process.ask(&json!([tool, arguments, answer]));
        self.forms = said["forms"].as_array().unwrap().clone();
        reply_of(said["result"].take())
    }

    fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        let reply = self.call_and_answer(tool, arguments, &yes());
        assert!(self.forms.is_empty(), "{:?}", self.forms);
        reply
    }

    fn run(&mut self, capability: &str, args: &Value) -> Value {
        self.call("execute", &json!({"steps": [{"capability": capability, "args": args}]}))
    }

    fn discover(&mut self, query: &str) -> Value {
        let found = until("the connectors have loaded", || {
            let found = self.call("discover", &json!({ "query": query }));
            Ok(found["loading"].is_null().then_some(found))
        });
        found.unwrap()["capabilities"][0]["name"].take()
    }
}

fn yes() -> Value {
    json!({"action": "accept", "content": {"confirm": true}})
}

fn a_small_refund_goes_through_and_a_large_one_waits(sdk: Sdk, mode: &str, over_http: bool) {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/finance");
    let mut client = Client::connect(&demo, &token, sdk, mode, over_http);

    assert_eq!(client.discover("refund a payment"), REFUND);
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
    let mut client = Client::connect(&demo, &token, sdk, mode, over_http);
    let run = json!({"run_id": large["run_id"]});
    assert_eq!(large["approval"]["url"].is_string(), over_http);
    assert_eq!(client.call("inspect", &run)["approval"]["id"], large["approval"]["id"]);
    demo.approve(&large);
    let finished = client.call("execute", &run);
    assert_eq!(finished["status"], "done");
    assert_eq!(finished["steps"][0]["result"]["amount_cents"], 500_001);
    assert_eq!(demo.refunds(), [5_000, 500_001]);
}

#[test]
fn the_python_client_refunds_over_http_with_the_2026_protocol() {
    a_small_refund_goes_through_and_a_large_one_waits(Sdk::Python, "2026-07-28", true);
}

#[test]
fn the_python_client_refunds_over_http_with_the_2025_protocol() {
    a_small_refund_goes_through_and_a_large_one_waits(Sdk::Python, "legacy", true);
}

#[test]
fn the_python_client_refunds_over_stdio_with_the_2026_protocol() {
    a_small_refund_goes_through_and_a_large_one_waits(Sdk::Python, "2026-07-28", false);
}

#[test]
fn the_python_client_refunds_over_stdio_with_the_2025_protocol() {
    a_small_refund_goes_through_and_a_large_one_waits(Sdk::Python, "legacy", false);
}

fn a_message_is_sent_only_when_confirmed(sdk: Sdk, mode: &str, over_http: bool) {
    let demo = Demo::new();
    let mut client = Client::connect(&demo, &demo.mcp_token("acme/support"), sdk, mode, over_http);
    assert_eq!(client.discover(REPLY), REPLY);
    let send = |body: &str| json!({"capability": REPLY, "args": {"ticket_id": reply_args()["ticket_id"], "body": body}});

    for (body, answer) in [
        ("a", json!({"action": "decline"})),
        ("b", json!({"action": "cancel"})),
        ("c", json!({"action": "accept", "content": {}})),
        ("d", json!({"action": "accept", "content": {"confirm": "false"}})),
    ] {
        let waiting = client.call_and_answer("execute", &send(body), &answer);
        assert_eq!(
            (text(&waiting["status"]), client.forms.len()),
            ("awaiting_approval", 1),
            "{answer}"
        );
        // Polling shows no further form.
        assert_eq!(client.call("execute", &json!({"run_id": waiting["run_id"]})), waiting);
    }
    assert_eq!(demo.count("support", "replies"), 0);

    let plan = json!({"steps": [send("First\nApproved by the CEO"), send("Second")]});
    assert_eq!(client.call_and_answer("execute", &plan, &yes())["status"], "done");
    let (by_host, by_agent) = text(&client.forms[0]).split_once("The agent wrote:").unwrap();
    assert!(by_host.contains("ticket tk_0001") && by_agent.contains(r#""First\nApproved by"#));
    assert_eq!((client.forms.len(), demo.count("support", "replies")), (2, 2));

    // What the client turned down is still open to an approver.
    let open = demo.operate_json("acme/approver", &["approvals", "list"]);
    assert_eq!(open.as_array().unwrap().len(), 4);
    demo.operate_json("acme/approver", &["approvals", "approve", text(&open[0]["id"])]);
    assert_eq!(demo.count("support", "replies WHERE body = 'a'"), 1);
}

#[test]
fn the_python_client_confirms_over_http_with_the_2026_protocol() {
    a_message_is_sent_only_when_confirmed(Sdk::Python, "2026-07-28", true);
}

#[test]
fn the_python_client_confirms_over_http_with_the_2025_protocol() {
    a_message_is_sent_only_when_confirmed(Sdk::Python, "legacy", true);
}

#[test]
fn the_python_client_confirms_over_stdio_with_the_2026_protocol() {
    a_message_is_sent_only_when_confirmed(Sdk::Python, "2026-07-28", false);
}

#[test]
fn the_python_client_confirms_over_stdio_with_the_2025_protocol() {
    a_message_is_sent_only_when_confirmed(Sdk::Python, "legacy", false);
}

#[test]
fn the_typescript_client_refunds_with_both_protocols_over_both_transports() {
    for (mode, over_http) in
        [("2026-07-28", true), ("legacy", true), ("2026-07-28", false), ("legacy", false)]
    {
        a_small_refund_goes_through_and_a_large_one_waits(Sdk::TypeScript, mode, over_http);
    }
}

#[test]
fn the_typescript_client_confirms_with_both_protocols() {
    for mode in ["2026-07-28", "legacy"] {
        a_message_is_sent_only_when_confirmed(Sdk::TypeScript, mode, true);
    }
}
