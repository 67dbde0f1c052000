//! Authorization: scopes, tenant isolation, and the revocation of roles and tokens.

use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, approval_id, assert_refused, outcome, text};

#[test]
fn a_user_without_the_scope_can_neither_call_nor_discover_a_capability() {
    let (demo, _server, mut sales) = Demo::served_as("acme/sales");
    let denied = sales.run(REFUND, &demo.refund_args(5_000));
    assert_eq!(outcome(&denied), ("denied", "missing_scope"));
    assert!(text(&denied["error"]["message"]).contains("billing.refund,"));
    assert!(demo.refunds().is_empty());

    for query in ["refund a payment", REFUND] {
        let found = sales.call("discover", &json!({"query": query})).to_string();
        assert!(found.contains("billing.refunds.list") && !found.contains(REFUND), "{found}");
    }
    assert!(!sales.run("billing.refund_paymen", &json!({})).to_string().contains(REFUND));
}

#[test]
fn one_tenant_sees_nothing_of_another() {
    let (demo, server) = Demo::served(&[]);
    let (mut acme, mut globex) = (demo.admin(&server), demo.agent(&server, "globex/admin"));
    let refund = json!({"payment_id": "py_0001", "amount_cents": 100, "reason": "Goodwill"});
    let done = acme.run(REFUND, &refund);
    let waiting = acme.run(REFUND, &demo.refund_args(600_000));

    let unknown = globex.call("inspect", &json!({"run_id": "run_0"}));
    assert_eq!(outcome(&unknown), ("failed", "run_not_found"));
    assert_eq!(globex.inspect(&done), unknown);
    assert_eq!(
        globex.call("execute", &json!({"run_id": waiting["run_id"], "cancel": true})),
        unknown
    );
    assert_eq!(globex.call("inspect", &json!({})), json!({"runs": []}));
    assert_eq!(demo.operate_json("globex/admin", &["runs", "list"]), json!([]));
    assert_eq!(demo.operate_json("globex/admin", &["approvals", "list"]), json!([]));
    assert_refused(
        &demo.operate("globex/admin", &["runs", "show", text(&done["run_id"])]),
        "no such run",
    );
    let show = ["approvals", "show", approval_id(&waiting)];
    assert_refused(&demo.operate("globex/admin", &show), "no such request");

    // The same ids name other records in globex, and an equal write there is not a duplicate of acme's.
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
    globex.assert_status(REFUND, &refund, "done");
    assert_eq!(demo.refunds(), [100]);
    assert_eq!(acme.inspect(&waiting), waiting);
}

#[test]
fn a_run_is_shown_to_its_user_and_auditors_and_to_approvers_once_it_needs_one() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let payroll = finance.run("people.payroll.by_department", &json!({}));
    let waiting = finance.run(REFUND, &demo.refund_args(600_000));
    assert_eq!(outcome(&demo.admin(&server).inspect(&payroll)).1, "run_not_found");

    let listed = |user| {
        demo.operate_json(user, &["runs", "list"])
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
        demo.operate_json("acme/auditor", &show)["steps"][0]["result"],
        payroll["steps"][0]["result"]
    );
    assert_refused(&demo.operate("acme/approver", &show), "no such run");
}

#[test]
fn removing_a_role_applies_to_a_running_server_and_to_earlier_runs() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let payroll = finance.run("people.payroll.by_department", &json!({}));
    let waiting = finance.run(REFUND, &demo.refund_args(600_000));
    demo.purser(&["user", "set", "acme/finance", "--roles", "sales"]);

    let withheld = until("the change is in force", || {
        Ok(Some(finance.inspect(&payroll)).filter(|run| run["steps"][0]["withheld"] == true))
    });
    assert!(withheld.unwrap()["steps"][0]["result"].is_null());
    assert_eq!(outcome(&demo.approve(&waiting)), ("denied", "missing_scope"));
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_revoked_token_is_refused_and_its_waiting_run_is_denied() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.mcp_token("acme/finance");
    let mut finance = Agent::new(&server, &token);
    let waiting = finance.run(REFUND, &demo.refund_args(600_000));
    demo.purser(&["token", "revoke", &token]);
    let refusal = finance.try_call("inspect", &json!({})).unwrap_err().to_string();
    assert!(refusal.contains("401") && refusal.contains("token_revoked"), "{refusal}");
    assert_eq!(outcome(&demo.approve(&waiting)), ("denied", "token_revoked"));
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_rotated_token_expires_and_its_run_continues() {
    let (demo, server, mut old) = Demo::served_as("acme/finance");
    let waiting = old.run(REFUND, &demo.refund_args(600_000));
    let tokens = demo.purser_json(&["token", "list", "--json"]);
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
    narrow.assert_status("billing.mrr_by_month", &json!({}), "done");
    narrow.assert_outcome(REFUND, &demo.refund_args(1), ("denied", "missing_scope"));
}

#[test]
fn a_removed_users_tokens_do_not_work_for_a_new_user_of_that_name() {
    let demo = Demo::new();
    let tokens = ["acme/sales", "acme/support"].map(|user| demo.mcp_token(user));
    demo.purser(&["user", "remove", "acme/sales"]);
    demo.configure("[tenants.acme.users.sales]\nroles = [\"admin\"]");
    demo.edit("purser.toml", "support = { roles = [\"support\"] }", "");
    demo.purser(&["user", "set", "acme/support", "--roles", "admin"]);
    for token in tokens {
        assert_refused(&demo.run(Some(&token), &["discover", "accounts"]).unwrap(), "revoked");
    }
}

#[test]
fn no_token_is_stored_or_logged() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.mcp_token("acme/finance");
    Agent::new(&server, &token).run(REFUND, &demo.refund_args(1));
    let journal = ["journal.db", "journal.db-wal"]
        .map(|file| std::fs::read(demo.root().join("data").join(file)).unwrap());
    let written = String::from_utf8_lossy(&journal.concat()).into_owned()
        + &server.log()
        + &demo.purser(&["token", "list", "--json"]);
    assert!(written.contains("Goodwill") && !written.contains(&token[token.len() - 20..]));
}

#[test]
fn a_tenant_or_connector_name_cannot_escape_its_folder() {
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
    demo.agent(&server, "journal/keys").assert_status(
        "journal.mail",
        &json!({"name": "a"}),
        "done",
    );
    assert!(demo.root().join("data/tenants/journal/journal.db").exists());
    assert!(demo.purser(&["audit", "verify"]).contains("intact"));

    demo.configure("[tenants.acme.connectors.\"../x\"]");
    demo.assert_refuses(&["connector", "list"], "not a valid connector name");
}

#[test]
fn no_argument_reaches_the_log_whatever_goes_wrong() {
    const MARKER: &str = "zq7marker";
    let demo = Demo::new();
    let chaos = format!("{REFUND}=trap");
    let mut command = demo.command(None, &["serve", "--listen", "127.0.0.1:0", "--chaos", &chaos]);
    command.env("PURSER_LOG", "trace");
    let server = Server::start(command).unwrap();
    let (mut admin, mut trapped) = (demo.admin(&server), demo.refund_args(1));
    trapped["reason"] = MARKER.into();
    for (capability, args) in [
        (MARKER, json!({})),
        ("crm.account.get", json!({ "account_id": MARKER })),
        ("crm.deals.list", json!({ "stage": MARKER, MARKER: 1 })),
        (REFUND, json!({"payment_id": MARKER, "amount_cents": 1, "reason": MARKER})),
        (REFUND, trapped),
    ] {
        admin.assert_status(capability, &args, "failed");
    }
    assert!(admin.try_call(MARKER, &json!({})).is_err());
    assert!(
        server.log().contains("listening") && !server.log().contains(MARKER),
        "{}",
        server.log()
    );
}
