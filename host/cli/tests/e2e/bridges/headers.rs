//! A grant's fixed headers, and requests that need two credentials.

use axum::Json;
use serde_json::json;

use super::mcp_mock::{Upstream, tool};
use super::service::Service;
use crate::demo_home::{Demo, assert_refused};

const DESCRIPTION: &str = r#"
openapi: 3.1.0
info: { title: Metrics, version: "1" }
security: [{ key: [], app: [], gateway: [] }]
paths:
  /series:
    get:
      operationId: list
      parameters:
        - { name: x-api-version, in: header, required: true, schema: { type: string } }
        - { name: Accept, in: header, schema: { type: string, default: text/plain } }
      responses: { "200": { description: The series } }
components:
  securitySchemes:
    key: { type: apiKey, in: header, name: X-Api-Key }
    app: { type: apiKey, in: query, name: token }
    gateway: { type: apiKey, in: header, name: X-Gateway }
"#;

#[test]
fn a_request_gets_every_credential_and_fixed_header_and_its_response_shows_no_secret() {
    let (service, demo) = (Service::start(), Demo::new());
    demo.permit_all();
    let flags = [
        ["--header", "X-Api-Version: 2"],
        ["--header", "Accept: application/json"],
        ["--secret-header", "X-Gateway"],
    ];
    service.add_to(&demo, "api", DESCRIPTION, flags.as_flattened());
    demo.edit("purser.toml", r#"secret = "x_gateway""#, r#"secret = "x_gateway", prefix = "Key ""#);
    for (name, value) in
        [("x_api_key", "first-1234"), ("token", "second-1234"), ("x_gateway", "third-1234")]
    {
        demo.set_secret(&format!("acme/api/{name}"), value);
    }
    demo.purser(&["connector", "refresh", "api", "--yes"]);
    let shown = demo.purser(&["connector", "grant", "api"]);
    assert!(shown.contains("with the secret x_gateway in the header X-Gateway"), "{shown}");

    let (_server, mut admin) = demo.serve_for_admin();
    service.enqueue(Json(json!({"seen": "first-1234 second-1234 third-1234 2"})));
    assert_eq!(admin.result("api.list", &json!({}))["seen"], "[secret] [secret] [secret] 2");
    let request = service.request();
    assert_eq!(
        ["x-api-key", "x-gateway", "x-api-version", "accept"].map(|name| request.header(name)),
        ["first-1234", "Key third-1234", "2", "application/json"]
    );
    assert_eq!(request.query("token").unwrap(), "second-1234");
}

#[test]
fn an_import_sends_the_headers_and_a_secret_one_does_not_follow_it_to_another_origin() {
    let [first, second] = [(); 2].map(|()| Upstream::with([tool("put")]));
    let demo = Demo::new();
    for name in ["token", "x_key", "x_gateway"] {
        demo.set_secret(&format!("acme/up/{name}"), &format!("the-{name}"));
    }
    let url = first.url();
    let flags = [
        ["--mcp", url.as_str()],
        ["--auth", "bearer"],
        ["--auth", "header:X-Key"],
        ["--header", "X-Team: blue"],
        ["--secret-header", "X-Gateway"],
    ];
    demo.add("up", flags.as_flattened());
    demo.purser(&["connector", "refresh", "up", "--yes"]);
    let requests = first.mock.take();
    assert_eq!(
        requests.iter().filter(|request| request.json()["method"] == "tools/list").count(),
        2
    );
    for request in requests {
        assert_eq!(
            ["authorization", "x-key", "x-team", "x-gateway"].map(|name| request.header(name)),
            ["Bearer the-token", "the-x_key", "blue", "the-x_gateway"]
        );
    }

    assert_refused(&demo.try_add("up", &["--mcp", &second.url()]), "would not reach");
    let clash = ["--mcp", &second.url(), "--auth", "bearer", "--auth", "basic"];
    assert_refused(&demo.try_add("other", &clash), "is set twice");
    assert!(second.mock.take().is_empty());
}
