//! Removes the fields that a `hide` declaration names from results, error messages and result schemas.
//!
//! A bridge (the connector for an MCP server or an OpenAPI service) may put the upstream's answer in a
//! *wrapper*, such as `{"items": […]}` or `{"text": "…"}`. A pointer applies with or without the wrapper.

use std::sync::Arc;

use serde_json::{Deserializer, Value};

use crate::boundary::Output;
use crate::pointer;

const WRAPPERS: [&str; 4] = ["items", "result", "text", "value"];
/// The fields in which the MCP bridge puts content that may restate the result in any form.
const RESTATEMENTS: [&str; 2] = ["_text", "_content"];
/// The other fields that a bridge adds beside a wrapper.
const ANNOTATIONS: [&str; 4] = ["_headers", "_status", "next_page", "has_more_pages"];
const WITHHELD: &str = "(Purser withheld this text, because it may hold a hidden field.)";
/// The most unions and `$ref`s that are followed in a row, so that a cycle ends.
const MAX_SCHEMA_HOPS: usize = 4;

/// Returns the name of the wrapper, if the value is one.
pub(super) fn wrapper_of(value: &Value) -> Option<&'static str> {
    let is_added = |name: &str| RESTATEMENTS.contains(&name) || ANNOTATIONS.contains(&name);
    let mut names = value.as_object()?.keys().filter(|name| !is_added(name));
    let only = names.next().filter(|_| names.next().is_none())?;
    WRAPPERS.into_iter().find(|wrapper| *wrapper == only.as_str())
}

/// Parses text that is nothing but JSON objects or lists. The MCP bridge joins a tool's text blocks.
pub(super) fn documents_in(text: &str) -> Option<Vec<Value>> {
    let parsed: Result<Vec<Value>, _> = Deserializer::from_str(text).into_iter().collect();
    parsed.ok().filter(|documents| documents.iter().all(|one| one.is_object() || one.is_array()))
}

pub(super) fn from_result(patterns: &[String], result: &mut Value) {
    if patterns.is_empty() {
        return;
    }
    if let Value::Object(fields) = result {
        fields.retain(|name, _| !RESTATEMENTS.contains(&name.as_str()));
    }
    // No pointer can find a field in prose.
    if let Some(wrapper) = wrapper_of(result)
        && let Value::String(text) = &mut result[wrapper]
        && documents_in(text).is_none()
    {
        *text = WITHHELD.to_owned();
    }
    for pattern in patterns {
        remove_from_document(&pointer::fields(pattern), result);
    }
}

/// Returns a stored result without the fields that were hidden after it was stored, if any were. No pattern
/// is applied twice, because what it has left could look like a wrapper.
pub(crate) fn from_stored_output(patterns: &[String], stored: &Output) -> Option<Output> {
    let is_new = |pattern: &&String| !stored.hidden.contains(pattern);
    let new = Vec::from_iter(patterns.iter().filter(is_new).cloned());
    (!new.is_empty()).then(|| {
        let mut output = stored.clone();
        from_result(&new, Arc::make_mut(&mut output.result));
        output.hidden.extend(new);
        output
    })
}

/// Returns a stored error message without hidden fields, if it quotes any. Purser's own words around the
/// upstream's may use a field's name, so only a name in quotation marks counts.
pub(crate) fn from_stored_message(patterns: &[String], stored: &str) -> Option<String> {
    let is_quoted =
        |pattern: &String| stored.to_lowercase().contains(&format!("\"{}", last_name(pattern)));
    patterns.iter().any(is_quoted).then(|| from_message(patterns, stored.to_owned()))
}

/// Returns the name of the field that a pattern ends in, in lower case.
fn last_name(pattern: &str) -> String {
    let mut parts = pointer::fields(pattern).into_iter();
    // The empty name occurs in every message, so a pattern with no name withholds them all.
    let name = parts.rfind(|part| part != "*" && part.parse::<usize>().is_err());
    name.unwrap_or_default().to_lowercase()
}

/// Removes `path` from a whole answer, whether or not the path or the answer has a wrapper.
fn remove_from_document(path: &[String], document: &mut Value) {
    let Some((first, rest)) = path.split_first() else { return };
    if let Some(wrapper) = wrapper_of(document).filter(|wrapper| *wrapper != first.as_str()) {
        remove_from_document(path, &mut document[wrapper]);
    }
    let lacks_wrapper = WRAPPERS.contains(&first.as_str()) && document.get(first).is_none();
    remove(path, document);
    if lacks_wrapper && !document.is_string() {
        remove(rest, document);
        // An MCP server may give each item of a list as a text block of its own.
        if document.is_object() && rest.first().is_some_and(|part| part == "*") {
            remove(&rest[1..], document);
        }
    }
}

fn remove(path: &[String], value: &mut Value) {
    let Some((first, rest)) = path.split_first() else { return };
    let is_named = |name: &str| first == "*" || first == name;
    match value {
        Value::Object(fields) if rest.is_empty() => fields.retain(|name, _| !is_named(name)),
        Value::Object(fields) => {
            let named = fields.iter_mut().filter(|(name, _)| is_named(name));
            named.for_each(|(_, field)| remove(rest, field));
        }
        Value::Array(items) if first == "*" && rest.is_empty() => items.clear(),
        Value::Array(items) if first == "*" => items.iter_mut().for_each(|item| remove(rest, item)),
        Value::Array(items) => match first.parse::<usize>().map(|index| items.get_mut(index)) {
            // The other items keep their positions.
            Ok(Some(item)) if rest.is_empty() => *item = Value::Null,
            Ok(Some(item)) => remove(rest, item),
            Ok(None) => {}
            // An upstream may give a list where it usually gives one record.
            Err(_) => items.iter_mut().for_each(|item| remove(path, item)),
        },
        Value::String(text) => {
            if let Some(mut documents) = documents_in(text).filter(|found| !found.is_empty()) {
                for document in &mut documents {
                    remove_from_document(path, document);
                    // The documents may themselves be the items of a list.
                    if first == "*" && document.is_object() {
                        remove(rest, document);
                    }
                }
                *text = Vec::from_iter(documents.iter().map(Value::to_string)).join("\n");
            }
        }
        _ => {}
    }
}

/// Returns an error message without hidden fields. The body that a message quotes has a shape of its own,
/// and may be cut short. So fields are removed by name at any depth, and if that leaves any doubt, all that
/// follows the message's first colon is withheld.
pub(super) fn from_message(patterns: &[String], message: String) -> String {
    if patterns.is_empty() {
        return message;
    }
    let names = Vec::from_iter(patterns.iter().map(String::as_str).map(last_name));
    let is_clean = |text: &str| {
        let text = text.to_lowercase();
        !names.iter().any(|name| text.contains(name.as_str()))
    };
    without_named_fields(&names, &message).filter(|text| is_clean(text)).unwrap_or_else(|| {
        let opening = message.split_once(": ").map(|(opening, _)| opening);
        match opening.filter(|opening| is_clean(opening) && !opening.contains(['{', '['])) {
            Some(opening) => format!("{opening}: {WITHHELD}"),
            None => WITHHELD.to_owned(),
        }
    })
}

/// Returns `None` if the message quotes JSON that cannot be parsed.
fn without_named_fields(names: &[String], message: &str) -> Option<String> {
    fn remove_names(names: &[String], value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| remove_names(names, item)),
            Value::Object(fields) => {
                fields.retain(|name, _| !names.contains(&name.to_lowercase()));
                fields.values_mut().for_each(|field| remove_names(names, field));
            }
            _ => {}
        }
    }
    let Some(start) = message.find(['{', '[']) else { return Some(message.to_owned()) };
    let (before, quoted) = message.split_at(start);
    let mut values = Deserializer::from_str(quoted).into_iter::<Value>();
    let mut body = values.next()?.ok()?;
    remove_names(names, &mut body);
    Some(format!("{before}{body}{}", quoted.get(values.byte_offset()..)?))
}

/// Returns a result schema without the hidden fields.
pub(crate) fn schema_without(patterns: &[String], schema: &Value) -> Value {
    let mut visible = schema.clone();
    for pattern in patterns {
        prune(&pointer::fields(pattern), &mut visible, schema, MAX_SCHEMA_HOPS);
    }
    visible
}

fn prune(path: &[String], node: &mut Value, root: &Value, hops: usize) {
    let Some((first, rest)) = path.split_first() else { return };
    let Some(hops) = hops.checked_sub(1) else { return };
    let Value::Object(keywords) = node else { return };
    // A definition is copied in, because other fields may share it.
    let reference = keywords.get("$ref").and_then(Value::as_str);
    let definition = reference.and_then(|target| root.pointer(target.strip_prefix('#')?));
    if let Some(Value::Object(definition)) = definition {
        keywords.shift_remove("$ref");
        for (keyword, value) in definition {
            keywords.entry(keyword.as_str()).or_insert_with(|| value.clone());
        }
        return prune(path, node, root, hops);
    }
    let is_named = |name: &str| first == "*" || first == name;
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) if rest.is_empty() => {
                fields.retain(|name, _| !is_named(name));
            }
            ("properties", Value::Object(fields)) => {
                let named = fields.iter_mut().filter(|(name, _)| is_named(name));
                named.for_each(|(_, field)| prune(rest, field, root, MAX_SCHEMA_HOPS));
            }
            ("required", Value::Array(names)) if rest.is_empty() => {
                names.retain(|name| !name.as_str().is_some_and(is_named));
            }
            ("items", item) if first == "*" => prune(rest, item, root, MAX_SCHEMA_HOPS),
            ("items", item) => prune(path, item, root, hops),
            ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                branches.iter_mut().for_each(|branch| prune(path, branch, root, hops));
            }
            _ => {}
        }
    }
}
