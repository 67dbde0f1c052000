//! The Prometheus metrics at `/metrics`.

use purser_harness::{Signal, until};
use serde_json::json;

use crate::demo_home::{Demo, REFUND};
use crate::raw_http::{get, probe_mcp};

#[test]
fn a_token_reads_its_own_tenants_metrics_and_no_caller_adds_a_series() {
    let (demo, server) = Demo::served(&[]);
    let scrape =
        |token: &str| get(&server, "/metrics", &[("authorization", &format!("Bearer {token}"))]);
    assert_eq!(get(&server, "/metrics", &[]).status, 401);
    assert_eq!(scrape(&demo.mcp_token("acme/admin")).status, 401);
    let token = demo.operator_token("acme/auditor");

    let mut finance = demo.agent(&server, "acme/finance");
    for cents in [100, 100, 600_000] {
        finance.run(REFUND, &demo.refund_args(cents));
    }
    demo.agent(&server, "globex/sales").run("crm.account.get", &json!({"account_id": "acc_001"}));
    let mut series_after = |names: std::ops::Range<u32>| {
        for name in names {
            finance.run(&format!("made{name}.up"), &json!({}));
            probe_mcp(&server, &format!("purser_mcp_{name}"));
        }
        scrape(&token).text()
    };
    let (before, text) = (series_after(0..1), series_after(1..20));
    assert_eq!(before.lines().count(), text.lines().count());
    for line in [
        r#"purser_steps_total{connector="billing",status="done",tenant="acme"} 1"#,
        r#"purser_steps_total{connector="billing",status="duplicate",tenant="acme"} 1"#,
        r#"purser_steps_total{connector="",status="failed",tenant="acme"} 20"#,
        r#"purser_policy_decisions_total{decision="ask",tenant="acme"} 1"#,
        r#"purser_approvals_total{outcome="requested",tenant="acme"} 1"#,
        r#"purser_connector_attempt_seconds_count{connector="billing",tenant="acme"} 1"#,
        r#"purser_runs_unfinished{status="awaiting_approval",tenant="acme"} 1"#,
        r#"purser_refusals_total{code="unknown_token",tenant=""} 20"#,
        r#"purser_writes_paused{tenant="acme"} 0"#,
    ] {
        assert!(text.lines().any(|found| found == line), "{line} in {text}");
    }
    assert!(!text.contains("globex"));

    demo.configure("[server]\nopen_metrics = true");
    let open = || Ok(Some(server.get("/metrics")?).filter(|(status, _)| *status == 200));
    let (_, text) = until("the metrics are open", open).unwrap();
    assert!(text.contains(r#"{connector="crm",status="done",tenant="globex"} 1"#));
}

#[test]
fn every_counter_starts_at_zero() {
    let (demo, server) = Demo::served(&[]);
    let bearer = format!("Bearer {}", demo.operator_token("acme/auditor"));
    let scrape = || get(&server, "/metrics", &[("authorization", &bearer)]).text();
    let before = scrape();
    let done = r#"purser_steps_total{connector="billing",status="done",tenant="acme"} 0"#;
    assert!(before.contains(done), "{before}");
    let mut finance = demo.agent(&server, "acme/finance");
    for cents in [100, 100, 600_000] {
        finance.run(REFUND, &demo.refund_args(cents));
    }
    finance.run("no.such", &json!({}));
    finance.call("discover", &json!({"query": "deals"}));
    probe_mcp(&server, "purser_mcp_0");
    assert_eq!(scrape().lines().count(), before.lines().count());
}

#[test]
fn gauges_keep_their_values_while_the_store_is_unavailable() {
    let demo = Demo::new();
    let mut postgres = demo.move_to_postgres();
    demo.purser(&["pause"]);
    let server = demo.serve(&[]).unwrap();
    let scrape =
        |token: &str| get(&server, "/metrics", &[("authorization", &format!("Bearer {token}"))]);
    let [known, stranger] = [(); 2].map(|()| demo.operator_token("acme/auditor"));
    assert!(scrape(&known).text().contains("purser_store_up 1"));

    postgres.stop(Signal::QUIT).unwrap();
    let text = scrape(&known).text();
    assert!(text.contains("purser_store_up 0"), "{text}");
    assert!(text.contains(r#"purser_writes_paused{tenant="acme"} 1"#), "{text}");
    assert_eq!(scrape(&stranger).status, 503);
}
