//! Under generated schemas, generated arguments arrive as they were given, or the call is refused.

use serde_json::{Map, Value, json};

use super::generate::{Generator, add_field, requires};
use super::mcp_mock::Upstream;
use super::service::Service;
use crate::demo_home::{Agent, outcome, text};
use crate::mock::{Request, parse_form};

const SCHEMAS: usize = 30;
/// Every other call has mutated arguments.
const CALLS_PER_SCHEMA: usize = 8;
/// This argument is different in each call, so that no write is taken for a duplicate.
const SERIAL: &str = "serial";
const PATH: &str = "key";
const QUERY: &str = "filter";
const HEADER: &str = "x-note";

struct Capability {
    name: String,
    schema: Value,
}

impl Capability {
    fn generate(generator: &mut Generator, number: usize) -> Self {
        let verb = if number.is_multiple_of(3) { "read" } else { "write" };
        let mut schema = generator.object(3);
        add_field(&mut schema, SERIAL, json!({"type": "integer"}), false);
        Self { name: format!("{verb}{number}"), schema }
    }

    /// Returns true if this argument may be refused although it is valid: its location in the request cannot
    /// carry it, or it is a null that could mean either "clear" or "leave unchanged".
    fn may_refuse(&self, name: &str, value: &Value) -> bool {
        let word = unquoted(value);
        let is_read = self.name.starts_with("read");
        // The host lets a read send a POST only if no decoding could make its path another one.
        let is_routed_on = |letter: char| letter.is_control() || "%?#;".contains(letter);
        match name {
            PATH if is_read && word.contains(is_routed_on) => true,
            PATH => word.is_empty() || word.contains('/'),
            QUERY => value.as_array().is_some_and(Vec::is_empty),
            HEADER => word.contains(char::is_control) || word.trim() != word,
            _ => value.is_null() && !is_read && !requires(&self.schema, name),
        }
    }
}

fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Returns true if the two differ only by documented coercions, and by blanks that the reply lists as `ignored`.
fn is_coercion(given: &Value, arrived: &Value, path: &str, ignored: &[&str]) -> bool {
    let below = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    match (given, arrived) {
        (Value::Object(given), Value::Object(arrived)) => {
            let is_dropped = |key: &str, value: &Value| {
                matches!(unquoted(value).as_str(), "" | "null")
                    && ignored.contains(&below(key).as_str())
            };
            let kept = Vec::from_iter(given.iter().filter(|(key, value)| !is_dropped(key, value)));
            kept.iter().map(|(key, _)| *key).eq(arrived.keys())
                && kept.into_iter().all(|(key, value)| {
                    is_coercion(value, &arrived[key.as_str()], &below(key), ignored)
                })
        }
        (Value::Array(given), Value::Array(arrived)) => {
            given.len() == arrived.len()
                && given.iter().zip(arrived).enumerate().all(|(index, (given, arrived))| {
                    is_coercion(given, arrived, &below(&index.to_string()), ignored)
                })
        }
        _ => {
            unquoted(given) == unquoted(arrived)
                || (given == "In Transit" && arrived == "in_transit")
        }
    }
}

/// Takes the arguments that go outside the body out of `args`.
fn take_parameters(args: &mut Value) -> Value {
    let fields = args.as_object_mut().unwrap();
    let taken = [PATH, QUERY, HEADER].map(|name| Some((name, fields.shift_remove(name)?)));
    taken.into_iter().flatten().collect()
}

/// Calls each capability with generated arguments, and compares what arrives. `arrivals` returns the arguments
/// of each request that the upstream has received since it was last called.
fn check(
    generator: &mut Generator,
    admin: &mut Agent,
    connector: &str,
    capabilities: &[Capability],
    arrivals: impl Fn(&Capability) -> Vec<Value>,
) {
    let mut delivered = 0;
    let mut refused = 0;
    for capability in capabilities {
        let validator = jsonschema::validator_for(&capability.schema).unwrap();
        for serial in 0..CALLS_PER_SCHEMA {
            let mut given = generator.value(&capability.schema);
            assert!(validator.is_valid(&given), "{given} does not fit {}", capability.schema);
            if !serial.is_multiple_of(2) {
                given.as_object_mut().unwrap().shift_remove(SERIAL);
                generator.mutate(&mut given);
            }
            given[SERIAL] = serial.into();
            let is_valid = validator.is_valid(&given);
            let reply = admin.run(&format!("{connector}.{}", capability.name), &given);
            let mut arrived = arrivals(capability);
            let case = format!(
                "\nschema: {}\ngiven: {given}\narrived: {}\nreply: {reply}",
                capability.schema,
                json!(arrived)
            );

            if reply["status"] != "done" {
                assert_eq!(outcome(&reply), ("failed", "invalid_arguments"), "{case}");
                assert!(arrived.is_empty(), "{case}");
                let mut fields = given.as_object().unwrap().iter();
                let has_cause = fields.any(|(name, value)| capability.may_refuse(name, value));
                assert!(!is_valid || has_cause, "{case}");
                refused += 1;
                continue;
            }
            assert_eq!(arrived.len(), 1, "{case}");
            let mut arrived = arrived.remove(0);
            let ignored = reply["steps"][0]["ignored_args"].as_array().into_iter().flatten();
            let ignored = Vec::from_iter(ignored.map(text));
            // A parameter travels as text, so it has no type to compare.
            let parameters = [&mut given, &mut arrived].map(take_parameters);
            assert!(is_coercion(&parameters[0], &parameters[1], "", &ignored), "{case}");
            if is_valid {
                assert!(ignored.is_empty(), "{case}");
                assert_eq!(arrived.to_string(), given.to_string(), "{case}");
            } else {
                assert!(is_coercion(&given, &arrived, "", &ignored), "{case}");
            }
            delivered += 1;
        }
    }
    // These bounds fail a host that refuses everything, and one that validates nothing.
    let calls = SCHEMAS * CALLS_PER_SCHEMA;
    assert!(delivered >= calls / 3, "Only {delivered} of {calls} calls arrived.");
    assert!(refused >= calls / 10, "Only {refused} of {calls} calls were refused.");
}

#[test]
fn generated_arguments_reach_an_mcp_tool_as_given_or_are_refused() {
    let mut generator = Generator::new();
    let capabilities =
        Vec::from_iter((0..SCHEMAS).map(|number| Capability::generate(&mut generator, number)));
    let upstream = Upstream::with(
        capabilities.iter().map(|tool| json!({"name": tool.name, "inputSchema": tool.schema})),
    );
    let (_demo, _server, mut admin) = upstream.serve(&["--read", "read*"]);
    check(&mut generator, &mut admin, "up", &capabilities, |_| {
        upstream.calls().iter().map(|call| call.json()["params"]["arguments"].take()).collect()
    });
}

/// Gives the capability a parameter in each place, and describes it as an operation.
fn operation(generator: &mut Generator, capability: &mut Capability) -> Value {
    let content = json!({"application/json": {"schema": capability.schema}});
    let mut parameters = Vec::new();
    for (name, place) in [(PATH, "path"), (QUERY, "query"), (HEADER, "header")] {
        let mut schema = generator.scalar();
        if name == QUERY && generator.one_in(2) {
            schema = json!({"type": "array", "items": schema});
        }
        let is_required = name == PATH;
        parameters
            .push(json!({"name": name, "in": place, "required": is_required, "schema": schema}));
        add_field(&mut capability.schema, name, schema, is_required);
    }
    let body = json!({"required": true, "content": content});
    json!({"operationId": capability.name, "parameters": parameters, "requestBody": body})
}

/// Reads a request as the service would.
fn arguments_of(request: &Request, capability: &Capability) -> Value {
    let mut args = request.json();
    let segment = request.uri.path().strip_prefix(&format!("/{}/", capability.name)).unwrap();
    args[PATH] = parse_form(&format!("{PATH}={segment}")).remove(PATH).into();
    let query = url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let (names, values): (Vec<String>, Vec<String>) = query.into_owned().unzip();
    assert!(names.iter().all(|name| name == QUERY), "{}", request.uri);
    let is_list = capability.schema["properties"][QUERY]["type"] == "array";
    match values.as_slice() {
        [] => {}
        [only] if !is_list => args[QUERY] = json!(only),
        all => args[QUERY] = json!(all),
    }
    if let Some(value) = request.headers.get(HEADER) {
        args[HEADER] = std::str::from_utf8(value.as_bytes()).unwrap().into();
    }
    args
}

#[test]
fn generated_arguments_reach_an_openapi_service_as_given_or_are_refused() {
    let mut generator = Generator::new();
    let mut capabilities =
        Vec::from_iter((0..SCHEMAS).map(|number| Capability::generate(&mut generator, number)));
    let mut paths = Map::new();
    for capability in &mut capabilities {
        let item = json!({"post": operation(&mut generator, capability)});
        paths.insert(format!("/{}/{{{PATH}}}", capability.name), item);
    }
    let description = json!({"openapi": "3.1.0", "paths": paths}).to_string();
    let (api, _demo, _server, mut admin) =
        Service::described_by(&description, &["--read", "read*"]);
    check(&mut generator, &mut admin, "api", &capabilities, |capability| {
        api.mock.take().iter().map(|request| arguments_of(request, capability)).collect()
    });
}
