//! A fresh copy of the demo company for each test, and short ways to act in it.

use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use purser_harness::{Client, Home, Output, Server, until};
use rusqlite::types::FromSql;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_purser");
pub(crate) const REFUND: &str = "billing.refund_payment";

pub(crate) const REPLY: &str = "support.ticket.reply";

pub(crate) fn reply_args() -> Value {
    json!({"ticket_id": "tk_0001", "body": "We are sorry."})
}

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(crate) struct Demo(Home);

impl Deref for Demo {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.0
    }
}

impl From<Home> for Demo {
    fn from(home: Home) -> Self {
        Self(home)
    }
}

impl Demo {
    pub(crate) fn new() -> Self {
        let templates = Path::new(env!("CARGO_TARGET_TMPDIR"));
        Self(Home::demo_from_template(Path::new(BINARY), &[], templates).unwrap())
    }

    /// A new demo home, and a server on it.
    pub(crate) fn served(flags: &[&str]) -> (Self, Server) {
        let demo = Self::new();
        let server = demo.serve(flags).unwrap();
        (demo, server)
    }

    /// A new demo home with the awkward vendor, in which a reply needs no approval.
    pub(crate) fn with_vendor() -> Self {
        let demo = Self::new();
        demo.install("acme", "vendor", purser_bundle::fixtures::AWKWARD).unwrap();
        demo.edit("policies/demo.cedar", r#"Action::"send""#, r#"Action::"admin""#);
        demo
    }

    /// Serves with a `--chaos` flag for each fault.
    pub(crate) fn serve_with(&self, faults: &[&str]) -> Server {
        self.serve(&faults.iter().flat_map(|fault| ["--chaos", fault]).collect::<Vec<_>>()).unwrap()
    }

    /// `purser ARGS` on this home, after the shell's `ulimit` with these flags.
    #[cfg(target_os = "linux")]
    pub(crate) fn under_ulimit(&self, flags: &str, args: &[&str]) -> Command {
        let mut command = Command::new("/bin/sh");
        command.env_clear().env("PURSER_HOME", self.root());
        command.args(["-c", &format!(r#"ulimit {flags} && exec "$0" "$@""#), BINARY]).args(args);
        command
    }

    /// The journal's own file, to tamper with.
    pub(crate) fn journal(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.root().join("data/journal.db")).unwrap()
    }

    /// What `runs show` says happened in the run of `reply`.
    pub(crate) fn events(&self, reply: &Value) -> Vec<String> {
        let shown = self.ask("acme/auditor", &["runs", "show", text(&reply["run_id"])]);
        shown["events"].as_array().unwrap().iter().map(|it| text(&it["event"]).to_owned()).collect()
    }

    pub(crate) fn attempts(&self, reply: &Value) -> usize {
        self.events(reply).iter().filter(|event| *event == "sent").count()
    }

    pub(crate) fn agent(&self, server: &Server, user: &str) -> Agent {
        Agent::new(server, &self.token(user, "mcp").unwrap())
    }

    /// Runs a command that needs no token and must succeed, and gives its stdout.
    pub(crate) fn purser(&self, args: &[&str]) -> String {
        self.run(None, args).unwrap().success().unwrap()
    }

    /// Runs a command with an operator token of `user`.
    pub(crate) fn operate(&self, user: &str, args: &[&str]) -> Output {
        self.run(Some(&self.token(user, "operator").unwrap()), args).unwrap()
    }

    /// The same with `--json`, for a command that must succeed.
    pub(crate) fn ask(&self, user: &str, args: &[&str]) -> Value {
        serde_json::from_str(&self.operate(user, &[args, &["--json"]].concat()).success().unwrap())
            .unwrap()
    }

    /// Has acme's approver approve the request in a reply, and gives the run as it then stands.
    pub(crate) fn approve(&self, reply: &Value) -> Value {
        self.ask("acme/approver", &["approvals", "approve", text(&reply["approval"]["id"])])
    }

    /// One value from a connector's data in acme.
    pub(crate) fn value<T: FromSql>(&self, connector: &str, query: &str) -> T {
        self.database("acme", connector).unwrap().query_row(query, [], |row| row.get(0)).unwrap()
    }

    pub(crate) fn count(&self, connector: &str, rows: &str) -> u32 {
        self.value(connector, &format!("SELECT count(*) FROM {rows}"))
    }

    /// The amounts that have left acme, in order.
    pub(crate) fn refunds(&self) -> Vec<i64> {
        let list: String =
            self.value("billing", "SELECT json_group_array(amount_cents) FROM refunds");
        serde_json::from_str(&list).unwrap()
    }

    /// The arguments of a refund on acme's largest payment.
    pub(crate) fn refund(&self, cents: i64) -> Value {
        let payment: String =
            self.value("billing", "SELECT id FROM payments ORDER BY amount_cents DESC, id");
        json!({"payment_id": payment, "amount_cents": cents, "reason": "Goodwill"})
    }

    /// The arguments of a refund on each of acme's largest payments.
    pub(crate) fn spread(&self, cents: i64, payments: usize) -> Vec<Value> {
        let refund = |place| {
            let query = format!(
                "SELECT id FROM payments ORDER BY amount_cents DESC, id LIMIT 1 OFFSET {place}"
            );
            json!({"payment_id": self.value::<String>("billing", &query), "amount_cents": cents, "reason": "Goodwill"})
        };
        (0..payments).map(refund).collect()
    }

    /// The rules that asked for the approval in a reply.
    #[track_caller]
    pub(crate) fn rules_that_ask(&self, reply: &Value) -> Value {
        assert_eq!(reply["status"], "awaiting_approval", "{reply}");
        self.ask("acme/approver", &["approvals", "show", text(&reply["approval"]["id"])])["rules"]
            .take()
    }

    pub(crate) fn write(&self, file: &str, content: &str) {
        self.place(file, content.as_bytes());
    }

    /// The entry of `connector list` for a name.
    pub(crate) fn connector(&self, name: &str) -> Value {
        let listed: Vec<Value> =
            serde_json::from_str(&self.purser(&["connector", "list", "--json"])).unwrap();
        listed.into_iter().find(|entry| entry["name"] == name).unwrap_or_default()
    }

    pub(crate) fn place(&self, file: &str, content: &[u8]) {
        let path = self.root().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub(crate) fn edit(&self, file: &str, from: &str, to: &str) {
        let path = self.root().join(file);
        let before = std::fs::read_to_string(&path).unwrap();
        assert!(before.contains(from), "{file} lacks {from}");
        std::fs::write(path, before.replacen(from, to, 1)).unwrap();
    }
}

pub(crate) struct Agent(Client);

impl Agent {
    pub(crate) fn new(server: &Server, token: &str) -> Self {
        Self(RUNTIME.block_on(Client::connect(server.address, token)).unwrap())
    }

    pub(crate) fn try_call(&mut self, tool: &str, arguments: &Value) -> anyhow::Result<Value> {
        RUNTIME.block_on(self.0.call(tool, arguments)).map(reply_of)
    }

    pub(crate) fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        self.try_call(tool, arguments).unwrap()
    }

    pub(crate) fn list_tools(&mut self, cursor: Option<&str>) -> Value {
        RUNTIME.block_on(self.0.list_tools(cursor)).unwrap()
    }

    /// Runs one capability, and waits until it is no longer under way.
    pub(crate) fn run(&mut self, capability: &str, args: &Value) -> Value {
        self.execute(&json!({"steps": [{"capability": capability, "args": args}]}))
    }

    /// The result of a capability that must succeed.
    #[track_caller]
    pub(crate) fn result(&mut self, capability: &str, args: &Value) -> Value {
        let mut reply = self.run(capability, args);
        assert_eq!(reply["status"], "done", "{reply}");
        reply["steps"][0]["result"].take()
    }

    pub(crate) fn execute(&mut self, arguments: &Value) -> Value {
        let mut reply = self.call("execute", arguments);
        until("the run is at rest", || {
            if text(&reply["status"]) != "running" && !is_queued(&reply) {
                return Ok(Some(reply.take()));
            }
            reply = self.call("execute", &json!({"run_id": reply["run_id"]}));
            Ok(None)
        })
        .unwrap()
    }

    /// The caller's latest run, once there is one, as an agent that has lost its id finds it.
    pub(crate) fn latest(&mut self) -> Value {
        let latest = || {
            Ok(Some(self.call("inspect", &json!({}))["runs"][0].take()).filter(Value::is_object))
        };
        until("there is a run", latest).unwrap()
    }

    pub(crate) fn inspect(&mut self, reply: &Value) -> Value {
        self.call("inspect", &json!({"run_id": reply["run_id"]}))
    }

    /// Inspects the run of `reply` until it has this status.
    pub(crate) fn wait_for(&mut self, reply: &Value, status: &str) -> Value {
        let mut last = Value::Null;
        let found = until(&format!("the run is {status}"), || {
            last = self.inspect(reply);
            Ok((last["status"] == status).then(|| last.clone()))
        });
        found.unwrap_or_else(|error| panic!("{error}: {last}"))
    }
}

/// Runs a capability with each of `args` at once, spread over the servers.
pub(crate) fn at_once(
    servers: &[&Server],
    token: &str,
    capability: &str,
    args: &[Value],
) -> Vec<Value> {
    let start = std::sync::Barrier::new(args.len());
    std::thread::scope(|scope| {
        let calls = servers.iter().cycle().zip(args).map(|(server, args)| {
            let (mut agent, start) = (Agent::new(server, token), &start);
            scope.spawn(move || (start.wait(), agent.run(capability, args)).1)
        });
        calls.collect::<Vec<_>>().into_iter().map(|call| call.join().unwrap()).collect()
    })
}

pub(crate) fn count_of(status: &str, replies: &[Value]) -> usize {
    replies.iter().filter(|reply| reply["status"] == status).count()
}

pub(crate) fn wait_for_log(server: &Server, line: &str) {
    until(&format!("the log has {line:?}"), || Ok(server.log().contains(line).then_some(())))
        .unwrap_or_else(|error| panic!("{error}: {}", server.log()));
}

fn is_queued(reply: &Value) -> bool {
    reply["status"] == "pending" && !text(&reply["next"]).contains("paused")
}

/// The reply in an MCP result, after checking what the contract says of every one.
pub(crate) fn reply_of(mut result: Value) -> Value {
    let reply = result["structuredContent"].take();
    assert_eq!(serde_json::from_str::<Value>(text(&result["content"][0]["text"])).unwrap(), reply);
    let errors = ["denied", "declined", "expired", "cancelled", "failed", "uncertain"];
    assert_eq!(
        result["isError"],
        errors.iter().any(|status| reply["status"] == *status),
        "{reply}"
    );
    reply
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

/// The status of a reply, and the code of its first error.
#[track_caller]
pub(crate) fn ending(reply: &Value) -> (&str, &str) {
    let of_steps = reply["steps"].as_array().into_iter().flatten().map(|step| &step["error"]);
    let code =
        std::iter::once(&reply["error"]).chain(of_steps).find_map(|error| error["code"].as_str());
    (text(&reply["status"]), code.unwrap_or_default())
}

/// Checks that a command exited with 1, printed no result, and named its cause.
#[track_caller]
pub(crate) fn assert_refused(output: &Output, cause: &str) {
    assert!(
        output.code == Some(1) && output.stdout.is_empty() && output.stderr.contains(cause),
        "{output:?}"
    );
}
