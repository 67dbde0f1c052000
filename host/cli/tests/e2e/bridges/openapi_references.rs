//! A description may be spread over several files, and reaches none that the operator did not mean.

use serde_json::{Value, json};

use super::exact_json::{assert_invalid, line, parse, raw};
use super::service::Service;
use crate::demo_home::{Demo, array, text};
use crate::mock::Mock;

/// Each reference is relative to the file in which it stands.
const SPREAD: &[(&str, &str)] = &[
    (
        "main.yaml",
        r"
openapi: 3.0.3
paths:
  /vans: {$ref: paths/vans.yaml}
  /vans/old:
    delete: {$ref: 'paths/more%20vans.yml#/scrap'}
components:
  schemas:
    Plate: {type: string, maxLength: 8}
",
    ),
    (
        "paths/vans.yaml",
        r"
post:
  operationId: addVan
  requestBody: {$ref: '../parts.json#/body'}
  responses:
    '201': {$ref: '../parts.json#/created'}
",
    ),
    (
        "paths/more vans.yml",
        r"
scrap:
  operationId: scrapVans
  parameters: [{$ref: '#/before'}]
before: {name: before, in: query, required: true, schema: {type: integer}}
",
    ),
    (
        "parts.json",
        r#"{"body": {"required": true, "content": {"application/json": {"schema": {"$ref": "./van.yaml"}}}},
            "created": {"headers": {"X-Van": {}}}}"#,
    ),
    (
        "van.yaml",
        r"
required: [plate]
properties:
  plate: {$ref: 'main.yaml#/components/schemas/Plate'}
  tows: {$ref: van.yaml}
",
    ),
];

#[test]
fn references_are_followed_into_neighbouring_files_on_disk_and_on_a_server() {
    let (api, demo) = (Service::start(), Demo::new());
    demo.permit_all();
    for (name, content) in SPREAD {
        demo.write(&format!("specs/{name}"), content);
    }
    let website = Mock::start(|request| {
        let path = request.uri.path().replace("%20", " ");
        let file = SPREAD.iter().find(|(name, _)| path == format!("/specs/{name}"));
        file.map_or_else(|| raw(404, "", b""), |(_, content)| raw(200, "", content.as_bytes()))
    });
    let base_url = format!("base_url={}", api.mock.url);
    for (name, root) in [("disk", demo.root().display().to_string()), ("web", website.url)] {
        demo.add(name, &["--openapi", &format!("{root}/specs/main.yaml"), "--set", &base_url]);
    }
    let (_server, mut admin) = demo.serve_for_admin();
    for name in ["disk", "web"] {
        let add = format!("{name}.addVan");
        let scrap = format!("{name}.scrapVans");
        assert_invalid(&mut admin, &add, r#"{"plate":"far too long"}"#, "plate");
        assert_invalid(&mut admin, &scrap, "{}", "before is missing");

        api.enqueue(raw(201, "x-van: 7", b""));
        let result = admin.result(&add, &json!({"plate": 42, "tows": {"plate": "T1"}}));
        assert_eq!(result, json!({"status": 201, "_headers": {"X-Van": "7"}}));
        assert_eq!(line(&api.request()), r#"POST /vans {"plate":"42","tows":{"plate":"T1"}}"#);
        admin.result(&scrap, &json!({"before": 2010}));
        assert_eq!(line(&api.request()), "DELETE /vans/old?before=2010");
    }
}

/// Each row is an operation's name, where it refers to, and a part of the reason why it is left out.
const OUT_OF_REACH: &[(&str, &str, &str)] = &[
    ("above", "../common/list.yaml", "--ref-root"),
    ("escaped", "%2E%2E/common/list.yaml", "--ref-root"),
    ("absolute", "ROOT/specs/common/list.yaml", "--ref-root"),
    ("linked", "link.yaml", "--ref-root"),
    ("beyond", "../../beyond.yaml", "--ref-root"),
    ("hidden", ".private/list.yaml", "the file is hidden"),
    ("text", "list.txt", "not a .json, .yaml or .yml file"),
    ("missing", "nowhere.yaml", "nowhere.yaml, which cannot be read"),
    ("absent", "list.yaml#/nothing", "which is not there"),
    ("remote", "WEBSITE/list.yaml", "the reference is a URL"),
];

fn capabilities(imported: &Value) -> Vec<&str> {
    let mut names =
        Vec::from_iter(imported["capabilities"].as_object().unwrap().keys().map(String::as_str));
    names.sort_unstable();
    names
}

#[test]
fn a_reference_reaches_only_descriptions_below_the_folder_that_the_operator_chose() {
    const LIST: &str = "summary: List them";
    let (website, demo) = (Mock::start(|_| LIST), Demo::new());
    let root = demo.root().display().to_string();
    for file in ["api/list.yaml", "api/list.txt", "api/.private/list.yaml", "common/list.yaml"] {
        demo.write(&format!("specs/{file}"), LIST);
    }
    demo.write("beyond.yaml", LIST);
    std::os::unix::fs::symlink("../common/list.yaml", format!("{root}/specs/api/link.yaml"))
        .unwrap();
    let mut paths = json!({"/beside": {"get": {"$ref": "list.yaml"}}});
    for (name, target, _) in OUT_OF_REACH {
        let target = target.replace("WEBSITE", &website.url).replace("ROOT", &root);
        paths[format!("/{name}")] = json!({"get": {"$ref": target}});
    }
    let description = json!({"openapi": "3.1.0", "paths": paths}).to_string();
    demo.write("specs/api/main.json", &description);
    let base_url = format!("base_url={}", website.url);
    let import = |name: &str, source: &str, flags: &[&str]| {
        let usual = ["--json", "--openapi", source, "--set", base_url.as_str()];
        parse(&demo.add(name, &[&usual[..], flags].concat()))[0].take()
    };
    let reason = |imported: &Value, name: &str| {
        let skipped = array(&imported["skipped"]);
        let entry = skipped.iter().find(|entry| entry["name"] == format!("get_{name}"));
        text(&entry.unwrap()["reason"]).to_owned()
    };

    let main = format!("{root}/specs/api/main.json");
    let narrow = import("narrow", &main, &[]);
    assert_eq!(capabilities(&narrow), ["get_beside"]);
    for (name, _, cause) in OUT_OF_REACH {
        assert!(reason(&narrow, name).contains(cause), "{name}: {narrow}");
    }

    let wide = import("wide", &main, &["--ref-root", &format!("{root}/specs")]);
    assert_eq!(
        capabilities(&wide),
        ["get_above", "get_absolute", "get_beside", "get_escaped", "get_linked"]
    );
    // A refresh keeps to the same folder.
    demo.write("specs/common/list.yaml", "summary: List all");
    let changes = demo.purser(&["connector", "refresh", "wide", "--dry-run"]);
    assert!(changes.contains(r#"summary: "List them" -> "List all""#), "{changes}");

    // A description on a server reaches no other server.
    let publisher = Mock::start(move |request| match request.uri.path() {
        "/main.json" => raw(200, "", description.as_bytes()),
        "/list.yaml" => raw(200, "", LIST.as_bytes()),
        _ => raw(404, "", b""),
    });
    let published = import("published", &format!("{}/main.json", publisher.url), &[]);
    assert_eq!(capabilities(&published), ["get_beside"]);
    assert!(reason(&published, "remote").contains("not on the OpenAPI document's own server"));
    assert!(website.take().is_empty());
}
