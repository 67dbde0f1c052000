//! An OpenAPI service's response reaches the agent in full, or the agent is told what is missing.

use axum::Json;
use data_encoding::BASE64;
use serde_json::{Value, json};

use super::exact_json::{message, raw};
use super::service::Service;
use crate::demo_home::{Demo, array, outcome, text};

const DESCRIPTION: &str = r"
openapi: 3.1.0
paths:
  /stock:
    parameters:
      - {name: page, in: query, schema: {type: integer}}
    get:
      operationId: read
      responses: &responses
        '200':
          headers: {X-Pages: {}, Set-Cookie: {}}
          content: {application/json: {}}
    post: {operationId: write, responses: *responses}
  /export:
    get:
      operationId: export
      responses: {'302': {description: The file is elsewhere.}}
";

const JSON: &str = "content-type: application/json";
/// This is `{"shelf":"B7"}`, compressed with gzip and written in Base64.
const GZIPPED: &[u8] = b"H4sIAAAAAAACA6tWKs5IzUlTslJyMleqBQAIZ+1aDgAAAA==";

/// Each row is a response's status, headers and body, and the result that it must become.
const READABLE: &[(u16, &str, &[u8], &str)] = &[
    (
        200,
        JSON,
        br#"{"z":-90000000000000000007,"a":2.50,"10":0.1000000000000000055511}"#,
        r#"{"z":-90000000000000000007,"a":2.50,"10":0.1000000000000000055511}"#,
    ),
    (
        200,
        "content-type: application/json; charset=windows-1252",
        b"{\"price\":\"5 \x80\"}",
        r#"{"price":"5 €"}"#,
    ),
    (
        200,
        "content-type: text/plain; charset=\"Shift_JIS\"",
        b"\x93\xfa\x96\x7b",
        r#"{"text":"日本"}"#,
    ),
    (200, "content-type: text/plain; charset=utf-16le", b"o\0k\0", r#"{"text":"ok"}"#),
    (200, JSON, br#"{"cut":"smile \ud83d"}"#, "{\"cut\":\"smile \u{fffd}\"}"),
    (
        200,
        "content-type: application/json\nx-pages: 12\nx-other: 1\nset-cookie: sid=1",
        b"[7]",
        r#"{"items":[7],"_headers":{"X-Pages":"12"}}"#,
    ),
    (
        200,
        "content-type: application/json\nx-pages: 12",
        br#"{"_headers":1}"#,
        r#"{"value":{"_headers":1},"_headers":{"X-Pages":"12"}}"#,
    ),
    (202, JSON, br#"{"job":3}"#, r#"{"job":3,"_status":202}"#),
];

#[test]
fn a_result_keeps_its_digits_its_characters_and_its_described_headers() {
    let (api, _demo, _server, mut admin) = Service::described_by(DESCRIPTION, &[]);
    for (status, headers, body, wanted) in READABLE {
        api.enqueue(raw(*status, headers, body));
        assert_eq!(admin.result("api.read", &json!({})).to_string(), *wanted);
    }
    let gzipped = BASE64.decode(GZIPPED).unwrap();
    api.enqueue(raw(200, &format!("{JSON}\ncontent-encoding: gzip"), &gzipped));
    assert_eq!(admin.result("api.read", &json!({})), json!({"shelf": "B7"}));
}

const UNREADABLE: &str = "unreadable_response";

/// Each row is a response's status, headers and body, then a read's error code and a part of its message.
const NOT_RESULTS: &[(u16, &str, &[u8], &str, &str)] = &[
    (301, "location: /moved", b"", "redirected", "/moved"),
    (302, "location: /login", b"{}", "redirected", "/login"),
    (303, "location: /queue", b"", "redirected", "/queue"),
    (307, "location: /mirror", b"", "redirected", "/mirror"),
    (200, JSON, br#"{"shelf":"B"#, UNREADABLE, "not valid JSON"),
    (200, JSON, b"{\"city\":\"K\xf6ln\"}", UNREADABLE, "not text"),
    (200, "content-type: text/html", b"<p>Log in</p>", UNREADABLE, "a web page"),
    (200, "content-encoding: compress", b"{}", UNREADABLE, "compressed as compress"),
];

#[test]
fn a_redirect_or_an_unreadable_body_is_not_done() {
    let (api, _demo, _server, mut admin) = Service::described_by(DESCRIPTION, &[]);
    for (page, (status, headers, body, code, cause)) in NOT_RESULTS.iter().enumerate() {
        // A write may have been made before the answer went wrong.
        let outcomes =
            [("api.read", ("failed", *code)), ("api.write", ("uncertain", "outcome_unknown"))];
        for (capability, wanted) in outcomes {
            api.enqueue(raw(*status, headers, body));
            let reply = admin.run(capability, &json!({"page": page}));
            assert_eq!(outcome(&reply), wanted, "{reply}");
            assert!(message(&reply).contains(cause), "{reply}");
            assert_eq!(api.request().uri.path(), "/stock");
        }
    }

    api.enqueue(raw(200, "content-encoding: gzip", b"This is not gzip."));
    admin.assert_status("api.write", &json!({"page": 99}), "uncertain");
    api.request();

    // A redirect that the description lists is the operation's result. It is still not followed.
    api.enqueue(raw(302, "location: /files/1.zip", b""));
    assert_eq!(
        admin.result("api.export", &json!({})),
        json!({"status": 302, "location": "/files/1.zip"})
    );
    assert_eq!(api.request().uri.path(), "/export");
}

#[test]
fn a_reply_says_what_truncation_or_a_misspelt_select_has_left_out() {
    let (api, demo) = (Service::start(), Demo::new());
    api.add_to(&demo, "api", DESCRIPTION, &[]);
    demo.configure("[limits]\nresult_kib = 2");
    let (_server, mut admin) = demo.serve_for_admin();
    let mut read = |count: usize, select: &[&str]| {
        let items: Value =
            (0..count).map(|id| json!({"id": id, "note": "n".repeat(200)})).collect();
        let link = [("link", r#"</stock?page=2>; rel="next""#)];
        api.enqueue((link, Json(json!({"items": items, "next_cursor": "c2"}))));
        let mut reply = admin.execute(&json!({"capability": "api.read", "select": select}));
        assert_eq!(reply["status"], "done", "{reply}");
        (reply["steps"][0].take(), reply["next"].take())
    };

    // An agent that went on to the next page would skip the lost items, so it is not told where that is.
    let (step, next) = read(30, &[]);
    let kept = array(&step["result"]["items"]).len();
    assert!(kept > 0 && step["truncated"] == true, "{step}");
    assert_eq!(step["lost_items"], json!(30 - kept));
    assert_eq!(Vec::from_iter(step["result"].as_object().unwrap().keys()), ["items"]);
    assert!(text(&next).contains("ask again for a smaller page, or select fewer fields"), "{next}");

    let (step, _) = read(30, &["id"]);
    assert!(step.get("truncated").is_none(), "{step}");
    assert_eq!(step["result"]["items"][29], json!({"id": 29}));
    assert_eq!(step["result"]["next_page"], json!({"page": "2"}));

    let (step, next) = read(1, &["id", "ntoe"]);
    assert_eq!(step["result"]["items"], json!([{"id": 0}]));
    assert_eq!(step["unmatched_select"], json!(["ntoe"]));
    assert!(text(&next).contains("unmatched_select"), "{next}");

    // Empty records would pass for "there is no data", so a result that has none of the names stays whole.
    let (step, _) = read(1, &["ntoe"]);
    assert_eq!(step["result"]["items"], json!([{"id": 0, "note": "n".repeat(200)}]));
    assert_eq!(step["unmatched_select"], json!(["ntoe"]));
}
