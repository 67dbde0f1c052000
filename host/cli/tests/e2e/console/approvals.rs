//! An approver uses the console in Chromium to decide on what an MCP client has asked for.

use serde_json::json;

use super::browser::{Browser, console_url};
use super::session::Session;
use crate::demo_home::{Demo, REFUND, REPLY, outcome, reply_args, text};
use crate::mock::Mock;

#[test]
fn an_approver_approves_declines_and_settles() {
    let demo = Demo::new();
    let server = demo.serve_with(&[&format!("{REPLY}=timeout")]);
    let mut finance = demo.agent(&server, "acme/finance");
    let refunds = demo.refund_args_each(600_000, 2);
    let first = finance.run(REFUND, &refunds[0]);

    let mut browser = Browser::start(true);
    browser.open(text(&first["approval"]["url"]));
    browser.sign_in(&demo.operator_token("acme/approver"));
    let payment = text(&refunds[0]["payment_id"]);
    assert_eq!(
        browser.see("h1", "asks to"),
        format!("finance asks to refund payment {payment} for 6,000.00 USD")
    );
    browser.see("section", "large-refund");
    browser.see("section", "Already refunded");
    browser.see(".agent", "Goodwill");
    assert_eq!(demo.refunds(), [0; 0]);
    browser.click("#approve");
    browser.see("#outcome", "Done");
    assert_eq!(demo.refunds(), [600_000]);
    assert_eq!(finance.inspect(&first)["status"], "done");

    // The second request appears in an inbox that is already open, and is declined with the keyboard alone.
    browser.click("#back-to-inbox");
    browser.see("h2", "Nothing is waiting");
    let second = finance.run(REFUND, &refunds[1]);
    browser.see(".row", text(&refunds[1]["payment_id"]));
    browser.command(json!(["reach", ".row"]));
    browser.fill("#note", "Offer a credit instead");
    browser.command(json!(["reach", "#decline"]));
    browser.see("#outcome", "Declined");
    let declined = finance.inspect(&second);
    assert_eq!(outcome(&declined), ("declined", "declined"));
    assert!(text(&declined["steps"][0]["error"]["message"]).contains("Offer a credit instead"));
    assert_eq!(demo.refunds(), [600_000]);

    let mut support = demo.agent(&server, "acme/support");
    let reply = support.run(REPLY, &reply_args());
    browser.open(text(&reply["approval"]["url"]));
    browser.click("#approve");
    browser.see("#outcome", "Uncertain");
    browser.click("#back-to-inbox");
    browser.click(".row:has-text('support tried to reply to ticket tk_0001')");
    browser.see(".timeline", "unknown outcome: timeout");
    browser.fill("#note", "Not in the ticket");
    let run_url = browser.command(json!(["url"]));
    browser.open(text(&run_url));
    browser.see("#did-not-happen", "It did not happen");
    assert_eq!(browser.command(json!(["value", "#note"])), "Not in the ticket");
    browser.click("#did-not-happen");
    browser.see("#status", "Failed");
    browser.see(".back", "Inbox");
    assert_eq!(browser.count("#unsent-note:visible"), 0);
    let late = Session::new(&demo, &server, "acme/approver")
        .submit(&format!("/runs/{}", text(&reply["run_id"])), "do=happened&step=1&note=Too+late");
    assert!(late.status == 409 && late.text().contains("Too late"));
    browser.see(".timeline", "approver found that it did not happen");
    assert_eq!(outcome(&support.inspect(&reply)), ("failed", "did_not_happen"));
    assert_eq!(demo.count("support", "replies"), 0);
    browser.assert_no_problems();
}

#[test]
fn a_draft_note_survives_a_colleagues_approval_and_no_script_is_needed() {
    let demo = Demo::new();
    demo.write("policies/two.cedar", r#"forbid (principal, action in Action::"financial", resource) unless { context.approval.count >= 2 && context.approval.roles.contains("admin") };"#);
    let server = demo.serve(&[]).unwrap();
    let asked = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    let mut typing = Browser::signed_in(&demo, &server, "acme/admin");
    typing.see(".row", "Needs 2 more approvals, from people who between them have the role admin");
    typing.click(".row");
    typing.fill("#note", "Half a thought");

    let mut plain = Browser::start(false);
    plain.open(text(&asked["approval"]["url"]));
    plain.sign_in(&demo.operator_token("acme/approver"));
    plain.see("#needs", "Yours would not be enough");
    plain.click("#approve");
    plain.see("aside", "Approved by approver");
    let needs = "1 more approval, from someone with the role admin";
    typing.see("#needs", &format!("This request needs {needs}. Yours would be enough."));
    assert_eq!(demo.agent(&server, "acme/finance").inspect(&asked)["approval"]["needs"], needs);
    plain.click(".back");
    plain.see(".row", needs);
    plain.click(".row");
    plain.see("#recorded", "Your approval is recorded");

    assert_eq!(typing.command(json!(["value", "#note"])), "Half a thought");
    assert_eq!(demo.refunds(), [0; 0]);
    typing.click("#approve");
    typing.see("#outcome", "Done");
    assert_eq!(demo.refunds(), [600_000]);

    // A page whose session has ended gives up its buttons, and its note outlasts a new sign-in.
    demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(700_000));
    typing.click("#back-to-inbox");
    typing.click(".row");
    typing.fill("#note", "Another thought");
    typing.command(json!(["clickInNewTab", console_url(&server, ""), "text=Sign out"]));
    typing.see("#ended:visible", "Your sign-in has ended");
    assert_eq!(typing.count("#approve:disabled"), 1);
    typing.click("#ended a");
    typing.sign_in(&demo.operator_token("acme/admin"));
    typing.see("#decline", "Decline");
    assert_eq!(typing.command(json!(["value", "#note"])), "Another thought");
}

#[test]
fn markup_shows_as_text_and_another_sites_form_does_nothing() {
    const MARKUP: &str = r#"</dd><img id=planted src=x onerror=alert(1)><script>alert(2)</script>"#;
    let demo = Demo::new();
    let tickets = demo.database("acme", "support").unwrap();
    tickets
        .execute("UPDATE tickets SET subject = ?1, body = ?1 WHERE id = 'tk_0001'", [MARKUP])
        .unwrap();
    let operation = json!({"operationId": "look", "summary": MARKUP, "responses": {"200": {"description": "Fine"}}});
    let description = json!({"openapi": "3.1.0", "info": {"title": MARKUP, "version": "1"},
        "servers": [{"url": "https://shop.example"}], "paths": {"/things": {"get": operation}}});
    std::fs::write(demo.scratch_path("shop.json"), description.to_string()).unwrap();
    demo.add("shop", &["--openapi", demo.scratch_path("shop.json").to_str().unwrap()]);
    let (server, mut admin) = demo.serve_for_admin();
    let read = admin.run("support.ticket.get", &json!({"ticket_id": "tk_0001"}));
    let reply = admin.run(REPLY, &reply_args());
    let mut args = demo.refund_args(600_000);
    args["reason"] = format!("{MARKUP}{}", "W".repeat(300)).into();
    let refund = demo.agent(&server, "acme/finance").run(REFUND, &args);
    let unknown = admin.run(MARKUP, &json!({}));

    let mut browser = Browser::signed_in(&demo, &server, "acme/admin");
    browser.command(json!(["resize", 360]));
    for (url, selector) in [
        (console_url(&server, &format!("/runs/{}", text(&read["run_id"]))), "details"),
        (console_url(&server, &format!("/runs/{}", text(&unknown["run_id"]))), ".agent"),
        (console_url(&server, "/connectors/shop"), ".capabilities"),
        (text(&reply["approval"]["url"]).into(), ".facts"),
        (text(&refund["approval"]["url"]).into(), ".agent"),
    ] {
        browser.open(&url);
        browser.see(selector, MARKUP);
        assert_eq!(browser.count("h1:has-text('planted')"), 0);
        assert_eq!(browser.count("#planted, main script"), 0, "{url}");
        assert_eq!(
            browser.command(json!(["evaluate", "document.documentElement.scrollWidth"])),
            360,
            "{url}"
        );
    }
    assert_eq!(browser.command(json!(["evaluate", "document.cookie"])), "");
    browser.assert_no_problems();

    // Another port counts as the same site, so the browser sends the cookie. The form even has the CSRF token.
    let csrf = browser.command(json!(["value", "aside [name=csrf]"]));
    let form = format!(
        "<form method=post action={}><input name=csrf value={csrf}><button name=do value=approve>Win</button></form>",
        refund["approval"]["url"]
    );
    let elsewhere = Mock::start(move |_| axum::response::Html(form.clone()));
    browser.open(&elsewhere.url);
    browser.click("button");
    browser.see("main", "sent from another site");
    assert!(!demo.events(&refund).contains(&"approved".into()));
}

#[test]
fn the_kill_switch_holds_a_write_until_it_is_lifted() {
    let (demo, server) = Demo::served(&[]);
    let mut browser = Browser::signed_in(&demo, &server, "acme/admin");
    browser.click("nav >> text=Overview");
    browser.click("#pause");
    browser.see("#paused", "Writes are paused");
    let mut finance = demo.agent(&server, "acme/finance");
    let [held, cancelled] = [100, 200].map(|cents| finance.run(REFUND, &demo.refund_args(cents)));
    assert_eq!((text(&held["status"]), demo.refunds()), ("pending", vec![]));

    browser.open(&console_url(&server, &format!("/runs/{}", text(&cancelled["run_id"]))));
    browser.click("#cancel");
    browser.see("#status", "Cancelled");
    browser.click("nav >> text=Overview");
    browser.see("#paused-by", "Paused by admin");
    browser.see("#held", "1 write, for 1.00 USD");
    browser.click("#resume-writes");
    finance.wait_for(&held, "done");
    assert_eq!(demo.refunds(), [100]);
    // The open page follows a change that is made elsewhere.
    demo.purser(&["pause"]);
    browser.see("#paused-by", "purser pause");
    demo.purser(&["resume"]);
    browser.see("main", "Writes go on");
    browser.assert_no_problems();
}
