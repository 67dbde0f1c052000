//! Equal writes to a tool that declares no effect fields, so that the host assumes a deduplication key from
//! all of its arguments: which of them run, and what the others report. A handle is a reply's `repeat_of`
//! value.

use axum::Json;
use purser_harness::Server;
use serde_json::{Value, json};

use crate::bridges::mcp_mock::{AS_IMPORTED, Upstream, response, tool};
use crate::demo_home::{Agent, Demo, REFUND, approval_id, array, outcome, text};
use crate::mock::Request;

/// An MCP server with one tool, `set`, imported as `up`.
struct Imported {
    upstream: Upstream,
    demo: Demo,
    server: Server,
    admin: Agent,
}

impl Imported {
    fn new(flags: &[&str], prepare: impl FnOnce(&Demo)) -> Self {
        let (upstream, demo) = (Upstream::with([tool("set")]), Demo::new());
        demo.set_secret("acme/up/token", "sandbox-key");
        demo.add("up", &[&["--mcp", &upstream.url()], flags].concat());
        prepare(&demo);
        let (server, admin) = demo.serve_for_admin();
        Self { upstream, demo, server, admin }
    }

    fn without_approvals() -> Self {
        Self::new(&[], Demo::permit_all)
    }

    fn classified(class: &str) -> Self {
        Self::new(&[], |demo| {
            demo.permit_all();
            demo.edit("purser.toml", AS_IMPORTED, class);
        })
    }

    fn set(&mut self, value: &str) -> Value {
        self.admin.execute(&json!({"steps": [step(value)]}))
    }

    /// Sends the write with the `repeat_of` of an earlier reply.
    fn confirm(&mut self, value: &str, earlier: &Value) -> Value {
        let mut step = step(value);
        step["repeat_of"] = text(&earlier["steps"][0]["repeat_of"]).into();
        self.admin.execute(&json!({"steps": [step]}))
    }

    /// Takes the values that have reached the upstream since the last take, and joins them.
    fn arrived(&self) -> String {
        let calls = self.upstream.calls();
        calls
            .iter()
            .map(|call| text(&call.json()["params"]["arguments"]["text"]).to_owned())
            .collect()
    }

    fn fail_every_call(&self) {
        self.upstream.on_call(|request: &Request| {
            let content = json!([{"type": "text", "text": "There is no such branch."}]);
            Json(response(request, json!({"isError": true, "content": content})))
        });
    }
}

fn step(value: &str) -> Value {
    json!({"capability": "up.set", "args": {"text": value}})
}

fn statuses(reply: &Value) -> Vec<&str> {
    array(&reply["steps"]).iter().map(|step| text(&step["status"])).collect()
}

#[test]
fn a_resent_write_is_a_duplicate_until_another_write_follows_it() {
    let mut up = Imported::without_approvals();
    let first = up.set("A");
    let resent = up.set("A");
    assert_eq!(outcome(&resent), ("duplicate", ""));
    assert_eq!(resent["steps"][0]["duplicate_of"], first["run_id"]);
    assert!(resent["steps"][0]["age_secs"].is_u64(), "{resent}");

    up.set("B");
    let back = up.set("A");
    assert_eq!(outcome(&back), ("failed", "possible_duplicate"));
    assert_eq!(back["steps"][0]["result"], first["steps"][0]["result"]);
    assert!(text(&back["next"]).contains("repeat_of"), "{back}");
    assert_eq!(up.arrived(), "AB");

    assert_eq!(outcome(&up.confirm("A", &back)), ("done", ""));
    assert_eq!(outcome(&up.confirm("A", &back)), ("duplicate", ""));
    assert_eq!(up.arrived(), "A");
}

#[test]
fn each_handle_allows_one_repeat_and_fits_no_other_write() {
    let mut up = Imported::without_approvals();
    up.set("A");
    let mut reply = up.set("A");
    for _ in 0..3 {
        reply = up.confirm("A", &reply);
        assert_eq!(outcome(&reply), ("done", ""));
    }
    up.set("B");
    assert_eq!(outcome(&up.confirm("B", &reply)), ("duplicate", ""));
    assert_eq!(up.arrived(), "AAAAB");

    let mut invented = step("B");
    invented["repeat_of"] = "yes".into();
    let refused = up.admin.execute(&json!({"steps": [invented]}));
    assert!(
        refused["status"] == "failed" && refused.to_string().contains("repeat_of"),
        "{refused}"
    );
    assert_eq!(up.arrived(), "");
}

#[test]
fn an_assumed_key_belongs_to_one_user_and_is_given_to_a_write_that_declares_none() {
    let mut up = Imported::new(&["--role", "finance"], |demo| {
        demo.edit("purser.toml", AS_IMPORTED, r#"{ risk = "write", scopes = ["write"] }"#);
    });
    assert_eq!(
        [up.set("A"), up.set("A")].each_ref().map(outcome),
        [("done", ""), ("duplicate", "")]
    );
    let mut finance = up.demo.agent(&up.server, "acme/finance");
    assert_eq!(outcome(&finance.execute(&step("A"))), ("done", ""));
    assert_eq!(outcome(&up.set("A")), ("failed", "possible_duplicate"));
    assert_eq!(up.arrived(), "AA");
}

#[test]
fn a_plan_may_return_to_an_earlier_value_and_is_a_duplicate_when_it_is_sent_again() {
    let mut up = Imported::without_approvals();
    let plan = json!({"steps": [step("A"), step("A"), step("B"), step("A")]});
    assert_eq!(statuses(&up.admin.execute(&plan)), ["done", "duplicate", "done", "done"]);
    assert_eq!(statuses(&up.admin.execute(&plan)), ["duplicate"; 4]);
    assert_eq!(up.arrived(), "ABA");

    up.set("C");
    assert_eq!(outcome(&up.admin.execute(&plan)), ("failed", "possible_duplicate"));
    assert_eq!(up.arrived(), "C");
}

#[test]
fn a_plan_that_is_sent_again_with_more_steps_repeats_none_of_its_writes() {
    let mut up = Imported::without_approvals();
    let mut run = |values: &[&str]| {
        up.admin.execute(&json!({"steps": Vec::from_iter(values.iter().map(|value| step(value)))}))
    };
    run(&["A", "B"]);
    let longer = run(&["A", "B", "C"]);
    assert_eq!(statuses(&longer), ["duplicate", "duplicate", "done"]);
    assert!(text(&longer["next"]).contains("duplicate"), "{longer}");

    // The last step here is none of the earlier plan's, so that plan's E has undone it.
    run(&["D", "E"]);
    assert_eq!(statuses(&run(&["D", "E", "D"])), ["duplicate", "duplicate", "failed"]);
    assert_eq!(up.arrived(), "ABCDE");
}

#[test]
fn a_plan_with_references_does_not_report_a_first_run_that_has_been_undone() {
    let (demo, _server, mut admin) = Demo::served_as("acme/admin");
    let plan = json!({"steps": [
        {"capability": "crm.deals.list", "args": {"limit": 1}},
        {"capability": "crm.deal.update_stage", "args": {"deal_id": {"from_step": 1, "path": "/items/0/id"}, "stage": "closed_won"}},
    ]});
    let first = admin.execute(&plan);
    let resent = admin.execute(&plan);
    assert_eq!(resent["run_id"], first["run_id"]);
    assert!(text(&resent["next"]).contains("nothing was run now"), "{resent}");
    assert!(resent["steps"][1]["age_secs"].is_u64() && resent["steps"][1]["repeat_of"].is_string());
    let deal = &first["steps"][0]["result"]["items"][0]["id"];
    admin.result("crm.deal.update_stage", &json!({"deal_id": deal, "stage": "proposal"}));

    let mut confirmed = plan.clone();
    let again = admin.execute(&plan);
    assert_eq!(outcome(&again), ("failed", "possible_duplicate"));
    assert_eq!(again["steps"][1]["result"], first["steps"][1]["result"]);
    assert_eq!(again["steps"][1]["duplicate_of"], first["run_id"]);
    assert_eq!(demo.count("crm", "stage_changes"), 2);
    confirmed["steps"][1]["repeat_of"] = again["steps"][1]["repeat_of"].clone();
    assert_eq!(outcome(&admin.execute(&confirmed)), ("done", ""));
    assert_eq!(demo.count("crm", "stage_changes"), 3);
}

#[test]
fn an_idempotent_write_runs_each_time() {
    let mut up =
        Imported::classified(r#"{ risk = "write", scopes = ["write"], idempotent = true }"#);
    for value in ["A", "A", "B", "A"] {
        assert_eq!(outcome(&up.set(value)), ("done", ""));
    }
    assert_eq!(up.arrived(), "AABA");
}

#[test]
fn an_approver_is_asked_about_a_possible_duplicate_and_is_shown_the_earlier_result() {
    let mut up = Imported::new(&[], |_| ());
    let mut asked = Vec::new();
    for value in ["A", "B", "A"] {
        let reply = up.set(value);
        let id = approval_id(&reply);
        asked.push((
            reply["run_id"].clone(),
            up.demo.operate_json("acme/approver", &["approvals", "show", id]),
        ));
        assert_eq!(up.demo.approve(&reply)["status"], "done");
    }
    let earlier = &asked[2].1["earlier"];
    assert_eq!((&earlier["run_id"], &earlier["result"]), (&asked[0].0, &json!(r#"{"text":"A"}"#)));
    assert_eq!(up.arrived(), "ABA");
}

#[test]
fn a_write_to_another_account_is_not_a_duplicate() {
    let mut up = Imported::new(&["--auth", "bearer"], Demo::permit_all);
    assert_eq!(outcome(&up.set("A")), ("done", ""));
    up.demo.set_secret("acme/up/token", "sandbox-key");
    assert_eq!(outcome(&up.set("A")), ("duplicate", ""));

    up.demo.set_secret("acme/up/token", "production-key");
    let moved = up.set("A");
    assert_eq!(outcome(&moved), ("failed", "possible_duplicate"));
    assert!(text(&moved["steps"][0]["error"]["message"]).contains("another account"));
    assert_eq!(outcome(&up.confirm("A", &moved)), ("done", ""));
    let keys =
        Vec::from_iter(up.upstream.calls().iter().map(|it| it.header("authorization").to_owned()));
    assert_eq!(keys, ["Bearer sandbox-key", "Bearer production-key"]);
}

#[test]
fn a_tools_error_needs_no_operator_and_blocks_only_a_resend_without_a_handle() {
    let mut up = Imported::without_approvals();
    up.fail_every_call();
    let failed = up.set("A");
    assert_eq!(outcome(&failed), ("uncertain", "tool_error"));
    assert!(text(&failed["steps"][0]["error"]["message"]).contains("There is no such branch."));
    assert_eq!(outcome(&up.set("A")), ("uncertain", "tool_error"));
    assert_eq!(up.arrived(), "A");

    up.upstream.state().on_call = None;
    assert_eq!(outcome(&up.confirm("A", &failed)), ("done", ""));
    assert_eq!(up.arrived(), "A");
    let listed = up.demo.operate_json("acme/admin", &["runs", "list", "--status", "uncertain"]);
    assert!(listed.as_array().unwrap().iter().all(|run| !run["finished_at"].is_null()), "{listed}");
}

#[test]
fn a_tools_error_in_a_financial_write_waits_for_an_operator() {
    let mut up = Imported::classified(r#"{ risk = "financial", scopes = ["write"] }"#);
    up.fail_every_call();
    let failed = up.set("A");
    assert_eq!(outcome(&failed), ("uncertain", "tool_error"));
    up.upstream.state().on_call = None;
    let confirmed = up.confirm("A", &failed);
    assert_eq!(confirmed["status"], "uncertain");
    assert_eq!(up.arrived(), "A");

    up.demo.operate_json(
        "acme/approver",
        &["runs", "settle", text(&failed["run_id"]), "1", "--happened"],
    );
    up.admin.wait_for(&confirmed, "awaiting_approval");
    assert_eq!(up.arrived(), "");
}

#[test]
fn under_a_declared_key_a_repeat_needs_approval() {
    let (demo, _server, mut finance) = Demo::served_as("acme/finance");
    finance.run(REFUND, &demo.refund_args(100));
    let handle = finance.run(REFUND, &demo.refund_args(100))["steps"][0]["repeat_of"].take();
    let repeat = json!({"capability": REFUND, "args": demo.refund_args(100), "repeat_of": handle});
    let asked = finance.execute(&repeat);
    assert_eq!((text(&asked["status"]), demo.refunds()), ("awaiting_approval", vec![100]));
    demo.approve(&asked);
    assert_eq!(finance.execute(&repeat)["status"], "duplicate");
    assert_eq!(demo.refunds(), [100, 100]);
}

#[test]
fn the_static_surface_takes_a_handle_as_purser_repeat_of() {
    let up = Imported::without_approvals();
    let server = up.demo.serve(&["--surface", "static"]).unwrap();
    let mut admin = up.demo.admin(&server);
    admin.call("up__set", &json!({"text": "A"}));
    let resent = admin.call("up__set", &json!({"text": "A"}));
    assert!(text(&resent["next"]).contains("purser_repeat_of"), "{resent}");
    let handle = &resent["steps"][0]["repeat_of"];
    let confirmed = admin.call("up__set", &json!({"text": "A", "purser_repeat_of": handle}));
    assert_eq!((outcome(&confirmed), up.arrived().as_str()), (("done", ""), "AA"));
}
