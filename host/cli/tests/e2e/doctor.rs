//! `purser doctor` finds what is wrong with a home.

use serde_json::Value;

use crate::demo_home::{Demo, text};
use crate::mock::Mock;

/// Returns the exit code, and one line for each finding that is not `ok`.
fn doctor(demo: &Demo, variables: &[(&str, &str)]) -> (i32, Vec<String>) {
    let output = demo
        .output_of(demo.command(None, &["doctor", "--json"]).envs(variables.iter().copied()))
        .unwrap();
    let findings: Vec<Value> = serde_json::from_str(&output.stdout).unwrap();
    let lines = findings.iter().filter(|finding| finding["status"] != "ok");
    let lines = lines.map(|it| ["status", "check", "message"].map(|key| text(&it[key])).join(" "));
    (output.code.unwrap(), lines.collect())
}

#[track_caller]
fn assert_found(found: &(i32, Vec<String>), wanted: &[(&str, &str)]) {
    assert_eq!(found.0, 1);
    for (start, remedy) in wanted {
        assert!(
            found.1.iter().any(|line| line.starts_with(start) && line.contains(remedy)),
            "{start}: {found:#?}"
        );
    }
}

#[test]
fn a_healthy_home_passes_and_every_fault_is_named_with_its_remedy() {
    let demo = Demo::new();
    std::fs::set_permissions(
        demo.root().join("data"),
        std::os::unix::fs::PermissionsExt::from_mode(0o700),
    )
    .unwrap();
    let collector = Mock::start(|_| "");
    assert_eq!(doctor(&demo, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)]), (0, vec![]));
    assert_eq!(collector.next().uri.path(), "/v1/traces");

    let absent = Mock::start(|_| axum::http::StatusCode::NOT_FOUND);
    demo.add("pay", &["stripe"]);
    demo.write_bytes("connectors/broken.wasm", b"not a component");
    demo.write_bytes("data/tenants/acme/crm.db", &[7; 4_096]);
    demo.configure("[server]\nlisten = \"8765\"");
    demo.write("policies/more.cedar", "permit (");
    demo.purser(&["tenant", "add", "empty"]);
    demo.purser(&["pause", "acme"]);
    demo.configure("[tenants.acme.webhook]\nurl = { env = \"HOOK\" }");
    demo.configure(&format!(
        "[oidc]\nissuer = {:?}\naudience = \"a\"\ntenant = \"acme\"\nroles = {{}}",
        absent.url
    ));
    let wanted = [
        ("fault secrets", "purser secret set acme/pay/api_key"),
        ("fault connectors", "broken: "),
        ("fault connectors", "crm.db is damaged"),
        ("fault configuration", "HOST:PORT"),
        ("fault policy", "policies/more.cedar:1"),
        ("fault webhooks", "HOOK is not set"),
        ("fault oidc", "404"),
        ("fault telemetry", "does not take spans"),
        ("warning configuration", "nobody in empty can approve"),
        ("warning store", "purser resume"),
    ];
    assert_found(&doctor(&demo, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &absent.url)]), &wanted);

    demo.configure("[limits]\ncall_tim = 3");
    std::fs::remove_file(demo.root().join("data/journal.db")).unwrap();
    let wanted = [("fault configuration", "call_tim"), ("fault store", "restore it from a backup")];
    assert_found(&doctor(&demo, &[]), &wanted);
}
