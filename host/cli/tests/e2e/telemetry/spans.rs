//! Traces, as a collector receives them over OTLP.

use std::net::TcpListener;

use opentelemetry_proto::tonic::trace::v1::Span;
use purser_harness::Server;
use serde_json::{Value, json};

use super::collector::{Collector, attribute};
use crate::demo_home::{Demo, REFUND, approval_id, reply_of, wait_for_log};
use crate::mock::Mock;
use crate::raw_http::{body, get, post, request};

const TRACE: [u8; 16] = [0x4b; 16];
const CALLER: [u8; 8] = [0x0f; 8];

fn traceparent(flags: &str) -> String {
    format!("00-{}-{}-{flags}", "4b".repeat(16), "0f".repeat(8))
}

fn call(server: &Server, token: &str, header: &str, params: &Value) -> Value {
    let headers = [("authorization", &*format!("Bearer {token}")), ("traceparent", header)];
    reply_of(body(&post(server, "/mcp", &headers, request("tools/call", params)))["result"].take())
}

fn execute(steps: &Value, traceparent: &str) -> Value {
    json!({"name": "execute", "arguments": {"steps": steps}, "_meta": {"traceparent": traceparent}})
}

/// Returns an indented line for each span below `parent`, with its main attributes, in order of start time.
fn outline(spans: &[Span], parent: &[u8], depth: usize) -> Vec<String> {
    let mut children: Vec<_> = spans.iter().filter(|span| span.parent_span_id == parent).collect();
    children.sort_by_key(|span| span.start_time_unix_nano);
    let keys = ["leg", "capability", "attempt", "decision", "outcome", "approver", "status"];
    let lines = children.into_iter().flat_map(|span| {
        let values = keys.map(|it| format!("purser.{it}")).into_iter().chain(["error.type".into()]);
        let values =
            values.map(|key| attribute(&span.attributes, &key)).filter(|value| !value.is_empty());
        let line =
            format!("{}{} {}", "  ".repeat(depth), span.name, Vec::from_iter(values).join(" "));
        [line.trim_end().to_owned()].into_iter().chain(outline(spans, &span.span_id, depth + 1))
    });
    lines.collect()
}

#[test]
fn one_trace_leads_from_the_clients_span_down_to_each_attempt() {
    let (demo, collector) = (Demo::new(), Collector::start());
    let chaos = ["--chaos", &format!("{REFUND}=rate_limit")];
    let server = demo.serve_with_env(&collector.variables(), &chaos).unwrap();
    let token = demo.mcp_token("acme/finance");
    let read = json!({"capability": "crm.account.get", "args": {"account_id": "acc_001"}});
    call(&server, &token, "", &execute(&json!([read]), &traceparent("00")));
    call(
        &server,
        &token,
        &traceparent("01"),
        &json!({"name": "discover", "arguments": {"query": "refund"}}),
    );
    let steps = json!([read, {"capability": REFUND, "args": demo.refund_args(100)}]);
    let reply = call(&server, &token, "", &execute(&steps, &traceparent("01")));

    let spans = collector.spans(1);
    let expected = "\
purser.discover
purser.run submitted done
  purser.step crm.account.get done
    purser.policy allow
    purser.connector.attempt 1 done
  purser.step billing.refund_payment done
    purser.connector.prepare done
    purser.policy allow
    purser.connector.attempt 1 retry rate_limited
    purser.connector.attempt 2 done";
    assert_eq!(outline(&spans, &CALLER, 0).join("\n"), expected);
    assert!(spans.len() == 10 && spans.iter().all(|span| span.trace_id == TRACE));
    for span in &spans {
        let times = |span: &Span| span.start_time_unix_nano..=span.end_time_unix_nano;
        let parent = spans.iter().find(|it| it.span_id == span.parent_span_id).unwrap_or(span);
        assert!(
            times(parent).contains(times(span).start())
                && times(parent).contains(times(span).end()),
            "{span:?}"
        );
    }
    let run = spans.iter().find(|span| span.name == "purser.run").unwrap();
    assert_eq!(attribute(&run.attributes, "purser.run.id"), reply["run_id"]);
    assert_eq!(
        attribute(&collector.exports()[0].resource.clone().unwrap().attributes, "service.name"),
        "purser"
    );
}

#[test]
fn a_run_stays_in_its_trace_across_an_approval_and_a_restart() {
    let (demo, collector) = (Demo::new(), Collector::start());
    let server = demo.serve_with_env(&collector.variables(), &[]).unwrap();
    let token = demo.mcp_token("acme/finance");
    let steps = json!([{"capability": REFUND, "args": demo.refund_args(600_000)}]);
    let asked = call(&server, &token, "", &execute(&steps, &traceparent("01")));
    collector.spans(1);
    drop(server);

    let approver = demo.operator_token("acme/approver");
    let mut approve = demo.command(Some(&approver), &["approvals", "approve", approval_id(&asked)]);
    demo.output_of(approve.envs(collector.variables())).unwrap().success().unwrap();
    let spans = collector.spans(3);
    let outline = outline(&spans, &CALLER, 0);
    assert_eq!(outline.len(), spans.len());
    for line in [
        "purser.run submitted awaiting_approval",
        "    purser.approval requested",
        "  purser.approval approved approver",
        "  purser.run resumed done",
        "      purser.policy approved",
        "      purser.connector.attempt 1 done",
    ] {
        assert!(outline.iter().any(|found| found == line), "{line}: {outline:#?}");
    }
    let run_span = |trigger| {
        spans.iter().find(|span| attribute(&span.attributes, "purser.leg") == trigger).unwrap()
    };
    assert_eq!(run_span("resumed").links[0].span_id, run_span("submitted").span_id);
}

#[test]
fn no_argument_result_or_note_reaches_a_span_a_metric_or_the_log() {
    const MARKER: &str = "zq_marker_7";
    let (demo, collector) = (Demo::new(), Collector::start());
    let error =
        json!({"error": {"type": "invalid_request_error", "code": MARKER, "message": MARKER}});
    let stripe =
        Mock::start(move |_| (axum::http::StatusCode::BAD_REQUEST, axum::Json(error.clone())));
    demo.add("pay", &["stripe", "--set", &format!("base_url={}", stripe.url)]);
    demo.set_secret("acme/pay/api_key", "sk_test_1");
    let variables =
        [&collector.variables()[..], &[("PURSER_LOG", "debug"), ("PURSER_LOG_FORMAT", "json")]]
            .concat();
    let mut server = demo.serve_with_env(&variables, &[]).unwrap();

    let mut admin = demo.admin(&server);
    let refund = json!({"payment_id": demo.refund_args(1)["payment_id"], "amount_cents": 600_000, "reason": MARKER});
    admin.call("discover", &json!({"query": MARKER}));
    let replies = [
        (MARKER, json!({})),
        (&format!("crm.{MARKER}"), json!({})),
        ("crm.account.get", json!({"account_id": MARKER})),
        ("crm.account.get", json!({MARKER: 1})),
        ("pay.invoice.get", json!({"invoice_id": "in_1"})),
        (
            "engineering.issue.create",
            json!({"project_id": "proj_1", "title": MARKER, "priority": "P3"}),
        ),
    ]
    .map(|(capability, args)| admin.run(capability, &args));
    assert!(replies.iter().all(|reply| reply.to_string().contains(MARKER)), "{replies:#?}");
    let asked = admin.run(REFUND, &refund);
    let approver = demo.operator_token("acme/approver");
    let mut decline = demo
        .command(Some(&approver), &["approvals", "decline", approval_id(&asked), "--note", MARKER]);
    let declined = demo.output_of(decline.envs(variables)).unwrap();
    let metrics =
        get(&server, "/metrics", &[("authorization", &format!("Bearer {approver}"))]).text();
    server.stop().unwrap();

    assert!(
        collector
            .spans(8)
            .iter()
            .any(|span| attribute(&span.attributes, "purser.outcome") == "declined")
    );
    let lines: Vec<Value> =
        server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let line = lines.iter().find(|line| line["message"] == "approval").unwrap();
    assert_eq!((&line["run_id"], &line["outcome"]), (&asked["run_id"], &json!("requested")));
    assert!(line["trace_id"].is_string() && metrics.contains("purser_steps_total"));
    for said in [collector.raw(), metrics, server.log(), declined.stderr] {
        assert!(!said.contains(MARKER), "{said}");
    }
}

#[test]
fn calls_are_served_while_the_collector_never_answers() {
    let (demo, silent) = (Demo::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", silent.local_addr().unwrap());
    // A call that waited for an export, or for room in the queue, would outlast the test.
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "4"),
    ];
    let mut server = demo.serve_with_env(&variables, &[]).unwrap();
    let mut sales = demo.agent(&server, "acme/sales");
    let mut read = || sales.result("crm.account.get", &json!({"account_id": "acc_001"}));
    (0..5).for_each(|_| drop(read()));
    let _export = silent.accept().unwrap();
    (0..50).for_each(|_| drop(read()));
    assert!(server.stop().unwrap().success());
}

#[test]
fn the_standard_variables_choose_the_encoding_the_headers_and_the_name() {
    let (demo, collector) = (Demo::new(), Mock::start(|_| "{}"));
    let url = format!("{}/own/path", collector.url);
    let mut variables = vec![
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", url.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=money"),
        ("OTEL_SERVICE_NAME", "gate"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
    ];
    let token = demo.mcp_token("acme/sales");
    let discover = |variables: &[(&str, &str)]| {
        let mut command = demo.command(Some(&token), &["discover", "accounts"]);
        demo.output_of(command.envs(variables.iter().copied())).unwrap().success().unwrap();
        collector.take()
    };
    let sent = &discover(&variables)[0];
    assert_eq!((sent.uri.path(), sent.header("x-team")), ("/own/path", "money"));
    assert_eq!(
        sent.json()["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["name"],
        "purser.discover"
    );
    assert!(sent.body.contains(r#""gate""#));
    assert!(discover(&[&variables[..], &[("OTEL_SDK_DISABLED", "true")]].concat()).is_empty());

    variables.push(("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc"));
    wait_for_log(
        &demo.serve_with_env(&variables, &[]).unwrap(),
        "must be http/protobuf or http/json",
    );
}

#[test]
fn an_unusable_setting_is_logged_and_export_continues() {
    let (demo, collector) = (Demo::new(), Collector::start());
    let unusable = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_TRACES_EXPORTER", "console,otlp"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "no-such.pem"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
    ];
    let server =
        demo.serve_with_env(&[&collector.variables()[..], &unusable].concat(), &[]).unwrap();
    demo.agent(&server, "acme/sales").result("crm.account.get", &json!({"account_id": "acc_001"}));
    assert!(!collector.spans(1).is_empty());
    assert_eq!(server.log().matches("a setting is ignored").count(), 3);
}
