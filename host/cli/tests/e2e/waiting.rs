//! Waiting for a run with `wait` or as an MCP task, and cancelling a call that waits.

use std::io::Write;
use std::net::TcpStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, REPLY, reply_args, reply_of, text};
use crate::external::{JsonProcess, installed, script};
use crate::raw_http::{body, post, request};

fn refund(args: &Value) -> Value {
    json!({"capability": REFUND, "args": args})
}

/// Waits until the caller's latest run awaits approval, and returns its report.
fn latest_request(agent: &mut Agent) -> Value {
    let latest = until("a run awaits approval", || {
        let listed = agent.try_call("inspect", &json!({})).ok();
        let latest = listed.map(|mut listed| listed["runs"].get_mut(0).map(Value::take));
        Ok(latest.flatten().filter(|run| run["status"] == "awaiting_approval"))
    });
    agent.inspect(&latest.unwrap())
}

/// Sends a request as a client that follows tasks and shows forms, and returns the JSON-RPC response.
fn send(server: &Server, token: &str, method: &str, mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities":
            {"extensions": {"io.modelcontextprotocol/tasks": {}}, "elicitation": {"form": {}}},
    });
    let authorization = format!("Bearer {token}");
    let headers = [
        ("authorization", authorization.as_str()),
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", method),
        ("mcp-name", text(params.get("name").unwrap_or(&params["taskId"]))),
    ];
    body(&post(server, "/mcp", &headers, request(method, &params)))
}

#[test]
fn a_call_waits_through_an_approval_without_a_permit_and_a_shutdown_ends_the_wait() {
    let (demo, mut server) =
        Demo::served_with_config("[limits]\nconcurrent_requests_per_tenant = 2");
    let mut finance = demo.agent(&server, "acme/finance");
    let args = demo.refund_args_each(500_001, 2);
    let wait_in_thread = |mut agent: Agent, mut arguments: Value| {
        arguments["wait"] = 50.into();
        // A call is shed if it comes while two others have not begun to wait.
        std::thread::spawn(move || {
            until("it is admitted", || Ok(agent.try_call("execute", &arguments).ok())).unwrap()
        })
    };
    let waiter = || demo.agent(&server, "acme/finance");

    let first = wait_in_thread(waiter(), refund(&args[0]));
    let asked = latest_request(&mut finance);
    let next = text(&asked["next"]);
    assert!(next.contains("run_id and wait") && next.contains("for the approver"), "{next}");
    let others = [(); 3].map(|()| wait_in_thread(waiter(), json!({"run_id": asked["run_id"]})));
    std::thread::sleep(Duration::from_secs(1));
    let began = Instant::now();
    let short = finance.call("execute", &json!({"run_id": asked["run_id"], "wait": 1}));
    assert_eq!(short["status"], "awaiting_approval");
    assert!(began.elapsed() >= Duration::from_secs(1));
    demo.approve(&asked);
    for thread in others.into_iter().chain([first]) {
        assert_eq!(thread.join().unwrap()["status"], "done");
    }
    assert_eq!(demo.refunds(), [500_001]);

    let interrupted = wait_in_thread(waiter(), refund(&args[1]));
    latest_request(&mut finance);
    server.stop().unwrap();
    assert_eq!(interrupted.join().unwrap()["status"], "awaiting_approval");
}

#[test]
fn a_cancellation_stops_a_run_and_a_disconnect_does_not() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let token = demo.mcp_token("acme/finance");
    let args = demo.refund_args_each(500_001, 3);
    let call = |args: &Value| {
        let arguments = json!({"steps": [refund(args)], "wait": 50});
        request("tools/call", &json!({"name": "execute", "arguments": arguments}))
    };
    let cancellation =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}});
    let cancel = |token: &str| {
        let authorization = format!("Bearer {token}");
        let headers = [("authorization", authorization.as_str())];
        assert_eq!(post(&server, "/mcp", &headers, cancellation.to_string()).status, 202);
    };
    let mut call_and_disconnect = |args: &Value| {
        let message = call(args);
        let mut connection = TcpStream::connect(server.address).unwrap();
        write!(
            connection,
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{message}",
            message.len()
        )
        .unwrap();
        latest_request(&mut finance)
    };

    let cancelled = call_and_disconnect(&args[0]);
    cancel(&token);
    let mut watcher = demo.agent(&server, "acme/finance");
    watcher.wait_for(&cancelled, "cancelled");

    let kept = call_and_disconnect(&args[1]);
    cancel(&demo.mcp_token("acme/finance"));
    demo.approve(&kept);
    watcher.wait_for(&kept, "done");

    let mut serve = demo.command(Some(&token), &["serve", "--stdio"]);
    let mut child = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {
        "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"},
    }});
    let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    writeln!(stdin, "{hello}\n{ready}\n{}", call(&args[2])).unwrap();
    let over_stdio = latest_request(&mut watcher);
    writeln!(stdin, "{cancellation}").unwrap();
    drop(stdin);
    child.wait_with_output().unwrap();
    watcher.wait_for(&over_stdio, "cancelled");
    assert_eq!(demo.refunds(), [500_001]);
}

#[test]
fn ext_tasks_follows_a_refund_through_its_approval_and_cancels_another() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let token = demo.mcp_token("acme/finance");
    let mut node = installed("bin/node");
    node.arg(script("tasks_client.mjs")).arg(server.url()).env("PURSER_TOKEN", &token);
    let mut client = JsonProcess::start(&mut node);
    let args = demo.refund_args_each(500_001, 3);

    assert!(client.ask(&json!(["start", {"capability": "billing.mrr_by_month"}])).is_null());
    let task = client.ask(&json!(["start", refund(&args[0])]));
    let asked = finance.inspect(&json!({"run_id": task}));
    let working = send(&server, &token, "tasks/get", json!({"taskId": task}));
    assert_eq!(working["result"]["status"], "working");
    assert!(text(&working["result"]["statusMessage"]).contains(text(&asked["approval"]["url"])));
    let stranger = demo.mcp_token("acme/admin");
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        let refused =
            send(&server, &stranger, method, json!({"taskId": task, "inputResponses": {}}));
        assert_eq!(refused["error"]["code"], -32602, "{refused}");
    }
    demo.approve(&asked);
    let mut outcome = client.ask(&json!(["settle"]));
    assert_eq!(outcome["status"], "completed");
    assert_eq!(reply_of(outcome["result"].take())["status"], "done");

    let other = client.ask(&json!(["start", refund(&args[1])]));
    client.ask(&json!(["cancel"]));
    assert_eq!(client.ask(&json!(["settle"]))["status"], "cancelled");

    let source = format!("await call('{REFUND}', {}); return 'made';", args[2]);
    let scripted = client.ask(&json!(["start", {"script": source}]));
    demo.approve(&latest_request(&mut finance));
    let reply = reply_of(client.ask(&json!(["settle"]))["result"].take());
    assert_eq!((&reply["run_id"], text(&reply["result"])), (&scripted, "made"), "{reply}");
    drop(client);

    drop(server);
    let server = demo.serve(&[]).unwrap();
    for (id, status) in [(task, "completed"), (other, "cancelled")] {
        let read = send(&server, &token, "tasks/get", json!({"taskId": id}));
        assert_eq!(read["result"]["status"], status, "{read}");
    }
    assert_eq!(demo.refunds(), [500_001, 500_001]);

    // A cancelled task has no result, so a script that is cancelled after a write completes.
    let mut small = args[1].clone();
    small["amount_cents"] = 100.into();
    let source =
        format!("for (const args of {}) await call({REFUND:?}, args);", json!([small, args[1]]));
    let mut finance = Agent::new(&server, &token);
    let started = finance.execute(&json!({"script": source}));
    finance.wait_for(&started, "awaiting_approval");
    let task = json!({"taskId": started["run_id"]});
    send(&server, &token, "tasks/cancel", task.clone());
    finance.wait_for(&started, "cancelled");
    let ended = send(&server, &token, "tasks/get", task)["result"].take();
    assert_eq!(ended["status"], "completed", "{ended}");
    assert!(text(&reply_of(ended["result"].clone())["next"]).contains("did happen"), "{ended}");
    assert_eq!(demo.refunds(), [500_001, 500_001, 100]);
}

#[test]
fn a_task_shows_a_form_and_keeps_its_result_after_the_run_is_settled() {
    let demo = Demo::new();
    let server = demo.serve_with(&[&format!("{REPLY}=timeout")]);
    let token = demo.mcp_token("acme/support");
    let mut support = Agent::new(&server, &token);
    let asked = support.run(REPLY, &reply_args());
    let id = text(&asked["run_id"]);
    let get = || send(&server, &token, "tasks/get", json!({"taskId": id}))["result"].take();

    let form = get();
    assert_eq!(form["status"], "input_required", "{form}");
    let key = form["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let answers = json!({key: {"action": "accept", "content": {"confirm": true}}});
    send(&server, &token, "tasks/update", json!({"taskId": id, "inputResponses": answers}));
    support.wait_for(&asked, "uncertain");
    let ended = get();
    assert_eq!(ended["status"], "completed");
    assert_eq!(reply_of(ended["result"].clone())["status"], "uncertain");

    demo.operate_json("acme/admin", &["runs", "settle", id, "1", "--happened"]);
    support.wait_for(&asked, "done");
    assert_eq!(get()["result"], ended["result"]);
}
