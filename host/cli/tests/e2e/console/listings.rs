//! A write that happened is shown and found as having happened, whatever became of the rest of its
//! run. Each rule is checked in the console and on the command line.

use purser_harness::Server;
use serde_json::{Value, json};

use super::session::{Session, between, linked_runs};
use crate::demo_home::{Demo, REFUND, REPLY, approval_id, array, reply_args, text};

/// Returns the words of a piece of HTML, with one space between them.
pub(super) fn words(html: &str) -> String {
    let pieces = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    pieces.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

fn refund_then_reply(demo: &Demo, reply: &Value) -> Value {
    json!({"steps": [
        {"capability": REFUND, "args": demo.refund_args(100)},
        {"capability": REPLY, "args": reply},
    ]})
}

/// Returns the runs that a filter finds for a reader, after checking that the console and `runs list` agree.
#[track_caller]
fn found(demo: &Demo, server: &Server, reader: &str, filter: &[(&str, &str)]) -> Vec<String> {
    let query = Vec::from_iter(filter.iter().map(|(name, value)| format!("{name}={value}")));
    let page = Session::new(demo, server, reader).page(&format!("/runs?{}", query.join("&")));
    let in_console = linked_runs(&page);

    let flags = Vec::from_iter(query.iter().map(|pair| format!("--{pair}")));
    let mut command = vec!["runs", "list"];
    command.extend(flags.iter().map(String::as_str));
    let listed = demo.operate_json(reader, &command);
    let by_command = listed.as_array().unwrap().iter().map(|run| text(&run["run_id"]));
    assert_eq!(in_console, Vec::from_iter(by_command), "{reader}: {filter:?}");
    in_console
}

/// Checks every listing of the home's only run, a paid refund followed by a reply with `status`.
fn assert_refund_is_shown_as_paid(
    demo: &Demo,
    server: &Server,
    run: &str,
    status: &str,
    badge: &str,
) {
    assert_eq!(demo.refunds(), [100]);
    let auditor = Session::new(demo, server, "acme/auditor");
    let table = words(between(&auditor.page("/runs"), "<tbody>", "</tbody>"));
    assert!(table.starts_with(&format!("{REPLY} {badge} admin")), "{table}");
    assert!(table.ends_with(&format!("and step 1, {REFUND} Done")), "{table}");
    let page = auditor.page(&format!("/runs/{run}"));
    let heading = words(between(&page, r#"<header class="heading">"#, "</header>"));
    assert!(heading.starts_with(&format!("{badge} {REPLY}")), "{heading}");
    assert!(heading.ends_with(&format!("And step 1, {REFUND} Done")), "{heading}");

    let table = demo.operate("acme/auditor", &["runs", "list"]).success().unwrap();
    let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(row[..4], [run, status, "admin", REPLY]);
    assert_eq!(row[5..7], [REFUND, "(done)"]);
    let by_command = demo.operate_json("acme/auditor", &["runs", "list"])[0].take();
    for listed in [by_command, demo.admin(server).latest()] {
        assert_eq!((text(&listed["capability"]), text(&listed["status"])), (REPLY, status));
        assert_eq!(listed["writes"], json!([{"step": 1, "capability": REFUND, "status": "done"}]));
    }

    for filter in [
        vec![("capability", REFUND)],
        vec![("status", "done")],
        vec![("capability", "refund"), ("user", "Admin")],
        vec![("capability", "billing.*"), ("user", "acme/admin"), ("since", "1h")],
        vec![("status", "done"), ("capability", REFUND)],
        vec![("status", "done"), ("capability", REFUND), ("user", "admin")],
        vec![("status", status), ("capability", REPLY)],
    ] {
        assert_eq!(found(demo, server, "acme/auditor", &filter), [run]);
    }
    for filter in [
        vec![("status", status), ("capability", REFUND)],
        vec![("status", "done"), ("capability", REPLY)],
        vec![("capability", REFUND), ("user", "finance")],
        vec![("user", "globex/admin")],
        vec![("until", "2020-01-01")],
    ] {
        assert!(found(demo, server, "acme/auditor", &filter).is_empty(), "{filter:?}");
    }
    demo.purser(&["audit", "verify"]);
}

#[test]
fn a_paid_refund_is_listed_as_paid_while_the_next_step_waits_and_after_it_is_declined() {
    let (demo, server) = Demo::served(&[]);
    let asked = demo.admin(&server).execute(&refund_then_reply(&demo, &reply_args()));
    let run = text(&asked["run_id"]);
    let paid = [("status", "done"), ("capability", REFUND)];
    assert_refund_is_shown_as_paid(&demo, &server, run, "awaiting_approval", "Awaiting approval");
    assert_eq!(found(&demo, &server, "acme/approver", &paid), [run]);

    let decline = ["approvals", "decline", approval_id(&asked)];
    let said = demo.operate("acme/approver", &decline).success().unwrap();
    assert!(said.contains(&format!("Step 1, {REFUND}, is done.")), "{said}");
    assert_refund_is_shown_as_paid(&demo, &server, run, "declined", "Declined");
    assert_eq!(found(&demo, &server, "acme/approver", &paid), [run]);
    assert!(found(&demo, &server, "globex/auditor", &paid).is_empty());
}

#[test]
fn a_paid_refund_is_listed_as_paid_after_the_next_step_fails() {
    let (demo, server) = Demo::served(&[]);
    let to_nobody = json!({"ticket_id": "tk_9999", "body": "We are sorry."});
    let failed = demo.admin(&server).execute(&refund_then_reply(&demo, &to_nobody));
    assert_refund_is_shown_as_paid(&demo, &server, text(&failed["run_id"]), "failed", "Failed");
    // This run never needed a person, so its write does not bring it into an approver's view.
    assert!(found(&demo, &server, "acme/approver", &[("capability", REFUND)]).is_empty());
}

#[test]
fn a_paid_refund_is_listed_as_paid_while_the_next_step_is_uncertain() {
    let demo = Demo::new();
    let server = demo.serve_with(&[&format!("{REPLY}=timeout")]);
    let mut admin = demo.admin(&server);
    let asked = admin.execute(&refund_then_reply(&demo, &reply_args()));
    let request = format!("/approvals/{}", approval_id(&asked));
    Session::new(&demo, &server, "acme/approver").submit(&request, "do=approve");
    admin.wait_for(&asked, "uncertain");
    assert_refund_is_shown_as_paid(
        &demo,
        &server,
        text(&asked["run_id"]),
        "uncertain",
        "Uncertain",
    );

    // An equal write waits for the uncertain one. It is no effect, and can be cancelled.
    let follower = admin.run(REPLY, &reply_args());
    let path = format!("/runs/{}", text(&follower["run_id"]));
    let operator = Session::new(&demo, &server, "acme/admin");
    let page = operator.page(&path);
    assert_eq!(linked_runs(&page), [text(&asked["run_id"])]);
    assert!(page.contains("Cancel the run"));
    let table = demo.operate("acme/auditor", &["effects"]).success().unwrap();
    assert!(
        words(&table).ends_with("Happened 1 write, 1.00 USD May have happened 1 write"),
        "{table}"
    );
    operator.submit(&path, "do=cancel");
    assert!(operator.page(&path).contains("admin cancelled the run"));
}

#[test]
fn each_write_of_a_run_that_is_done_is_found_with_its_own_status() {
    let (demo, server, mut admin) = Demo::served_as("acme/admin");
    let first = admin.run(REFUND, &demo.refund_args(100));
    let plan = admin.execute(&refund_then_reply(&demo, &reply_args()));
    assert_eq!(demo.approve(&plan)["status"], "done");
    assert_eq!((demo.refunds(), demo.count("support", "replies")), (vec![100], 1));

    // The refund is the riskier write, but only the reply was done in this run.
    let listed = demo.operate_json("acme/auditor", &["runs", "list"]);
    assert_eq!((text(&listed[0]["capability"]), text(&listed[0]["status"])), (REPLY, "done"));
    assert_eq!(
        listed[0]["writes"],
        json!([
            {"step": 1, "capability": REFUND, "status": "duplicate"},
            {"step": 2, "capability": REPLY, "status": "done"},
        ])
    );
    assert!(listed[1].get("writes").is_none());
    let with = |status: &str, capability: &str| {
        found(&demo, &server, "acme/auditor", &[("status", status), ("capability", capability)])
    };
    assert_eq!(with("done", REFUND), [text(&first["run_id"])]);
    assert_eq!(with("duplicate", REFUND), [text(&plan["run_id"])]);

    // In this run both are done, and the reply is found although the refund heads the row.
    let both = admin.execute(&json!({"steps": [
        {"capability": REFUND, "args": demo.refund_args(200)},
        {"capability": REPLY, "args": {"ticket_id": "tk_0001", "body": "There is more."}},
    ]}));
    assert_eq!(demo.approve(&both)["status"], "done");
    assert_eq!(admin.latest()["capability"], REFUND);
    assert_eq!(with("done", REPLY), [text(&both["run_id"]), text(&plan["run_id"])]);
}

/// Returns the run and the status of each related write that `approvals show` lists. The page must show them too.
#[track_caller]
fn related(demo: &Demo, approver: &Session, asked: &Value) -> Value {
    let id = approval_id(asked);
    let page = approver.page(&format!("/approvals/{id}"));
    let shown = demo.operate_json("acme/approver", &["approvals", "show", id]);
    let writes = array(&shown["related"]);
    assert_eq!(page.contains("no other write on this target"), writes.is_empty());
    assert!(writes.iter().all(|write| page.contains(text(&write["run_id"]))), "{page}");
    writes.iter().map(|write| json!([write["run_id"], write["status"]])).collect()
}

#[test]
fn requests_on_one_target_show_each_other_however_many_requests_wait() {
    let (demo, server) = Demo::served(&[]);
    // This takes two users, because one user may have at most 100 requests waiting.
    for user in ["acme/support", "acme/admin"] {
        let mut agent = demo.agent(&server, user);
        for n in 0..55 {
            let reply = json!({"ticket_id": "tk_0001", "body": format!("Reply {n} from {user}")});
            agent.assert_status(REPLY, &reply, "awaiting_approval");
        }
    }
    let mut admin = demo.admin(&server);
    let first = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    let second = admin.run(REFUND, &demo.refund_args(700_000));
    let approver = Session::new(&demo, &server, "acme/approver");
    assert_eq!(related(&demo, &approver, &first), json!([[second["run_id"], "awaiting_approval"]]));
    assert_eq!(related(&demo, &approver, &second), json!([[first["run_id"], "awaiting_approval"]]));
    let last_reply = admin.run(REPLY, &reply_args());
    assert_eq!(related(&demo, &approver, &last_reply).as_array().unwrap().len(), 110);

    admin.call("execute", &json!({"run_id": second["run_id"], "cancel": true}));
    admin.wait_for(&second, "cancelled");
    assert_eq!(related(&demo, &approver, &first), json!([]));
}

#[test]
fn an_approved_write_that_a_pause_holds_back_is_shown_to_other_requests_on_its_target() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let [first, second] =
        [600_000, 700_000].map(|cents| finance.run(REFUND, &demo.refund_args(cents)));
    demo.purser(&["pause"]);
    assert_eq!(demo.approve(&first)["status"], "pending");
    let approver = Session::new(&demo, &server, "acme/approver");
    assert_eq!(related(&demo, &approver, &second), json!([[first["run_id"], "pending"]]));
    assert!(demo.refunds().is_empty());
}
