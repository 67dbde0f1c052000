//! A connector that misbehaves fails its own call, and nothing else.

use std::io::ErrorKind;
use std::net::TcpListener;

use purser_bundle::fixtures::MISBEHAVING;
use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{Demo, ending, text};

fn with_misbehaving(limits: &str) -> (Demo, Server) {
    let demo = Demo::new();
    demo.install("acme", "bad", MISBEHAVING).unwrap();
    demo.configure(&format!("settings = {{ greeting = \"hello\" }}\n[limits]\n{limits}")).unwrap();
    let server = demo.serve(&[]).unwrap();
    (demo, server)
}

#[test]
fn a_call_that_breaks_down_fails_with_its_cause_and_keeps_nothing_it_wrote() {
    let (demo, server) = with_misbehaving("call_time = \"2s\"\nmemory_mib = 32");
    let mut admin = demo.agent(&server, "acme/admin");
    for (vice, codes) in [
        ("spin", "connector_timeout"),
        ("sleep", "connector_timeout"),
        ("spin_in_sql", "connector_timeout sql_limit"),
        ("eat_memory", "connector_memory"),
        ("trap", "connector_trap"),
        ("recurse", "connector_trap"),
        ("flood", "connector_trap"),
        ("exit", "connector_trap"),
    ] {
        let reply = admin.run("bad.miswrite", &json!({"vice": vice}));
        let (status, code) = ending(&reply);
        assert!(
            status == "failed" && codes.split(' ').any(|expected| code == expected),
            "{vice}: {reply}"
        );
    }
    assert_eq!(demo.count("bad", "marks"), 0);
    assert_eq!(admin.run("bad.miswrite", &json!({"vice": "none"}))["status"], "done");
    assert_eq!(demo.count("bad", "marks"), 1);

    let printed = std::fs::read_to_string(demo.root().join("data/logs/acme/bad.log")).unwrap();
    assert!(printed.contains("trapped on request") && !server.log().contains("trapped on request"));
}

#[test]
fn others_are_served_while_connectors_spin_and_the_caller_gets_a_run_id() {
    let (demo, server) = with_misbehaving("call_time = \"10m\"");
    let spinners: Vec<Value> = std::thread::scope(|scope| {
        let spin = |vice| {
            let mut admin = demo.agent(&server, "acme/admin");
            scope.spawn(move || {
                admin.call("execute", &json!({"capability": "bad.misread", "args": {"vice": vice}}))
            })
        };
        ["spin", "spin", "spin", "spin_in_sql"]
            .map(spin)
            .map(|spinner| spinner.join().unwrap())
            .into()
    });
    assert_eq!(
        demo.agent(&server, "globex/sales").run("crm.deals.list", &json!({}))["status"],
        "done"
    );
    let mut admin = demo.agent(&server, "acme/admin");
    assert!(spinners.iter().all(|spinner| admin.inspect(spinner)["status"] == "running"));
}

#[test]
fn a_read_cannot_write() {
    let (demo, server) = with_misbehaving("");
    let reply = demo.agent(&server, "acme/admin").run("bad.misread", &json!({"vice": "write"}));
    assert_eq!(ending(&reply), ("failed", "sql_denied"));
    assert_eq!(demo.count("bad", "marks"), 0);
}

#[test]
fn each_call_has_a_fresh_instance_with_no_files_sockets_or_environment() {
    let (demo, server) = with_misbehaving("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut admin = demo.agent(&server, "acme/admin");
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
fn a_file_that_is_no_connector_is_refused_and_one_without_a_grant_is_held() {
    let demo = Demo::new();
    let billing = purser_bundle::connector("billing").unwrap();
    let files: [(&str, &[u8], &str, &str); 5] = [
        ("prose", b"hello", "refused", "not WebAssembly"),
        ("module", b"\0asm\x01\0\0\0", "refused", "core WebAssembly module"),
        ("hollow", b"\0asm\x0d\0\x01\0", "refused", "not a connector"),
        ("half", &billing[..billing.len() / 2], "refused", "not a complete"),
        ("ledger", billing, "held", "no tenant has granted it"),
    ];
    for (name, bytes, ..) in files {
        std::fs::write(demo.root().join(format!("connectors/{name}.wasm")), bytes).unwrap();
    }
    let listed: Vec<Value> =
        serde_json::from_str(&demo.purser(&["connector", "list", "--json"])).unwrap();
    for (name, _, status, cause) in files {
        let entry = listed.iter().find(|entry| entry["name"] == name).unwrap();
        assert!(entry["status"] == status && text(&entry["note"]).contains(cause), "{entry}");
    }
    assert_eq!(listed.iter().filter(|entry| entry["status"] == "ready").count(), 6);

    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.agent(&server, "acme/admin");
    assert_eq!(ending(&admin.run("ledger.mrr_by_month", &json!({}))).1, "unknown_capability");
    demo.configure("[tenants.acme.connectors.ledger]\nstorage = true").unwrap();
    until("the grant is in force", || {
        Ok((admin.run("ledger.overdue_invoices", &json!({}))["status"] == "done").then_some(()))
    })
    .unwrap();
}

#[test]
fn a_tenants_own_file_takes_the_shared_ones_place_for_it_alone() {
    let demo = Demo::new();
    std::fs::create_dir(demo.root().join("connectors/globex")).unwrap();
    std::fs::write(
        demo.root().join("connectors/globex/people.wasm"),
        purser_bundle::connector("usage").unwrap(),
    )
    .unwrap();
    let first_match = |user| {
        let token = demo.token(user, "mcp").unwrap();
        demo.run(Some(&token), &["discover", "people.trend", "--limit", "1"])
            .unwrap()
            .success()
            .unwrap()
    };
    assert!(first_match("globex/sales").starts_with("people.trend("));
    assert!(!first_match("acme/sales").starts_with("people.trend("));
}
