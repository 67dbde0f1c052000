//! Replicas share runs, deduplication, budgets, secrets and components through the database.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use purser_harness::{Signal, until};
use serde_json::json;

use super::{replicate, serve};
use crate::console::session::Session;
use crate::demo_home::{
    Agent, Demo, REFUND, approval_id, count_of, outcome, run_concurrently, text, wait_for_log,
};
use crate::mock::{Mock, http_args, parse_form};
use crate::raw_http::{get, post, probe_mcp, request};

#[test]
fn a_run_asked_for_on_a_replica_that_is_killed_is_approved_and_finishes_on_another() {
    let (one, hook) = (Demo::new(), Mock::start(|_| ""));
    one.configure(&format!("[tenants.acme.webhook]\nurl = {:?}\nsecret = \"s\"", hook.url));
    let (_postgres, two) = replicate(&one);
    let [first, second] = serve([&one, &two]);
    let token = one.mcp_token("acme/finance");
    let asked = Agent::new(&second, &token).run(REFUND, &one.refund_args(600_000));
    let approver = Session::new(&one, &second, "acme/approver");
    let (cookie, form) = (approver.cookie, format!("csrf={}&do=approve", approver.csrf));
    assert_eq!(hook.next().json()["approval_id"], asked["approval"]["id"]);
    drop(second);

    let path = format!("/console/approvals/{}", approval_id(&asked));
    assert_eq!(post(&first, &path, &[("cookie", &cookie)], form).status, 303);
    Agent::new(&first, &token).wait_for(&asked, "done");
    assert_eq!((one.refunds(), two.refunds()), (vec![600_000], vec![]));
    assert!(two.purser(&["replay", text(&asked["run_id"])]).contains("identically"));
    two.purser(&["audit", "verify"]);
}

#[test]
fn deduplication_totals_budgets_taint_pauses_and_revocation_hold_across_replicas() {
    let one = Demo::new();
    let (_postgres, two) = replicate(&one);
    let [first, second] = serve([&one, &two]);
    let (servers, token) = ([&first, &second], one.mcp_token("acme/finance"));
    let refunded = || [one.refunds(), two.refunds()].concat();

    run_concurrently(&servers, &token, REFUND, &vec![one.refund_args(100); 8]);
    assert_eq!(refunded(), [100]);
    let splits = Vec::from_iter((0..8).map(|n| one.refund_args(200_000 + n)));
    let replies = run_concurrently(&servers, &token, REFUND, &splits);
    assert_eq!(
        (count_of("done", &replies), count_of("awaiting_approval", &replies), refunded().len()),
        (2, 6, 3)
    );

    let narrow = one.purser(&["token", "issue", "acme/sales", "--max-calls", "3"]);
    let reads = run_concurrently(
        &servers,
        narrow.trim(),
        "crm.account.get",
        &vec![json!({"account_id": "acc_001"}); 10],
    );
    assert_eq!((count_of("done", &reads), count_of("denied", &reads)), (3, 7));

    let small = one.refund_args_each(7, 3);
    one.purser(&["pause"]);
    let mut on_second = Agent::new(&second, &token);
    let held = on_second.run(REFUND, &small[1]);
    assert_eq!((text(&held["status"]), refunded().len()), ("pending", 3));
    one.purser(&["resume"]);
    on_second.wait_for(&held, "done");

    Agent::new(&first, &token).result("support.ticket.get", &json!({"ticket_id": "tk_0001"}));
    assert_eq!(two.approval_rules(&on_second.run(REFUND, &small[2])), json!(["tainted"]));
    one.purser(&["token", "revoke", &token]);
    assert_eq!(probe_mcp(&second, &token), (401, "token_revoked".into()));

    // A session would tie its client to one replica.
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": {"name": "c", "version": "1"}});
    let bearer = format!("Bearer {}", one.mcp_token("acme/support"));
    let opened = post(&first, "/mcp", &[("authorization", &bearer)], request("initialize", &hello));
    assert_eq!((opened.status, opened.header("mcp-session-id")), (200, ""));
}

#[test]
fn a_step_is_finished_on_a_component_that_only_a_dead_replica_had() {
    let vendor = Mock::start(|_| "{}");
    let one = Demo::with_shop(&vendor.url);
    one.permit_all();
    let (postgres, two) = replicate(&one);
    // A custom section gives the component another digest.
    let newer = [purser_bundle::fixtures::CALLER, &[0, 3, 1, b'v', 2]].concat();
    one.write_bytes("connectors/shop.wasm", &newer);
    let digest = one.connector("shop")["digest"].take();

    let mut crashing = one.serve_with(&["shop.send=crash_before_dispatch"]);
    let token = one.mcp_token("acme/admin");
    let steps =
        json!({"steps": [{"capability": "shop.send", "args": http_args("POST", "/orders", None)}]});
    Agent::new(&crashing, &token).try_call("execute", &steps).unwrap_err();
    crashing.wait_for_exit().unwrap();
    assert!(vendor.take().is_empty());

    let survivor = two.serve(&[]).unwrap();
    let mut agent = Agent::new(&survivor, &token);
    let run = agent.latest();
    agent.wait_for(&run, "done");
    assert_eq!(vendor.take().len(), 1);
    assert_ne!(two.connector("shop")["digest"], digest);
    assert!(postgres.sql("SELECT record FROM journal").unwrap().contains(text(&digest)));
}

/// Returns a vendor whose refresh tokens work only once, and a home that uses it.
fn rotating_vendor(before_answer: impl Fn(u32) + Send + Sync + 'static) -> (Mock, Demo) {
    let (generation, asked) = (Mutex::new(0), Mutex::new(0));
    let vendor = Mock::start(move |request| {
        if request.uri.path() != "/token" {
            let is_current = request.header("authorization")
                == format!("Bearer access-{}", generation.lock().unwrap());
            return (
                if is_current { StatusCode::OK } else { StatusCode::UNAUTHORIZED },
                "{}".into(),
            );
        }
        let earlier = std::mem::replace(&mut *asked.lock().unwrap(), 1);
        before_answer(earlier);
        let mut generation = generation.lock().unwrap();
        if parse_form(&request.body)["refresh_token"] != format!("refresh-{generation}") {
            return (StatusCode::BAD_REQUEST, json!({"error": "invalid_grant"}).to_string());
        }
        *generation += 1;
        let tokens = json!({"access_token": format!("access-{generation}"), "refresh_token": format!("refresh-{generation}")});
        (StatusCode::OK, tokens.to_string())
    });
    let demo = Demo::with_shop(&vendor.url);
    let oauth = format!(r#"{{ kind = "oauth_refresh", token_url = "{}/token" }}"#, vendor.url);
    demo.edit("purser.toml", r#"{ kind = "bearer", secret = "api_key" }"#, &oauth);
    for (name, value) in
        [("client_id", "client"), ("client_secret", "hidden-one"), ("refresh_token", "refresh-0")]
    {
        demo.set_secret(&format!("acme/shop/{name}"), value);
    }
    (vendor, demo)
}

#[test]
fn replicas_share_secrets_and_one_refresh() {
    let (vendor, one) = rotating_vendor(|_| ());
    let (_postgres, two) = replicate(&one);
    let [first, second] = serve([&one, &two]);
    let token = one.mcp_token("acme/admin");
    let replies = run_concurrently(
        &[&first, &second],
        &token,
        "shop.fetch",
        &vec![http_args("GET", "/", None); 8],
    );
    assert!(replies.iter().all(|it| it["steps"][0]["result"]["status"] == 200), "{replies:#?}");
    assert_eq!(vendor.take().iter().filter(|sent| sent.uri.path() == "/token").count(), 1);
}

#[test]
fn a_replica_that_was_frozen_in_a_refresh_does_not_undo_a_later_one() {
    let gate = Arc::new(std::sync::OnceLock::new());
    let opened = Arc::clone(&gate);
    let (vendor, one) = rotating_vendor(move |earlier| _ = (earlier == 0).then(|| opened.wait()));
    let (postgres, two) = replicate(&one);
    let [mut first, second] = serve([&one, &two]);
    let token = one.mcp_token("acme/admin");
    let fetch =
        json!({"steps": [{"capability": "shop.fetch", "args": http_args("GET", "/", None)}]});
    Agent::new(&first, &token).call("execute", &fetch);
    assert_eq!(vendor.next().uri.path(), "/token");
    first.signal(Signal::STOP).unwrap();
    // Leases use the database's clock, so moving it forward expires them.
    let later = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint + 60000";
    postgres
        .sql(&format!(
            "CREATE OR REPLACE FUNCTION now_ms() RETURNS bigint LANGUAGE sql AS '{later}'"
        ))
        .unwrap();
    let mut on_second = Agent::new(&second, &token);
    assert_eq!(on_second.result("shop.fetch", &http_args("GET", "/", None))["status"], 200);

    gate.set(()).unwrap();
    first.signal(Signal::CONT).unwrap();
    // The server stops only once its refresh has ended.
    first.stop().unwrap();
    assert_eq!(on_second.result("shop.fetch", &http_args("GET", "/", None))["status"], 200);
    wait_for_log(&second, "clock is over 2 s from the database's");
}

#[test]
fn while_the_database_is_unavailable_nothing_is_sent_and_service_recovers_by_itself() {
    let gate = Arc::new(std::sync::OnceLock::new());
    let opened = Arc::clone(&gate);
    let vendor = Mock::start(move |_| (opened.wait(), "{}").1);
    let demo = Demo::with_shop(&vendor.url);
    demo.permit_all();
    let (mut postgres, _) = replicate(&demo);
    let (server, operator) = (demo.serve(&[]).unwrap(), demo.operator_token("acme/auditor"));
    let plan = json!({"steps": [
        {"capability": "shop.fetch", "args": http_args("GET", "/", None)},
        {"capability": "shop.send", "args": http_args("POST", "/orders", None)},
    ]});
    // The database stops between the read and the write.
    let mut admin = demo.admin(&server);
    let begun = admin.call("execute", &plan);
    postgres.stop(Signal::QUIT).unwrap();
    gate.set(()).unwrap();

    assert_eq!(
        [server.status_of("/readyz").unwrap(), server.status_of("/healthz").unwrap()],
        [503, 200]
    );
    assert!(admin.try_call("execute", &plan).unwrap_err().to_string().contains("HTTP 503"));
    assert_eq!(
        get(&server, "/console", &[("cookie", &format!("purser_session={operator}"))]).status,
        503
    );
    wait_for_log(&server, "waiting runs cannot go on");
    let writes = || vendor.take().iter().filter(|sent| sent.method == "POST").count();
    assert!(writes() == 0 && !server.log().contains("secret"));

    postgres.launch().unwrap();
    until("it is ready", || Ok((server.status_of("/readyz")? == 200).then_some(()))).unwrap();
    assert_eq!(outcome(&admin.wait_for(&begun, "done")), ("done", ""));
    assert_eq!(writes(), 1);
}
