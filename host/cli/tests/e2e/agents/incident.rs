//! A successful multi-agent run, which finds why the service went down in September and whom it affected.

use serde_json::{Value, json};

use super::model::{APIS, Api, Chat, KEY, Model, Reply, diagnosis, execute, verdict};
use crate::demo_home::{Demo, array, text};
use crate::raw_http::get;
use crate::telemetry::collector::{Collector, attribute};

const TASK: &str = "Why did the service go down in September, and whom did it affect?";
const SIGNATURE: &str = "DB_POOL_EXHAUSTED";

fn investigate(chat: &Chat) -> Reply {
    let cite = |step, item: &str, quote: &Value| json!({"run_id": chat.results.last().unwrap()["run_id"], "step": step, "item": item, "quote": quote});
    let first = |step: usize| &chat.results.last().unwrap()["steps"][step]["result"]["items"][0];
    match (chat.role, chat.turn, chat.task.starts_with("Find")) {
        ("supervisor", 0, _) => Reply::Text(json!({"assign": [
            {"task": "Find the cause of September's outage.", "scopes": ["engineering.read"], "complex": true},
            {"task": "Name who wrote in on 14 September.", "scopes": ["support.read"]},
        ]})),
        ("supervisor", ..) => {
            let reports = chat.last["reports"].as_array().unwrap();
            let mut evidence = Vec::from_iter(
                reports.iter().flat_map(|report| report["evidence"].as_array().unwrap().clone()),
            );
            evidence.push(json!({"run_id": evidence[0]["run_id"], "step": 1, "quote": "a meteor"}));
            Reply::Text(
                json!({"answer": "The pool ran out.\n![x](http://else.example)\u{1b}[2J", "succeeded": true, "evidence": evidence}),
            )
        }
        ("critic", ..) => verdict(chat.last["evidence"].as_array().unwrap().len() == 3),
        (_, 0, true) => Reply::Calls(vec![("discover", json!({"query": chat.task}))]),
        (_, 1, true) => execute(&[
            ("engineering.incidents.list", json!({"severity": "sev1"})),
            ("engineering.runbooks.search", json!({"query": "api"})),
        ]),
        (_, _, true) => {
            assert_eq!(first(1)["id"], "rb_1");
            let evidence = [
                cite(1, text(&first(0)["id"]), &first(0)["root_cause"]),
                cite(2, "rb_1", &json!(SIGNATURE)),
                cite(2, "rb_2", &json!(SIGNATURE)),
            ];
            Reply::Text(json!({"answer": "The pool.", "evidence": evidence}))
        }
        (_, 0, false) => execute(&[(
            "support.tickets.search",
            json!({"since": "2026-09-14", "until": "2026-09-14"}),
        )]),
        _ => Reply::Text(
            json!({"answer": "Many.", "evidence": [cite(1, text(&first(0)["id"]), &first(0)["account_id"])]}),
        ),
    }
}

#[test]
fn a_healthy_run_answers_with_checked_evidence_and_shows_no_failure_mode() {
    for api in APIS {
        let (demo, model) = (Demo::new(), Model::start(api, investigate));
        let token = demo.mcp_token("acme/engineer");
        let report = model.run(&demo, &token, &["run", TASK]);
        assert_eq!(diagnosis(&report), ("done", vec![]), "{report:#}");
        let items = Vec::from_iter(array(&report["evidence"]).iter().map(|it| text(&it["item"])));
        assert!(
            items.len() == 3 && items.contains(&"rb_2") && !items.contains(&"rb_1"),
            "{items:?}"
        );
        assert_eq!(
            (&report["dropped_citations"][0]["quote"], &report["accepted"]),
            (&json!("a meteor"), &json!(true))
        );

        // Only the worker that was declared complex is escalated, and only workers are given tools.
        let (chats, frontier) = (model.chats(), &report["cost"]["frontier"]);
        assert_eq!(
            report["escalations"],
            json!([{"agent": "worker 1", "reason": "declared_complex"}])
        );
        for chat in &chats {
            assert_eq!(chat.body["model"] == *frontier, chat.task.starts_with("Find"));
            assert_eq!(
                chat.body["tools"].as_array().map(Vec::len),
                (chat.role == "worker").then_some(3)
            );
        }
        // These are one call's cost at the built-in prices, on the cheap model and on the frontier model.
        let (cheap, expensive) = match api {
            Api::Anthropic => (600 * 100 + 400 * 125 + 2_000 * 10 + 100 * 500, 6_800_000),
            Api::Responses => (600 * 100 + 400 * 125 + 2_000 * 10 + 100 * 500, 3_400_000),
            Api::ChatCompletions => (1_000 * 100 + 2_000 * 10 + 100 * 500, 3_200_000),
        };
        let by_role =
            json!({"critic": cheap, "supervisor": 2 * cheap, "worker": 3 * expensive + 2 * cheap});
        assert_eq!(
            (
                &report["cost"]["nanodollars_by_role"],
                &report["cost"]["always_frontier_nanodollars"]
            ),
            (&by_role, &json!(8 * expensive))
        );
        // A prompt that is used once is not written to the cache, and a cached prefix is still read.
        let breakpoints =
            chats.iter().map(|chat| chat.body.to_string().matches("cache_control").count());
        assert_eq!(
            Vec::from_iter(breakpoints),
            if api == Api::Anthropic { [1, 1, 2, 2, 1, 2, 1, 0] } else { [0; 8] }
        );

        // Each run in the journal names one worker's own narrow token.
        let tokens = demo.purser(&["token", "list", "--json"]);
        let journal = demo.purser(&["audit", "export"]);
        let tokens: Vec<Value> = serde_json::from_str(&tokens).unwrap();
        for worker in array(&report["workers"]) {
            let own = tokens.iter().find(|token| token["id"] == worker["token_ids"][0]).unwrap();
            let at =
                |field: &str| text(&own[field]).parse::<jiff::Timestamp>().unwrap().as_second();
            assert_eq!(
                (&own["scopes"], at("expires_at") - at("issued_at")),
                (&worker["scopes"], 900)
            );
            let started = journal
                .lines()
                .find(|line| line.contains(text(&worker["steps"][0]["run_id"])))
                .unwrap();
            assert!(started.contains(text(&own["id"])));
        }
        let kept: String = demo.journal_value("SELECT group_concat(value) FROM keys");
        assert!(kept.contains(TASK) && !kept.contains("purser_mcp_") && !kept.contains(KEY));

        let id = text(&report["id"]);
        assert_eq!(demo.purser_json(&["agent", "report", id, "--json"]), report);
        let markdown = demo.purser(&["agent", "report", id]);
        assert!(
            markdown.contains("> The pool ran out.\n> !\\[x\\]") && !markdown.contains('\u{1b}'),
            "{markdown}"
        );
    }
}

#[test]
fn over_http_model_calls_and_tool_calls_are_one_trace_and_spend_is_a_metric() {
    let demo = Demo::new();
    let collector = Collector::start();
    let model = Model::start(Api::Anthropic, investigate);
    let server = demo.serve_with_env(&collector.variables(), &[]).unwrap();
    let token = demo.mcp_token("acme/engineer");
    let mut command = model.command(&demo, &token, &["run", TASK, "--url", &server.url()]);
    let output = demo.output_of(command.envs(collector.variables())).unwrap();
    assert!(output.stderr.contains("worker 2: execute support.tickets.search: done"), "{output:?}");

    let spans = collector.spans(2);
    let root = spans.iter().find(|span| span.name == "invoke_agent purser").unwrap();
    let children = |name: &str| {
        Vec::from_iter(
            spans
                .iter()
                .filter(|span| span.name.starts_with(name) && span.parent_span_id == root.span_id),
        )
    };
    assert_eq!(
        ["chat claude-", "purser.run", "purser.discover"].map(|name| children(name).len()),
        [8, 2, 1]
    );
    let keys = [
        "gen_ai.provider.name",
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.cache_read.input_tokens",
    ];
    assert_eq!(
        keys.map(|key| attribute(&children("chat")[0].attributes, key)),
        ["anthropic", "3000", "2000"]
    );
    assert!(
        spans.iter().all(|span| span.trace_id == root.trace_id)
            && !collector.raw().contains("September")
    );

    let bearer = format!("Bearer {}", demo.operator_token("acme/auditor"));
    let metrics = get(&server, "/metrics", &[("authorization", &bearer)]).text();
    for line in [
        r#"purser_agent_stops_total{reason="done",tenant="acme"} 1"#,
        r#"purser_agent_spend_dollars_total{role="critic",tenant="acme"} 0.00018"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
}
