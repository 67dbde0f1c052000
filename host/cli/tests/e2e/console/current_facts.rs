//! An open approval request shows current facts, and a superseded one says what became of it. Each rule is
//! checked in the console and on the command line.

use purser_harness::{Server, until};
use serde_json::{Value, json};

use super::listings::words;
use super::session::{Session, between};
use crate::demo_home::{Demo, REFUND, approval_id, array, outcome, text};
use crate::raw_http::get;

/// Returns the text of a request's page and the output of `approvals show`, as `reader` sees them.
fn shown(demo: &Demo, server: &Server, reader: &str, id: &str) -> [String; 2] {
    let page = Session::new(demo, server, reader).page(&format!("/approvals/{id}"));
    let printed = demo.operate(reader, &["approvals", "show", id]).success().unwrap();
    let printed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    // A label and the colon after it are in separate elements of the page.
    [words(&page).replace(" :", ":").replace(" ,", ","), printed]
}

#[track_caller]
fn assert_all_say(texts: &[String], wanted: &str) {
    for text in texts {
        assert!(text.contains(wanted), "{wanted:?} is not in: {text}");
    }
}

#[track_caller]
fn assert_none_say(texts: &[String], unwanted: &str) {
    for text in texts {
        assert!(!text.contains(unwanted), "{unwanted:?} is in: {text}");
    }
}

const REFUNDED_SINCE: &str = "Already refunded: was 0.00 USD, now 6,000.00 USD";

#[test]
fn a_waiting_request_shows_current_facts_and_what_has_changed() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let [first, second] =
        [600_000, 700_000].map(|cents| finance.run(REFUND, &demo.refund_args(cents)));
    let before = shown(&demo, &server, "acme/approver", approval_id(&second));
    assert_all_say(&before, "Already refunded 0.00 USD");
    assert_none_say(&before, "Changed since");
    assert_none_say(&before, "could not be checked");

    demo.approve(&first);
    let events = demo.events(&second);
    let after = shown(&demo, &server, "acme/approver", approval_id(&second));
    assert_all_say(&after, "Already refunded 6,000.00 USD");
    assert_all_say(&after, REFUNDED_SINCE);
    assert_all_say(&after, "sends nothing and asks again");
    assert_none_say(&after, "Already refunded 0.00 USD");
    let as_json = demo.review("show", &second);
    assert_eq!(
        as_json["current"]["changes"],
        json!([{"kind": "preview", "label": "Already refunded", "before": "0.00 USD", "after": "6,000.00 USD"}])
    );
    // Looking at a request changes nothing.
    assert_eq!((demo.events(&second), demo.refunds()), (events, vec![600_000]));
}

#[test]
fn a_superseded_request_says_that_nothing_was_done_and_its_successor_says_what_changed() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let [first, second] =
        [600_000, 700_000].map(|cents| finance.run(REFUND, &demo.refund_args(cents)));
    demo.approve(&first);
    let approver = Session::new(&demo, &server, "acme/approver");
    let old_path = format!("/approvals/{}", approval_id(&second));
    approver.submit(&old_path, "do=approve");
    let again = until("the step is asked about again", || {
        let reply = finance.inspect(&second);
        let is_new = reply["approval"]["id"].as_str().is_some_and(|id| id != approval_id(&second));
        Ok(is_new.then_some(reply))
    })
    .unwrap();
    assert_eq!(demo.refunds(), [600_000]);

    let old = shown(&demo, &server, "acme/approver", approval_id(&second));
    assert_all_say(&old, "Nothing was done on this request, because the facts changed before it");
    assert_all_say(&old, REFUNDED_SINCE);
    for contradiction in ["Withdrawn", "withdrawn", "Approved", "Awaiting approval"] {
        assert_none_say(&old, contradiction);
    }
    let link = format!(r#"href="/console/approvals/{}""#, approval_id(&again));
    assert!(approver.page(&old_path).contains(&link) && old[1].contains(approval_id(&again)));

    let new = shown(&demo, &server, "acme/approver", approval_id(&again));
    assert_all_say(&new, "on which nothing was done");
    assert_all_say(&new, REFUNDED_SINCE);
    assert_none_say(&new, "Changed since");

    // Once the refund is paid, the old request does not leave its reader thinking otherwise.
    demo.approve(&again);
    assert_eq!(demo.refunds(), [600_000, 700_000]);
    let old = shown(&demo, &server, "acme/approver", approval_id(&second));
    assert_all_say(&old.map(|text| text.to_lowercase()), "the step is now done");
}

#[test]
fn a_rule_that_newly_requires_approval_is_named_before_and_after_the_approval() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let [first, second] =
        [600_000, 700_000].map(|cents| finance.run(REFUND, &demo.refund_args(cents)));
    demo.review("decline", &first);
    let waiting = shown(&demo, &server, "acme/approver", approval_id(&second));
    let approve = ["approvals", "approve", approval_id(&second)];
    let said = [demo.operate("acme/approver", &approve).success().unwrap()];
    assert_all_say(&said, "Nothing was done on this request, because the rules");
    let successor = shown(&demo, &server, "acme/approver", approval_id(&finance.inspect(&second)));
    for texts in [&waiting[..], &said[..], &successor[..]] {
        assert_all_say(texts, "Rules: was large-refund, now ");
        assert_all_say(texts, "just-declined");
    }
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_new_connector_version_and_new_settings_are_named_as_changes() {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/finance");
    let call =
        demo.run(Some(&token), &["call", REFUND, &demo.refund_args(600_000).to_string()]).unwrap();
    let asked: Value = serde_json::from_str(&call.stdout).unwrap();
    // This is the same code, with an empty custom section at its end.
    let rebuilt = [purser_bundle::connector("billing").unwrap(), &[0, 2, 1, b'x']].concat();
    demo.write_bytes("connectors/billing.wasm", &rebuilt);
    demo.configure("[tenants.acme.connectors.billing.settings]\nmode = \"live\"");

    let again = demo.approve(&asked);
    let new = demo.review("show", &again);
    let changes = array(&new["supersedes"]["changes"]);
    let kinds = Vec::from_iter(changes.iter().map(|change| text(&change["kind"])));
    assert_eq!(kinds, ["connector_version", "connector_settings"]);
    assert_eq!(new["supersedes"]["id"], approval_id(&asked));
    let old = demo.review("show", &asked);
    assert_eq!(old["superseded_by"]["id"], approval_id(&again));
    assert!(demo.refunds().is_empty());
}

#[test]
fn a_request_that_would_now_be_refused_says_so_before_anyone_approves() {
    let (demo, server) = Demo::served(&[]);
    let whole: i64 = demo.value("billing", "SELECT max(amount_cents) FROM payments");
    let mut finance = demo.agent(&server, "acme/finance");
    let asked = finance.run(REFUND, &demo.refund_args(whole));
    finance.assert_status(REFUND, &demo.refund_args(100), "done");
    let waiting = shown(&demo, &server, "acme/approver", approval_id(&asked));
    assert_all_say(&waiting, "This step would be refused now");
    assert_all_say(&waiting, "left to refund");
    assert_eq!(outcome(&demo.approve(&asked)), ("failed", "exceeds_refundable"));
    assert_eq!(demo.refunds(), [100]);
}

#[test]
fn a_request_whose_connector_cannot_answer_says_that_its_facts_were_not_checked() {
    let (demo, mut server) = Demo::served(&[]);
    let asked = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    server.stop().unwrap();
    demo.purser(&["connector", "remove", "billing"]);
    let server = demo.serve(&[]).unwrap();
    let waiting = shown(&demo, &server, "acme/approver", approval_id(&asked));
    assert_all_say(&waiting, "The current facts could not be checked");
    assert_all_say(&waiting, "when the request was made");
    assert_all_say(&waiting, "Already refunded 0.00 USD");
}

#[test]
fn a_background_refresh_calls_the_connector_again_only_after_a_write_on_the_target() {
    let (demo, server, mut finance) = Demo::served_as("acme/finance");
    let asked = finance.run(REFUND, &demo.refund_args(600_000));
    let approver = Session::new(&demo, &server, "acme/approver");
    let path = format!("/approvals/{}", approval_id(&asked));
    let refresh = || {
        let headers = [("cookie", approver.cookie.as_str()), ("purser-refresh", "1")];
        get(&server, &format!("/console{path}"), &headers).text()
    };
    approver.page(&path);
    let billing = demo.database("acme", "billing").unwrap();
    billing.execute("UPDATE accounts SET name = 'Renamed ' || id", []).unwrap();
    assert!(!refresh().contains("Renamed"));
    assert!(approver.page(&path).contains("Renamed"));

    finance.run(REFUND, &demo.refund_args(100));
    assert!(words(&refresh()).contains("Already refunded 1.00 USD"));
}

#[test]
fn an_earlier_equal_write_shows_its_result_and_its_run_only_to_those_who_may_see_them() {
    let demo = Demo::new();
    demo.purser(&["role", "set", "settler", "--scopes", "crm.read", "--rights", "settle"]);
    demo.purser(&["user", "set", "acme/settler", "--roles", "settler"]);
    let server = demo.serve(&[]).unwrap();
    let mut finance = demo.agent(&server, "acme/finance");
    let first = finance.run(REFUND, &demo.refund_args(100));
    let repeat = json!({"capability": REFUND, "args": demo.refund_args(100), "repeat": true});
    let asked = finance.execute(&repeat);
    let refund_id = text(&first["steps"][0]["result"]["id"]);

    for (reader, sees_result, sees_run) in [
        ("acme/auditor", true, true),
        ("acme/finance", true, true),
        ("acme/approver", true, false),
        ("acme/settler", false, false),
    ] {
        let page = Session::new(&demo, &server, reader)
            .page(&format!("/approvals/{}", approval_id(&asked)));
        let notice = between(&page, "This has been done before", "</div>");
        assert_eq!(notice.contains(refund_id), sees_result, "{reader}: {notice}");
        assert_eq!(notice.contains(text(&first["run_id"])), sees_run, "{reader}: {notice}");
        let printed =
            demo.operate(reader, &["approvals", "show", approval_id(&asked)]).success().unwrap();
        assert_eq!(printed.contains(refund_id), sees_result, "{reader}: {printed}");
        assert_eq!(printed.contains("purser runs show"), sees_run, "{reader}: {printed}");
    }

    // An approver who no longer has the request to decide no longer sees the result.
    demo.review("decline", &asked);
    assert_none_say(&shown(&demo, &server, "acme/approver", approval_id(&asked)), refund_id);
}
