//! An agent that sends scripts: its evidence, the list of its writes, and resuming after an approval.

use serde_json::json;

use super::model::{Api, Model, Reply, diagnosis};
use crate::demo_home::{Demo, REFUND, array, text};

#[test]
fn a_script_waits_for_approval_and_only_what_it_computed_is_evidence() {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/finance");
    let source = format!(
        "const made = await call('{REFUND}', {}); return {{id: made.id, note: 'made up'}};",
        demo.refund_args(600_000)
    );
    let model = Model::start(Api::Anthropic, move |chat| match chat.results.as_slice() {
        [] => {
            // This dry run taints the user, and has no run with which to renew that.
            let ticket = "return await call('support.ticket.get', {ticket_id: 'tk_0001'});";
            Reply::Calls(vec![("execute", json!({"script": ticket, "dry_run": true, "wait": 50}))])
        }
        [_] => Reply::Calls(vec![("execute", json!({"script": source}))]),
        [.., reply] => {
            let cite = |quote: &str| json!({"run_id": reply["run_id"], "step": 0, "quote": quote});
            let evidence = [cite(text(&reply["result"]["id"])), cite("made up")];
            Reply::Text(json!({"answer": "Refunded.", "succeeded": true, "evidence": evidence}))
        }
    });
    let waiting = model.run(&demo, &token, &["run", "Refund it.", "--solo"]);
    assert_eq!(waiting["status"], "waiting", "{waiting}");
    demo.approve(&waiting["waiting"]);

    let report = model.run(&demo, &token, &["resume", text(&waiting["id"])]);
    assert_eq!(diagnosis(&report), ("done", vec![]), "{report}");
    assert_eq!(
        report["evidence"][0]["quote"],
        demo.value::<String>("billing", "SELECT id FROM refunds")
    );
    assert_eq!(report["dropped_citations"][0]["quote"], "made up");
    let steps = array(&report["workers"][0]["steps"]);
    assert!(
        steps.iter().any(|step| step["capability"] == REFUND && step["count"] == 1),
        "{report}"
    );
    assert_eq!(demo.refunds(), [600_000]);
}
