//! A connector that misbehaves fails its own call, and nothing else.

use std::io::ErrorKind;
use std::net::TcpListener;

use purser_bundle::fixtures::MISBEHAVING;
use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, outcome};

fn with_misbehaving(limits: &str) -> (Demo, Server) {
    let demo = Demo::new();
    demo.install("acme", "bad", MISBEHAVING).unwrap();
    demo.configure(&format!(
        "[tenants.acme.connectors.bad.settings]\ngreeting = \"hello\"\n[limits]\n{limits}"
    ));
    let server = demo.serve(&[]).unwrap();
    (demo, server)
}

#[test]
fn a_call_that_traps_or_exceeds_a_limit_fails_with_its_cause_and_is_rolled_back() {
    let (demo, server) = with_misbehaving("compute_time = \"2s\"\nmemory_mib = 32");
    let mut admin = demo.admin(&server);
    for (vice, codes) in [
        ("spin", "connector_timeout"),
        ("sleep", "connector_timeout"),
        ("spin_in_sql", "connector_timeout sql_limit"),
        ("eat_memory", "connector_memory"),
        ("trap", "connector_trap"),
        ("recurse", "connector_trap"),
        ("attach", "sql_denied"),
        ("exit", "connector_trap"),
    ] {
        let reply = admin.run("bad.miswrite", &json!({"vice": vice}));
        let (status, code) = outcome(&reply);
        assert!(
            status == "failed" && codes.split(' ').any(|expected| code == expected),
            "{vice}: {reply}"
        );
        let names_the_setting = reply.to_string().contains("limits.compute_time");
        assert_eq!(names_the_setting, codes.contains("connector_timeout"), "{vice}: {reply}");
    }
    assert_eq!(demo.count("bad", "marks"), 0);
    admin.assert_status("bad.miswrite", &json!({"vice": "none"}), "done");
    assert_eq!(demo.count("bad", "marks"), 1);

    let printed = demo.purser(&["connector", "logs", "bad"]);
    assert!(printed.contains("host: it asked for more than its 32 MiB"));
    assert!(printed.contains("trapped on request") && !server.log().contains("trapped on request"));
}

#[test]
fn others_are_served_while_connectors_spin_and_the_caller_gets_a_run_id() {
    let (demo, server) = with_misbehaving("call_time = \"10m\"\ncompute_time = \"10m\"");
    let spinners: Vec<Value> = std::thread::scope(|scope| {
        let spin = |vice| {
            let mut admin = demo.admin(&server);
            scope.spawn(move || {
                admin.call("execute", &json!({"capability": "bad.misread", "args": {"vice": vice}}))
            })
        };
        ["spin", "spin", "spin", "spin_in_sql"]
            .map(spin)
            .map(|spinner| spinner.join().unwrap())
            .into()
    });
    demo.agent(&server, "globex/sales").assert_status("crm.deals.list", &json!({}), "done");
    let mut admin = demo.admin(&server);
    assert!(spinners.iter().all(|spinner| admin.inspect(spinner)["status"] == "running"));
}

#[test]
fn printing_past_the_limit_loses_only_the_output() {
    let (demo, server) = with_misbehaving("");
    let reply = demo.admin(&server).run("bad.miswrite", &json!({"vice": "flood"}));
    assert_eq!((outcome(&reply), demo.count("bad", "marks")), (("done", ""), 1));
    let log = demo.read("data/logs/acme/bad.log");
    assert!(log.len() < 100_000 && log.contains("more bytes were printed, and not kept"));
}

#[test]
fn a_read_cannot_write() {
    let (demo, server) = with_misbehaving("");
    let reply = demo.admin(&server).run("bad.misread", &json!({"vice": "write"}));
    assert_eq!(outcome(&reply), ("failed", "sql_denied"));
    assert_eq!(demo.count("bad", "marks"), 0);
}

#[test]
fn each_call_has_a_fresh_instance_with_no_files_sockets_or_environment() {
    let (demo, server) = with_misbehaving("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut admin = demo.admin(&server);
    for _ in 0..2 {
        let reply =
            admin.run("bad.surroundings", &json!({"port": listener.local_addr().unwrap().port()}));
        let nothing = json!({"variables": 0, "can_list_files": false, "can_connect": false, "calls": 1, "greeting": "hello"});
        assert_eq!(reply["steps"][0]["result"], nothing);
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_connector_at_its_concurrency_limit_blocks_only_itself() {
    for limit in ["concurrent_calls = 2", "concurrent_calls_per_connector = 1"] {
        let (demo, server) =
            with_misbehaving(&format!("call_time = \"10m\"\ncompute_time = \"10m\"\n{limit}"));
        let mut admin = demo.admin(&server);
        let mut call = |vice| {
            admin.call("execute", &json!({"capability": "bad.misread", "args": {"vice": vice}}))
        };
        assert_eq!(
            [&call("sleep")["status"], &call("none")["status"]],
            ["running", "running"],
            "{limit}"
        );
        admin.assert_status("crm.deals.list", &json!({}), "done");
    }
}

#[test]
fn a_tenant_at_its_concurrency_limit_blocks_no_other() {
    let (demo, server) = with_misbehaving(
        "call_time = \"10m\"\ncompute_time = \"10m\"\nconcurrent_calls_per_tenant = 1",
    );
    let (mut admin, deals) = (demo.admin(&server), json!({"capability": "crm.deals.list"}));
    admin.call("execute", &json!({"capability": "bad.misread", "args": {"vice": "sleep"}}));
    assert_eq!(admin.call("execute", &deals)["status"], "running");
    assert_eq!(demo.agent(&server, "globex/sales").execute(&deals)["status"], "done");
}

#[test]
fn what_a_connector_prints_never_reaches_the_hosts_own_output() {
    let demo = Demo::new();
    demo.install("acme", "bad", MISBEHAVING).unwrap();
    let token = demo.mcp_token("acme/admin");
    let output = demo.run(Some(&token), &["call", "bad.misread", r#"{"vice": "flood"}"#]).unwrap();
    assert!(
        serde_json::from_str::<Value>(&output.stdout).is_ok() && output.stderr.is_empty(),
        "{output:?}"
    );
    assert!(demo.purser(&["connector", "logs", "bad"]).contains("flood flood"));
}

#[test]
fn a_tenants_own_connector_file_overrides_the_shared_one_only_for_that_tenant() {
    let demo = Demo::new();
    std::fs::create_dir(demo.root().join("connectors/globex")).unwrap();
    std::fs::write(
        demo.root().join("connectors/globex/people.wasm"),
        purser_bundle::connector("usage").unwrap(),
    )
    .unwrap();
    demo.purser(&["connector", "grant", "people", "--tenant", "globex"]);
    let first_match = |user| {
        let token = demo.mcp_token(user);
        demo.run(Some(&token), &["discover", "people.trend", "--limit", "1"])
            .unwrap()
            .success()
            .unwrap()
    };
    assert!(first_match("globex/sales").starts_with("people.trend("));
    assert!(!first_match("acme/sales").starts_with("people.trend("));
}

#[test]
fn tenants_that_ask_for_every_instance_leave_some_for_a_quiet_one() {
    let demo = Demo::new();
    demo.purser(&["tenant", "add", "quiet"]);
    demo.purser(&["user", "set", "quiet/admin", "--roles", "admin"]);
    let tenants = ["acme", "globex", "quiet"];
    tenants.iter().for_each(|it| demo.install(it, &format!("bad_{it}"), MISBEHAVING).unwrap());
    let limits = "call_time = \"5m\"\ncompute_time = \"5m\"\nconcurrent_calls = 255\nconcurrent_calls_per_connector = 255";
    demo.configure(&format!("[limits]\n{limits}"));
    let server = demo.serve(&[]).unwrap();
    let read = |tenant: &str, token: &str, vice: &str| {
        let step = json!({"capability": format!("bad_{tenant}.misread"), "args": {"vice": vice}});
        Agent::new(&server, token).call("execute", &step)["status"].take()
    };
    let tokens = tenants.map(|name| demo.mcp_token(&format!("{name}/admin")));
    std::thread::scope(|scope| {
        for (tenant, token) in tenants.iter().zip(&tokens).take(2).cycle().take(256) {
            scope.spawn(|| assert_ne!(read(tenant, token, "sleep"), "failed"));
        }
    });
    demo.agent(&server, "quiet/admin").assert_status(
        "bad_quiet.misread",
        &json!({"vice": "none"}),
        "done",
    );
}
