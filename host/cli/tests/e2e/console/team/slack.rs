//! Requests reach Slack once each, whichever server posts them, and their messages follow decisions made anywhere.

use serde_json::{Value, json};

use super::Team;
use crate::console::browser::{Browser, console_url};
use crate::demo_home::approval_id;
use crate::slack::workspace::{Workspace, button};

pub(super) fn work(team: &Team, browser: &mut Browser) {
    let mut slack = Workspace::start(&team.demo);
    team.servers.iter().for_each(|server| slack.wait_for(server));
    let mut agent = team.agent("acme/admin");
    let [approved, declined] = ["approved in Slack", "declined in the console"]
        .map(|text| agent.run("book.insert_row", &json!({"text": text})));
    let page =
        |reply: &Value| console_url(team.console(), &format!("/approvals/{}", approval_id(reply)));

    let message = slack.message(&approved, "book.insert_row");
    for server in &team.servers {
        slack.press(server, &message, "approve", "UAPPROVER");
    }
    slack.message(&approved, "ended as done");
    browser.open(&page(&approved));
    browser.see("aside.decision", "Approved by approver in Slack");

    slack.message(&declined, "book.insert_row");
    browser.open(&page(&declined));
    browser.click("#decline");
    assert!(button(&slack.message(&declined, "Declined by approver."), "approve").is_null());
    let mut rows = team.notebook();
    rows.retain(|row| row == "approved in Slack" || row == "declined in the console");
    assert_eq!(rows, ["approved in Slack"]);
}
