//! Local MCP servers, which Purser runs as child processes: a scripted one, and the official file server.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};

use purser_harness::{Output, Signal};
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, assert_refused, outcome, run_concurrently, text, wait_until};
use crate::external::{installed, script};

/// A demo home that needs no approvals, and the folder in which the scripted server keeps its records.
struct Scripted {
    demo: Demo,
    folder: PathBuf,
}

impl Scripted {
    fn new() -> Self {
        let demo = Demo::new();
        demo.permit_all();
        let folder = demo.scratch_path("records");
        fs::create_dir(&folder).unwrap();
        Self { demo, folder }
    }

    /// Imports the scripted server as `local`.
    fn add(&self, tenant: &str, flags: &[&str], mode: &str) -> Output {
        let python = installed("venv/bin/python");
        let script = script("stdio_server.py");
        let add = ["connector", "add", "local", "--stdio", "--yes", "--read", "get_*", "--tenant"];
        let mut command = self.demo.command(None, &add);
        command.arg(tenant).args(flags).arg("--").arg(python.get_program());
        self.demo.output_of(command.arg(script).arg(&self.folder).arg(mode)).unwrap()
    }

    fn records(&self, name: &str) -> Vec<String> {
        let records = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        records.lines().map(str::to_owned).collect()
    }
}

/// A client that has its own `purser serve --stdio` process, which is killed when this is dropped.
struct StdioClient {
    process: Child,
    output: BufReader<ChildStdout>,
    last_id: u64,
}

impl StdioClient {
    fn start(demo: &Demo) -> Self {
        let mut command = demo.command(Some(&demo.mcp_token("acme/admin")), &["serve", "--stdio"]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut client = Self { process, output, last_id: 0 };
        let info = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info});
        client.request("initialize", &hello);
        client.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, message: &Value) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn request(&mut self, method: &str, params: &Value) -> Value {
        self.last_id += 1;
        let id = self.last_id;
        self.send(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        loop {
            let mut line = String::new();
            self.output.read_line(&mut line).unwrap();
            let mut message: Value = serde_json::from_str(&line).unwrap();
            if message["id"] == id {
                return message["result"].take();
            }
        }
    }

    fn run(&mut self, capability: &str, args: &Value) -> Value {
        self.execute(&json!({"steps": [{"capability": capability, "args": args}]}))
    }

    fn execute(&mut self, arguments: &Value) -> Value {
        let mut result =
            self.request("tools/call", &json!({"name": "execute", "arguments": arguments}));
        result["structuredContent"].take()
    }

    fn server_pid(&mut self) -> String {
        let reply = self.run("local.get_state", &json!({}));
        assert_eq!(reply["status"], "done", "{reply}");
        reply["steps"][0]["result"]["pid"].to_string()
    }

    fn ask_to_write(&mut self, text: &str) -> Value {
        let reply = self.run("local.write", &json!({"text": text}));
        assert_eq!(reply["status"], "awaiting_approval", "{reply}");
        reply
    }
}

impl Drop for StdioClient {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn state(agent: &mut Agent) -> Value {
    agent.result("local.get_state", &json!({}))
}

/// A process that has ended may stay as a zombie until something waits for it.
fn is_running(pid: &Value) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_u64().unwrap()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_server_keeps_its_state_in_one_tenant_and_gets_only_what_was_granted() {
    let local = Scripted::new();
    let demo = &local.demo;
    let flags = ["--env", "COLOUR=dark red", "--secret-env", "API_KEY"];
    assert_refused(&local.add("acme", &flags, "legacy"), "purser secret set acme/local/api_key");
    assert_refused(&local.add("acme", &["--env", "PURSER_HOME=x"], "legacy"), "Purser's own");
    assert_refused(&demo.try_add("local", &["--stdio", "--", "no-such-program"]), "was not found");
    assert_refused(&demo.try_add("local", &["--stdio"]), "needs the server's command");
    demo.set_secret("acme/local/API_KEY", "first-secret");
    let shown = local.add("acme", &flags, "legacy").success().unwrap();
    assert!(shown.contains("native code") && shown.contains("api_key in API_KEY"), "{shown}");
    local.add("globex", &[], "modern").success().unwrap();
    demo.purser(&["connector", "refresh", "local", "--tenant", "acme", "--yes"]);
    // An imported file has no command, so a copy of it under another name starts nothing.
    let imported = fs::read(demo.root().join("connectors/acme/local.wasm")).unwrap();
    demo.write_bytes("connectors/acme/copy.wasm", &imported);
    let grant = ["connector", "grant", "copy", "--tenant", "acme"];
    demo.purser(&[&grant[..], &["--set", "base_url=http://stdio.invalid"]].concat());
    assert!(demo.connector("copy").to_string().contains("has no command"));

    let starts = local.records("starts").len();
    let variables = [("CLOUD_KEY", "not for servers"), ("TZ", "UTC")];
    let server = demo.serve_with_env(&variables, &[]).unwrap();
    assert_eq!(local.records("starts").len(), starts);
    let mut acme = demo.admin(&server);
    let mut globex = demo.agent(&server, "globex/admin");
    let first = state(&mut acme);
    assert_eq!(state(&mut acme)["calls"], 2);
    let other = state(&mut globex);
    assert!(other["calls"] == 1 && other["pid"] != first["pid"], "{other}");

    let seen = acme.result("local.get_environment", &json!({}));
    let values = ["COLOUR", "TZ", "API_KEY", "CLOUD_KEY", "PURSER_HOME"];
    assert_eq!(
        values.map(|name| seen["env"][name].as_str()),
        [Some("dark red"), Some("UTC"), Some("[secret]"), None, None]
    );
    assert_eq!(seen["key_length"], "first-secret".len());
    let logs = || demo.purser(&["connector", "logs", "local"]);
    wait_until("stderr is logged", || logs().contains("stderr: my key is [secret]"));
    assert!(logs().contains("stdout: stray text") && !logs().contains("first-secret"));

    let config = demo.root().join("purser.toml").display().to_string();
    let host = format!("/proc/{}", server.pid());
    for path in [format!("{host}/environ"), format!("{host}/root{config}"), config] {
        let read = acme.result("local.get_file", &json!({"path": path}));
        assert_eq!(read, json!({"error": "PermissionError"}), "{path}");
    }
    let answers = acme.result("local.get_client_answers", &json!({}));
    assert_eq!(answers["ping"]["result"], json!({}));
    assert_eq!(answers["roots/list"]["error"]["code"], -32601);
    let waits = [0.6, 0.3, 0.1].map(|seconds| json!({"seconds": seconds}));
    let replies =
        run_concurrently(&[&server], &demo.mcp_token("acme/admin"), "local.get_later", &waits);
    assert_eq!(
        Vec::from_iter(replies.iter().map(|reply| reply["steps"][0]["result"].clone())),
        waits
    );
    acme.assert_outcome("local.get_too_much", &json!({}), ("failed", "response_too_large"));
    assert_eq!(state(&mut acme)["pid"], first["pid"]);

    demo.set_secret("acme/local/api_key", "a-second-secret");
    let seen = acme.result("local.get_environment", &json!({}));
    assert_eq!(seen["key_length"], "a-second-secret".len());
    wait_until("the server with the old secret ends", || !is_running(&first["pid"]));
    assert!(is_running(&other["pid"]));
    demo.purser(&["connector", "remove", "local", "--tenant", "globex"]);
    wait_until("the removed server ends", || !is_running(&other["pid"]));
}

#[test]
fn a_write_is_uncertain_only_if_the_server_was_sent_it() {
    let local = Scripted::new();
    let demo = &local.demo;
    local.add("acme", &[], "legacy").success().unwrap();
    let grant = "[tenants.acme.connectors.local]\n";
    demo.edit("purser.toml", grant, &format!("{grant}call_time = \"2s\"\n"));
    let (_server, mut admin) = demo.serve_for_admin();

    fs::write(local.folder.join("broken"), "").unwrap();
    let reply = admin.run("local.write", &json!({"text": "unsent"}));
    assert_eq!(outcome(&reply), ("failed", "connector_unavailable"), "{reply}");
    assert!(reply.to_string().contains("the configuration is broken"), "{reply}");

    // The next start takes longer than a call may.
    fs::rename(local.folder.join("broken"), local.folder.join("slow")).unwrap();
    let mut attempt = 0;
    wait_until("the backoff has passed", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        attempt += 1;
        let reply = admin.run("local.write", &json!({"text": "slow", "attempt": attempt}));
        assert_ne!(reply["status"], "uncertain", "{reply}");
        reply["status"] == "done"
    });
    fs::remove_file(local.folder.join("slow")).unwrap();

    admin.assert_outcome(
        "local.get_later",
        &json!({"seconds": 30}),
        ("failed", "connector_timeout"),
    );
    wait_until("the server is told to cancel", || {
        local.records("notifications").contains(&"notifications/cancelled".to_owned())
    });

    let fatal = json!({"text": "fatal"});
    let reply = admin.run("local.write", &fatal);
    assert_eq!(reply["status"], "uncertain", "{reply}");
    for cause in ["exit status: 3", "the disk caught fire"] {
        assert!(reply.to_string().contains(cause), "{reply}");
    }
    admin.assert_status("local.write", &fatal, "uncertain");
    assert_eq!(state(&mut admin)["calls"], 1);
    assert_eq!(local.records("writes"), ["slow", "fatal"]);
}

#[test]
fn an_approved_write_goes_to_the_server_of_the_process_that_asked_until_that_process_is_gone() {
    let local = Scripted::new();
    let demo = &local.demo;
    local.add("acme", &[], "legacy").success().unwrap();
    demo.write(
        "policies/demo.cedar",
        "permit (principal, action, resource);
         forbid (principal, action, resource)
         unless { action in Action::\"read\" || context.approval.count >= 1 };",
    );
    let mut clients = [StdioClient::start(demo), StdioClient::start(demo)];
    let pids = clients.each_mut().map(StdioClient::server_pid);
    assert_ne!(pids[0], pids[1]);

    // Both processes poll for the approved run, so a single round could pass by chance.
    for round in 0..8 {
        let asked = clients[round % 2].ask_to_write(&format!("round {round}"));
        assert_eq!(demo.approve(&asked)["status"], "done");
        assert_eq!(local.records("writers")[round], pids[round % 2], "round {round}");
    }

    // Either process may resume a script, but all of its calls go to the server of the one that was sent it.
    for round in 0..4 {
        let source = format!(
            "const before = await call('local.get_state', {{}});
             await call('local.write', {{text: 'script {round}'}});
             return [before.pid, (await call('local.get_state', {{}})).pid].join();"
        );
        let client = &mut clients[round % 2];
        let mut reply = client.execute(&json!({"script": source}));
        let run = json!({"run_id": reply["run_id"]});
        wait_until("the script asks", || {
            reply = client.execute(&run);
            reply["status"] == "awaiting_approval"
        });
        demo.approve(&reply);
        wait_until("the script ends", || {
            reply = client.execute(&run);
            reply["status"] == "done"
        });
        let pid = &pids[round % 2];
        assert_eq!(reply["result"], format!("{pid},{pid}"));
        assert_eq!(local.records("writers")[8 + round], *pid, "script {round}");
    }

    let [mut first, _second] = clients;
    let declined = first.ask_to_write("declined");
    assert_eq!(demo.review("decline", &declined)["status"], "declined");
    let orphaned = first.ask_to_write("orphaned");
    drop(first);
    assert_eq!(demo.approve(&orphaned)["status"], "done");
    assert_eq!(local.records("writes")[12..], ["orphaned"]);
    assert_ne!(local.records("writers")[12], pids[0]);
}

#[test]
fn a_stubborn_server_and_its_children_end_when_idle_and_when_the_host_is_killed() {
    let local = Scripted::new();
    local.add("acme", &["--idle-time", "1s"], "stubborn").success().unwrap();
    local.add("globex", &[], "stubborn").success().unwrap();
    let (server, mut acme) = local.demo.serve_for_admin();
    let processes = ["pid", "grandchild", "daemon"];
    let has_ended = |state: &Value| processes.iter().all(|name| !is_running(&state[name]));

    let kept = state(&mut local.demo.agent(&server, "globex/admin"));
    acme.assert_status("local.get_later", &json!({"seconds": 2.5}), "done");
    let idle = state(&mut acme);
    wait_until("the idle server ends", || has_ended(&idle));
    assert_eq!(state(&mut acme)["calls"], 1);

    // A stubborn server takes two seconds to stop, and its successor waits for that.
    assert!(processes.iter().all(|name| is_running(&kept[name])));
    let mut globex = local.demo.agent(&server, "globex/admin");
    let grant = "[tenants.globex.connectors.local]\n";
    local.demo.edit("purser.toml", grant, &format!("{grant}call_time = \"20s\"\n"));
    let replaced = kept;
    let mut kept = replaced.clone();
    wait_until("the changed grant has a new server", || {
        kept = state(&mut globex);
        kept["pid"] != replaced["pid"]
    });
    assert!(!is_running(&replaced["pid"]));

    assert!(processes.iter().all(|name| is_running(&kept[name])));
    server.signal(Signal::KILL).unwrap();
    wait_until("the server ends with its host", || has_ended(&kept));
}

#[test]
fn a_file_server_that_is_given_the_folder_above_the_home_cannot_reach_the_home() {
    let demo = Demo::new();
    demo.permit_all();
    let home = demo.root();
    let above = home.parent().unwrap();
    let notes = above.join("notes");
    fs::create_dir(&notes).unwrap();
    fs::write(notes.join("todo.txt"), "buy milk").unwrap();
    // The keys are kept outside the home, behind a link, and so is a secret.
    let keys = notes.with_file_name("keys");
    fs::rename(home.join("data/keys"), &keys).unwrap();
    std::os::unix::fs::symlink(&keys, home.join("data/keys")).unwrap();
    std::os::unix::fs::symlink(&home, above.join("shortcut")).unwrap();
    let token = above.join("token");
    fs::write(&token, "a secret in a file").unwrap();
    demo.configure(&format!(
        "[tenants.acme.connectors.other.secrets]\ntoken = {{ file = {token:?} }}"
    ));

    let node = installed("bin/node");
    let program = script("node_modules/@modelcontextprotocol/server-filesystem/dist/index.js");
    let add = |folder: &Path| {
        let command = [Path::new(node.get_program()), program.as_path(), folder];
        let command = command.map(|word| word.to_str().unwrap());
        demo.try_add("files", &[&["--stdio", "--trust-hints", "--"], &command[..]].concat())
    };
    assert_refused(&add(&home.join("policies")), "part of Purser's home");
    let shown = add(above).success().unwrap();
    assert!(shown.contains("cannot add or remove entries"), "{shown}");

    let (_server, mut admin) = demo.serve_for_admin();
    let read = admin.result("files.read_text_file", &json!({"path": notes.join("todo.txt")}));
    assert_eq!(text(&read["content"]), "buy milk");
    admin.result("files.write_file", &json!({"path": notes.join("new.txt"), "content": "new"}));
    assert_eq!(fs::read_to_string(notes.join("new.txt")).unwrap(), "new");

    let config = home.join("purser.toml");
    let before = demo.read("purser.toml");
    for (tool, args) in [
        ("read_text_file", json!({"path": config})),
        ("read_text_file", json!({"path": above.join("shortcut/purser.toml")})),
        ("read_text_file", json!({"path": keys.join("journal.key")})),
        ("read_text_file", json!({"path": token})),
        ("write_file", json!({"path": config, "content": ""})),
        ("write_file", json!({"path": home.join("policies/new.cedar"), "content": ""})),
        ("move_file", json!({"source": home, "destination": notes.join("home")})),
    ] {
        let reply = admin.run(&format!("files.{tool}"), &args);
        assert_ne!(reply["status"], "done", "{reply}");
    }
    let mut list =
        |path: &Path| admin.result("files.list_directory", &json!({"path": path})).to_string();
    assert!(list(above).contains("notes"));
    assert!(!list(&home).contains("purser.toml") && !list(&keys).contains("journal.key"));
    assert_eq!(demo.read("purser.toml"), before);
    assert!(!home.join("policies/new.cedar").exists());
}
