//! Scopes, tenants and tokens.

use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, assert_refused, ending, text};

#[test]
fn sales_is_denied_a_refund_and_does_not_find_one() {
    let (demo, server) = Demo::served(&[]);
    let mut sales = demo.agent(&server, "acme/sales");
    let denied = sales.run(REFUND, &demo.refund(5_000));
    assert_eq!(ending(&denied), ("denied", "missing_scope"));
    assert!(text(&denied["error"]["message"]).contains("billing.refund,"));
    assert!(demo.refunds().is_empty());

    for query in ["refund a payment", REFUND] {
        let found = sales.call("discover", &json!({"query": query})).to_string();
        assert!(found.contains("billing.refunds.list") && !found.contains(REFUND), "{found}");
    }
    assert!(!sales.run("billing.refund_paymen", &json!({})).to_string().contains(REFUND));
}

#[test]
fn globex_sees_nothing_of_acme() {
    let (demo, server) = Demo::served(&[]);
    let (mut acme, mut globex) =
        (demo.agent(&server, "acme/admin"), demo.agent(&server, "globex/admin"));
    let refund = json!({"payment_id": "py_0001", "amount_cents": 100, "reason": "Goodwill"});
    let done = acme.run(REFUND, &refund);
    let waiting = acme.run(REFUND, &demo.refund(600_000));

    let unknown = globex.call("inspect", &json!({"run_id": "run_0"}));
    assert_eq!(ending(&unknown), ("failed", "run_not_found"));
    assert_eq!(globex.inspect(&done), unknown);
    assert_eq!(
        globex.call("execute", &json!({"run_id": waiting["run_id"], "cancel": true})),
        unknown
    );
    assert_eq!(globex.call("inspect", &json!({})), json!({"runs": []}));
    assert_eq!(demo.ask("globex/admin", &["runs", "list"]), json!([]));
    assert_eq!(demo.ask("globex/admin", &["approvals", "list"]), json!([]));
    assert_refused(
        &demo.operate("globex/admin", &["runs", "show", text(&done["run_id"])]),
        "no such run",
    );
    let show = ["approvals", "show", text(&waiting["approval"]["id"])];
    assert_refused(&demo.operate("globex/admin", &show), "no such request");

    // The same ids lead to other records, and an equal write is not acme's twin.
    let name = |agent: &mut Agent| {
        agent.run("crm.account.get", &json!({"account_id": "acc_001"}))["steps"][0]["result"]["name"].take()
    };
    assert_eq!(
        name(&mut acme),
        demo.value::<String>("crm", "SELECT name FROM accounts WHERE id = 'acc_001'")
    );
    assert_ne!(name(&mut globex), name(&mut acme));
    assert_eq!(
        globex.run("billing.refunds.list", &json!({"payment_id": "py_0001"}))["steps"][0]["result"]
            ["total"],
        0
    );
    assert_eq!(globex.run(REFUND, &refund)["status"], "done");
    assert_eq!(demo.refunds(), [100]);
    assert_eq!(acme.inspect(&waiting), waiting);
}

#[test]
fn a_run_is_shown_to_its_user_and_auditors_and_to_approvers_once_it_needs_one() {
    let (demo, server) = Demo::served(&[]);
    let mut finance = demo.agent(&server, "acme/finance");
    let payroll = finance.run("people.payroll.by_department", &json!({}));
    let waiting = finance.run(REFUND, &demo.refund(600_000));
    assert_eq!(ending(&demo.agent(&server, "acme/admin").inspect(&payroll)).1, "run_not_found");

    let listed = |user| {
        demo.ask(user, &["runs", "list"])
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["run_id"].clone())
            .collect::<Value>()
    };
    assert_eq!(listed("acme/auditor"), json!([waiting["run_id"], payroll["run_id"]]));
    assert_eq!(listed("acme/finance"), listed("acme/auditor"));
    assert_eq!(listed("acme/approver"), json!([waiting["run_id"]]));
    assert_eq!(listed("acme/sales"), json!([]));
    let show = ["runs", "show", text(&payroll["run_id"])];
    assert_eq!(
        demo.ask("acme/auditor", &show)["steps"][0]["result"],
        payroll["steps"][0]["result"]
    );
    assert_refused(&demo.operate("acme/approver", &show), "no such run");
}

#[test]
fn a_lost_role_takes_effect_on_a_running_server_and_on_what_was_asked_before() {
    let (demo, server) = Demo::served(&[]);
    let mut finance = demo.agent(&server, "acme/finance");
    let payroll = finance.run("people.payroll.by_department", &json!({}));
    let waiting = finance.run(REFUND, &demo.refund(600_000));
    demo.purser(&["user", "set", "acme/finance", "--roles", "sales"]);

    let withheld = until("the change is in force", || {
        Ok(Some(finance.inspect(&payroll)).filter(|run| run["steps"][0]["withheld"] == true))
    });
    assert!(withheld.unwrap()["steps"][0]["result"].is_null());
    assert_eq!(ending(&demo.approve(&waiting)), ("denied", "missing_scope"));
    assert!(demo.refunds().is_empty());
}

#[test]
fn revoking_a_token_shuts_it_out_and_stops_its_waiting_run() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.token("acme/finance", "mcp").unwrap();
    let mut finance = Agent::new(&server, &token);
    let waiting = finance.run(REFUND, &demo.refund(600_000));
    demo.purser(&["token", "revoke", &token]);
    let refusal = finance.try_call("inspect", &json!({})).unwrap_err().to_string();
    assert!(refusal.contains("401") && refusal.contains("token_revoked"), "{refusal}");
    assert_eq!(ending(&demo.approve(&waiting)), ("denied", "token_revoked"));
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_rotated_token_expires_and_its_run_goes_on() {
    let (demo, server) = Demo::served(&[]);
    let mut old = demo.agent(&server, "acme/finance");
    let waiting = old.run(REFUND, &demo.refund(600_000));
    let tokens: Value = serde_json::from_str(&demo.purser(&["token", "list", "--json"])).unwrap();
    let new = demo.purser(&["token", "rotate", text(&tokens[0]["id"]), "--overlap", "1s"]);
    let refusal =
        until("the old token has expired", || Ok(old.try_call("inspect", &json!({})).err()));
    assert!(refusal.unwrap().to_string().contains("token_expired"));
    demo.approve(&waiting);
    assert_eq!(Agent::new(&server, new.trim()).inspect(&waiting)["status"], "done");
}

#[test]
fn a_token_can_be_narrower_than_its_user_and_never_wider() {
    let (demo, server) = Demo::served(&[]);
    let issue =
        |scope| demo.run(None, &["token", "issue", "acme/finance", "--scope", scope]).unwrap();
    assert_refused(&issue("crm.write"), "does not have the scope crm.write");
    let mut narrow = Agent::new(&server, issue("billing.read").success().unwrap().trim());
    assert_eq!(narrow.run("billing.mrr_by_month", &json!({}))["status"], "done");
    assert_eq!(ending(&narrow.run(REFUND, &demo.refund(1))), ("denied", "missing_scope"));
}

#[test]
fn a_removed_users_tokens_do_not_work_for_the_next_of_that_name() {
    let demo = Demo::new();
    let tokens = ["acme/sales", "acme/support"].map(|user| demo.token(user, "mcp").unwrap());
    demo.purser(&["user", "remove", "acme/sales"]);
    demo.configure("[tenants.acme.users.sales]\nroles = [\"admin\"]").unwrap();
    demo.edit("purser.toml", "support = { roles = [\"support\"] }", "");
    demo.purser(&["user", "set", "acme/support", "--roles", "admin"]);
    for token in tokens {
        assert_refused(&demo.run(Some(&token), &["discover", "accounts"]).unwrap(), "revoked");
    }
}

#[test]
fn no_token_is_stored_or_logged() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.token("acme/finance", "mcp").unwrap();
    Agent::new(&server, &token).run(REFUND, &demo.refund(1));
    let journal = ["journal.db", "journal.db-wal"]
        .map(|file| std::fs::read(demo.root().join("data").join(file)).unwrap());
    let written = String::from_utf8_lossy(&journal.concat()).into_owned()
        + &server.log()
        + &demo.purser(&["token", "list", "--json"]);
    assert!(written.contains("Goodwill") && !written.contains(&token[token.len() - 20..]));
}

#[test]
fn a_name_is_refused_or_stays_in_its_own_folder() {
    let demo = Demo::new();
    for command in [&["tenant", "add", "../x"][..], &["user", "set", "../x/y", "--roles", "admin"]]
    {
        let refused = demo.run(None, command).unwrap();
        assert!(
            refused.code == Some(2) && refused.stderr.contains("not a valid tenant name"),
            "{refused:?}"
        );
    }
    demo.purser(&["tenant", "add", "journal"]);
    demo.purser(&["user", "set", "journal/keys", "--roles", "admin"]);
    demo.install("journal", "journal", purser_bundle::fixtures::AWKWARD).unwrap();
    let server = demo.serve(&[]).unwrap();
    assert_eq!(
        demo.agent(&server, "journal/keys").run("journal.mail", &json!({"name": "a"}))["status"],
        "done"
    );
    assert!(demo.root().join("data/tenants/journal/journal.db").exists());
    assert!(demo.purser(&["audit", "verify"]).contains("intact"));

    demo.configure("[tenants.acme.connectors.\"../x\"]").unwrap();
    assert_refused(&demo.run(None, &["connector", "list"]).unwrap(), "not a valid connector name");
}

#[test]
fn no_argument_reaches_the_log_whatever_goes_wrong() {
    const MARKER: &str = "zq7marker";
    let demo = Demo::new();
    let chaos = format!("{REFUND}=trap");
    let mut command = demo.command(None, &["serve", "--listen", "127.0.0.1:0", "--chaos", &chaos]);
    command.env("PURSER_LOG", "trace");
    let server = Server::start(command).unwrap();
    let (mut admin, mut trapped) = (demo.agent(&server, "acme/admin"), demo.refund(1));
    trapped["reason"] = MARKER.into();
    for (capability, args) in [
        (MARKER, json!({})),
        ("crm.account.get", json!({ "account_id": MARKER })),
        ("crm.deals.list", json!({ "stage": MARKER, MARKER: 1 })),
        (REFUND, json!({"payment_id": MARKER, "amount_cents": 1, "reason": MARKER})),
        (REFUND, trapped),
    ] {
        assert_eq!(admin.run(capability, &args)["status"], "failed", "{capability}");
    }
    assert!(admin.try_call(MARKER, &json!({})).is_err());
    assert!(
        server.log().contains("listening") && !server.log().contains(MARKER),
        "{}",
        server.log()
    );
}
