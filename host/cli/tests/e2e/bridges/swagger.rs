//! The OpenAPI bridge, given a Swagger 2.0 document.

use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::exact_json::{assert_invalid, line, parse, raw};
use crate::demo_home::{Demo, array, assert_refused, text};
use crate::mock::{API_KEY, Mock};

/// Each row is an operation, its arguments, and the request and media type that they must become.
const SENT: &[(&str, &str, &str, &str)] = &[
    (
        "find",
        r#"{"shelf":1,"csv":["a","b c"],"ssv":["a","b"],"tsv":["a","b"],"pipes":["a","b"],"multi":["a,","b"]}"#,
        "GET /api/v1/shelves/1/books?csv=a,b%20c&ssv=a%20b&tsv=a%09b&pipes=a%7Cb&multi=a%2C&multi=b",
        "",
    ),
    (
        "add",
        r#"{"shelf":1,"title":"Emma","price":2.50,"set_null":["note"]}"#,
        r#"POST /api/v1/shelves/1/books {"title":"Emma","price":2.50,"note":null}"#,
        "application/json",
    ),
    (
        "replace",
        r#"{"shelf":1,"title":"Emma"}"#,
        r#"PUT /api/v1/shelves/1/books {"title":"Emma"}"#,
        "application/json",
    ),
    (
        "lend",
        r#"{"ids":["a","b"],"reader":"A&B","days":[1,2]}"#,
        "POST /api/v1/books/a%7Cb reader=A%26B&days=1,2",
        "application/x-www-form-urlencoded",
    ),
    ("note", r#"{"body":"\"so\""}"#, r#"POST /api/v1/notes "so""#, "text/plain"),
];

/// Each row is an operation, its arguments, and a part of the refusal.
const REFUSED: &[(&str, &str, &str)] = &[
    ("find", r#"{"shelf":1,"csv":["a,b"]}"#, "separates its items"),
    ("find", r#"{"shelf":1,"tsv":["a\tb"]}"#, "separates its items"),
    ("lend", r#"{"ids":["a|b"],"reader":"A"}"#, "separates its items"),
    ("label", r#"{"tags":["a,b"]}"#, "separates its items"),
    ("lend", r#"{"ids":["a"]}"#, "reader is missing"),
    ("add", r#"{"shelf":1,"title":"Emma","price":0}"#, "price"),
];

#[test]
fn a_value_arrives_as_a_swagger_document_asks_or_the_call_is_refused() {
    let api = Mock::start(|request| {
        match request.uri.path() {
        "/docs/swagger.yaml" => include_str!("swagger.yaml").into_response(),
        "/docs/shared.json" => {
            r#"{"reader": {"name": "reader", "in": "formData", "type": "string", "required": true}}"#
                .into_response()
        }
        "/api/v1/shelves/2/books" => raw(200, "content-type: text/html", b"<html>Sign in"),
        _ => raw(200, "content-type: application/json\netag: v1", br#"{"title": "Emma"}"#),
    }
    });
    let demo = Demo::new();
    demo.permit_all();
    let url = format!("{}/docs/swagger.yaml", api.url);
    let added = parse(&demo.add("api", &["--json", "--openapi", &url]));
    assert_eq!(added[0]["capabilities"]["add"]["risk"], "send");
    let skipped = array(&added[0]["skipped"]);
    assert_eq!(skipped.len(), 4, "{skipped:?}");
    for (left_out, cause) in
        skipped.iter().zip(["list of lists", "formData", "not there", "WebSocket"])
    {
        assert!(text(&left_out["reason"]).contains(cause), "{left_out}");
    }
    demo.set_secret("acme/api/token", API_KEY);
    api.take();

    let (_server, mut admin) = demo.serve_for_admin();
    let found = admin.result("api.find", &json!({"shelf": 1, "X-Tags": ["a", "b"]}));
    assert_eq!(found["title"], "Emma");
    assert!(found["_headers"].to_string().contains("v1"), "{found}");
    let sent = api.next();
    assert_eq!([sent.header("x-tags"), sent.header("accept")], ["a|b", "application/json"]);
    assert_eq!(sent.header("authorization"), format!("Bearer {API_KEY}"));
    for (operation, args, cause) in REFUSED {
        assert_invalid(&mut admin, &format!("api.{operation}"), args, cause);
        assert!(api.take().is_empty(), "{args}");
    }
    for (operation, args, wanted, media_type) in SENT {
        admin.result(&format!("api.{operation}"), &parse(args));
        let sent = api.next();
        assert_eq!((line(&sent).as_str(), sent.header("content-type")), (*wanted, *media_type));
    }
    admin.assert_outcome("api.find", &json!({"shelf": 2}), ("failed", "unreadable_response"));
}

#[test]
fn a_swagger_file_gives_the_origin_and_the_credential_or_the_operator_is_asked() {
    let demo = Demo::new();
    let file = demo.scratch_path("swagger.json");
    let add = |name: &str, mut document: Value, scheme: Value| {
        document["swagger"] = "2.0".into();
        document["paths"] = json!({"/a": {"get": {"security": [{"only": ["books"]}]}}});
        document["securityDefinitions"] = json!({"only": scheme});
        std::fs::write(&file, document.to_string()).unwrap();
        demo.try_add(name, &["--openapi", file.to_str().unwrap()])
    };
    let basic = json!({"type": "basic"});
    let client =
        json!({"type": "oauth2", "flow": "application", "tokenUrl": "https://id.example/token"});
    for (name, document, scheme, wanted) in [
        (
            "both",
            json!({"host": "a.example", "schemes": ["http", "https"]}),
            &basic,
            ["https://a.example", "USER:PASSWORD"],
        ),
        (
            "plain",
            json!({"host": "b.example:81", "schemes": ["http"]}),
            &client,
            ["http://b.example:81", "https://id.example/token"],
        ),
    ] {
        let shown = add(name, document, scheme.clone()).success().unwrap();
        assert!(wanted.iter().all(|part| shown.contains(*part)), "{shown}");
    }
    for document in
        [json!({"basePath": "/v1"}), json!({"host": "a.example", "basePath": "{{.Root}}/v1"})]
    {
        assert_refused(&add("unknown", document, basic.clone()), "--set base_url");
    }
}
