//! An argument reaches an OpenAPI service as it was given, in the form that the description asks for.

use serde_json::json;

use super::exact_json::{assert_invalid, line, message, parse};
use super::service::Service;
use crate::demo_home::{Agent, Demo, outcome};

const DEPOT: &str = include_str!("depot.yaml");

/// Each row is an operation, its arguments, and the request that they must become.
#[track_caller]
fn assert_sent(api: &Service, admin: &mut Agent, rows: &[(&str, &str, &str)]) {
    for (operation, args, wanted) in rows {
        admin.result(&format!("api.{operation}"), &parse(args));
        assert_eq!(line(&api.request()), *wanted, "{args}");
    }
}

const PRESERVED: &[(&str, &str, &str)] = &[
    (
        "addMeter",
        r#"{"sort":{"z":1,"10":2,"2":3,"a":4},"label":"null"}"#,
        r#"POST /meters {"sort":{"z":1,"10":2,"2":3,"a":4},"label":"null"}"#,
    ),
    (
        "addMeter",
        r#"{"reading":0.1000000000000000055511,"count":-90000000000000000007}"#,
        r#"POST /meters {"reading":0.1000000000000000055511,"count":-90000000000000000007}"#,
    ),
    ("addMeter", r#"{"reading":2.50,"label":""}"#, r#"POST /meters {"reading":2.50,"label":""}"#),
    (
        "addMeter",
        r#"{"state":"In Transit","count":12.0,"label":4,"reading":"1.10"}"#,
        r#"POST /meters {"state":"in_transit","count":12,"label":"4","reading":1.10}"#,
    ),
    (
        "listParcels",
        r#"{"limit":90000000000000000007,"heavier":2.50}"#,
        "GET /parcels?limit=90000000000000000007&heavier=2.50",
    ),
];

/// Each row is an operation, its arguments, and a part of the refusal.
const REFUSED: &[(&str, &str, &str)] = &[
    ("addMeter", r#"{"zone":"GMT-3"}"#, r#"zone must be one of "GMT+3", "GMT+4""#),
    ("addMeter", r#"{"unit":"M"}"#, "unit must be one of"),
    ("addMeter", r#"{"count":"12.00"}"#, "count must be an integer"),
    ("addMeter", r#"{"count":12.000000000000000001}"#, "count must be an integer"),
    ("addMeter", r#"{"label":1.10}"#, "label must be a string"),
    ("addMeter", r#"{"reading":1e999}"#, "too large"),
    ("dropParcels", r#"{"tag":[]}"#, "tag is or holds an empty list"),
    ("dropParcels", r#"{"where":{"owner":[]}}"#, "where is or holds an empty list"),
    ("dropParcels", r#"{"where":{"owner":null}}"#, "where is or holds a null"),
    ("dropParcels", r#"{"size":["s|m","l"]}"#, "separates its items"),
    ("sendParcel", r#"{"city":"Oslo","stops":[]}"#, "stops is or holds an empty list"),
    ("listParcels", r#"{"X-Desk":"4 "}"#, "cannot begin or end with a space"),
    ("getManifest", r#"{"X-Release":"2026-03"}"#, "X-Site is missing"),
];

#[test]
fn a_value_arrives_with_its_meaning_or_the_call_is_refused_with_the_reason() {
    let (api, _demo, _server, mut admin) = Service::described_by(DEPOT, &[]);
    assert_sent(&api, &mut admin, PRESERVED);
    for (operation, args, cause) in REFUSED {
        assert_invalid(&mut admin, &format!("api.{operation}"), args, cause);
        assert!(api.mock.take().is_empty(), "{args}");
    }

    // A blank stands for no value only where it cannot be meant as text.
    let reply = admin.run("api.listParcels", &json!({"since": "", "limit": "null", "label": ""}));
    assert_eq!(line(&api.request()), "GET /parcels?label=");
    assert_eq!(reply["steps"][0]["ignored_args"], json!(["since", "limit"]), "{reply}");
}

const ENCODED: &[(&str, &str, &str)] = &[
    (
        "listParcels",
        r#"{"label":"a/b:c","route":"a/b:c&d+e#f"}"#,
        "GET /parcels?label=a%2Fb%3Ac&route=a/b:c%26d%2Be%23f",
    ),
    (
        "sendParcel",
        r#"{"city":"Oslo","sender":{"city":"Rome"},"stops":["a","b"]}"#,
        "POST /parcels city=Oslo&sender=%7B%22city%22%3A%22Rome%22%7D&stops=a,b",
    ),
];

/// Each row is the arguments of a patch, and the media type that it must be sent as.
const PATCHES: &[(&str, &str)] = &[
    (r#"{"body":{"held":true}}"#, "application/merge-patch+json"),
    (r#"{"body":[{"op":"remove","path":"/held"}]}"#, "application/json-patch+json"),
    (
        r#"{"body":{"held":false},"content_type":"application/strategic-merge-patch+json"}"#,
        "application/strategic-merge-patch+json",
    ),
];

#[test]
fn a_request_has_the_encodings_and_headers_that_its_description_asks_for() {
    let (api, _demo, _server, mut admin) = Service::described_by(DEPOT, &[]);
    assert_sent(&api, &mut admin, ENCODED);
    for (args, media_type) in PATCHES {
        let args = parse(args);
        admin.result("api.patchParcels", &args);
        let request = api.request();
        assert_eq!(request.header("content-type"), *media_type);
        assert_eq!(request.json(), args["body"]);
    }

    admin.result("api.addManifest", &json!({"lines": [1, 2], "sheet": "a;b", "ports": ["x", "y"]}));
    let body = api.request().body;
    for part in [
        "name=\"lines\"\r\nContent-Type: application/json\r\n\r\n[1,2]\r\n",
        "name=\"sheet\"\r\nContent-Type: text/csv\r\n\r\na;b\r\n",
        "name=\"ports\"\r\n\r\nx,y\r\n",
    ] {
        assert!(body.contains(part), "{body}");
    }

    admin.result("api.getManifest", &json!({"X-Site": "north"}));
    let request = api.request();
    assert_eq!(
        ["accept", "x-release", "x-site"].map(|name| request.header(name)),
        ["application/vnd.depot.v3+json", "2026-03", "north"]
    );

    // Each write has a key of its own, in the form of a version 4 UUID.
    let keys = ["Bern", "Graz"].map(|city| {
        admin.result("api.sendParcel", &json!({"city": city}));
        api.request().header("idempotency-key").to_owned()
    });
    assert_ne!(keys[0], keys[1]);
    for key in keys {
        let form = key.replace(|letter: char| letter.is_ascii_hexdigit(), "x");
        assert_eq!(form, "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
        assert_eq!(&key[14..15], "4");
    }
}

const ACCEPTED: &[(&str, &str, &str)] = &[
    ("addRoute", r#"{"driver":{"ref":"D9"}}"#, r#"POST /routes {"driver":{"ref":"D9"}}"#),
    ("addRoute", r#"{"extras":{"toll":true}}"#, r#"POST /routes {"extras":{"toll":true}}"#),
    ("addRoute", r#"{"van":"hired-2","load":8.5}"#, r#"POST /routes {"van":"hired-2","load":8.5}"#),
    (
        "addRoute",
        r#"{"stop":{"at":"home","door":12}}"#,
        r#"POST /routes {"stop":{"at":"home","door":"12"}}"#,
    ),
    // These two have one operation id.
    ("dock", r#"{"dock":"4"}"#, "GET /docks/4"),
    ("dock_delete", r#"{"dock":"4"}"#, "DELETE /docks/4"),
    // The body is optional.
    ("setDock", r#"{"dock":"5"}"#, "PUT /docks/5"),
    // The third write is equal to the first, and is needed because of the second.
    ("setDock", r#"{"dock":"4","door":"up"}"#, r#"PUT /docks/4 {"door":"up"}"#),
    ("setDock", r#"{"dock":"4","door":"down"}"#, r#"PUT /docks/4 {"door":"down"}"#),
    ("setDock", r#"{"dock":"4","door":"up"}"#, r#"PUT /docks/4 {"door":"up"}"#),
];

#[test]
fn a_call_that_the_service_would_take_is_sent() {
    let (api, _demo, _server, mut admin) = Service::described_by(DEPOT, &["--trust-hints"]);
    assert_sent(&api, &mut admin, ACCEPTED);
    assert_invalid(&mut admin, "api.addRoute", r#"{"load":9}"#, "load");

    // The error and the signature agree on when a field of an optional body is needed.
    let reply = admin.run("api.setDock", &json!({"dock": "4", "note": "Stuck"}));
    assert_eq!(outcome(&reply), ("failed", "invalid_arguments"));
    for part in ["door is needed once note is given", "door?: string (required with note)"] {
        assert!(message(&reply).contains(part), "{reply}");
    }
    assert!(api.mock.take().is_empty());
}

const VERSION_3_2: &str = r"
openapi: 3.2.0
paths:
  /crates:
    get:
      operationId: list
      parameters:
        - name: filter
          in: querystring
          content: {application/x-www-form-urlencoded: {schema: {type: object}}}
    query:
      operationId: search
      requestBody: {content: {application/json: {$ref: '#/components/mediaTypes/Search'}}}
    additionalOperations:
      PURGE: {operationId: purge}
components:
  mediaTypes:
    Search: {schema: {properties: {colour: {type: string}}}}
";

const REQUESTS_3_2: &[(&str, &str, &str)] = &[
    ("list", r#"{"filter":{"size":2,"colour":"red"}}"#, "GET /crates?size=2&colour=red"),
    // It is a read, so it is sent each time.
    ("search", r#"{"colour":"red"}"#, r#"QUERY /crates {"colour":"red"}"#),
    ("search", r#"{"colour":"red"}"#, r#"QUERY /crates {"colour":"red"}"#),
    ("purge", "{}", "PURGE /crates"),
];

#[test]
fn a_3_2_descriptions_methods_and_parameters_are_supported() {
    let (api, _demo, _server, mut admin) = Service::described_by(VERSION_3_2, &[]);
    assert_sent(&api, &mut admin, REQUESTS_3_2);
}

const WITH_COOKIE: &str = r"
openapi: 3.1.0
security: [{session: []}]
paths:
  /me:
    get:
      operationId: me
      parameters:
        - {name: sid, in: cookie, required: true, schema: {type: string}}
        - {name: theme, in: cookie, schema: {type: string}}
        - {name: full, in: query, schema: {type: boolean}}
components:
  securitySchemes:
    session: {type: apiKey, in: cookie, name: sid}
";

#[test]
fn a_cookie_credential_and_the_base_urls_query_are_sent_beside_the_arguments() {
    let (api, demo) = (Service::start(), Demo::new());
    demo.write("me.yaml", WITH_COOKIE);
    let file = demo.root().join("me.yaml").display().to_string();
    let base_url = format!("base_url={}/v2/?region=eu", api.mock.url);
    demo.add("bare", &["--openapi", &file, "--set", &base_url]);
    demo.add("named", &["--openapi", &file, "--set", &base_url, "--auth", "cookie:sid"]);
    // The secret may be stored with the cookie's name or without.
    demo.set_secret("acme/bare/cookie", "c2Vzc2lvbg==");
    demo.set_secret("acme/named/cookie", "sid=c2Vzc2lvbg==");
    let (_server, mut admin) = demo.serve_for_admin();
    for capability in ["bare.me", "named.me"] {
        api.enqueue("You are c2Vzc2lvbg==.");
        let result = admin.result(capability, &json!({"theme": "dark", "full": true}));
        assert_eq!(result, json!({"text": "You are [secret]."}));
        let request = api.request();
        assert_eq!(line(&request), "GET /v2/me?region=eu&full=true");
        assert_eq!(request.header("cookie"), "sid=c2Vzc2lvbg==; theme=dark");
        assert_invalid(&mut admin, capability, r#"{"sid":"mine"}"#, "is not an argument");
    }
}
