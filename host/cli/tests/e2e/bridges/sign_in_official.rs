//! Signing in to upstreams that others have written: the official Python SDK's example, and the client
//! scenarios of the official conformance suite.

use std::process::Command;

use serde_json::json;

use crate::demo_home::Demo;
use crate::external::{installed, python_server, script};

/// Gives a command a `BROWSER` that signs in.
fn with_browser(command: &mut Command) -> &mut Command {
    let node = installed("bin/node");
    let browser = format!("{} {}", node.get_program().display(), script("visitor.mjs").display());
    command.env("BROWSER", browser)
}

#[test]
fn the_sdks_example_server_is_imported_given_only_its_url() {
    let upstream = python_server("sdk_auth_example.py", &[]);
    let url = upstream.url();
    let demo = Demo::new();
    let add =
        ["connector", "add", "clock", "--tenant", "acme", "--yes", "--mcp", &url, "--read", "*"];
    let added = demo.output_of(with_browser(&mut demo.command(None, &add))).unwrap();
    assert!(added.success().unwrap().contains("clock.get_time"));
    let (_server, mut admin) = demo.serve_for_admin();
    assert_eq!(admin.result("clock.get_time", &json!({}))["timezone"], "UTC");
}

/// The suite exits with an error if a check fails or warns.
fn assert_pass(version: &str, scenarios: &[&str]) {
    let demo = Demo::new();
    demo.permit_all();
    let token = demo.mcp_token("acme/admin");
    let node = installed("bin/node");
    let client =
        format!("{} {}", node.get_program().display(), script("conformance_client.mjs").display());
    for scenario in scenarios {
        let mut suite = installed("bin/node");
        suite.env_clear().env("PURSER", env!("CARGO_BIN_EXE_purser"));
        suite.env("PURSER_HOME", demo.root()).env("PURSER_TOKEN", &token);
        suite.arg(script("node_modules/.bin/conformance")).args(["client", "--command", &client]);
        suite.args(["--scenario", &format!("auth/{scenario}"), "--spec-version", version]);
        let output = demo.output_of(with_browser(suite.args(["--timeout", "120000"]))).unwrap();
        let has_passed = output.code == Some(0) && output.stderr.contains("OVERALL: PASSED");
        assert!(
            has_passed && !output.stderr.contains("Passed: 0/"),
            "{scenario}: {}",
            output.stderr
        );
    }
}

#[test]
fn the_scenarios_of_discovery_and_registration_pass() {
    assert_pass(
        "2025-03-26",
        &["2025-03-26-oauth-metadata-backcompat", "2025-03-26-oauth-endpoint-fallback"],
    );
    assert_pass(
        "2025-11-25",
        &[
            "metadata-default",
            "metadata-var1",
            "metadata-var2",
            "metadata-var3",
            "basic-cimd",
            "pre-registration",
            "token-endpoint-auth-basic",
            "token-endpoint-auth-post",
            "token-endpoint-auth-none",
        ],
    );
}

#[test]
fn the_scenarios_of_scopes_and_issuers_pass() {
    assert_pass(
        "2026-07-28",
        &[
            "scope-from-www-authenticate",
            "scope-from-scopes-supported",
            "scope-omitted-when-undefined",
            "scope-step-up",
            "scope-retry-limit",
            "offline-access-scope",
            "offline-access-not-supported",
            "resource-mismatch",
            "authorization-server-migration",
            "metadata-issuer-mismatch",
            "iss-supported",
            "iss-not-advertised",
            "iss-supported-missing",
            "iss-wrong-issuer",
            "iss-unexpected",
            "iss-normalized",
        ],
    );
}
