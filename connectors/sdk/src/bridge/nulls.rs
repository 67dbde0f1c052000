//! The `set_null` argument, with which a caller clears a field on purpose.
//!
//! Models send null for fields that they have no value for, and many upstreams treat a null as
//! "clear this field". So a write refuses a null in an optional argument, and a caller who means it
//! lists the field in `set_null`. Purser learns which arguments those are from that list's schema.

use serde_json::{Map, Value, json};

use crate::{Error, Result};

const SET_NULL: &str = "set_null";
/// How many levels of nested objects are searched for nullable fields.
const MAX_DEPTH: usize = 3;
/// How many references and unions are followed to decide whether a field is nullable.
const MAX_HOPS: usize = 6;

fn accepts_null(root: &Value, schema: &Value, hops: usize) -> bool {
    let Some(hops) = hops.checked_sub(1) else { return false };
    let accepts = |part: &Value| accepts_null(root, part, hops);
    let list = |keyword: &str| schema[keyword].as_array();
    let is_null = |name: &Value| name == "null";
    let target =
        schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    *schema != false
        && schema.get("type").is_none_or(|kind| {
            is_null(kind) || list("type").is_some_and(|kinds| kinds.iter().any(is_null))
        })
        && list("enum").is_none_or(|values| values.contains(&Value::Null))
        && schema.get("const").is_none_or(Value::is_null)
        && target.is_none_or(accepts)
        && list("allOf").is_none_or(|parts| parts.iter().all(accepts))
        && ["anyOf", "oneOf"].map(list).iter().flatten().all(|parts| parts.iter().any(accepts))
}

/// Collects the dotted paths of the fields that are optional, nullable and not null by default. A
/// dot in a field's own name is written `\.`.
fn collect_nullable(root: &Value, schema: &Value, parents: &[&str], found: &mut Vec<String>) {
    let is_required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required| required == name))
    };
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let escaped = name.replace('.', "\\.");
        let path = [parents, &[&escaped]].concat();
        // A nested null is sent as it is given, so a nested field with no declared type is not
        // worth listing.
        let is_listed = parents.is_empty() || field.get("type").or(field.get("anyOf")).is_some();
        if is_listed
            && accepts_null(root, field, MAX_HOPS)
            && !is_required(name)
            && field.get("default") != Some(&Value::Null)
        {
            found.push(path.join("."));
        }
        if parents.len() < MAX_DEPTH {
            collect_nullable(root, field, &path, found);
        }
    }
}

/// Splits a dotted path into its keys.
fn keys(path: &str) -> Vec<String> {
    path.replace("\\.", "\0").split('.').map(|key| key.replace('\0', ".")).collect()
}

/// Adds the `set_null` argument to a schema, if an argument that passes `is_eligible` has an
/// optional, nullable field. Returns true if it was added.
pub fn offer_nulls(schema: &mut Value, is_eligible: impl Fn(&str) -> bool) -> bool {
    let mut fields = Vec::new();
    collect_nullable(schema, schema, &[], &mut fields);
    fields.retain(|path| is_eligible(&keys(path)[0]));
    let is_offered = !fields.is_empty() && schema["properties"].get(SET_NULL).is_none();
    if is_offered {
        schema["properties"][SET_NULL] = json!({"type": "array", "items": {"enum": fields}, "description": "The fields to set to null."});
    }
    is_offered
}

/// Removes `set_null` from the arguments, and sets each field that it lists to null.
pub fn apply_nulls(args: &mut Map<String, Value>) -> Result<()> {
    let listed = args.shift_remove(SET_NULL).unwrap_or_default();
    for path in listed.as_array().into_iter().flatten().filter_map(Value::as_str) {
        let conflict = || Error::invalid(format!("{path} has a value, and is in {SET_NULL} too."));
        let mut keys = keys(path);
        let last = keys.pop().unwrap_or_default();
        let mut fields = &mut *args;
        for key in keys {
            fields = fields
                .entry(key)
                .or_insert_with(|| json!({}))
                .as_object_mut()
                .ok_or_else(conflict)?;
        }
        if fields.insert(last, Value::Null).is_some_and(|given| !given.is_null()) {
            return Err(conflict());
        }
    }
    Ok(())
}

/// Makes a schema accept null, as OpenAPI's `nullable: true` does.
pub fn allow_null(schema: &mut Map<String, Value>) {
    if let Some(value) = schema.shift_remove("const") {
        schema.insert("enum".into(), json!([value]));
    }
    if let Some(kind @ Value::String(_)) = schema.get_mut("type") {
        *kind = json!([kind]);
    }
    let nulls =
        [("type", "null".into()), ("enum", Value::Null), ("anyOf", json!({"type": "null"}))];
    for (keyword, null) in nulls {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword)
            && !choices.contains(&null)
        {
            choices.push(null);
        }
    }
    if schema.contains_key("$ref") || schema.contains_key("allOf") {
        let description = schema.shift_remove("description");
        let whole = std::mem::take(schema);
        schema.insert("anyOf".into(), json!([whole, {"type": "null"}]));
        schema.extend(description.map(|text| ("description".into(), text)));
    }
}
