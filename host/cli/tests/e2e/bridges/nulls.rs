//! A null that the schema allows is sent through either bridge, unless it could mean two things.

use purser_harness::Server;
use serde_json::json;

use super::exact_json::{assert_invalid, parse};
use super::mcp_mock::Upstream;
use super::service::Service;
use crate::demo_home::{Agent, Demo, text};

const SCHEMA: &str = r#"{"type": "object", "required": ["id"], "properties": {
    "id": {"type": ["integer", "null"]},
    "title": {"type": "string"},
    "owner": {"type": ["string", "null"]},
    "colour": {"type": ["string", "null"], "default": null},
    "place": {"type": "object", "properties": {
        "floor": {"type": "integer", "nullable": true}, "room": {"type": "integer"}}},
    "site": {"type": "string", "format": "uri"},
    "serial": {"type": "string", "readOnly": true},
    "edits": {"type": "array", "items": {"type": "object", "properties": {"to": {}}}},
    "marks": {"type": "array", "items": {"type": ["number", "null"]}},
    "extras": {"type": "object"}
}}"#;

/// Each bridge has a write `put` and a read `find`, which take the same arguments.
struct Bridges {
    upstream: Upstream,
    api: Service,
}

impl Bridges {
    fn served(flags: &[&str]) -> (Self, Demo, Server, Agent) {
        let (api, demo) = (Service::start(), Demo::new());
        demo.permit_all();
        let tool = |name: &str| json!({"name": name, "inputSchema": parse(SCHEMA)});
        let upstream = Upstream::with(["put", "find"].map(tool));
        demo.add("up", &["--mcp", &upstream.url(), "--read", "find"]);
        let body =
            json!({"required": true, "content": {"application/json": {"schema": parse(SCHEMA)}}});
        let item = |name: &str| json!({"post": {"operationId": name, "requestBody": body}});
        let description =
            json!({"openapi": "3.1.0", "paths": {"/put": item("put"), "/find": item("find")}});
        api.add_to(&demo, "api", &description.to_string(), &["--read", "find"]);
        let server = demo.serve(flags).unwrap();
        let admin = demo.admin(&server);
        (Self { upstream, api }, demo, server, admin)
    }

    /// Takes the arguments that have reached either upstream since the last take, as JSON text.
    fn arrived(&self) -> Vec<String> {
        let calls = self.upstream.calls().into_iter();
        let of_tools = calls.map(|call| call.json()["params"]["arguments"].to_string());
        of_tools.chain(self.api.mock.take().into_iter().map(|request| request.body)).collect()
    }
}

/// Each row is a capability, and arguments that must arrive as they are.
const SENT: &[(&str, &str)] = &[
    ("put", r#"{"id":null}"#),
    ("put", r#"{"id":1,"colour":null}"#),
    ("put", r#"{"id":2,"place":{"floor":null}}"#),
    ("put", r#"{"id":3,"edits":[{"to":1},{"to":null}],"marks":[null,1.0]}"#),
    ("put", r#"{"id":4,"extras":{"a":[{"b":{"c":{"d":null}}}]}}"#),
    ("put", r#"{"id":8,"site":""}"#),
    ("put", r#"{"id":9,"serial":"s-1"}"#),
    ("find", r#"{"id":5,"owner":null}"#),
];

#[test]
fn execute_sends_every_allowed_null_but_the_ambiguous_one_and_names_both_remedies() {
    let (bridges, _demo, _server, mut admin) = Bridges::served(&[]);
    for connector in ["up", "api"] {
        for (name, args) in SENT {
            admin.result(&format!("{connector}.{name}"), &parse(args));
            assert_eq!(bridges.arrived(), [*args], "{connector}");
        }

        let put = format!("{connector}.put");
        let remedies = r#"leave it out; to clear it, pass set_null: ["owner"]"#;
        assert_invalid(&mut admin, &put, r#"{"id":6,"owner":null}"#, remedies);
        assert!(bridges.arrived().is_empty());
        admin.result(&put, &json!({"id": 6}));
        admin.result(&put, &json!({"id": 6, "set_null": ["owner"]}));
        assert_eq!(bridges.arrived(), [r#"{"id":6}"#, r#"{"id":6,"owner":null}"#]);

        for nested in [r#"{"id":7,"place":{"room":null}}"#, r#"{"id":7,"place":{"room":""}}"#] {
            assert_invalid(&mut admin, &put, nested, "place.room cannot be null or empty");
        }
        assert!(bridges.arrived().is_empty());

        // A null for an argument that cannot be null counts as leaving the argument out.
        let reply = admin.run(&put, &json!({"id": 7, "title": null}));
        assert_eq!(reply["steps"][0]["ignored_args"], json!(["title"]), "{reply}");
        assert_eq!(bridges.arrived(), [r#"{"id":7}"#]);
    }
}

#[test]
fn the_static_surface_drops_the_ambiguous_null_and_says_so() {
    let (bridges, _demo, _server, mut admin) = Bridges::served(&["--surface", "static"]);
    for tool in ["up__put", "api__put"] {
        let mut settled = |args: &str| {
            let started = admin.call(tool, &parse(args));
            let reply = admin.wait_for(&started, "done");
            assert_eq!(started["steps"][0]["ignored_args"], reply["steps"][0]["ignored_args"]);
            reply
        };
        let reply = settled(r#"{"id":1,"owner":null,"place":{"floor":null}}"#);
        assert_eq!(bridges.arrived(), [r#"{"id":1,"place":{"floor":null}}"#]);
        assert_eq!(reply["steps"][0]["ignored_args"], json!(["owner"]), "{reply}");
        assert!(text(&reply["next"]).contains("ignored_args"), "{reply}");

        let reply = settled(r#"{"id":3,"place":{"room":null}}"#);
        assert_eq!(bridges.arrived(), [r#"{"id":3,"place":{}}"#]);
        assert_eq!(reply["steps"][0]["ignored_args"], json!(["place.room"]), "{reply}");

        // A client that fills every field can still clear one.
        let reply = settled(r#"{"id":2,"owner":null,"set_null":["owner"]}"#);
        assert_eq!(bridges.arrived(), [r#"{"id":2,"owner":null}"#]);
        assert!(reply["steps"][0].get("ignored_args").is_none(), "{reply}");
    }
}
