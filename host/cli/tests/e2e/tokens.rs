//! Child tokens, which are minted from another token at `POST /tokens`.

use serde_json::{Value, json};

use crate::demo_home::{Agent, Demo, REFUND, assert_refused, outcome, text, wait_until};
use crate::raw_http::{mint, probe_mcp};

fn listed(demo: &Demo) -> Value {
    demo.purser_json(&["token", "list", "--json"])
}

fn lifetime(token: &Value) -> i64 {
    let at = |field| text(&token[field]).parse::<jiff::Timestamp>().unwrap().as_second();
    at("expires_at") - at("issued_at")
}

#[test]
fn a_minted_token_never_exceeds_its_parent() {
    let (demo, server) = Demo::served(&[]);
    let parent = demo.mcp_token("acme/finance");
    let (status, child) = mint(&server, &parent, &json!({"scopes": ["billing.read"]}));
    assert_eq!((status, lifetime(&listed(&demo)[1])), (201, 900));
    let child = text(&child["token"]);

    // By default, a child has its parent's scopes, and it never expires later.
    let (_, grandchild) = mint(&server, child, &json!({"ttl": "1h"}));
    assert_eq!(grandchild["expires_at"], listed(&demo)[1]["expires_at"]);
    let mut agent = Agent::new(&server, text(&grandchild["token"]));
    agent.assert_status("billing.mrr_by_month", &json!({}), "done");
    agent.assert_outcome(REFUND, &demo.refund_args(1), ("denied", "missing_scope"));

    for (token, request, status, cause) in [
        (child, json!({"scopes": ["billing.refund"]}), 403, "this token does not have"),
        (child, json!({"scopes": ["billing.*"]}), 403, "does not have"),
        (&parent, json!({"scopes": ["crm.write"]}), 403, "acme/finance does not have"),
        (&parent, json!({"ttl": 3601}), 400, "an hour at most"),
        (&parent, json!({"ttl": "soon"}), 400, "not a duration"),
        (&parent, json!({"scope": ["crm.read"]}), 400, "unknown field `scope`"),
        (&parent, json!({"for": "operator"}), 400, "unknown field `for`"),
        (&parent, json!({"max_calls": 0}), 400, "nonzero"),
        ("purser_mcp_0", json!({}), 401, "not one that"),
    ] {
        let refused = mint(&server, token, &request);
        assert!(
            refused.0 == status && text(&refused.1["error"]["message"]).contains(cause),
            "{request}: {refused:?}"
        );
    }
    assert_eq!(listed(&demo).as_array().unwrap().len(), 3);
}

#[test]
fn an_operator_token_mints_only_mcp_tokens() {
    let (demo, server) = Demo::served(&[]);
    let (_, child) = mint(&server, &demo.operator_token("acme/admin"), &json!({}));
    assert_eq!(probe_mcp(&server, text(&child["token"])).0, 200);
    assert_refused(
        &demo.run(Some(text(&child["token"])), &["approvals", "list"]).unwrap(),
        "takes an operator token",
    );
}

#[test]
fn revoking_a_token_revokes_its_descendants_and_denies_their_runs() {
    let (demo, server) = Demo::served(&[]);
    let mut chain = vec![demo.mcp_token("acme/finance")];
    for parent in 0..4 {
        chain.push(text(&mint(&server, &chain[parent], &json!({})).1["token"]).to_owned());
    }
    assert_eq!(mint(&server, &chain[4], &json!({})).0, 400);
    let waiting = Agent::new(&server, &chain[4]).run(REFUND, &demo.refund_args(600_000));
    demo.purser(&["token", "revoke", &chain[1]]);
    let statuses: Vec<_> = chain.iter().map(|token| probe_mcp(&server, token).0).collect();
    assert_eq!(statuses, [200, 401, 401, 401, 401]);
    assert_eq!(listed(&demo)[4]["status"], "revoked");
    assert_eq!(outcome(&demo.approve(&waiting)), ("denied", "token_revoked"));
    assert!(demo.refunds().is_empty());

    let written = demo.purser(&["audit", "export"]) + &server.log() + &listed(&demo).to_string();
    assert!(chain.iter().all(|token| !written.contains(&token[token.len() - 20..])));
}

#[test]
fn a_child_expires_with_its_rotated_parent_and_its_run_continues() {
    let (demo, server) = Demo::served(&[]);
    let (_, child) = mint(&server, &demo.mcp_token("acme/finance"), &json!({}));
    let waiting =
        Agent::new(&server, text(&child["token"])).run(REFUND, &demo.refund_args(600_000));
    demo.assert_refuses(&["token", "rotate", text(&child["id"])], "comes from another");
    demo.purser(&["token", "rotate", text(&listed(&demo)[0]["id"]), "--overlap", "1s"]);
    demo.assert_refuses(&["token", "rotate", text(&listed(&demo)[0]["id"])], "has been rotated");
    wait_until("the child has expired", || {
        probe_mcp(&server, text(&child["token"])).1 == "token_expired"
    });
    assert_eq!(demo.approve(&waiting)["status"], "done");
}

#[test]
fn a_narrowed_token_is_short_lived_by_default_and_the_listing_shows_its_use() {
    let demo = Demo::new();
    let issue = |flags: &[&str]| demo.purser(&[&["token", "issue", "acme/sales"], flags].concat());
    let used = issue(&["--max-calls", "5"]);
    issue(&["--scope", "crm.read", "--ttl", "never"]);
    demo.run(Some(used.trim()), &["call", "crm.deals.list"]).unwrap().success().unwrap();
    let tokens = listed(&demo);
    assert_eq!((lifetime(&tokens[0]), &tokens[0]["calls_left"]), (900, &json!(4)));
    assert!(tokens[0]["last_used_at"].is_string());
    assert!(tokens[1]["expires_at"].is_null() && tokens[1]["last_used_at"].is_null());
}
