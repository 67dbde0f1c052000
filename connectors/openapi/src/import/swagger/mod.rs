//! Converts a Swagger 2.0 document to the OpenAPI 3 form that the rest of the import reads.
//!
//! Schemas are not converted, because the import reads their Swagger keywords as they are. A `$ref`
//! in one still points into the original document.

mod request;
mod responses;
mod security;
mod server;

use serde_json::{Map, Value, json};

use super::METHODS;
use super::document::{Document, entries, items};
use super::error::Unsupported;
use crate::binding::Format;

/// The key under which a converted operation says why it cannot be imported.
pub(super) const UNSUPPORTED: &str = "x-purser-unsupported";
const JSON: &str = "application/json";
const BYTES: &str = "application/octet-stream";

/// Returns the root of the OpenAPI 3 document. `source` is the original's URL or path.
pub(super) fn convert(document: &Document, source: &str) -> Value {
    let root = &document.root;
    json!({
        "info": root["info"],
        "servers": [{"url": server::url(root, source)}],
        "security": root["security"],
        "components": {"securitySchemes": security::schemes(document)},
        "paths": paths(document),
    })
}

/// Here and below, a reference that cannot be followed is kept, so that the import reports it.
fn paths(document: &Document) -> Value {
    let declared = &document.root["paths"];
    let Ok(paths) = document.dereference(declared) else { return declared.clone() };
    entries(paths).map(|(path, item)| (path.clone(), path_item(document, item))).collect()
}

fn path_item(document: &Document, declared: &Value) -> Value {
    let Ok(resolved) = document.dereference(declared) else { return declared.clone() };
    let shared = declared.get("parameters").unwrap_or(&resolved["parameters"]);
    let inline = entries(declared).filter(|(key, _)| resolved.get(key).is_none());
    let mut converted = Map::new();
    for (key, value) in entries(resolved).chain(inline) {
        if METHODS.iter().any(|method| method.eq_ignore_ascii_case(key)) {
            converted.insert(key.clone(), operation(document, value, shared));
        } else if !matches!(key.as_str(), "parameters" | "$ref") {
            converted.insert(key.clone(), value.clone());
        }
    }
    converted.into()
}

/// `shared` holds the parameters of the operation's path.
fn operation(document: &Document, declared: &Value, shared: &Value) -> Value {
    let Ok(operation) = document.dereference(declared) else { return declared.clone() };
    let mut converted = operation.as_object().cloned().unwrap_or_default();
    converted.insert("responses".into(), responses::convert(document, operation));
    match require_http(operation).and_then(|()| request::convert(document, operation, shared)) {
        Ok(request) => {
            converted.insert("parameters".into(), request.parameters.into());
            converted.insert("requestBody".into(), request.body);
        }
        Err(why) => _ = converted.insert(UNSUPPORTED.into(), why.to_string().into()),
    }
    converted.into()
}

fn require_http(operation: &Value) -> Result<(), Unsupported> {
    let schemes = Vec::from_iter(items(&operation["schemes"]).filter_map(Value::as_str));
    let is_websocket = |scheme: &&str| matches!(*scheme, "ws" | "wss");
    if !schemes.is_empty() && schemes.iter().all(is_websocket) {
        return Err(Unsupported::WebSocket);
    }
    Ok(())
}

/// Returns an operation's `consumes` or `produces`. Its own list replaces the document's, even if
/// it is empty.
fn media_types<'a>(document: &'a Document, operation: &'a Value, key: &str) -> Vec<&'a str> {
    let listed = operation.get(key).unwrap_or(&document.root[key]);
    items(listed).filter_map(Value::as_str).chain(listed.as_str()).collect()
}

/// Returns a `content` object that has the schema under each media type, or under `default` if
/// there are none.
fn content(media_types: &[&str], default: &str, schema: &Value) -> Value {
    let media_types = media_types.iter().copied().chain(media_types.is_empty().then_some(default));
    media_types.map(|media_type| (media_type, json!({"schema": schema}))).collect()
}

fn is_file(schema: &Value) -> bool {
    schema["type"] == "file" || (schema["type"] == "string" && schema["format"] == "binary")
}

/// Returns the `content` of a body that is one file. Operations often inherit a JSON or form media
/// type that is meant for others, so those are left out.
fn file_content(media_types: &[&str]) -> Value {
    let mut media_types = media_types.to_vec();
    media_types.retain(|media_type| matches!(Format::parse(media_type), None | Some(Format::Text)));
    content(&media_types, BYTES, &json!({"type": "string", "format": "binary"}))
}
