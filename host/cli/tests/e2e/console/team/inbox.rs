//! An approver works through a full inbox.

use serde_json::{Value, json};

use super::Team;
use crate::console::browser::{Browser, console_url};
use crate::console::session::Session;
use crate::demo_home::{REFUND, approval_id, array, text, wait_until};

const INSERT: &str = "book.insert_row";

pub(super) fn work(team: &Team, browser: &mut Browser) {
    let mut admin = team.agent("acme/admin");
    let rows =
        Vec::from_iter((0..52).map(|n| admin.run(INSERT, &json!({"text": format!("row {n:02}")}))));
    a_search_finds_a_request_on_any_page_and_each_decision_leads_to_the_next(team, browser);
    several_are_approved_without_a_script_except_one_whose_facts_have_changed(team);
    an_imported_operation_shows_short_fields_first_and_folds_long_text(team, browser);
    a_note_outlasts_a_colleagues_decision_and_a_withdrawal_names_its_user(team, browser, &rows);
    the_rest_are_decided_together(team, browser, &rows);
}

fn open_inbox(team: &Team, browser: &mut Browser, query: &str) {
    browser.open(&console_url(team.console(), &format!("/?{query}")));
    browser.see("h1", "Inbox");
}

fn open_request(team: &Team, browser: &mut Browser, asked: &Value) {
    browser.open(&console_url(team.console(), &format!("/approvals/{}", approval_id(asked))));
}

fn a_search_finds_a_request_on_any_page_and_each_decision_leads_to_the_next(
    team: &Team,
    browser: &mut Browser,
) {
    open_inbox(team, browser, "");
    browser.see("h2", "Waiting for approval 52");
    browser.click("#next-page");
    browser.see(".row", "text: row 51");
    assert_eq!(browser.count(".row"), 2);
    browser.click("#previous-page");
    browser.see(".row", "admin asks to call book.insert_row (Adds a row to the notebook)");
    browser.fill("#q", "book 51");
    browser.click("#filter");
    browser.see("#clear", "Clear");
    browser.see(".row", "text: row 51");

    open_inbox(team, browser, "connector=book&sort=newest");
    browser.click(".row >> nth=0");
    browser.see(".agent", "row 51");
    browser.click("#approve");
    browser.see("#previous", "Done");
    browser.see(".agent", "row 50");
    browser.click("#next");
    browser.see(".agent", "row 49");
    browser.click(".back");
    assert_eq!(browser.command(json!(["value", "#connector"])), "book");
    assert_eq!(team.notebook(), ["row 51"]);
}

fn several_are_approved_without_a_script_except_one_whose_facts_have_changed(team: &Team) {
    let mut finance = team.agent("acme/finance");
    let refunds = team.demo.refund_args_each(600_000, 3);
    let asked = Vec::from_iter(refunds.iter().map(|args| finance.run(REFUND, args)));
    let rename = "UPDATE accounts SET name = 'Renamed' WHERE id = (SELECT account_id FROM payments WHERE id = ?1)";
    let account_of = |args: &Value| -> String {
        let query =
            format!("SELECT account_id FROM payments WHERE id = '{}'", text(&args["payment_id"]));
        team.demo.value("billing", &query)
    };
    // Renaming an account changes the facts of every request on it.
    let changed = refunds.iter().filter(|args| account_of(args) == account_of(&refunds[2])).count();
    assert!(changed < refunds.len());

    let mut plain = Browser::start(false);
    plain.command(json!(["resize", 360]));
    plain.open(&console_url(team.console(), "/?risk=financial&min=6000"));
    plain.sign_in(&team.demo.operator_token("acme/approver"));
    for request in &asked {
        plain.click(&format!("#pick-{}", approval_id(request)));
    }
    assert_eq!(plain.count(".row"), 3);
    plain.click("#approve-chosen");
    plain.see("h1", "Approve 3 requests for 18,000.00 USD?");
    assert!(team.refunds().is_empty());
    for home in team.homes() {
        let billing = home.database("acme", "billing").unwrap();
        billing.execute(rename, [text(&refunds[2]["payment_id"])]).unwrap();
    }
    plain.click("#approve");
    plain.see("#left-out", "Its facts have changed");
    let approved = vec![600_000; refunds.len() - changed];
    wait_until("the unchanged refunds are paid", || team.refunds() == approved);
    assert!(!team.demo.events(&asked[2]).contains(&"approved".into()));

    let waiting =
        team.demo.operate_json("acme/approver", &["approvals", "list", "--user", "finance"]);
    assert_eq!(array(&waiting).len(), changed);
    for request in array(&waiting) {
        team.demo.operate_json("acme/approver", &["approvals", "decline", text(&request["id"])]);
    }
}

fn an_imported_operation_shows_short_fields_first_and_folds_long_text(
    team: &Team,
    browser: &mut Browser,
) {
    let description = format!("{}The end.", "A \"quoted\" line.\n".repeat(40));
    let mut admin = team.agent("acme/admin");
    let asked = admin
        .run("git.createCurrentUserRepo", &json!({"description": description, "name": "handbook"}));
    open_inbox(team, browser, "connector=git");
    browser.see(".row", "name: handbook");
    browser.click(".row");
    browser.see("h1", "Create a repository");
    assert_eq!(browser.see(".agent dt >> nth=0", ""), "name");
    browser.see(".description", "Name of the repository");
    assert!(!browser.see(".agent", "characters").contains("The end."));
    browser.click(".long summary");
    assert!(browser.see(".long", "The end.").contains("A \"quoted\" line.\nThe end."));
    browser.click("#approve");
    browser.see("#outcome", "Done");
    let made = admin.wait_for(&asked, "done")["steps"][0]["result"].take();
    assert!(text(&made["html_url"]).contains(&format!("{}/ada/handbook", team.gitea.address)));
}

fn a_note_outlasts_a_colleagues_decision_and_a_withdrawal_names_its_user(
    team: &Team,
    browser: &mut Browser,
    rows: &[Value],
) {
    open_request(team, browser, &rows[0]);
    browser.fill("#note", "Half a thought");
    team.agent("acme/admin").call("execute", &json!({"run_id": rows[0]["run_id"], "cancel": true}));
    browser.see("#withdrawn", "admin withdrew this request");
    browser.see("#unsent-note", "Half a thought");

    let colleague = Session::new(&team.demo, team.console(), "acme/approver");
    let late = colleague
        .submit(&format!("/approvals/{}", approval_id(&rows[0])), "do=decline&note=Too+late");
    assert!(late.status == 409 && late.text().contains("Too late"));
}

fn the_rest_are_decided_together(team: &Team, browser: &mut Browser, rows: &[Value]) {
    let approve = ["approvals", "approve", approval_id(&rows[1]), approval_id(&rows[2])];
    let unconfirmed = team.demo.operate("acme/approver", &approve);
    assert!(
        unconfirmed.code == Some(1) && unconfirmed.stderr.contains("Total: 2 requests"),
        "{unconfirmed:?}"
    );
    let confirmed = team.demo.operate_json("acme/approver", &[&approve[..], &["--yes"]].concat());
    assert_eq!(array(&confirmed["decided"]).len(), 2);
    wait_until("both rows are added", || team.notebook() == ["row 01", "row 02", "row 51"]);

    open_inbox(team, browser, "");
    browser.click("#choose-all");
    browser.see("#chosen-total", "48 chosen");
    browser.click("#decline-chosen");
    browser.fill("#note", "Not wanted");
    browser.click("#decline");
    browser.see("h1", "What became of 48 requests");
    assert_eq!(browser.count("#outcomes .badge:has-text('Declined')"), 48);
    browser.click("#back-to-inbox");
    browser.see("h2", "Nothing is waiting");
    assert_eq!(team.notebook().len(), 3);
}
