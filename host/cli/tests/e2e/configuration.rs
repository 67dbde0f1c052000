//! Creating a home, changing its configuration, and the errors for invalid configuration.

use std::fs;

use purser_harness::Server;
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, assert_refused, text, wait_until};

#[test]
fn demo_prints_a_token_and_a_snippet_that_work() {
    let home = Demo::empty();
    let mut server =
        Server::start(home.command(None, &["demo", "--listen", "127.0.0.1:0"])).unwrap();
    let printed = server.log();
    let snippet: Value =
        serde_json::from_str(printed.lines().find(|line| line.contains("mcpServers")).unwrap())
            .unwrap();
    let snippet = &snippet["mcpServers"]["purser"];
    assert_eq!(snippet["url"], server.url());
    let token = text(&snippet["headers"]["Authorization"]).strip_prefix("Bearer ").unwrap();
    assert_eq!(
        Agent::new(&server, token).run("billing.mrr_by_month", &json!({}))["status"],
        "done"
    );

    let to_try = printed.split_once("terminal:").unwrap().1.split_once("Or give it").unwrap().0;
    let tried = std::process::Command::new("sh").args(["-ec", to_try]).output().unwrap();
    assert!(
        tried.status.success() && String::from_utf8_lossy(&tried.stdout).contains("arr_cents"),
        "{tried:?}"
    );
    assert!(server.stop().unwrap().success());
}

#[test]
fn a_home_is_never_overwritten_and_demo_refuses_a_real_one() {
    let home = Demo::empty();
    let run = |args| home.run(None, args).unwrap();
    assert_refused(&run(&["serve"]), "purser init");
    run(&["init"]).success().unwrap();
    let before = fs::read(home.root().join("purser.toml")).unwrap();
    assert_refused(&run(&["init", "--demo"]), "already exists");
    assert_refused(&run(&["demo", "--listen", "127.0.0.1:0"]), "not a demo home");
    assert_eq!(fs::read(home.root().join("purser.toml")).unwrap(), before);
}

#[test]
fn commands_set_up_a_new_home_and_keep_its_comments() {
    let home = Demo::empty();
    let run = |line: &str| home.run(None, &line.split(' ').collect::<Vec<_>>()).unwrap();
    run("init").success().unwrap();
    assert_refused(&run("user set shop/a --roles admin"), "no tenant shop");
    for line in [
        "tenant add shop",
        "role set seller --scopes crm.read",
        "user set shop/a.b@shop.example --roles seller",
    ] {
        run(line).success().unwrap();
    }
    home.install("shop", "crm", purser_bundle::connector("crm").unwrap()).unwrap();
    home.configure("[roles.extra]\nscopes = [] # why not");
    run("role set extra --scopes crm.*").success().unwrap();
    let path = home.root().join("purser.toml");
    let written = fs::read_to_string(&path).unwrap();
    assert!(
        written.starts_with("# A running server") && written.contains("[\"crm.*\"] # why not"),
        "{written}"
    );

    assert_refused(&run("user set shop/b --roles seler"), "did you mean seller?");
    assert_refused(&run("role remove seller"), "shop/a.b@shop.example has the role");
    assert_refused(&run("tenant remove shop"), "still has users");
    assert_eq!(fs::read_to_string(&path).unwrap(), written);
    let users: Value = serde_json::from_str(&run("user list --json").stdout).unwrap();
    assert_eq!(users, json!([{"tenant": "shop", "user": "a.b@shop.example", "roles": ["seller"]}]));
    let token = home.mcp_token("shop/a.b@shop.example");
    assert!(
        home.run(Some(&token), &["call", "crm.deals.list"])
            .unwrap()
            .success()
            .unwrap()
            .contains("\"total\": 0")
    );
}

#[test]
fn a_broken_file_is_refused_with_its_line_and_cause() {
    for (file, from, to, cause) in [
        ("purser.toml", "[roles.finance]", "[roles.finance", "expected `]`"),
        ("purser.toml", "scopes = [\"*\"]", "scops = [\"*\"]", "unknown field `scops`"),
        ("purser.toml", "scopes = [\"*\"]", "scopes = [\"all\"]", "not a valid scope"),
        ("purser.toml", "roles = [\"finance\"]", "roles = [\"finanse\"]", "did you mean finance?"),
        (
            "purser.toml",
            "[tenants.acme.users]",
            "[tenants.\"../x\".users]",
            "not a valid tenant name",
        ),
        ("purser.toml", "storage = true", "storage = \"yes\"", "expected a boolean"),
        ("purser.toml", "rows_per_hour = \"off\"", "rows_per_hour = 0", "above zero, or \"off\""),
        ("purser.toml", "in_band = [\"send\"]", "in_band = [\"money\"]", "unknown variant `money`"),
        ("policies/demo.cedar", "<= 500000", "<= <= 500000", "unexpected token"),
    ] {
        let demo = Demo::new();
        let line = demo.read(file).lines().position(|line| line.contains(from)).unwrap() + 1;
        demo.edit(file, from, to);
        let refused = demo.run(None, &["serve", "--listen", "127.0.0.1:0"]).unwrap();
        assert_refused(&refused, cause);
        assert_refused(&refused, &format!("{file}:{line}: "));
    }
}

#[test]
fn files_saved_on_windows_read_as_clean_ones() {
    let demo = Demo::new();
    for file in ["purser.toml", "policies/demo.cedar"] {
        let path = demo.root().join(file);
        fs::write(
            &path,
            format!("\u{feff}{}", fs::read_to_string(&path).unwrap().replace('\n', "\r\n")),
        )
        .unwrap();
    }
    let server = demo.serve(&[]).unwrap();
    demo.agent(&server, "acme/finance").assert_status(
        REFUND,
        &demo.refund_args(600_000),
        "awaiting_approval",
    );
}

#[test]
fn a_running_server_applies_a_valid_change_and_ignores_an_invalid_one() {
    let (demo, server, mut sales) = Demo::served_as("acme/sales");
    let logs = |line: &str| wait_until("the change is seen", || server.log().contains(line));
    let path = demo.root().join("policies/more.cedar");
    fs::write(&path, "@id(\"no-crm\") forbid (principal, action, resource == Connector::\"crm\");")
        .unwrap();
    logs("is in force");
    sales.assert_outcome("crm.deals.list", &json!({}), ("denied", "policy_denied"));

    fs::write(&path, "forbid (").unwrap();
    logs("stays in force: policies/more.cedar:1");
    sales.assert_outcome("crm.deals.list", &json!({}), ("denied", "policy_denied"));
    sales.assert_status("billing.mrr_by_month", &json!({}), "done");

    demo.purser(&["user", "set", "acme/sales", "--roles", "engineer"]);
    logs("purser.toml is in force");
    sales.assert_outcome("billing.mrr_by_month", &json!({}), ("denied", "missing_scope"));
}

#[test]
fn rules_in_a_place_that_is_not_read_are_refused() {
    for (file, cause) in [
        ("policies/acne/a.cedar", "there is no tenant acne"),
        ("policies/acme/old/a.cedar", "policies/acme/old would not be read"),
        ("policies/a.cedar.txt", "policies/a.cedar.txt would not be read"),
    ] {
        let demo = Demo::new();
        demo.write(file, "forbid (principal, action, resource);");
        demo.assert_refuses(&["serve", "--listen", "127.0.0.1:0"], cause);
    }
}

#[test]
fn shell_completions_include_the_commands() {
    let script = Demo::empty().run(None, &["completions", "bash"]).unwrap();
    assert!(script.success().unwrap().contains("approvals"));
}

#[test]
fn common_typos_are_refused_or_reported_with_their_cause() {
    let demo = Demo::new();
    let valid = demo.read("purser.toml");
    for (addition, cause) in [
        ("[journal]\nretention = \"6m\"", "minutes or months"),
        ("[limits]\ncall_time = \u{201c}10s\u{201d}", "curly quotes"),
        ("[limits]\ncall_time\u{a0}= \"10s\"", "no-break space"),
        ("[tenants.new.users]\njane.doe = { roles = [] }", "a name that has a dot"),
        ("[server]\nallowed_hosts = [\"https://purser.example\"]", "write only the name"),
    ] {
        demo.write("purser.toml", &format!("{valid}\n{addition}"));
        demo.assert_refuses(&["user", "list"], cause);
    }
    demo.write("purser.toml", &valid);
    demo.purser(&["role", "set", "new", "--scopes", "biling.read,wiki.read"]);
    let findings = demo.purser(&["doctor"]);
    assert!(findings.contains("did you mean billing.read?"), "{findings}");
    assert!(findings.contains("wiki.read, which no available capability needs\n"), "{findings}");
    demo.write(
        "policies/pasted.cedar",
        "forbid (principal, action in Action::\u{201c}send\u{201d}, resource);",
    );
    demo.assert_refuses(&["policy", "check"], "curly quotes");
}
