//! Users, roles, grants and policy are one set, whichever replica they are changed on.

use std::fs;

use purser_harness::{Server, until};

use super::{replicate, serve};
use crate::demo_home::{Agent, Demo, outcome, wait_for_log, wait_until};
use crate::mock::{Mock, http_args};
use crate::raw_http::probe_mcp;

const FORBID: &str = r#"forbid (principal, action, resource == Connector::"shop");"#;

fn shop() -> (Mock, Demo) {
    let vendor = Mock::start(|_| "{}");
    let demo = Demo::with_shop(&vendor.url);
    (vendor, demo)
}

/// Reads from the shop, and returns the error code, which is empty on success.
fn fetch(server: &Server, token: &str) -> String {
    outcome(&Agent::new(server, token).run("shop.fetch", &http_args("GET", "/", None))).1.to_owned()
}

#[track_caller]
fn wait_for_code(server: &Server, token: &str, code: &str) {
    wait_until(&format!("a call gives {code:?}"), || fetch(server, token) == code);
}

#[test]
fn a_role_removed_on_one_home_ends_on_all_and_old_files_never_bring_it_back() {
    let (_vendor, one) = shop();
    let (_postgres, two) = replicate(&one);
    let token = one.mcp_token("acme/admin");
    let new = Demo::from(one.replica().unwrap());
    fs::remove_file(new.root().join("data/shared-config.json")).unwrap();
    let old_file = one.read("purser.toml");

    let mut second = two.serve(&[]).unwrap();
    assert_eq!(fetch(&second, &token), "");
    one.purser(&["user", "set", "acme/admin", "--roles", "auditor"]);
    wait_for_code(&second, &token, "missing_scope");

    second.stop().unwrap();
    // The file goes back to its old content, as when a container restarts from its image.
    one.write("purser.toml", &old_file);
    for home in [&two, &new, &one] {
        let server = home.serve(&[]).unwrap();
        assert_eq!(fetch(&server, &token), "missing_scope");
        wait_for_log(&server, "this home's files are older");
        assert!(home.purser(&["doctor"]).contains("purser database pull"));
    }

    // Nor does the role return when something else is edited in the old files, by hand or by a command.
    let second = two.serve(&[]).unwrap();
    two.configure("[roles.intern]");
    wait_until("it is shared", || one.purser(&["role", "list"]).contains("intern"));
    two.purser(&["role", "set", "temp", "--scopes", "crm.read"]);
    assert!(!two.purser(&["doctor"]).contains("purser database pull"));
    assert_eq!(fetch(&second, &token), "missing_scope");

    new.purser(&["database", "publish"]);
    wait_for_code(&second, &token, "");
}

#[test]
fn a_policy_and_a_grant_apply_to_every_replica_and_an_invalid_policy_to_none() {
    let (_vendor, one) = shop();
    let (_postgres, two) = replicate(&one);
    let [first, second] = serve([&one, &two]);
    let token = one.mcp_token("acme/admin");
    one.write("policies/more.cedar", &FORBID.replace("shop", "shpo"));
    wait_for_log(&first, "the last valid configuration stays in force");
    two.purser(&["policy", "check"]);

    one.write("policies/more.cedar", FORBID);
    wait_for_code(&second, &token, "policy_denied");
    // An edit that goes back to an earlier state is an edit like any other.
    fs::remove_file(one.root().join("policies/more.cedar")).unwrap();
    wait_for_code(&second, &token, "");
    two.purser(&["connector", "remove", "shop"]);
    wait_until("the grant is gone", || !fetch(&first, &token).is_empty());
}

#[test]
fn new_files_take_effect_from_the_first_replica_that_is_deployed_with_them() {
    let (_vendor, one) = shop();
    let (_postgres, two) = replicate(&one);
    let (first, token) = (one.serve(&[]).unwrap(), one.mcp_token("acme/admin"));
    fs::remove_file(two.root().join("data/shared-config.json")).unwrap();
    two.write("policies/more.cedar", FORBID);
    let second = two.serve(&[]).unwrap();
    assert_eq!(fetch(&second, &token), "policy_denied");
    wait_for_code(&first, &token, "policy_denied");

    one.purser(&["database", "pull"]);
    assert_eq!(one.read("policies/more.cedar"), FORBID);
}

#[test]
fn a_replica_that_cannot_read_the_shared_settings_serves_nothing_until_it_can() {
    let demo = Demo::new();
    let (postgres, _) = replicate(&demo);
    let (server, token) = (demo.serve(&[]).unwrap(), demo.mcp_token("acme/admin"));
    let wait_for_readiness = |status: u16| {
        until("readiness changes", || Ok((server.status_of("/readyz")? == status).then_some(())))
            .unwrap();
    };
    postgres.sql("UPDATE agreements SET value = 'edited' WHERE name = 'configuration'").unwrap();
    wait_for_readiness(503);
    assert_eq!(probe_mcp(&server, &token), (503, "configuration_stale".into()));
    postgres.sql("DELETE FROM agreements WHERE name = 'configuration'").unwrap();
    wait_for_readiness(200);
}
