//! Rewrites a tool's schema from any dialect to JSON Schema 2020-12, so that Purser can validate
//! arguments against it without changing them.
//!
//! The result may accept more than the original, since the server validates too, but never less. So
//! a keyword is kept only if it is well formed, and cannot get stricter when a part of it is
//! loosened.

use serde_json::{Map, Value, json};

pub(crate) const DATA_KEYWORDS: [&str; 4] = ["default", "examples", "const", "enum"];
pub(crate) const NAME_MAP_KEYWORDS: [&str; 5] =
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];
/// Keywords that are dropped although they may describe fields beyond `properties`. A schema that
/// has one must accept additional properties.
const EXTRA_FIELD_KEYWORDS: [&str; 6] = [
    "patternProperties",
    "then",
    "else",
    "dependentSchemas",
    "dependencies",
    "unevaluatedProperties",
];

pub(crate) fn loosen(schema: &Value) -> Value {
    let mut loose = rewrite(schema);
    let root = loose.clone();
    remove_dangling_references(&mut loose, &root);
    loose
}

fn rewrite(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else {
        return if *schema == false { false.into() } else { json!({}) };
    };
    let mut kept = Map::new();
    for (keyword, value) in keywords {
        // `oneOf` becomes `anyOf`, because loosened branches may overlap, and a value could then
        // never match exactly one.
        let name = if keyword == "oneOf" { "anyOf" } else { keyword };
        kept.extend(rewrite_keyword(schema, keyword, value).map(|value| (name.to_owned(), value)));
    }
    // In draft 4, the exclusive bounds are booleans that modify `minimum` and `maximum`.
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema[flag] == true
            && let Some(limit) = kept.shift_remove(bound)
        {
            kept.insert(flag.into(), limit);
        }
    }
    let has = |keyword: &&str| keywords.contains_key(*keyword);
    if EXTRA_FIELD_KEYWORDS.iter().any(has) || (has(&"oneOf") && has(&"anyOf")) {
        kept.insert("additionalProperties".into(), true.into());
    }
    // A default moves into the description, because Purser would fill it in, and an update would
    // then reset every field that the caller left out. So does a pattern, because Purser may not
    // support its regex dialect.
    for (keyword, label) in [("pattern", "Pattern"), ("default", "The tool's default")] {
        if let Some(value) = keywords.get(keyword).filter(|value| !value.is_null()) {
            let before = kept.get("description").and_then(Value::as_str).unwrap_or_default();
            let text = format!("{before} {label}: {:.100}.", value.to_string());
            kept.insert("description".into(), text.trim().into());
        }
    }
    if schema["nullable"] == true {
        purser_sdk::bridge::allow_null(&mut kept);
    }
    kept.into()
}

/// Returns the keyword's new value, or `None` to drop it.
fn rewrite_keyword(schema: &Value, keyword: &str, value: &Value) -> Option<Value> {
    let keep_if = |is_well_formed: bool| is_well_formed.then(|| value.clone());
    let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
    match keyword {
        "type" => match value {
            Value::Array(names) if !names.is_empty() && names.iter().all(is_type) => {
                Some(distinct(names))
            }
            name => keep_if(is_type(name)),
        },
        "properties" | "$defs" | "definitions" => {
            Some(value.as_object()?.iter().map(|(name, schema)| (name, rewrite(schema))).collect())
        }
        "oneOf" if schema.get("anyOf").is_some() => None,
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
            let parts = value.as_array().filter(|parts| !parts.is_empty())?;
            Some(parts.iter().map(rewrite).collect())
        }
        // As a list, which only older drafts have, `items` describes a tuple.
        "items" | "additionalProperties" => match value {
            Value::Object(_) => Some(rewrite(value)),
            flag => keep_if(flag.is_boolean()),
        },
        "$ref" => {
            let target =
                value.as_str().filter(|target| *target == "#" || target.starts_with("#/"))?;
            Some(target.replace("/oneOf/", "/anyOf/").into())
        }
        "required" => {
            let names = value.as_array().filter(|names| names.iter().all(Value::is_string))?;
            Some(distinct(names))
        }
        "enum" => keep_if(value.as_array().is_some_and(|values| !values.is_empty())),
        "const" => keep_if(true),
        "default" => keep_if(value.is_null()),
        "examples" => keep_if(value.is_array()),
        "title" | "description" | "format" => keep_if(value.is_string()),
        "uniqueItems" | "deprecated" => keep_if(value.is_boolean()),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
            keep_if(value.as_f64().is_some())
        }
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            keep_if(value.is_u64())
        }
        _ => None,
    }
}

fn distinct(values: &[Value]) -> Value {
    let firsts =
        values.iter().enumerate().filter(|(index, value)| !values[..*index].contains(value));
    firsts.map(|(_, value)| value.clone()).collect()
}

/// Removes each `$ref` whose target was dropped, so that any value is accepted there.
fn remove_dangling_references(schema: &mut Value, root: &Value) {
    match schema {
        Value::Array(parts) => {
            parts.iter_mut().for_each(|part| remove_dangling_references(part, root))
        }
        Value::Object(keywords) => {
            let target = keywords.get("$ref").and_then(Value::as_str);
            if target.is_some_and(|target| root.pointer(&target[1..]).is_none()) {
                keywords.shift_remove("$ref");
            }
            for (keyword, inner) in keywords {
                match inner {
                    _ if DATA_KEYWORDS.contains(&keyword.as_str()) => {}
                    Value::Object(named) if NAME_MAP_KEYWORDS.contains(&keyword.as_str()) => named
                        .values_mut()
                        .for_each(|schema| remove_dangling_references(schema, root)),
                    _ => remove_dangling_references(inner, root),
                }
            }
        }
        _ => {}
    }
}
