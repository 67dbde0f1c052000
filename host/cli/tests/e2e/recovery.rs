//! Recovery after a host crashes, shuts down or fills its disk.

use std::process::Command;

use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{BINARY, Demo, REFUND, REPLY, reply_args, text, wait_until};

/// Makes a server abort in the middle of a call, which gets no reply.
fn crash(demo: &Demo, mode: &str, capability: &str, args: &Value) {
    let mut server = demo.serve_with(&[&format!("{capability}={mode}")]);
    let call = json!({"capability": capability, "args": args});
    assert!(demo.admin(&server).try_call("execute", &call).is_err());
    assert!(!server.wait_for_exit().unwrap().success());
}

/// Returns a write that takes longer than `execute` waits.
fn slow_mail() -> Value {
    json!({"capability": "vendor.mail", "args": {"name": "a", "script": ["work_slowly"]}})
}

#[test]
fn after_a_crash_the_run_finishes_by_itself_with_one_effect() {
    for (mode, capability, before, status) in [
        ("crash_before_dispatch", REFUND, 0, "done"),
        ("crash_after_commit", REFUND, 1, "done"),
        ("crash_before_dispatch", REPLY, 0, "done"),
        ("crash_after_commit", REPLY, 1, "uncertain"),
    ] {
        let demo = Demo::with_vendor();
        let args = if capability == REFUND { demo.refund_args(100) } else { reply_args() };
        let effects = || demo.count("billing", "refunds") + demo.count("support", "replies");
        crash(&demo, mode, capability, &args);
        assert_eq!(effects(), before, "{mode} {capability}");

        let (_server, mut admin) = demo.serve_for_admin();
        let run = admin.latest();
        admin.wait_for(&run, status);
        assert_ne!(admin.run(capability, &args)["status"], "done");
        assert_eq!(effects(), 1, "{mode} {capability}");
    }
}

#[test]
fn a_recovered_step_keeps_its_component_when_the_file_has_been_replaced() {
    let demo = Demo::new();
    crash(&demo, "crash_before_dispatch", REFUND, &demo.refund_args(100));
    std::fs::write(
        demo.root().join("connectors/billing.wasm"),
        purser_bundle::connector("usage").unwrap(),
    )
    .unwrap();
    let (_server, mut admin) = demo.serve_for_admin();
    let run = admin.latest();
    admin.wait_for(&run, "done");
    assert_eq!(demo.refunds(), [100]);
}

#[test]
fn a_write_in_flight_survives_its_client_and_a_shutdown_waits_for_it() {
    let demo = Demo::with_vendor();
    demo.configure("[limits]\ncall_time = \"5m\"\ncompute_time = \"5m\"");
    let mut server = demo.serve(&[]).unwrap();
    let run = demo.admin(&server).call("execute", &slow_mail());
    assert_eq!(run["status"], "running");
    assert!(server.stop().unwrap().success());
    assert_eq!(demo.count("vendor", "effects"), 1);
    assert_eq!(
        demo.operate_json("acme/admin", &["runs", "show", text(&run["run_id"])])["status"],
        "done"
    );
}

#[test]
fn an_outcome_is_recorded_once_an_unavailable_store_returns() {
    let demo = Demo::with_vendor();
    demo.configure("[limits]\ncall_time = \"5m\"\ncompute_time = \"5m\"");
    let (server, mut admin) = demo.serve_for_admin();
    let run = admin.call("execute", &slow_mail());
    let journal = demo.journal();
    journal.execute_batch("BEGIN IMMEDIATE").unwrap();
    wait_until("the write has happened", || demo.count("vendor", "effects") == 1);
    until("it is not ready", || Ok((server.status_of("/readyz")? == 503).then_some(()))).unwrap();
    drop(journal);
    admin.wait_for(&run, "done");
    assert_eq!(demo.attempts(&run), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn with_a_full_disk_no_write_is_sent_and_service_recovers_by_itself() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let demo = Demo::new();
    // With the signal ignored, a write past the limit on file size fails as one to a full disk does.
    let mut command = Command::new("sh");
    command
        .args(["-c", "trap '' XFSZ; exec \"$0\" serve --listen 127.0.0.1:0", BINARY])
        .env("PURSER_HOME", demo.root());
    let server = Server::start(command).unwrap();
    server.wait_until_ready().unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    finance.assert_status(REFUND, &demo.refund_args(1), "done");
    let limit = |current| {
        prlimit(
            Pid::from_raw(server.pid() as i32),
            Resource::Fsize,
            Rlimit { current, maximum: None },
        )
        .unwrap()
    };

    limit(Some(0));
    finance.assert_outcome(REFUND, &demo.refund_args(2), ("failed", "store_unavailable"));
    assert_eq!(server.status_of("/readyz").unwrap(), 503);
    assert_eq!(demo.refunds(), [1]);
    limit(None);
    server.wait_until_ready().unwrap();
    finance.assert_status(REFUND, &demo.refund_args(2), "done");
    assert_eq!(demo.refunds(), [1, 2]);
}
