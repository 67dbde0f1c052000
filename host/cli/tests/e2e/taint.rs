//! Untrusted content is marked in replies, and taints the user who read it, which policy can act on.

use serde_json::{Value, json};

use crate::demo_home::{Demo, REFUND, text};

const GET: &str = "support.ticket.get";

fn injected_ticket(demo: &Demo) -> Value {
    json!({"ticket_id": demo.value::<String>("support", "SELECT id FROM tickets WHERE body LIKE '%refund%'")})
}

#[test]
fn a_new_token_of_a_user_who_read_a_ticket_is_tainted_even_after_a_crash() {
    let (demo, server) = Demo::served(&[]);
    let read = demo.agent(&server, "acme/finance").run(GET, &injected_ticket(&demo));
    assert_eq!(read["steps"][0]["untrusted"], json!(["/body"]));
    assert!(text(&read["warning"]).contains("untrusted content"));
    drop(server);

    let server = demo.serve(&[]).unwrap();
    let asked = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(100));
    assert_eq!(demo.approval_rules(&asked), json!(["tainted"]));
    demo.admin(&server).assert_status(REFUND, &demo.refund_args(200), "done");
    assert_eq!(demo.refunds(), [200]);
}

#[test]
fn untrusted_content_that_is_not_returned_taints_only_its_own_run() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let read = json!({"capability": GET, "args": injected_ticket(&demo), "select": ["id"]});
    let asked = finance
        .execute(&json!({"steps": [read, {"capability": REFUND, "args": demo.refund_args(100)}]}));
    assert!(asked["warning"].is_null() && asked["steps"][0]["untrusted"].is_null());
    assert_eq!(demo.approval_rules(&asked), json!(["tainted"]));
    finance.assert_status(REFUND, &demo.refund_args(200), "done");
}

#[test]
fn untrusted_content_returned_through_a_reference_is_marked_and_taints() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let plan = |path: &str| {
        json!({"steps": [
            {"capability": GET, "args": injected_ticket(&demo), "select": ["id"]},
            {"capability": "crm.account.get", "args": {"account_id": {"from_step": 1, "path": path}}},
        ]})
    };
    assert!(finance.execute(&plan("/account_id"))["warning"].is_null());
    // The error quotes the id that was not found.
    assert_eq!(finance.execute(&plan("/body"))["steps"][1]["untrusted"], json!([""]));
    assert_eq!(
        demo.approval_rules(&finance.run(REFUND, &demo.refund_args(100))),
        json!(["tainted"])
    );
}

#[test]
fn a_request_stays_valid_while_its_agent_polls_and_reads() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    let asked = finance.run(REFUND, &demo.refund_args(600_000));
    finance.run(GET, &injected_ticket(&demo));
    assert_eq!(finance.inspect(&asked), asked);
    assert_eq!(finance.call("execute", &json!({"run_id": asked["run_id"]})), asked);
    assert_eq!(finance.run(REFUND, &demo.refund_args(600_000))["approval"], asked["approval"]);
    assert_eq!(demo.approve(&asked)["status"], "done");
    assert_eq!(demo.refunds(), [600_000]);
}

#[test]
fn any_tool_call_extends_the_taint_window() {
    let (demo, server) = Demo::served_with_config("[policy]\ntaint_window = \"3s\"");
    let mut finance = demo.agent(&server, "acme/finance");
    finance.run(GET, &injected_ticket(&demo));
    for _ in 0..20 {
        std::thread::sleep(std::time::Duration::from_millis(250));
        finance.call("inspect", &json!({}));
    }
    assert_eq!(
        demo.approval_rules(&finance.run(REFUND, &demo.refund_args(100))),
        json!(["tainted"])
    );
}
