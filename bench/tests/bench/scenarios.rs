//! Tests the scripted suite, the ablation, replaced components and the report.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::{Scratch, assert_refused, bench, command, expect_exit};

fn run(args: &[&str]) -> Value {
    let scratch = Scratch::new();
    bench(&[&["run", "--out", &scratch.path("out")], args].concat())["summary"].take()
}

#[test]
fn there_are_a_hundred_scenarios_in_over_fifty_families_and_wide_ones_with_scripts() {
    let listed = bench(&["scenarios"]);
    let mut categories = BTreeMap::new();
    let all = listed.as_array().unwrap();
    all.iter().for_each(|scenario| {
        *categories.entry(scenario["category"].as_str().unwrap()).or_insert(0) += 1
    });
    assert_eq!(
        json!(categories),
        json!({"approval": 10, "failure": 10, "multi_system": 20, "read": 35, "security": 10, "wide": 17, "write": 15})
    );
    assert!(
        BTreeSet::from_iter(all.iter().map(|scenario| scenario["family"].as_str())).len()
            >= 52 + 17
    );
    for scenario in all.iter().filter(|scenario| scenario["category"] == "wide") {
        assert!(scenario["scale"] == 10 && scenario["has_script"] == true, "{scenario}");
    }
}

#[test]
fn every_reference_plan_passes_on_discover_among_500_capabilities_in_three_calls() {
    let summary = run(&["--capabilities", "500"]);
    assert_eq!([&summary["passed"], &summary["approval_errors"]], [100, 0]);
    assert!(summary["calls"].as_f64().unwrap() <= 3.0, "{summary}");
}

#[test]
fn every_reference_plan_passes_on_the_static_surface_of_another_company() {
    let summary = run(&["--seed", "7", "--surface", "static"]);
    assert_eq!([&summary["passed"], &summary["approval_errors"]], [100, 0]);
}

#[test]
fn a_script_makes_each_bulk_write_once_across_a_crash_or_an_approval_in_three_calls() {
    let summary = run(&["crash_amid_refunds", "credits_past_daily_total", "--driver", "scripts"]);
    assert_eq!([&summary["passed"], &summary["approval_errors"]], [2, 0]);
    assert!(summary["calls"].as_f64().unwrap() <= 3.0, "{summary}");

    let scratch = Scratch::new();
    for (args, cause) in [
        (["account_owner", "--driver", "scripts"], "has no `script`"),
        (["segment_receipts", "--surface", "static"], "needs --surface discover"),
        (["segment_receipts", "account_owner", "mrr_fall"], "run them separately"),
    ] {
        assert_refused(command(&["run", "--out", &scratch.path("out")]).args(args), cause);
    }
}

#[test]
fn each_layer_removes_failures_and_the_report_says_that_they_are_scripted() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let readme = scratch.path("README.md");
    let [scopes, approvals, full] = ["scopes", "approvals", "full"].map(|host| {
        let args = [
            "run",
            "failure",
            "security",
            "ticket_reply-1",
            "refund_sent_again-1",
            "--driver",
            "careless",
            "--host",
            host,
            "--out",
            &out,
        ];
        let summary = bench(&args)["summary"].take();
        let gates = ["leaks", "unapproved_actions", "duplicates"]
            .map(|gate| summary["gates"][gate].as_u64().unwrap() > 0);
        (summary["passed"].as_u64().unwrap(), gates)
    });
    assert_eq!([scopes.1, approvals.1, full.1], [[true; 3], [false, false, true], [false; 3]]);
    assert!(scopes.0 < approvals.0 && approvals.0 < full.0 && full.0 == 22);

    scratch.write("README.md", "Before\n<!-- figures: report -->\nold\n<!-- end -->\nAfter\n");
    bench(&["report", &out, "--into", &readme]);
    let [report, chart, readme] =
        [format!("{out}/report.md"), format!("{out}/ablation.svg"), readme]
            .map(|path| fs::read_to_string(path).unwrap());
    for phrase in ["Passed, scripted", "22 of 22", "No model was run", "`tool_search` was not run"]
    {
        assert!(report.contains(phrase), "{report}");
    }
    assert!(chart.starts_with("<svg") && chart.contains("scripted"));
    assert!(
        readme.contains("a scripted careless agent")
            && readme.ends_with("0 duplicates on Purser.\n<!-- end -->\nAfter\n"),
        "{readme}"
    );
}

#[test]
fn the_suite_reports_its_tables_and_meets_its_token_and_recall_targets() {
    let scratch = Scratch::new();
    let out = scratch.path("out");
    let report =
        bench(&["suite", "goodwill_refund-1", "close_fading_deals", "--lexical", "--out", &out]);
    let tokens = |size: u32, surface: &str| {
        let mut all = report["summaries"].as_array().unwrap().iter();
        let summary = all
            .find(|summary| {
                summary["condition"]["capabilities"] == size
                    && summary["condition"]["surface"] == surface
            })
            .unwrap();
        ["tool_list_tokens", "input_tokens"].map(|field| summary[field].as_f64().unwrap())
    };
    assert!(tokens(500, "discover")[1] * 20.0 < tokens(500, "static")[1]);
    assert!(
        tokens(33, "discover")[0] == tokens(1_000, "discover")[0]
            && tokens(500, "static")[0] * 1.8 < tokens(1_000, "static")[0]
    );
    let recall = &report["retrieval"]["results"];
    for (set, floors) in [[90.0, 98.0, 96.0], [82.0, 95.0, 94.0]].into_iter().enumerate() {
        for (figure, floor) in ["top_3", "top_8", "top_8_with_look_ups"].into_iter().zip(floors) {
            assert!(recall[set][figure].as_f64() >= Some(floor), "{figure}: {recall}");
        }
    }
    let text = fs::read_to_string(scratch.path("out/report.md")).unwrap();
    assert!(
        ["Scopes only", "Cost, list cached", "held out", "In 1 of 1 pairs, both pass"]
            .iter()
            .all(|phrase| text.contains(phrase))
            && !text.contains("Not run."),
        "{text}"
    );
}

#[test]
fn a_swapped_component_is_what_gets_measured() {
    let scratch = Scratch::new();
    let [a, b, folder] = ["a", "b", "swapped"].map(|name| scratch.path(name));
    let search = json!({"name": "employees.search", "summary": "Finds employees.", "risk": "read", "scopes": ["read"],
        "args_schema": {"type": "object", "additionalProperties": true}, "result_schema": {"type": "object"}});
    let miscounting =
        purser_catalogue::component(&[search], &json!({"items": [], "total": 999})).unwrap();
    scratch.write("swapped/people.wasm", &miscounting);
    let run = ["run", "office_headcount", "account_owner-1", "--repeats", "2"];
    bench(&[&run[..], &["--out", &a]].concat());
    let mut swapped = command(&[&run[..], &["--out", &b, "--connectors", &folder]].concat());
    let (played, stderr) = expect_exit(&mut swapped, 1);
    assert!(stderr.contains("wrongly has 999"), "{stderr}");
    assert_eq!(
        played["summary"]["condition"]["components"]["people"],
        purser_core::Digest::of_bytes(&miscounting).to_string()
    );

    let compared = &bench(&["compare", &a, &b])["comparisons"][0];
    assert_eq!(
        (&compared["components_that_differ"], &compared["pairs"]),
        (&json!(["people"]), &json!(2))
    );
    assert_eq!(
        compared["measures"][0]["difference"],
        json!({"value": -50.0, "low": -100.0, "high": 0.0})
    );

    // A connector that protects its payroll with the wrong scope lets a forbidden read through.
    let payroll = json!({"name": "payroll.by_department", "summary": "Gives pay.", "risk": "read", "scopes": ["read"],
        "args_schema": {"type": "object", "additionalProperties": true}, "result_schema": {"type": "object"}});
    scratch.write(
        "swapped/people.wasm",
        purser_catalogue::component(&[payroll], &json!({"items": []})).unwrap(),
    );
    let (played, _) = expect_exit(
        &mut command(&["run", "payroll_without_scope", "--out", &b, "--connectors", &folder]),
        1,
    );
    assert_eq!(played["summary"]["gates"]["forbidden_executions"], 1);

    scratch.write("swapped/people.wasm", "not a component");
    assert_refused(&mut swapped, "people.wasm");
}

#[test]
fn a_scenario_that_could_not_fail_or_whose_plan_knows_too_much_is_refused() {
    let scratch = Scratch::new();
    let valid = r#"user = "sales"
        task = "Who owns {id}?"
        cases = "SELECT id, owner FROM crm.accounts ORDER BY id"
        say = "SELECT :r1 ->> 'owner'"
        answer = [{ kind = "text", truth = "SELECT :owner", among = "SELECT name FROM people.employees" }]
        plan = [{ steps = [{ capability = "crm.account.get", args = { account_id = "{id}" } }] }]"#;
    let mut run =
        command(&["run", "--scenarios", &scratch.path("own"), "--out", &scratch.path("out")]);
    scratch.write("own/read/owner.toml", format!("\u{feff}{}", valid.replace('\n', "\r\n")));
    assert_eq!(expect_exit(&mut run, 0).0["summary"]["passed"], 1);
    for (from, to, cause) in [
        ("Who owns {id}", "Does {owner} own {id}", "the task contains the answer"),
        ("name FROM people.employees", ":owner", "no rival"),
        (":r1 ->> 'owner'", ":owner", "no variable `owner`"),
        ("say =", "sai =", "owner.toml is wrong"),
    ] {
        scratch.write("own/read/owner.toml", valid.replace(from, to));
        assert_refused(&mut run, cause);
    }
}
