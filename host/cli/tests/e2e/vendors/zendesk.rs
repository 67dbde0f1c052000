//! The Zendesk connector, against a mock in which tickets and comments are counted.

use serde_json::{Value, json};

use super::vendor::{Fault, Vendor, all_pages, answer};
use super::zendesk_mock::{ADVISOR_ROLE, Zendesk, conflict};
use crate::bridges::sign_in::sign_in;
use crate::demo_home::{Demo, REPLY, approval_id, array, count_of, run_concurrently, text};

const NOTE: &str = "support.ticket.note";
const CREATE: &str = "support.ticket.create";
const GET: &str = "support.ticket.get";
const SEARCH: &str = "support.tickets.search";

fn comment(body: &str) -> Value {
    json!({"ticket_id": 1, "body": body})
}

fn add_comments(zendesk: &Vendor<Zendesk>, comments: usize) {
    let older = json!({"comment": {"body": "Earlier", "public": true}});
    (0..comments).for_each(|_| drop(zendesk.model().comment(1, &older)));
}

#[test]
fn the_connector_passes_connector_test() {
    Vendor::<Zendesk>::passes_connector_test();
}

#[test]
fn connector_login_gives_tokens_that_are_used_and_then_refreshed() {
    let (zendesk, demo, _server, mut admin) = Vendor::<Zendesk>::served();
    let asked = sign_in(&demo, &["login", "support"]);
    assert_eq!([&asked["client_id"], &asked["scope"]], ["test-client_id", "read tickets:write"]);
    admin.assert_status(NOTE, &comment("One"), "done");
    assert_eq!(zendesk.model().refreshes, 1);
    zendesk.model().access_has_expired = true;
    admin.assert_status(NOTE, &comment("Two"), "done");
    assert_eq!(zendesk.model().refreshes, 2);
}

#[test]
fn a_note_is_private_and_a_reply_waits_for_the_demos_approver() {
    let (zendesk, demo, server, mut admin) = Vendor::<Zendesk>::served();
    assert_eq!(admin.result(NOTE, &comment("For us"))["public"], false);
    admin.assert_status(NOTE, &json!({"ticket_id": "1", "body": "For us"}), "duplicate");
    let asked = demo.agent(&server, "acme/support").run(REPLY, &comment("For you"));
    let shown = demo.operate("acme/approver", &["approvals", "show", approval_id(&asked)]);
    assert!(shown.stdout.contains("ada@example.com"), "{shown:?}");
    assert_eq!(demo.approve(&asked)["status"], "done");

    for (args, code) in [
        (json!({"ticket_id": 1, "body": "For all", "public": true}), "invalid_arguments"),
        (comment("See {{ticket.comments_formatted}}"), "invalid_arguments"),
        (json!({"ticket_id": "01", "body": "By another name"}), "invalid_arguments"),
        (json!({"ticket_id": 2, "body": "Too late"}), "ticket_closed"),
        (json!({"ticket_id": 9, "body": "To whom"}), "not_found"),
    ] {
        admin.assert_outcome(NOTE, &args, ("failed", code));
    }
    let made = zendesk
        .model()
        .comments(1)
        .split_off(1)
        .into_iter()
        .map(|made| json!([made["body"], made["public"]]));
    assert_eq!(made.collect::<Value>(), json!([["For us", false], ["For you", true]]));
}

#[test]
fn a_reply_that_would_not_reach_the_customer_is_refused_before_it_is_sent() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    zendesk.model().start_conversation(json!([]));
    zendesk.model().requester_email = None;
    let to_visitor = json!({"ticket_id": 3, "body": "Unseen"});
    admin.assert_outcome(REPLY, &to_visitor, ("failed", "cannot_reply"));

    for user in [
        json!({"id": 9, "role_type": 1}),
        json!({"id": 9, "role_type": 3}),
        json!({"id": 9, "only_private_comments": true}),
        json!({"id": 9, "role_type": 0, "custom_role_id": ADVISOR_ROLE}),
    ] {
        zendesk.model().own_user = user;
        admin.assert_outcome(REPLY, &comment("Unseen"), ("failed", "cannot_reply"));
    }
    assert!(zendesk.writes().is_empty());
}

#[test]
fn a_light_agents_note_is_refused_only_on_a_ticket_that_the_agent_requested() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    zendesk.model().own_user = json!({"id": 9, "email": "bot@example.com", "role_type": 1});
    admin.result(NOTE, &comment("For us"));
    admin.result(
        CREATE,
        &json!({"subject": "A", "body": "B", "requester_email": "ada@example.com"}),
    );

    zendesk.model().tickets[0]["requester_id"] = 9.into();
    for (capability, args) in [
        (NOTE, comment("Secret")),
        (CREATE, json!({"subject": "C", "body": "Secret"})),
        (CREATE, json!({"subject": "D", "body": "Secret", "requester_email": "Bot@example.com"})),
    ] {
        admin.assert_outcome(capability, &args, ("failed", "cannot_keep_private"));
    }
    assert_eq!(zendesk.writes().len(), 2);
}

#[test]
fn a_reply_that_zendesk_made_private_is_uncertain_and_is_not_sent_again() {
    let (zendesk, demo) = (Vendor::<Zendesk>::start(), Demo::new());
    zendesk.install(&demo, "zendesk");
    demo.permit_all();
    let (_server, mut admin) = demo.serve_for_admin();
    zendesk.model().forced_visibility = Some(false);

    let reply = admin.run(REPLY, &comment("One"));
    assert_eq!(reply["status"], "uncertain");
    assert!(reply.to_string().contains("as an internal note"), "{reply}");
    admin.assert_status(REPLY, &comment("One"), "uncertain");
    zendesk.on_writes([Fault::CommitThenDrop]);
    admin.assert_status(REPLY, &comment("Two"), "uncertain");
    assert_eq!(zendesk.model().comments(1).len(), 3);
}

#[test]
fn a_note_or_a_ticket_that_zendesk_stored_differently_is_uncertain() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    zendesk.model().forced_visibility = Some(true);
    for (capability, args) in
        [(NOTE, comment("One")), (CREATE, json!({"subject": "Called", "body": "One"}))]
    {
        let reply = admin.run(capability, &args);
        assert_eq!(reply["status"], "uncertain");
        assert!(reply.to_string().contains("as a public comment"), "{reply}");
    }
    zendesk.on_writes([Fault::CommitThenDrop]);
    admin.assert_status(NOTE, &comment("Two"), "uncertain");

    zendesk.model().forced_visibility = None;
    zendesk.model().drops_priority = true;
    let reply = admin.run(CREATE, &json!({"subject": "Down", "body": "Three", "priority": "high"}));
    assert_eq!(reply["status"], "uncertain");
    assert!(reply.to_string().contains("dropped its priority"), "{reply}");
    let model = zendesk.model();
    assert_eq!((model.comments(1).len(), model.tickets.len()), (3, 4));
}

#[test]
fn a_comment_whose_response_is_lost_is_found_in_the_audits_and_never_sent_again() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    add_comments(&zendesk, 230);
    zendesk.on_writes([Fault::CommitThenDrop]);
    assert_eq!(admin.result(NOTE, &comment("One"))["id"], "331");
    for (mishap, body) in [(Fault::Lost, "Two"), (Fault::Instead(answer(503, json!({}))), "Three")]
    {
        zendesk.on_writes([mishap]);
        assert_eq!(
            [(); 2].map(|()| admin.run(NOTE, &comment(body))["status"].take()),
            ["uncertain"; 2]
        );
    }
    assert_eq!((zendesk.writes().len(), zendesk.model().comments(1).len()), (3, 232));
}

#[test]
fn a_rate_limited_comment_is_retried_after_retry_after() {
    let (zendesk, demo, _server, mut admin) = Vendor::<Zendesk>::served();
    let limited = |seconds| Fault::Instead(answer(429, json!({})).with("retry-after", seconds));
    zendesk.on_writes([limited(0), limited(0)]);
    let reply = admin.run(NOTE, &comment("One"));
    assert_eq!((text(&reply["status"]), demo.attempts(&reply)), ("done", 3));
    // An hour is longer than the host is willing to wait.
    zendesk.on_writes([limited(3_600)]);
    admin.assert_outcome(NOTE, &comment("Two"), ("failed", "rate_limited"));
    assert_eq!(zendesk.model().comments(1).len(), 2);
}

#[test]
fn a_write_that_gets_409_is_reconciled_and_never_takes_effect_twice() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    zendesk.model().conflicts_after_commit = true;
    assert_eq!(admin.result(NOTE, &comment("Applied"))["id"], "101");
    let ticket = json!({"subject": "Called", "body": "About exports"});
    assert_eq!(admin.result(CREATE, &ticket)["id"], "3");

    zendesk.on_writes([Fault::Instead(conflict())]);
    admin.assert_status(NOTE, &comment("Not applied"), "uncertain");
    assert_eq!(zendesk.writes().len(), 3);
    let model = zendesk.model();
    assert_eq!((model.comments(1).len(), model.tickets.len()), (2, 3));
}

#[test]
fn a_ticket_whose_response_is_lost_is_created_once_by_its_key_or_its_external_id() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    zendesk.model().lags = true;
    zendesk.on_writes([Fault::CommitThenDrop, Fault::Instead(answer(429, json!({})))]);
    let args =
        json!({"subject": "Called", "body": "About exports", "requester_email": "Ada@example.com"});
    assert_eq!(admin.result(CREATE, &args)["id"], "3");
    let sent = zendesk.writes();
    assert_eq!((sent.len(), &sent[2].json()["ticket"]["comment"]["public"]), (3, &json!(false)));
    let again =
        json!({"subject": "Called", "body": "About exports", "requester_email": "ada@example.com"});
    admin.assert_status(CREATE, &again, "duplicate");

    assert_eq!(admin.result(GET, &json!({"ticket_id": 3}))["body_is_public"], false);

    zendesk.model().lags = false;
    zendesk.model().forgets_keys = true;
    zendesk.on_writes([Fault::CommitThenDrop]);
    assert_eq!(
        admin.result(CREATE, &json!({"subject": "Wrote", "body": "About imports"}))["id"],
        "4"
    );
    assert_eq!(zendesk.model().tickets.len(), 4);
}

#[test]
fn a_rotated_refresh_token_is_used_once_by_racing_processes_and_survives_a_restart() {
    let (zendesk, demo, first, mut admin) = Vendor::<Zendesk>::served();
    admin.result(GET, &json!({"ticket_id": 1}));
    zendesk.model().access_has_expired = true;
    let (second, token) = (demo.serve(&[]).unwrap(), demo.mcp_token("acme/admin"));
    let notes = Vec::from_iter((0..6).map(|number| comment(&format!("Note {number}"))));
    assert_eq!(count_of("done", &run_concurrently(&[&first, &second], &token, NOTE, &notes)), 6);
    assert_eq!(zendesk.model().refreshes, 2);

    drop((first, second));
    zendesk.model().access_has_expired = true;
    let server = demo.serve(&[]).unwrap();
    assert_eq!(
        demo.admin(&server).result(GET, &json!({"ticket_id": 1}))["replies"]
            .as_array()
            .unwrap()
            .len(),
        6
    );
    assert_eq!(zendesk.model().refreshes, 3);
}

#[test]
fn reads_are_paged_and_search_text_is_quoted() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    add_comments(&zendesk, 5);
    assert_eq!(
        all_pages(&mut admin, GET, json!({"ticket_id": 1, "limit": 2}), "replies"),
        ["101", "102", "103", "104", "105"]
    );
    assert_eq!(all_pages(&mut admin, SEARCH, json!({"limit": 1}), "items"), ["2", "1"]);
    admin.assert_outcome(SEARCH, &json!({"account_id": 71}), ("failed", "not_found"));
    admin.assert_outcome(SEARCH, &json!({"since": "2026-02-30"}), ("failed", "invalid_arguments"));

    zendesk.mock.take();
    let args = json!({"account_id": 70, "status": "open", "since": "2026-09-01", "until": "2026-09-02T10:30Z", "query": "log\" organization:71"});
    admin.result(SEARCH, &args);
    assert_eq!(
        zendesk.mock.next().query("query").unwrap(),
        r#"type:ticket organization:70 status<solved created>=2026-09-01T00:00:00Z created<=2026-09-02T10:30:00Z "log" "organization" "71""#
    );

    let last = zendesk.model().tickets[0].clone();
    zendesk.model().tickets.resize(1_100, last);
    assert_eq!(all_pages(&mut admin, SEARCH, json!({"limit": 50}), "items").len(), 1_000);
}

#[test]
fn a_messaging_ticket_is_read_with_its_messages() {
    let (zendesk, _demo, _server, mut admin) = Vendor::<Zendesk>::served();
    let image = json!({"type": "image", "mediaUrl": "https://files.example/parcel.png"});
    zendesk.model().start_conversation(json!([
        {"author": {"type": "bot", "zen:support:user_id": -1}, "content": {"type": "text", "text": "Hello"}},
        {"author": {"type": "user", "zen:support:user_id": 5}, "content": {"type": "text", "text": "It broke"}},
        {"author": {"type": "user"}, "content": image},
    ]));
    let note = admin.result(NOTE, &json!({"ticket_id": 3, "body": "For us"}));

    let ticket = admin.result(GET, &json!({"ticket_id": 3}));
    assert_eq!(ticket["body"], "Conversation with Ada");
    assert_eq!(ticket["body_is_public"], false);
    let replies = array(&ticket["replies"]);
    let column = |field: &str| replies.iter().map(|reply| reply[field].clone()).collect::<Value>();
    assert_eq!(column("author_type"), json!(["bot", "user", "user", "agent"]));
    assert_eq!(column("from_requester"), json!([false, true, true, false]));
    assert_eq!(column("public"), json!([true, true, true, false]));
    assert_eq!(replies[1]["body"], "It broke");
    assert_eq!(serde_json::from_str::<Value>(text(&replies[2]["body"])).unwrap(), image);
    assert_eq!(replies[3]["body"], "<p>For us</p>");
    assert_eq!(
        all_pages(&mut admin, GET, json!({"ticket_id": 3, "limit": 2}), "replies"),
        ["M0", "M1", "M2", text(&note["id"])]
    );
}

#[test]
fn the_requester_and_the_users_in_copy_are_destinations_and_a_note_has_none() {
    let (zendesk, demo, _server, mut admin) = Vendor::<Zendesk>::served();
    admin.result(GET, &json!({"ticket_id": 1}));
    zendesk.model().tickets[0]["email_cc_ids"] = json!([6, 7]);
    zendesk.model().tickets[0]["collaborator_ids"] = json!([6, 8]);
    admin.result(NOTE, &comment("For us"));

    let mut new_destinations = |capability: &str, args: Value| {
        demo.review("show", &admin.run(capability, &args))["new_destinations"].take()
    };
    assert_eq!(
        new_destinations(REPLY, comment("One")),
        json!(["ada@example.com", "bob@example.com", "zendesk-user:7", "zendesk-user:8"])
    );
    zendesk.model().requester_email = None;
    assert_eq!(
        new_destinations(REPLY, comment("Two")),
        json!(["bob@example.com", "zendesk-user:5", "zendesk-user:7", "zendesk-user:8"])
    );
    let ticket = json!({"subject": "A", "body": "B", "requester_email": "Eve@example.com"});
    assert_eq!(new_destinations(CREATE, ticket), json!(["eve@example.com"]));
    assert_eq!(zendesk.writes().len(), 1);
}
