//! The six demo connectors, called through the sandbox on the demo company's data.

use std::collections::BTreeSet;

use purser_harness::Home;
use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, array, outcome, text};

const CAPABILITIES: &str = "
    billing.mrr_by_month billing.mrr_changes billing.subscription.get billing.overdue_invoices
    billing.invoices.list billing.invoice.get billing.payments.list billing.refunds.list
    billing.payment.get
    billing.refund_payment crm.accounts.search crm.account.get crm.contacts.list crm.deals.list
    crm.deal.update_stage support.tickets.search support.ticket.get support.ticket_volume
    support.health.score support.ticket.reply usage.trend usage.declining_accounts
    engineering.projects.list engineering.project.risk engineering.issues.list
    engineering.incidents.list engineering.deploys.list engineering.logs.errors
    engineering.metrics.get engineering.runbooks.search engineering.issue.create
    people.employees.search people.payroll.by_department";

fn detail(agent: &mut Agent, name: &str) -> Value {
    let mut found = agent.call("discover", &json!({"query": name}));
    assert_eq!(found["capabilities"][0]["name"], name);
    found["capabilities"][0]["detail"].take()
}

/// Returns every item of a list, fetched page by page.
fn items(agent: &mut Agent, capability: &str, mut args: Value) -> Vec<Value> {
    let mut all = Vec::new();
    loop {
        let page = agent.result(capability, &args);
        all.extend(array(&page["items"]).iter().cloned());
        if page["next_cursor"].is_null() {
            assert_eq!(page["total"], all.len(), "{capability}");
            return all;
        }
        args["cursor"] = page["next_cursor"].clone();
    }
}

#[test]
fn every_example_works_and_its_result_fits_the_declared_schema() {
    let (demo, _server, mut admin) = Demo::served_as("acme/admin");
    for name in CAPABILITIES.split_whitespace() {
        let detail = detail(&mut admin, name);
        let mut reply = admin.run(name, &detail["examples"][0]);
        if name == "support.ticket.reply" {
            demo.approve(&reply);
            reply = admin.inspect(&reply);
        }
        let result = &reply["steps"][0]["result"];
        assert_eq!(reply["status"], "done", "{reply}");
        assert!(jsonschema::is_valid(&detail["result_schema"], result), "{name}: {result}");

        if result["items"].is_array() {
            let all = items(&mut admin, name, detail["examples"][0].clone());
            let script = format!("return (await all('{name}', {})).length", detail["examples"][0]);
            let counted = admin.execute(&json!({"script": script, "wait": 50}));
            assert_eq!(counted["result"], all.len(), "{counted}");
            let ids: BTreeSet<_> = all.iter().map(|item| text(&item["id"])).collect();
            assert_eq!(ids.len(), all.len(), "{name} repeats an item");
            assert_eq!(all.is_empty(), name == "billing.refunds.list", "{name}");
        } else {
            assert!(result["id"].is_string(), "{name}: {result}");
        }
    }
}

#[test]
fn an_unknown_id_is_not_found_and_never_an_empty_list() {
    let (demo, server) = Demo::served(&[]);
    let (mut admin, mut checked) = (demo.admin(&server), 0);
    for name in CAPABILITIES.split_whitespace() {
        let detail = detail(&mut admin, name);
        for field in detail["args_schema"]["properties"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| key.ends_with("_id"))
        {
            let mut args = detail["examples"][0].clone();
            args[field] = "x' OR '1'='1".into();
            assert_eq!(outcome(&admin.run(name, &args)), ("failed", "not_found"), "{name} {field}");
            checked += 1;
        }
    }
    assert_eq!(checked, 17);
}

#[test]
fn septembers_changes_add_up_to_its_drop_in_mrr() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let months = items(&mut finance, "billing.mrr_by_month", json!({}));
    let september = months.iter().find(|month| month["id"] == "2026-09").unwrap();
    let changes = items(&mut finance, "billing.mrr_changes", json!({"month": "2026-09"}));
    let sum: i64 = changes.iter().map(|change| change["change_cents"].as_i64().unwrap()).sum();
    assert!(sum < 0 && september["change_cents"] == sum, "{september} {sum}");
    assert_eq!(
        september["mrr_cents"],
        demo.value::<i64>("billing", "SELECT sum(mrr_cents) FROM subscriptions")
    );
}

#[test]
fn a_payments_refunds_never_exceed_it() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let payment: String =
        demo.value("billing", "SELECT id FROM payments ORDER BY amount_cents, id");
    let paid: i64 = demo.value("billing", "SELECT min(amount_cents) FROM payments");
    let mut refund = |cents| {
        finance.run(REFUND, &json!({"payment_id": payment, "amount_cents": cents, "reason": "r"}))
    };
    assert_eq!(refund(paid - 1)["status"], "done");
    assert_eq!(outcome(&refund(2)), ("failed", "exceeds_refundable"));
    assert_eq!(refund(1)["status"], "done");
    assert_eq!(demo.refunds(), [paid - 1, 1]);
}

#[test]
fn wildcards_and_quotes_in_search_text_are_literal() {
    let (_demo, _server, mut admin) = Demo::served_as("acme/admin");
    for name in ["crm.accounts.search", "support.tickets.search", "people.employees.search"] {
        assert_eq!(admin.result(name, &json!({"query": "%_'\"\\"}))["total"], 0, "{name}");
    }
}

#[test]
fn seed_and_scale_choose_the_company() {
    let other = Demo::empty();
    other.run(None, &["init", "--demo", "--seed", "2", "--scale", "2"]).unwrap().success().unwrap();
    let accounts = |home: &Home| -> (u32, String) {
        let query =
            "SELECT count(*), (SELECT name FROM accounts WHERE id = 'acc_001') FROM accounts";
        home.database("acme", "crm").unwrap().query_row(query, [], |row| row.try_into()).unwrap()
    };
    let (usual, other) = (accounts(&Demo::new()), accounts(&other));
    assert!(usual.0 == 55 && other.0 == 110 && usual.1 != other.1, "{usual:?} {other:?}");
}
