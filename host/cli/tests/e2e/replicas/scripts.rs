//! A script (an agent's JavaScript program) moves between replicas with the results that it has recorded.

use serde_json::json;

use super::{replicate, serve};
use crate::bridges::mcp_mock::{Upstream, tool};
use crate::demo_home::{Agent, Demo, REFUND, outcome, text};

#[test]
fn a_script_finishes_on_another_replica_and_repeats_only_what_it_means_to() {
    let (upstream, one) = (Upstream::with([tool("set")]), Demo::new());
    one.set_secret("acme/up/token", "sandbox-key");
    one.add("up", &["--mcp", &upstream.url()]);
    let policy = r#"permit (principal, action, resource);
        @id("money") forbid (principal, action in Action::"financial", resource)
        unless { context.approval.count >= 1 };"#;
    one.write("policies/demo.cedar", policy);
    let (_postgres, two) = replicate(&one);
    let [first, second] = serve([&one, &two]);
    let token = one.mcp_token("acme/admin");
    let arrived = || -> String {
        let calls = upstream.calls();
        calls
            .iter()
            .map(|call| text(&call.json()["params"]["arguments"]["text"]).to_owned())
            .collect()
    };
    // The second `a` follows the first directly, and so is its duplicate. The third follows another write.
    let source = format!(
        "for (const text of 'aaba') await call('up.set', {{text}});
         await call('billing.mrr_by_month', {{}});
         await call({REFUND:?}, {});
         await call('up.set', {{text: 'c'}});",
        one.refund_args(100)
    );
    let script = json!({"script": source});
    let asked = Agent::new(&second, &token).execute(&script);
    assert_eq!((text(&asked["status"]), arrived().as_str()), ("awaiting_approval", "aba"));
    drop(second);

    one.approve(&asked);
    let mut agent = Agent::new(&first, &token);
    agent.wait_for(&asked, "done");
    assert_eq!(agent.execute(&script)["run_id"], asked["run_id"]);
    assert_eq!((arrived().as_str(), one.refunds()), ("c", vec![100]));

    // After another write, the first run's report may no longer be true.
    agent.result("up.set", &json!({"text": "d"}));
    assert_eq!(outcome(&agent.execute(&script)), ("failed", "possible_duplicate"));
    assert_eq!(arrived(), "d");

    // That holds too for a write that was made while the script waited.
    let source = format!(
        "await call('up.set', {{text: 'e'}}); await call({REFUND:?}, {});",
        one.refund_args(200)
    );
    let script = json!({"script": source});
    let started = agent.execute(&script);
    let asked = agent.wait_for(&started, "awaiting_approval");
    agent.result("up.set", &json!({"text": "f"}));
    one.approve(&asked);
    agent.wait_for(&asked, "done");
    assert_eq!(outcome(&agent.execute(&script)), ("failed", "possible_duplicate"));
    assert_eq!(arrived(), "ef");
    two.purser(&["audit", "verify"]);
}
