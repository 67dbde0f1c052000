//! How the OpenAPI bridge turns a description into capabilities.

use serde_json::{Value, json};

use super::service::{DESCRIPTION, Service};
use crate::demo_home::{Demo, array, assert_refused, text};
use crate::external::github_description;
use crate::mock::Mock;

fn import(demo: &Demo, name: &str, args: &[&str]) -> Value {
    serde_json::from_str::<Value>(&demo.add(name, &[&["--json", "--openapi"], args].concat()))
        .unwrap()[0]
        .take()
}

fn risks(imported: &Value) -> Value {
    imported["capabilities"]
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, entry)| (name.clone(), entry["risk"].clone()))
        .collect()
}

fn write_description(demo: &Demo, content: impl AsRef<[u8]>) -> String {
    std::fs::write(demo.scratch_path("description"), content).unwrap();
    demo.scratch_path("description").display().to_string()
}

#[test]
fn every_operation_is_imported_or_listed_with_its_reason() {
    let (shop, demo) = (Service::start(), Demo::new());
    let imported = import(&demo, "shop", &[&shop.description()]);
    let (read, write) = ("read", "destructive");
    assert_eq!(
        risks(&imported),
        json!({
            "listItems": read, "getItem": read, "getFile": read, "createItem": write, "searchItems": write,
            "updateItem": write, "delete_items_id": write, "placeOrder": write, "postReview": write,
            "searchFile": write, "dropSpecial": write, "exportItems": read, "uploadPhoto": write,
        })
    );
    let skipped =
        array(&imported["skipped"]).iter().map(|it| (text(&it["name"]), it["reason"].clone()));
    assert_eq!(
        skipped.collect::<Value>(),
        json!({
            "getSecrets": "the path has {name}, which the operation does not describe",
            "askItem": "OPTIONS is never sent",
            "elsewhere": "the operation is at another server, https://uploads.shop.example",
            "inAnotherFile": "the operation refers to bodies.yaml#/Photo, which is not there",
            "byCertificate": "the operation needs the credential key and other, and the connector has key; choose one with --auth",
            "undescribed": "the path has {id}, which the operation does not describe",
        })
    );
}

#[test]
fn filters_select_operations_and_flags_set_their_risk() {
    let (shop, demo) = (Service::start(), Demo::new());
    let flags = ["--tag", "items", "--operation", "delete_*", "--read", "search*", "--trust-hints"];
    let imported = import(&demo, "shop", &[&[&shop.description()[..]], &flags[..]].concat());
    assert_eq!(
        risks(&imported),
        json!({
            "listItems": "read", "getItem": "read", "searchItems": "read", "createItem": "write",
            "updateItem": "write", "delete_items_id": "destructive",
        })
    );
    assert_eq!(imported["skipped"], json!([]));
    assert_refused(
        &demo.try_add("shop", &["--openapi", &shop.description(), "--tag", "item"]),
        "there are items",
    );
    assert_refused(
        &demo.try_add("shop", &["--openapi", &shop.description(), "--operation", "else*"]),
        "at another server",
    );
}

#[test]
fn a_description_saved_on_windows_is_read_and_a_bad_one_is_refused_with_its_cause() {
    let demo = Demo::new();
    let base = ["--set", "base_url=https://shop.example"];
    let saved = write_description(&demo, format!("\u{feff}{}", DESCRIPTION.replace('\n', "\r\n")));
    assert_refused(&demo.try_add("shop", &["--openapi", &saved]), "--set base_url");
    assert_eq!(
        risks(&import(&demo, "shop", &[&saved, base[0], base[1]])).as_object().unwrap().len(),
        13
    );
    write_description(
        &demo,
        DESCRIPTION
            .replace("summary: List the items", "summary: List all")
            .replace("/orders:", "/admin/orders:"),
    );
    let changes = demo.purser(&["connector", "refresh", "shop", "--dry-run"]);
    for line in [
        r#"summary: "List the items" -> "List all""#,
        r#"binding/path: "/orders" -> "/admin/orders""#,
    ] {
        assert!(changes.contains(line), "{changes}");
    }

    let bomb: String =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for (content, cause) in [
        (r#"{"openapi": "3.0.0", "paths": {"#.into(), "not valid JSON"),
        ("{\"openapi\": \"3.0.0\", // A comment.\n\"paths\": {}}".into(), "not valid JSON"),
        (r#"{"openapi": "3.0.0", "paths": {"/a": {"get": {}}, "/a": {}}}"#.into(), "\"/a\" is there twice"),
        ("openapi: 3.0.0\npaths:\n  /a:\n  get: {}".into(), "indented too little"),
        ("openapi: 3.0.0\npaths:\n  /a:\n    get:\n      parameters: [{name: q, in: query, required: yes}]".into(), "write true or false"),
        ("openapi: 3.0.0\n paths: [".into(), "line 2"),
        (r#"{"swagger": "1.2"}"#.into(), "only Swagger 2.0"),
        ("openapi: 4.0.0".into(), "only 3.0 to 3.2"),
        ("<html>".into(), "not an OpenAPI document"),
        ("o\0p\0".into(), "UTF-8"),
        ("openapi: 3.1.0".into(), "would have no capability"),
        (format!("a0: &a0 x\n{bomb}"), "neither JSON nor YAML"),
    ] {
        assert_refused(
            &demo.try_add("bad", &["--openapi", &write_description(&demo, content), base[0], base[1]]),
            cause,
        );
    }
    assert_refused(&demo.try_add("bad", &["--openapi", "nowhere.yaml"]), "cannot read");
    let rounded = "openapi: 3.0.0\nservers: [{url: 'https://shop.example/v{v}', variables: {v: {default: 1.10}}}]\npaths: {/a: {get: {}}}";
    assert_refused(
        &demo.try_add("bad", &["--openapi", &write_description(&demo, rounded)]),
        "--set base_url",
    );
}

#[test]
fn a_3_1_descriptions_schemas_and_oauth_client_are_supported() {
    let service = Mock::start(|request| match request.uri.path() {
        "/token" => axum::Json(json!({"access_token": "an-access-token"})),
        _ => axum::Json(
            json!({"sent": request.json(), "authorized": request.header("authorization") == "Bearer an-access-token"}),
        ),
    });
    let pet = json!({
        "$ref": "#/components/schemas/Named", "description": "A pet.",
        "properties": {"age": {"type": ["integer", "null"], "exclusiveMinimum": 0}, "kind": {"const": "cat"}, "toy": {"oneOf": [{"type": "string"}, {}]}},
    });
    let description = json!({
        "openapi": "3.1.1", "servers": [{"url": service.url}], "webhooks": {"born": {}},
        "paths": {"/pets": {"$ref": "#/components/pathItems/Pets"}},
        "components": {
            "schemas": {"Named": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}},
            "securitySchemes": {"client": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}}},
            "pathItems": {"Pets": {"post": {"security": [{"client": ["pets"]}], "requestBody": {"content": {"application/json": {"schema": pet}}}}}},
        },
    });
    let demo = Demo::new();
    let imported = import(
        &demo,
        "pets",
        &[&write_description(&demo, description.to_string()), "--trust-hints"],
    );
    assert_eq!(imported["skipped"][0]["name"], "born");
    ["client_id", "client_secret"]
        .iter()
        .for_each(|name| demo.set_secret(&format!("acme/pets/{name}"), "a-secret"));
    let server = demo.serve(&[]).unwrap();
    let mut admin = demo.admin(&server);
    let args = json!({"name": "Tom", "age": 1, "kind": "cat", "toy": "ball"});
    assert_eq!(admin.result("pets.post_pets", &args), json!({"sent": args, "authorized": true}));
    assert!(service.next().body.contains("scope=pets"));
    for wrong in
        [json!({"age": 1}), json!({"name": "Tom", "age": 0}), json!({"name": "Tom", "kind": "dog"})]
    {
        admin.assert_status("pets.post_pets", &wrong, "failed");
    }
}

#[test]
fn all_of_githubs_description_is_imported_and_can_be_searched_and_called() {
    let github = Mock::start(|_| axum::Json(json!({"number": 7})));
    let (demo, description) = (Demo::new(), github_description());
    // The demo's own connector for issues would compete in the search.
    demo.purser(&["connector", "remove", "engineering"]);
    let base_url = format!("base_url={}", github.url);
    let imported = import(
        &demo,
        "gh",
        &[description.to_str().unwrap(), "--set", &base_url, "--auth", "bearer"],
    );
    let whole: Value = serde_json::from_slice(&std::fs::read(description).unwrap()).unwrap();
    let operations = whole["paths"]
        .as_object()
        .unwrap()
        .values()
        .flat_map(|item| item.as_object().unwrap().values());
    let skipped = Vec::from_iter(array(&imported["skipped"]).iter().map(|it| text(&it["name"])));
    assert_eq!(skipped, ["repos/upload-release-asset"]);
    assert_eq!(
        imported["capabilities"].as_object().unwrap().len() + skipped.len(),
        operations.count()
    );

    demo.set_secret("acme/gh/token", "a-token");
    let (_server, mut admin) = demo.serve_for_admin();
    assert_eq!(
        admin.call("discover", &json!({"query": "create an issue"}))["capabilities"][0]["name"],
        "gh.issues/create"
    );
    let asked = admin.run(
        "gh.issues/create",
        &json!({"owner": "example", "repo": "app", "title": "Slow", "labels": ["bug"]}),
    );
    demo.approve(&asked);
    assert_eq!(admin.wait_for(&asked, "done")["steps"][0]["result"], json!({"number": 7}));
    let request = github.next();
    assert_eq!(
        [request.uri.path(), request.header("authorization")],
        ["/repos/example/app/issues", "Bearer a-token"]
    );
    assert_eq!(request.json(), json!({"title": "Slow", "labels": ["bug"]}));
}

#[test]
fn a_credential_goes_into_the_query_only_if_no_other_scheme_is_as_good() {
    let schemes = json!({
        "a": {"type": "apiKey", "in": "query", "name": "access_token"},
        "b": {"type": "apiKey", "in": "header", "name": "X-Key"},
    });
    let description = json!({
        "openapi": "3.1.0", "servers": [{"url": "https://shop.example"}], "paths": {"/a": {"get": {}}},
        "security": [{"a": []}, {"b": []}], "components": {"securitySchemes": schemes},
    });
    let demo = Demo::new();
    let shown =
        demo.add("shop", &["--openapi", &write_description(&demo, description.to_string())]);
    assert!(shown.contains("X-Key") && !shown.contains("access_token"), "{shown}");
}
