//! A browser's session is bound to a key that only the console's origin holds.

use purser_core::Digest;
use purser_harness::Server;
use serde_json::json;

use super::browser::{Browser, console_url};
use super::session::{Session, between, sign_in};
use crate::demo_home::{Demo, REFUND, approval_id, text};
use crate::oidc::serve_with_oidc;
use crate::raw_http::{get, post};

/// Checks that a copy of the browser's cookie, even with a valid CSRF token, can change nothing.
#[track_caller]
fn assert_copy_only_reads(browser: &mut Browser, server: &Server, path: &str) {
    let cookie = browser.command(json!(["cookie", "purser_session"]));
    let cookie = text(&cookie);
    let (secret, binding) = cookie.split_once('.').unwrap();
    let copy = Session::with_cookie(server, format!("purser_session={cookie}"));
    for form in ["do=approve".to_owned(), format!("do=approve&origin_key={binding}")] {
        for path in [path, "/overview", "/sign-out"] {
            let refused = copy.submit(path, &form);
            assert!(refused.status == 403 && refused.text().contains("lacks the key"), "{path}");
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
fn a_copied_cookie_with_its_csrf_token_changes_and_mints_nothing() {
    let (demo, server) = Demo::served(&[]);
    let asked = demo.agent(&server, "acme/finance").run(REFUND, &demo.refund_args(600_000));
    let path = format!("/approvals/{}", approval_id(&asked));
    let mut browser = Browser::signed_in(&demo, &server, "acme/admin");
    assert_copy_only_reads(&mut browser, &server, &path);
    assert!(!demo.events(&asked).contains(&"approved".into()));

    browser.open(&console_url(&server, &path));
    browser.command(json!(["clickInNewTab", console_url(&server, &path), "#approve"]));
    browser.see("#outcome", "Done");
    assert_eq!(demo.refunds(), [600_000]);

    // A browser that has lost its key signs in again.
    browser.command(json!(["evaluate", "localStorage.clear()"]));
    browser.open(&console_url(&server, "/overview"));
    browser.click("#pause");
    browser.see("[role=alert]", "lacks the key");
    browser.sign_in(&demo.operator_token("acme/admin"));
    browser.click("#pause");
    browser.see("#paused", "Writes are paused");
    browser.assert_no_problems();
}

#[test]
fn a_bound_session_is_valid_in_a_process_that_did_not_start_it() {
    let (demo, server) = Demo::served(&[]);
    let token = demo.operator_token("acme/admin");
    let entered = post(&server, "/console/sign-in", &[], format!("token={token}&origin_key=k"));
    let other = demo.serve(&[]).unwrap();
    let session =
        Session::with_cookie(&other, between(entered.header("set-cookie"), "", ";").into());
    assert_eq!(session.submit("/overview", "do=pause").status, 403);
    assert!(!session.page("").contains("Writes are paused"));
    assert_eq!(session.submit("/overview", "do=pause&origin_key=k").status, 303);
    assert!(session.page("").contains("Writes are paused"));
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

    // Any page can link here, past the sign-in page and its script.
    let begin = console_url(&server, "/sign-in/provider");
    let mut browser = Browser::start(true);
    issuer.token(&claims);
    browser.open(&begin);
    browser.see("h1", "Inbox");
    assert_copy_only_reads(&mut browser, &server, &path);
    assert!(!demo.events(&asked).contains(&"approved".into()));

    let mut plain = Browser::start(false);
    issuer.token(&claims);
    plain.open(&begin);
    plain.click("#repost button");
    plain.click(".row");
    plain.click("#approve");
    plain.see("aside", "Approved by idp|9");
}
