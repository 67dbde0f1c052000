//! Turns an OpenAPI schema into a JSON Schema that stands alone.
//!
//! The result may allow more than the original, since the service checks too, and never less. It has
//! no `default`, which the host would fill in: an update would then reset each field that it leaves out.

use purser_sdk::bridge::allow_null;
use serde_json::{Map, Value, json};

use super::document::{Document, entries, items, text_of};
use super::error::Unsupported;

/// A schema is spelt out to the first of these depths at which it has few enough parts.
const DEPTHS: [usize; 5] = [8, 5, 3, 2, 1];
const MAX_NODES: usize = 1_500;
const MAX_DESCRIPTION: usize = 600;
const BOUNDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
const COUNTS: [&str; 6] =
    ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];

/// These are left out, and may describe fields that `properties` does not.
const DESCRIBING_FIELDS: [&str; 5] =
    ["patternProperties", "discriminator", "then", "else", "dependentSchemas"];

type Schema = Map<String, Value>;

struct Walk<'a> {
    document: &'a Document,
    /// The references that lead here.
    trail: Vec<&'a str>,
    nodes: usize,
}

/// The schema of what a request may hold.
pub(crate) fn of_input<'a>(
    document: &'a Document,
    schema: &'a Value,
) -> Result<Schema, Unsupported> {
    for depth in DEPTHS {
        let mut walk = Walk { document, trail: Vec::new(), nodes: 0 };
        let converted = walk.convert(schema, depth)?;
        if walk.nodes <= MAX_NODES {
            return Ok(converted);
        }
    }
    Ok(Schema::new())
}

impl<'a> Walk<'a> {
    fn convert(&mut self, schema: &'a Value, depth: usize) -> Result<Schema, Unsupported> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Ok(Schema::new());
        }
        let mut converted = self.own_keywords(schema, depth)?;
        match schema["$ref"].as_str() {
            // One that refers to itself is left open at that place.
            Some(reference) if self.trail.contains(&reference) => {
                converted.insert("additionalProperties".into(), true.into());
            }
            Some(reference) => {
                self.trail.push(reference);
                merge(&mut converted, self.convert(self.document.target(reference)?, depth)?);
                self.trail.pop();
            }
            None => {}
        }
        for part in items(&schema["allOf"]) {
            merge(&mut converted, self.convert(part, depth)?);
        }
        // Branches that are left open overlap, so exactly one of them could never fit.
        let branches = items(&schema["oneOf"]).chain(items(&schema["anyOf"]));
        let mut branches: Vec<_> =
            branches.map(|it| self.convert(it, depth)).collect::<Result<_, _>>()?;
        if branches.len() == 1 {
            merge(&mut converted, branches.remove(0));
        } else if !branches.is_empty() {
            converted.insert("anyOf".into(), json!(branches));
        }
        // Each part of a composed schema knows only its own fields, so none of them can close it.
        let is_composed =
            items(&schema["allOf"]).nth(1).is_some() || converted.contains_key("anyOf");
        converted.retain(|keyword, it| {
            !(is_composed && keyword == "additionalProperties" && *it == false)
        });
        if converted.contains_key("properties") {
            converted.entry("type").or_insert("object".into());
        }
        let has_null_branch =
            converted.get("anyOf").into_iter().flat_map(items).any(|it| it["type"] == "null");
        if schema["nullable"] == true || schema["x-nullable"] == true || has_null_branch {
            allow_null(&mut converted);
        }
        Ok(converted)
    }

    fn own_keywords(&mut self, schema: &'a Value, depth: usize) -> Result<Schema, Unsupported> {
        let mut own = Schema::new();
        // YAML reads an unquoted `null` among the types as no value.
        let listed = items(&schema["type"]).map(|kind| kind.as_str().unwrap_or("null"));
        let named = Vec::from_iter(listed.chain(schema["type"].as_str()));
        let kinds = Vec::from_iter(TYPES.into_iter().filter(|kind| named.contains(kind)));
        match kinds[..] {
            [] => {}
            [kind] => _ = own.insert("type".into(), kind.into()),
            ref kinds => _ = own.insert("type".into(), kinds.into()),
        }
        own.extend(description(schema).map(|text| ("description".into(), text.into())));
        for (keyword, value) in entries(schema) {
            let is_kept = match keyword.as_str() {
                "enum" => value.as_array().is_some_and(|values| !values.is_empty()),
                "const" => true,
                "default" => value.is_null(),
                "format" | "contentMediaType" => value.is_string(),
                "readOnly" => value == true,
                bound if BOUNDS.contains(&bound) => value.as_f64().is_some(),
                other => COUNTS.contains(&other) && value.is_u64(),
            };
            own.extend(is_kept.then(|| (keyword.clone(), value.clone())));
        }
        // YAML makes numbers and booleans of unquoted words, and how they were written is lost. Some
        // authors also put the enum of a list's items on the list.
        let is_possible = |value: &Value| match value {
            Value::Null => true,
            Value::Bool(_) => kinds.contains(&"boolean"),
            Value::Number(_) => kinds.contains(&"number") || kinds.contains(&"integer"),
            Value::String(_) => kinds.contains(&"string"),
            Value::Array(_) => kinds.contains(&"array"),
            Value::Object(_) => kinds.contains(&"object"),
        };
        if !kinds.is_empty() && !items(&schema["enum"]).all(is_possible) {
            own.shift_remove("enum");
        }
        // In 3.0, these are flags on the plain bounds.
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if schema[flag] == true
                && let Some(limit) = own.shift_remove(bound)
            {
                own.insert(flag.into(), limit);
            }
        }
        let Some(below) = depth.checked_sub(1) else { return Ok(own) };
        if schema["items"].is_object() && schema.get("prefixItems").is_none() {
            own.insert("items".into(), self.convert(&schema["items"], below)?.into());
        }
        let mut required = Vec::from_iter(items(&schema["required"]).filter(|it| it.is_string()));
        let mut properties = Schema::new();
        for (name, property) in entries(self.document.follow(&schema["properties"])?) {
            properties.insert(name.clone(), self.convert(property, below)?.into());
        }
        required.dedup();
        own.extend((!required.is_empty()).then(|| ("required".into(), json!(required))));
        own.extend((!properties.is_empty()).then(|| ("properties".into(), properties.into())));
        let extras = match &schema["additionalProperties"] {
            _ if DESCRIBING_FIELDS.iter().any(|it| schema.get(it).is_some()) => Some(true.into()),
            Value::Bool(is_open) => Some((*is_open).into()),
            extras @ Value::Object(_) => Some(self.convert(extras, below)?.into()),
            _ => None,
        };
        own.extend(extras.map(|extras| ("additionalProperties".into(), extras)));
        Ok(own)
    }
}

/// With what is not checked here, since a pattern may be in a dialect that the host cannot read.
fn description(schema: &Value) -> Option<String> {
    let noted = |label, keyword| {
        schema
            .get(keyword)
            .filter(|it| !it.is_null())
            .map(|it| format!("{label}: {:.100}.", text_of(it)))
    };
    let own = schema["description"].as_str().map(short).filter(|it| !it.is_empty());
    let parts = [own, noted("Pattern", "pattern"), noted("The service's default", "default")];
    Some(Vec::from_iter(parts.into_iter().flatten()).join(" ")).filter(|it| !it.is_empty())
}

pub(crate) fn short(description: &str) -> String {
    let text = description.trim();
    let is_long = text.chars().nth(MAX_DESCRIPTION).is_some();
    format!("{text:.MAX_DESCRIPTION$}{}", if is_long { "…" } else { "" })
}

/// Adds what `other` says, where `into` says nothing of it.
fn merge(into: &mut Schema, other: Schema) {
    for (keyword, value) in other {
        match (keyword.as_str(), into.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, schema) in more {
                    match (own.get_mut(&name), schema) {
                        (Some(Value::Object(own)), Value::Object(schema)) => merge(own, schema),
                        (_, schema) => _ = own.insert(name, schema),
                    }
                }
            }
            ("required", Some(Value::Array(own)), Value::Array(more)) => {
                let new: Vec<_> = more.into_iter().filter(|it| !own.contains(it)).collect();
                own.extend(new);
            }
            ("additionalProperties", Some(own), value) if *own == false => *own = value,
            (_, None, value) => _ = into.insert(keyword, value),
            _ => {}
        }
    }
}

/// Makes optional the properties that only the service sets, and lets each required one be given. It
/// comes after all merging, since one part may require what another describes.
///
/// Such a property can still be given, because a reference to another record is often nothing but its
/// read-only id.
pub(crate) fn settle(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    let mut required =
        Vec::from_iter(keywords.get("required").into_iter().flat_map(items).map(text_of));
    let branches = || keywords.get("anyOf").into_iter().flat_map(items);
    required.retain(|name| branches().all(|it| it["properties"][name]["readOnly"] != true));
    required.sort();
    required.dedup();
    if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
        required
            .retain(|name| properties.entry(name).or_insert_with(|| json!({}))["readOnly"] != true);
        properties.values_mut().for_each(settle);
    }
    keywords.insert("required".into(), required.into());
    keywords.retain(|keyword, value| keyword != "required" || items(value).next().is_some());
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("anyOf", Value::Array(branches)) => branches.iter_mut().for_each(settle),
            ("items" | "additionalProperties", inner) => settle(inner),
            _ => {}
        }
    }
}

/// For a value that is written as text, where null has no spelling. The host then takes a null in an
/// optional argument for no value.
pub(crate) fn disallow_null(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    keywords.shift_remove("default");
    for (keyword, null) in
        [("type", "null".into()), ("enum", Value::Null), ("anyOf", json!({"type": "null"}))]
    {
        if let Some(Value::Array(choices)) = keywords.get_mut(keyword)
            && choices.iter().any(|choice| *choice != null)
        {
            choices.retain(|choice| *choice != null);
        }
    }
    keywords
        .get_mut("anyOf")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(disallow_null);
}

/// Only the names at the top of a result, or of its items: enough for `select` and for search.
pub(crate) fn of_result(document: &Document, schema: &Value) -> Option<Value> {
    const MAX_FIELDS: usize = 40;
    let names = |schema: &Value| {
        let converted =
            Value::from(Walk { document, trail: Vec::new(), nodes: 0 }.convert(schema, 1).ok()?);
        let names = entries(&converted["properties"]).take(MAX_FIELDS);
        let names: Schema = names.map(|(name, _)| (name.clone(), json!({}))).collect();
        (!names.is_empty()).then(|| json!({"properties": names, "additionalProperties": true}))
    };
    let Some(item) = document.follow(schema).ok()?.get("items") else { return names(schema) };
    let list = json!({"type": "array", "items": names(item).unwrap_or(json!({}))});
    Some(json!({"properties": {"items": list, "next_page": {}}, "additionalProperties": true}))
}
