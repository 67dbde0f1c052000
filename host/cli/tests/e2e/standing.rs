//! What ends a standing approval, which is an approver's leave for a user to call a capability again without asking.

use serde_json::{Value, json};

use crate::console::session::Session;
use crate::demo_home::{Agent, Demo, approval_id};

fn create_issue(agent: &mut Agent, title: &str, status: &str) -> Value {
    let args = json!({"project_id": "proj_1", "title": title, "priority": "P3"});
    let reply = agent.run("engineering.issue.create", &args);
    assert_eq!(reply["status"], status, "{title}: {reply}");
    reply
}

#[test]
fn a_standing_approval_ends_with_its_token_its_approver_or_a_restore_and_outlives_a_sign_out() {
    let demo = Demo::new();
    demo.write(
        "policies/issues.cedar",
        r#"@id("issues") forbid (principal, action == Action::"engineering.issue.create", resource)
           unless { context.approval.count >= 1 };"#,
    );
    let (server, mut admin) = demo.serve_for_admin();
    let token = demo.operator_token("acme/approver");
    let first = create_issue(&mut admin, "Standing one", "awaiting_approval");
    let session = Session::with_token(&server, &token);
    let form = "do=approve&standing=any&seconds=3600&calls=9";
    assert_eq!(session.submit(&format!("/approvals/{}", approval_id(&first)), form).status, 303);
    admin.wait_for(&first, "done");
    assert_eq!(session.submit("/sign-out", "").status, 303);
    demo.purser(&["token", "revoke", &demo.operator_token("acme/approver")]);
    create_issue(&mut admin, "Standing two", "done");

    let backup = demo.scratch_path("backup.tar").display().to_string();
    demo.purser(&["backup", &backup]);
    let copy = Demo::empty();
    copy.purser(&["restore", &backup]);
    copy.purser(&["resume"]);
    let (_restored_server, mut restored_admin) = copy.serve_for_admin();
    create_issue(&mut restored_admin, "Standing three", "awaiting_approval");
    assert_eq!(copy.operate_json("acme/auditor", &["standing", "list"])[0]["status"], "void");

    let newest = || demo.operate_json("acme/auditor", &["standing", "list"])[0].take();
    demo.purser(&["token", "revoke", &token]);
    let asked = create_issue(&mut admin, "Standing four", "awaiting_approval");
    let ended = newest();
    assert!(ended["status"] == "revoked" && ended["revoked_by"].is_null(), "{ended}");

    let id = approval_id(&asked);
    let grant = ["standing", "approve", id, "--for", "1h", "--calls", "9", "--any-target"];
    demo.operate_json("acme/approver", &grant);
    assert_eq!(newest()["status"], "active");
    demo.purser(&["user", "remove", "acme/approver"]);
    assert_eq!(newest()["status"], "revoked");
    assert_eq!(demo.count("engineering", "issues WHERE title LIKE 'Standing %'"), 3);
    demo.purser(&["audit", "verify"]);
}
