//! A browser's session is bound to a key that only the console's origin holds.

use purser_core::Digest;
use purser_harness::Server;
use serde_json::json;

use super::browser::{Browser, console_url};
use super::session::{between, sign_in};
use crate::demo_home::{Demo, REFUND, approval_id, text};
use crate::oidc::serve_with_oidc;
use crate::raw_http::{get, post};

/// Checks that a copy of the browser's cookie, even with a valid CSRF token, can read and change nothing.
#[track_caller]
fn assert_copy_is_useless(browser: &mut Browser, server: &Server, path: &str) {
    let cookie = browser.command(json!(["cookie", "purser_session"]));
    let cookie = text(&cookie);
    let csrf = browser.command(json!(["value", "header [name=csrf]"]));
    let (secret, binding) = cookie.split_once('.').unwrap();
    let header = format!("purser_session={cookie}");
    for query in [String::new(), format!("?browser_key={binding}")] {
        for path in ["", path, "/runs", "/overview"] {
            let page =
                get(server, &format!("/console{path}{query}"), &[("cookie", &header)]).text();
            assert!(page.contains("<h1>Sign in") && !page.contains("acme"), "{page}");
        }
        for path in [path, "/overview", "/sign-out"] {
            let form = format!("csrf={}&do=approve", text(&csrf));
            let refused =
                post(server, &format!("/console{path}{query}"), &[("cookie", &header)], form);
            assert!(refused.status == 403 && !refused.text().contains("acme"), "{path}");
        }
    }
    for altered in [secret.to_owned(), format!("{secret}.{}", Digest::of_bytes(b"another key"))] {
        let page = get(server, "/console", &[("cookie", &format!("purser_session={altered}"))]);
        assert!(page.header("location").starts_with("/console/sign-in"));
    }
    for token in [cookie, secret] {
        assert_eq!(sign_in(server, token).status, 403);
        let bearer = format!("Bearer {token}");
        assert_eq!(post(server, "/tokens", &[("authorization", &bearer)], "{}".into()).status, 401);
    }
}

#[test]
fn a_copied_cookie_reads_changes_and_mints_nothing() {
    let (demo, server) = Demo::served(&[]);
    let asked = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    let path = format!("/approvals/{}", approval_id(&asked));
    let mut browser = Browser::signed_in(&demo, &server, "acme/admin");
    assert_copy_is_useless(&mut browser, &server, &path);
    assert!(!demo.events(&asked).contains(&"approved".into()));

    browser.open(&console_url(&server, &path));
    assert_eq!(browser.command(json!(["url"])), console_url(&server, &path));
    browser.command(json!(["clickInNewTab", console_url(&server, &path), "#approve"]));
    browser.see("#outcome", "Done");
    assert_eq!(demo.refunds(), [600_000]);

    // A browser that has lost its key signs in again.
    browser.command(json!(["evaluate", "localStorage.clear()"]));
    browser.open(&console_url(&server, "/overview"));
    browser.sign_in(&demo.operator_token("acme/admin"));
    browser.click("#pause");
    browser.see("#paused", "Writes are paused");
    browser.assert_no_problems();
}

#[test]
fn a_bound_session_is_valid_in_a_process_that_did_not_start_it() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.operator_token("acme/admin");
    let browser = [("user-agent", "Mozilla/5.0")];
    let entered = post(&server, "/console/sign-in", &browser, format!("token={token}"));
    let cookie = [("cookie", between(entered.header("set-cookie"), "", ";"))];
    let other = demo.serve(&[]).unwrap();
    assert!(get(&other, entered.header("location"), &cookie).text().contains("<h1>Inbox"));
    assert!(get(&other, "/console", &cookie).text().contains("<h1>Sign in"));
}

#[test]
fn single_sign_on_binds_the_session_wherever_it_was_begun() {
    let oidc = r#"
        audience = "purser"
        tenant = "acme"
        roles_claim = "access.groups"
        roles = { Treasury = ["approver"] }
        console = { client_id = "console" }"#;
    let (demo, server, mut issuer) = serve_with_oidc(oidc);
    let asked = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    let path = format!("/approvals/{}", approval_id(&asked));
    let claims = json!({"aud": "console", "sub": "idp|9", "access": {"groups": ["Treasury"]}});

    // Any page can link here, past the sign-in page.
    let begin = console_url(&server, "/sign-in/provider");
    let mut browser = Browser::start(true);
    issuer.token(&claims);
    browser.open(&begin);
    browser.see("h1", "Inbox");
    assert_copy_is_useless(&mut browser, &server, &path);
    assert!(!demo.events(&asked).contains(&"approved".into()));

    let mut plain = Browser::start(false);
    issuer.token(&claims);
    plain.open(&begin);
    assert_copy_is_useless(&mut plain, &server, &path);
    plain.click("nav >> text=Runs");
    plain.click("main form button");
    plain.click("nav >> text=Inbox");
    plain.click(".row");
    plain.click("#approve");
    plain.see("aside", "Approved by idp|9");
}
