//! Standing approvals: an approver lets a user call a capability again without a new request.

use serde_json::{Value, json};

use super::Team;
use crate::console::browser::{Browser, console_url};
use crate::demo_home::{
    Demo, REFUND, approval_id, array, assert_refused, count_of, run_concurrently, text, wait_until,
};

const WRITE: &str = "pad.insert_row";

/// Imports the notebook a second time, as a tool that needs an approver, names its target and stays in the company.
pub(super) fn import(demo: &Demo, notebook_url: &str) {
    demo.add("pad", &["--mcp", notebook_url, "--read", "count_*"]);
    let classes = ["--tenant", "acme", "--internal", "--target", "shelf=shelf"];
    demo.purser(&[&["connector", "classify", "pad", WRITE][..], &classes[..]].concat());
}

fn row(shelf: &str, name: &str) -> Value {
    json!({"shelf": shelf, "text": format!("standing {name}")})
}

pub(super) fn work(team: &Team, browser: &mut Browser) {
    let demo = &team.demo;
    let mut admin = team.agent("acme/admin");
    let written = || team.notebook().iter().filter(|row| row.starts_with("standing")).count();
    let withdraw = |reply: &Value| {
        assert_eq!(reply["status"], "awaiting_approval", "{reply}");
        demo.operate_json("acme/admin", &["runs", "cancel", text(&reply["run_id"])]);
    };
    let grant = |user: &str, reply: &Value, calls: &str| {
        let terms = ["--for", "1h", "--calls", calls, "--any-target", "--json"];
        demo.operate(user, &[&["standing", "approve", approval_id(reply)][..], &terms[..]].concat())
    };
    // Every result of an imported tool is untrusted, so the approver is shown a user who has read one.
    admin.result("pad.count_rows", &json!({}));

    // The same tool is destructive in both imports, and only `pad` has been vouched for.
    let unclassed = admin.run("book.insert_row", &row("top", "unclassed"));
    let advice = "`purser connector classify book book.insert_row --tenant acme --internal`";
    assert_refused(&grant("acme/approver", &unclassed, "5"), advice);
    withdraw(&unclassed);

    let first = admin.run(WRITE, &row("top", "first"));
    assert_refused(&grant("acme/admin", &first, "5"), "the user who made it");
    assert_refused(&grant("acme/approver", &first, "0"), "1 to 1000 calls");
    browser.open(&console_url(team.console(), &format!("/approvals/{}", approval_id(&first))));
    browser.click("#standing summary");
    browser.click("#standing-target");
    // Enter on a field must not approve.
    browser.command(json!(["reach", "#standing-target"]));
    assert_eq!(demo.review("show", &first)["status"], "waiting");
    browser.command(json!(["choose", "#standing-calls", "5"]));
    browser.fill("#note", "For the stocktaking");
    browser.click("#approve");
    browser.see("#granted", "standing approval");
    admin.wait_for(&first, "done");

    // Another target and a repeat are asked about, and use no call.
    withdraw(&admin.run(WRITE, &row("low", "elsewhere")));
    let repeat = json!({"capability": WRITE, "args": row("top", "first"), "repeat": true});
    withdraw(&admin.execute(&json!({"steps": [repeat]})));

    let rows = Vec::from_iter((0..7).map(|number| row("top", &format!("race {number}"))));
    let servers = Vec::from_iter(&team.servers);
    let replies = run_concurrently(&servers, &demo.mcp_token("acme/admin"), WRITE, &rows);
    assert_eq!((count_of("done", &replies), written()), (5, 6), "{replies:?}");
    replies.iter().filter(|reply| reply["status"] != "done").for_each(withdraw);
    browser.click("nav >> text=Standing");
    browser.see("#inactive", "Calls used: 5 of 5");

    let listed = demo.operate_json("acme/auditor", &["standing", "list"]);
    let id = text(&listed[0]["id"]);
    assert_eq!((array(&listed).len(), text(&listed[0]["status"])), (1, "used_up"));
    assert_eq!(demo.operate_json("globex/admin", &["standing", "list"]), json!([]));
    assert_refused(&demo.operate("globex/admin", &["standing", "revoke", id]), "no such");
    assert_refused(&demo.operate("acme/auditor", &["standing", "revoke", id]), "right to approve");
    let covered = replies.iter().find(|reply| reply["status"] == "done").unwrap();
    let shown = demo.operate("acme/approver", &["runs", "show", text(&covered["run_id"])]);
    assert!(shown.success().unwrap().contains(id));
    demo.purser(&["replay", text(&covered["run_id"])]);
    let effects = demo.operate_json("acme/auditor", &["effects"]).to_string();
    assert!(effects.contains(&format!("{id}: For the stocktaking")), "{effects}");

    // A grant on a script's first write covers two of its next three, and the third is asked about.
    let script = format!(
        "await call('{WRITE}', {});
         await Promise.all({}.map(args => call('{WRITE}', args)));",
        row("a", "script"),
        json!([row("b", "script b"), row("c", "script c"), row("d", "script d")]),
    );
    let scripted = admin.execute(&json!({"script": script}));
    grant("acme/approver", &scripted, "2").success().unwrap();
    let mut asked_again = Value::Null;
    wait_until("the script asks about its last write", || {
        asked_again = admin.inspect(&scripted);
        let request = &asked_again["approval"]["id"];
        request.is_string() && *request != scripted["approval"]["id"] && written() == 9
    });
    assert_eq!(array(&demo.review("show", &asked_again)["rows"]).len(), 1);
    grant("acme/approver", &asked_again, "9").success().unwrap();
    admin.wait_for(&scripted, "done");
    admin.assert_status(WRITE, &row("e", "before revoking"), "done");

    browser.click("nav >> text=Standing");
    browser.click("#active button:has-text('Revoke')");
    browser.see("#inactive", "Revoked by approver");
    withdraw(&admin.run(WRITE, &row("e", "after revoking")));
    assert_eq!(written(), 11);
    assert!(demo.events(&first).contains(&"standing_granted".to_owned()));

    let refund = admin.run(REFUND, &demo.refund_args(500_123));
    assert_refused(&grant("acme/approver", &refund, "5"), "[tenants.acme.standing]");
    withdraw(&refund);
    demo.purser(&["audit", "verify"]);
}
