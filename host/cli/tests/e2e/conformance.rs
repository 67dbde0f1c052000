//! The scenarios of the official MCP conformance suite that apply to a server with only its own tools.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::demo_home::{Demo, text};
use crate::external::{installed, script};

/// Runs each scenario, which is paired with its checks that do not apply to Purser. Exactly those must fail.
fn assert_pass(version: &str, scenarios: &[(&str, &[&str])]) {
    let demo = Demo::new();
    let token = demo.mcp_token("acme/finance");
    let server = demo.serve(&[]).unwrap();
    for (scenario, inapplicable) in scenarios {
        let mut suite = installed("bin/node");
        suite.arg(script("conformance.mjs")).arg(server.url()).args([scenario, version]);
        let output = suite.env("PURSER_TOKEN", &token).output().unwrap();
        let checks: Vec<Value> = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{scenario}: {}", String::from_utf8_lossy(&output.stderr)));
        let with = |statuses: &[&str]| -> BTreeSet<&str> {
            let chosen = checks.iter().filter(|check| statuses.contains(&text(&check["status"])));
            chosen.map(|check| text(&check["id"])).collect()
        };
        assert!(!with(&["SUCCESS"]).is_empty(), "{scenario} checked nothing");
        assert_eq!(
            with(&["FAILURE", "WARNING"]),
            inapplicable.iter().copied().collect(),
            "{scenario}: {checks:#?}"
        );
    }
}

#[test]
fn the_2025_scenarios_pass() {
    assert_pass(
        "2025-11-25",
        &[
            ("server-initialize", &[]),
            ("ping", &[]),
            ("tools-list", &[]),
            ("dns-rebinding-protection", &[]),
            ("server-sse-multiple-streams", &[]),
        ],
    );
}

#[test]
fn the_2026_scenarios_pass() {
    let need_the_suites_tools = [
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
        "sep-2575-http-server-no-independent-requests-on-stream",
        "sep-2575-server-no-log-without-loglevel",
    ];
    let need_prompts_or_resources = [
        "sep-2549-prompts-list-caching-hints",
        "sep-2549-resources-list-caching-hints",
        "sep-2549-resources-templates-list-caching-hints",
    ];
    assert_pass(
        "2026-07-28",
        &[
            ("server-stateless", &need_the_suites_tools),
            ("tools-list", &[]),
            ("dns-rebinding-protection", &[]),
            ("server-sse-multiple-streams", &[]),
            ("http-header-validation", &[]),
            ("caching", &need_prompts_or_resources),
            ("input-required-result-unsupported-methods", &[]),
        ],
    );
}
