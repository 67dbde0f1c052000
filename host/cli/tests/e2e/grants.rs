//! A connector may do only what an operator has granted it.

use purser_harness::until;
use serde_json::{Value, json};

use crate::demo_home::{Demo, outcome, text, wait_for_log, wait_until};
use crate::frozen::{FROZEN, variant, with_manifest};

#[test]
fn an_invalid_connector_file_is_refused_with_a_remedy_and_the_others_are_served() {
    let demo = Demo::new();
    demo.configure("[limits]\ncall_time = \"3s\"");
    let importing = |name: &str| {
        wat::parse_str(format!(r#"(component (import "{name}" (instance (export "f" (func)))))"#))
            .unwrap()
    };
    let remote = json!({"$ref": "https://schemas.example/a.json"});
    let files = [
        ("prose", b"hello".to_vec(), "not WebAssembly; `purser connector new NAME`"),
        ("module", wat::parse_str("(module)").unwrap(), "core WebAssembly module"),
        ("hollow", wat::parse_str("(component)").unwrap(), "not a connector"),
        ("half", FROZEN[..FROZEN.len() / 2].to_vec(), "not a complete"),
        ("newer", importing("wasi:cli/stdout@0.3.0"), "built for WASI 0.3"),
        ("needy", importing("other:queue/send@1.0.0"), "host lacks: other:queue/send@1.0.0"),
        ("endless", with_manifest("!"), "still running at its time limit"),
        ("garbled", with_manifest("{"), "manifest is malformed"),
        (
            "args",
            variant(|manifest| {
                manifest["capabilities"][0]["args_schema"]["properties"]["text"] = remote.clone()
            }),
            "never fetched",
        ),
        (
            "result",
            variant(|manifest| manifest["capabilities"][0]["result_schema"] = remote.clone()),
            "never fetched",
        ),
        (
            "twins",
            variant(|manifest| {
                manifest["access"]["origins"] = json!([{"setting": "a"}, {"setting": "a"}])
            }),
            "two origins share the setting a",
        ),
        (
            "wild",
            variant(|manifest| {
                manifest["access"]["origins"] = json!([{"url": "https://*.example"}])
            }),
            "of one host",
        ),
    ];
    files
        .iter()
        .for_each(|(name, bytes, _)| demo.write_bytes(&format!("connectors/{name}.wasm"), bytes));
    let listed: Vec<Value> =
        serde_json::from_str(&demo.purser(&["connector", "list", "--json"])).unwrap();
    for (name, _, cause) in &files {
        let entry = listed.iter().find(|entry| entry["name"] == *name).unwrap();
        assert!(entry["status"] == "refused" && text(&entry["note"]).contains(cause), "{entry}");
    }
    let file = demo.root().join("connectors/newer.wasm");
    demo.assert_refuses(&["connector", "check", file.to_str().unwrap()], "WASI 0.3");
    assert_eq!(
        demo.admin(&demo.serve(&[]).unwrap()).run("crm.deals.list", &json!({}))["status"],
        "done"
    );
}

#[test]
fn a_dropped_in_file_is_served_at_once_only_if_it_asks_for_nothing() {
    let (demo, server) = Demo::served(&[]);
    let (mut admin, mut sales) = (demo.admin(&server), demo.agent(&server, "acme/sales"));
    demo.write_bytes("connectors/needy.wasm", FROZEN);
    demo.write_bytes("connectors/modest.wasm", &variant(|manifest| manifest["access"] = json!({})));
    wait_until("it is found", || {
        admin.call("discover", &json!({"query": "modest.look"}))["capabilities"][0]["name"]
            == "modest.look"
    });
    assert_eq!(outcome(&sales.run("modest.look", &json!({}))).1, "missing_scope");
    assert_eq!(outcome(&admin.run("needy.look", &json!({}))).1, "unknown_capability");
    let held = demo.connector("needy");
    assert!(
        held["status"] == "held" && text(&held["note"]).contains("purser connector grant needy"),
        "{held}"
    );

    let shown =
        demo.purser(&["connector", "grant", "needy", "--tenant", "acme", "--role", "sales"]);
    for words in [
        "In acme, it may:",
        "keep a database",
        "moves money; needs needy.write and needy.pay",
        "the same a, b within 24 h",
    ] {
        assert!(shown.contains(words), "{shown}");
    }
    wait_until("the grant is in force", || sales.run("needy.look", &json!({}))["status"] == "done");
    assert_eq!(
        outcome(&demo.agent(&server, "globex/admin").run("needy.look", &json!({}))).1,
        "unknown_capability"
    );
}

#[test]
fn a_version_that_weakens_its_grant_is_held_and_one_that_does_not_is_served() {
    let demo = Demo::new();
    demo.install("acme", "thing", FROZEN).unwrap();
    let first = demo.connector("thing")["digest"].take();
    let mut new_write = json!({"name": "wipe", "summary": "x", "risk": "write", "scopes": ["write"], "args_schema": {"type": "object"}});
    let changed = |pointer: &str, key: &str, value: Value| {
        variant(|manifest| manifest.pointer_mut(pointer).unwrap()[key] = value)
    };
    let (look, mark) = ("/capabilities/0", "/capabilities/1");
    for (component, why) in [
        (
            changed("/access", "origins", json!([{"url": "https://more.example/v1"}])),
            "it asks to reach https://more.example",
        ),
        (changed(mark, "scopes", json!(["write"])), "mark drops the scope pay"),
        (changed(mark, "effect", json!({"fields": ["a"]})), "mark drops the effect field b"),
        (
            changed(mark, "effect", json!({"fields": ["a", "b"], "window_secs": 1})),
            "shortens its duplicate window",
        ),
        (changed(mark, "risk", json!("write")), "changes its risk from financial to write"),
        (changed(mark, "keyed", json!({})), "mark newly claims to be keyed"),
        (changed(look, "risk", json!("write")), "changes its risk from read to write"),
        (
            variant(|manifest| {
                let look = &mut manifest["capabilities"][0];
                (look["name"], look["untrusted"]) = ("gaze".into(), json!([]));
            }),
            "it drops look, and what it adds",
        ),
        (changed(look, "untrusted", json!([])), "no longer marks"),
        (
            variant(|manifest| {
                manifest["capabilities"].as_array_mut().unwrap().push(new_write.clone())
            }),
            "it adds wipe",
        ),
    ] {
        demo.write_bytes("connectors/thing.wasm", &component);
        let entry = demo.connector("thing");
        assert!(entry["status"] == "held" && text(&entry["note"]).contains(why), "{entry}");
        assert_eq!(entry["serving"], json!({ "acme": first }));
    }
    assert!(
        demo.purser(&["connector", "grant", "thing"])
            .contains("Beyond its current grant:\n  it adds wipe")
    );
    assert_eq!(demo.connector("thing")["status"], "ready");

    (new_write["name"], new_write["risk"]) = ("peek".into(), "read".into());
    let stricter = variant(|manifest| {
        manifest["capabilities"][1]["scopes"] = json!(["write", "pay", "more"]);
        manifest["capabilities"].as_array_mut().unwrap().push(new_write);
    });
    demo.write_bytes("connectors/thing.wasm", &stricter);
    let entry = demo.connector("thing");
    assert!(entry["status"] == "ready" && entry["serving"]["acme"] == entry["digest"], "{entry}");
}

#[test]
fn a_pinned_grant_admits_no_other_build() {
    let demo = Demo::new();
    demo.install("acme", "thing", FROZEN).unwrap();
    demo.purser(&["connector", "grant", "thing", "--pin"]);
    let pinned = demo.connector("thing")["digest"].take();
    demo.write_bytes(
        "connectors/thing.wasm",
        &variant(|manifest| manifest["version"] = "2".into()),
    );
    let entry = demo.connector("thing");
    assert!(
        entry["serving"]["acme"] == pinned && text(&entry["note"]).contains("is pinned to"),
        "{entry}"
    );

    demo.purser(&["connector", "grant", "thing"]);
    let config = || demo.read("purser.toml");
    assert!(
        config().contains(text(&entry["digest"])) && demo.connector("thing")["status"] == "ready"
    );
    demo.purser(&["connector", "grant", "thing", "--unpin"]);
    assert!(!config().contains("digest"));
}

#[test]
fn a_dispatched_step_keeps_its_version_but_is_bound_by_the_current_grant() {
    let demo = Demo::with_vendor();
    let slow = |name| json!({"capability": "vendor.charge", "args": {"name": name, "script": ["rate_limit_for_a_while"]}});
    let (_server, mut admin) = demo.serve_for_admin();
    let kept = admin.call("execute", &slow("kept"));
    demo.write_bytes("connectors/vendor.wasm", FROZEN);
    demo.purser(&["connector", "grant", "vendor"]);
    demo.configure("[tenants.acme.connectors.vendor.capabilities.charge]\nrisk = \"write\"\nscopes = [\"write\"]\nkeyed = true");
    admin.wait_for(&kept, "done");
    assert_eq!(
        outcome(&admin.run("vendor.charge", &json!({"name": "new"}))).1,
        "unknown_capability"
    );

    demo.install("acme", "vendor", purser_bundle::fixtures::AWKWARD).unwrap();
    let barred = until("it is back", || {
        Ok(Some(admin.call("execute", &slow("barred"))).filter(|run| run["status"] == "running"))
    })
    .unwrap();
    demo.install("acme", "vendor", FROZEN).unwrap();
    assert_eq!(outcome(&admin.wait_for(&barred, "failed")).1, "connector_unavailable");
    assert_eq!(demo.count("vendor", "effects"), 1);
}

#[test]
fn a_dispatched_write_is_not_retried_under_other_settings() {
    let demo = Demo::with_vendor();
    let (_server, mut admin) = demo.serve_for_admin();
    let charge = json!({"name": "a", "script": ["rate_limit_for_a_while"]});
    let waiting = admin.call("execute", &json!({"capability": "vendor.charge", "args": charge}));
    // Its version is no longer in the catalog, so only the sandbox can see the change.
    demo.write_bytes("connectors/vendor.wasm", FROZEN);
    demo.purser(&["connector", "grant", "vendor", "--set", "answer=another account"]);
    demo.configure("[tenants.acme.connectors.vendor.capabilities.charge]\nrisk = \"write\"\nscopes = [\"write\"]\nkeyed = true");
    assert_eq!(outcome(&admin.wait_for(&waiting, "failed")).1, "settings_changed");
    assert_eq!(demo.count("vendor", "effects"), 0);
}

#[test]
fn connector_add_asks_first_and_installs_for_one_tenant_and_remove_undoes_it() {
    let (demo, server) = Demo::served(&[]);
    demo.edit("purser.toml", "[roles.sales]", "# Ours.\n[roles.sales]");
    let config = || demo.read("purser.toml");
    let before = config();
    let add = ["connector", "add", "metrics", "usage", "--tenant", "acme", "--role", "sales"];
    for (args, cause) in [
        (&add[..4], "choose one with --tenant"),
        (&["connector", "add", "metrics", "nothing.wasm", "--tenant", "acme"], "cannot be read"),
        (&["connector", "add", "metrics", "usage", "--tenant", "acne"], "no tenant acne"),
        (&["connector", "grant", "nothing"], "no nothing.wasm"),
        (&["connector", "remove", "nothing"], "no connector nothing"),
        (&["connector", "logs", "nothing"], "no connector nothing"),
    ] {
        demo.assert_refuses(args, cause);
    }
    let declined = demo.run_with_input(&add, "n\n").unwrap();
    assert!(
        declined.code == Some(1) && declined.stdout.contains("keep a database"),
        "{declined:?}"
    );
    demo.purser(&[&add[..], &["--dry-run"]].concat());
    assert!(config() == before && demo.connector("metrics").is_null());

    demo.run_with_input(&add, "y\n").unwrap().success().unwrap();
    assert!(
        config().contains("# Ours.")
            && demo.connector("metrics")["file"] == "connectors/acme/metrics.wasm"
    );
    wait_for_log(&server, "is in force");
    let mut sales = demo.agent(&server, "acme/sales");
    let mut until_code = |code| {
        wait_until("the change is in force", || {
            outcome(&sales.run("metrics.declining_accounts", &json!({}))).1 == code
        })
    };
    until_code("");
    demo.purser(&["connector", "remove", "metrics"]);
    until_code("unknown_capability");
    assert!(demo.connector("metrics").is_null());
}
