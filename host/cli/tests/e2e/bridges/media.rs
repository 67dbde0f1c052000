//! Images and files reach the client as content blocks, and uploads reach the service, byte for byte.

use axum::Json;
use data_encoding::BASE64;
use purser_core::Digest;
use serde_json::{Value, json};

use super::exact_json::{assert_invalid, raw};
use super::mcp_mock::{Upstream, response, tool};
use super::service::Service;
use crate::demo_home::{Agent, Demo, approval_id, array, outcome, text};
use crate::mock::API_KEY;

/// Returns bytes that are not text in any charset.
pub(super) fn noise(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index * 7 + index / 251) as u8).collect()
}

fn blocks_of(result: &Value) -> Vec<Value> {
    array(&result["content"])[1..].to_vec()
}

/// Inspects the run of `reply`, and returns the content blocks that follow the JSON.
pub(super) fn blocks(agent: &mut Agent, reply: &Value) -> Vec<Value> {
    blocks_of(&agent.whole_result("inspect", &json!({"run_id": reply["run_id"]})))
}

#[test]
fn a_tools_media_reaches_the_client_as_blocks_within_a_limit_of_its_own() {
    let screenshot = noise(3 << 20);
    let content = json!([
        {"type": "image", "data": BASE64.encode(&screenshot), "mimeType": "image/png"},
        {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "a:1", "mimeType": "application/pdf", "blob": "/wA="}},
        {"type": "resource", "resource": {"uri": "a:2", "mimeType": "text/plain", "text": "Hello"}},
        {"type": "resource_link", "uri": "a:3", "name": "Three"},
    ]);
    let upstream = Upstream::with([tool("shoot")]);
    let (demo, _server, mut admin) = upstream.serve(&[]);
    let answer = |result: Value| upstream.on_call(move |call| Json(response(call, result.clone())));
    // The official file server repeats the image in its structured content.
    answer(json!({"content": content, "structuredContent": {"copy": content[0]}}));

    let reply = admin.run("up.shoot", &json!({"why": "look"}));
    assert_eq!(reply["status"], "done", "{reply}");
    assert!(reply.to_string().len() < 2_000 && reply["warning"].is_string());
    let digest = Digest::of_bytes(&screenshot).to_string();
    assert_eq!(
        reply["steps"][0]["result"]["_content"][0],
        json!({"type": "image", "mimeType": "image/png", "size": 3 << 20, "sha256": digest})
    );
    assert!(blocks(&mut admin, &reply) == array(&content));
    let duplicate = admin.run("up.shoot", &json!({"why": "look"}));
    assert_eq!((text(&duplicate["status"]), upstream.calls().len()), ("duplicate", 1));
    let waited = admin.whole_result("execute", &json!({"run_id": duplicate["run_id"]}));
    assert!(blocks_of(&waited) == array(&content));

    answer(json!({"content": [content[1]]}));
    let folder = demo.scratch_path("saved");
    let call = ["call", "up.shoot", r#"{"why": "save"}"#, "--save", folder.to_str().unwrap()];
    demo.run(Some(&demo.mcp_token("acme/admin")), &call).unwrap().success().unwrap();
    let saved = folder.join(format!("{:.12}-file.wav", Digest::of_bytes(&[0, 1, 2])));
    assert_eq!(std::fs::read(saved).unwrap(), [0, 1, 2]);

    answer(json!({"content": [], "structuredContent": {"_content": [content[1]]}}));
    let posing = admin.run("up.shoot", &json!({"why": "pose"}));
    assert_eq!(posing["steps"][0]["result"], json!({"result": {"_content": [content[1]]}}));
    assert!(blocks(&mut admin, &posing).is_empty());

    let huge = json!({"type": "image", "mimeType": "image/png", "data": "A".repeat(11 << 20)});
    answer(json!({"content": [huge]}));
    let reply = admin.run("up.shoot", &json!({"why": "huge"}));
    assert_eq!(reply["status"], "done", "{reply}");
    assert!(text(&reply["steps"][0]["result"]["_content"][0]["omitted"]).contains("8 MiB"));
    assert!(blocks(&mut admin, &reply).is_empty());
}

const DESCRIPTION: &str = r"
openapi: 3.1.0
paths:
  /photo:
    get:
      operationId: get
      responses: {'200': {content: {image/png: {}}}}
    put:
      operationId: put
      requestBody: {required: true, content: {image/png: {}}}
    post:
      operationId: post
      requestBody:
        content:
          multipart/form-data:
            schema:
              properties:
                files: {type: array, items: {type: string, format: binary}}
                note: {type: string}
";
const PNG: &str = "content-type: image/png";

#[test]
fn a_file_is_downloaded_and_uploaded_whole_or_not_at_all() {
    let api = Service::start();
    let demo = Demo::new();
    demo.permit_all();
    api.add_to(&demo, "api", DESCRIPTION, &["--auth", "bearer"]);
    demo.set_secret("acme/api/token", API_KEY);
    let (_server, mut admin) = demo.serve_for_admin();
    let photo = noise(2_000);
    api.enqueue(raw(302, "location: /store/cat.png", b""));
    api.enqueue(raw(200, PNG, &photo));
    let reply = admin.run("api.get", &json!({}));
    assert_eq!(reply["steps"][0]["result"]["_content"][0]["name"], "cat.png", "{reply}");
    let image = json!({"type": "image", "data": BASE64.encode(&photo), "mimeType": "image/png"});
    assert_eq!(blocks(&mut admin, &reply), [image]);
    assert_eq!(api.mock.take().len(), 2);

    let elsewhere = Service::start();
    api.enqueue(raw(302, &format!("location: {}/cat.png", elsewhere.mock.url), b""));
    assert_eq!(outcome(&admin.run("api.get", &json!({}))), ("failed", "redirected"));
    assert!(elsewhere.mock.take().is_empty());
    let with_secret = [photo.as_slice(), API_KEY.as_bytes()].concat();
    for (body, cause) in [(with_secret, "credential"), (noise((8 << 20) + 1), "8 MiB")] {
        api.enqueue(raw(200, PNG, &body));
        let reply = admin.run("api.get", &json!({}));
        assert!(text(&reply["steps"][0]["result"]["_content"][0]["omitted"]).contains(cause));
        assert!(blocks(&mut admin, &reply).is_empty());
    }
    api.mock.take();

    admin.result("api.put", &json!({"body": "AAE="}));
    let sent = api.request();
    assert_eq!((sent.header("content-type"), sent.body.as_str()), ("image/png", "\0\u{1}"));
    let files = json!([{"name": "a\".txt", "text": "--purser-part-0-"}]);
    admin.result("api.post", &json!({"files": files, "note": "Hi"}));
    assert_eq!(
        api.request().body,
        "--purser-part-1-\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\nHi\r\n\
         --purser-part-1-\r\nContent-Disposition: form-data; name=\"files\"; filename=\"a%22.txt\"\r\n\
         Content-Type: application/octet-stream\r\n\r\n--purser-part-0-\r\n--purser-part-1---\r\n"
    );
    for (file, cause) in [
        (r#""test""#, "not clearly base64"),
        (r#"{"data": "no base64!"}"#, "not valid base64"),
        (r#"{"data": "AAE=", "text": "a"}"#, "either data or text"),
        (r#"{"text": "a", "name": "a\r\nX: 1"}"#, "control character"),
        (r#"{"text": "a", "mimeType": "image/png\r\nX: 1"}"#, "like image/png"),
        (r#"{"text": "a", "mimeType": "image/gif"}"#, "needs the mimeType image/png"),
    ] {
        assert_invalid(&mut admin, "api.put", &format!(r#"{{"body": {file}}}"#), cause);
    }
    assert!(api.mock.take().is_empty());
}

#[test]
fn an_approver_sees_a_files_name_type_and_size_and_its_result_comes_after_approval() {
    let api = Service::start();
    let demo = Demo::new();
    api.add_to(&demo, "api", DESCRIPTION, &[]);
    let (_server, mut admin) = demo.serve_for_admin();
    let file = json!({"name": "cat.png", "data": BASE64.encode(&vec![1; 600_000])});
    let reply = admin.run("api.put", &json!({"body": file}));
    let shown = demo.operate("acme/approver", &["approvals", "show", approval_id(&reply)]);
    let shown = shown.success().unwrap();
    assert!(shown.len() < 4_000 && shown.contains("image/png, 600000 bytes"), "{shown:.4000}");

    api.enqueue(raw(200, PNG, &[0xff, 0]));
    demo.approve(&reply);
    admin.wait_for(&reply, "done");
    assert_eq!(api.request().body.len(), 600_000);
    assert_eq!(blocks(&mut admin, &reply)[0]["data"], "/wA=");
}
